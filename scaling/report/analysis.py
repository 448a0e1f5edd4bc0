"""The figures behind a report: one joint model of the runs, whichever strategy chose them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scaling.model.backtest import Backtest
from scaling.model.checks import is_determined
from scaling.model.fitting import Fit
from scaling.model.inputs import setting
from scaling.model.method import USUAL
from scaling.model.model import Model
from scaling.model.optimiser import SIZE, Optimum
from scaling.model.question import Question
from scaling.report.plots import Mark, Subject
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.decision import Decision
from scaling.strategies.notes import WORDS
from scaling.study.result import Result
from scaling.units import Interval, Z

LABELS = WORDS | {"aspect": "width over depth"}
SATURATED = "near the ceiling"
SAFE = 0.05
FLAT = 0.05
"""Choices that waste less than this are about as good as the best."""


@dataclass(frozen=True)
class Effect:
    """What moving one setting away from the recommended run would waste."""

    label: str
    values: Array
    waste: Array
    band: tuple[Array, Array]
    chosen: float
    true: float | None

    @property
    def flat(self) -> Interval:
        good = self.values[self.waste <= FLAT]
        return float(good.min()), float(good.max())


class Analysis:
    def __init__(self, result: Result) -> None:
        self.result, self.state, self.answer = result, result.state, result.recommendation
        self.decision = Decision.of(self.state, final=True)
        self.model = self.decision.model
        self.is_own = isinstance(self.answer.model, Model)
        """Whether the recommendation itself came from this model."""
        self.free = replace(self.decision.optimiser.unshaped(), final=False, penalty=None)

    def optimum(self, amount: float) -> Optimum:
        return self.free.optima(amount)[0]

    def profile(self, sizes: Array, amount: float) -> Array:
        return np.exp(self.model.log_loss(self.free.runs({SIZE: np.log(sizes)}, amount)))

    @cached_property
    def subject(self) -> Subject:
        used = self.model.runs
        runs = used.without(self.model.saturated(np.log(used.loss)), SATURATED)
        target, unit = self.state.target, self.state.space.unit
        config, truth = self.answer.config, self.result.truth
        marks = [Mark("recommended", target, config.parameters, config.tokens, self.answer.loss)]
        if truth:
            best = truth.best
            marks.append(
                Mark("true best", target, best.parameters, best.tokens, truth.best_loss, True)
            )
        compute = runs.flops if unit == "flops" or runs.seconds is None else runs.seconds
        return Subject(runs, compute, self.profile, self.optimum, target, unit, marks)

    @cached_property
    def fitted(self) -> Array:
        return np.exp(self.model.log_loss(self.subject.runs))

    @cached_property
    def fit(self) -> Fit:
        return self.state.fit or Fit(self.state.table, declared=self.state.space)

    @property
    def backtest(self) -> Backtest | None:
        return self.fit.backtest

    @cached_property
    def alternatives(self) -> dict[str, Optimum | None]:
        """Other methods' answers for the recommended run's FLOPs; None where one refuses."""
        found: dict[str, Optimum | None] = {}
        if not self.is_own:
            found["the joint model of adaptive"] = self.optimum(self.state.target)
        for law in USUAL[1:]:
            other = self.fit.others.get(law)
            best = other and other.optimum(self.answer.config.flops, **vars(Question()))
            found[f"fit --law {law}"] = (
                best if best and is_determined(best.parameters_interval) else None
            )
        return found

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """For each setting that the runs varied, over the choices that could be trained."""
        optimiser, hazards = replace(self.decision.optimiser, final=False), self.decision.hazards
        best, truth = Runs.from_configs([self.answer.config]), self.result.truth
        found = {}
        for name in SIZE, *self.model.axes:
            if name == "head_size" or not isinstance(chosen := setting(best, name)[0], float):
                continue
            wishes = {n: np.repeat(wish, 61) for n, wish in self.decision.wish.items()}
            wishes[name] += np.linspace(-2.2, 2.2, 61)
            runs = optimiser.runs(wishes, self.state.target)
            values, rows = np.unique(setting(runs, name), return_index=True)
            runs = runs.take(rows)
            # The size must have stayed put, which it cannot at the edge of a range.
            held = (abs(np.log(runs.parameters / best.parameters)) < 0.15) | (name == SIZE)
            usable = held & (hazards.chance(runs) <= max(SAFE, hazards.chance(best)[0]))
            if usable.sum() > 1 and chosen > 0:
                true = float(setting(Runs.from_configs([truth.best]), name)[0]) if truth else None
                label = LABELS.get(name, name).capitalize()
                waste = self._waste(runs.take(usable))
                found[name] = Effect(label, values[usable], *waste, chosen, true)
        return found

    def _waste(self, runs: Runs) -> tuple[Array, tuple[Array, Array]]:
        belief = self.model.belief(runs)
        best = int(belief.mean.argmin())
        shared = self.model.covariance(belief.take([best]), belief)[0]
        half = Z * np.sqrt(np.maximum(belief.variance + belief.variance[best] - 2 * shared, 0))
        gap = belief.mean - belief.mean[best]
        waste, low, high = -np.expm1(-np.array([gap, gap - half, gap + half]) / self._slope)
        return waste, (low, high)

    @cached_property
    def _slope(self) -> float:
        half, whole = self.model.log_loss(self.free.best(self.state.target * np.array([0.5, 1])))
        return max(float(half - whole) / np.log(2), 1e-4)
