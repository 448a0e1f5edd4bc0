"""The figures behind a report: one joint model of the runs, whichever strategy chose them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.screen import FEWEST_RUNS
from scaling.model.backtest import Backtest, score, split
from scaling.model.fitting import LawName, Optimum, fit
from scaling.report.plots import Mark, Subject
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.joint import SATURATED, JointModel
from scaling.strategies.adaptive.options import realise
from scaling.strategies.adaptive.outlook import Outlook
from scaling.strategies.base import State
from scaling.strategies.costs import Costs, learn_costs
from scaling.strategies.features import Feature, features
from scaling.study.result import Result
from scaling.units import Interval, Z

SETTINGS = {
    "size": ("Parameters", Feature.SIZE, 2.1),
    "rate": ("Learning rate", Feature.RATE, 2.3),
    "batch": ("Batch size", Feature.BATCH, 3.0),
    "shape": ("Width over depth", Feature.ASPECT, 1.4),
}
"""Each setting's label and feature, and how far its plot reaches, in natural logs."""
SAFE = 0.05
VAGUE = 100.0
"""A method whose interval for the size spans more than this factor has given no answer."""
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
        costs, own = learn_costs(self.state), self.answer.model
        self.model = own if isinstance(own, JointModel) else JointModel(self.state, costs)
        self.is_own = self.model is own
        """Whether the recommendation itself came from this model."""
        best = Runs.from_configs([self.answer.config])
        self.outlook = Outlook(self.model, costs, best, self.state.target)

    @cached_property
    def subject(self) -> Subject:
        used = self.model.used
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
        outlook = self.outlook
        return Subject(runs, compute, outlook.profile, outlook.optimum, target, unit, marks)

    @cached_property
    def fitted(self) -> Array:
        return np.exp(self.model.log_loss(self.subject.runs))

    @cached_property
    def backtest(self) -> Backtest | None:
        small, large = split(self.subject.runs)
        if len(small) < FEWEST_RUNS:
            return None
        space, spent, top = (
            replace(self.state.space, unit="flops"),
            small.flops.sum(),
            large.flops.max(),
        )
        earlier = JointModel(State(space, (), spent, spent, top, given=small), Costs(space))
        return score(small, large, earlier.forecast(large))

    @cached_property
    def alternatives(self) -> dict[str, Optimum | None]:
        """Other methods' answers for the recommended run's FLOPs; None where one refuses."""
        found: dict[str, Optimum | None] = {}
        if not self.is_own:
            found["the joint model of adaptive"] = self.outlook.optimum(self.state.target)
        table = self.state.table  # It has passed the checks already.
        for law in get_args(LawName):
            found[f"fit --law {law}"] = None
            with suppress(NotIdentifiedError):
                fitted = fit(table, law=law, checkpoints="all", pool=table.extra)
                best = fitted.optimum(self.answer.config.flops)
                low, high = best.parameters_interval
                found[f"fit --law {law}"] = best if high < VAGUE * low else None
        return found

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """For each setting that the runs varied, over the choices that could be trained."""
        best, used = features(self.outlook.best)[0], features(self.model.used)
        chosen, truth = _settings(self.outlook.best), self.result.truth
        true = _settings(Runs.from_configs([truth.best])) if truth else {}
        found = {}
        for name, (label, feature, reach) in SETTINGS.items():
            if not np.ptp(np.nan_to_num(used[:, feature])) > 0.1 or not np.isfinite(
                chosen[name][0]
            ):
                continue
            wishes = np.nan_to_num(best) + np.outer(
                np.linspace(-reach, reach, 61), np.eye(len(best))[feature]
            )
            runs = realise(wishes, self.state.target, self.outlook.costs)
            values, rows = np.unique(_settings(runs)[name], return_index=True)
            runs = runs.take(rows)
            # The other settings must have stayed put, which they cannot at the edge of a range.
            held = abs(np.log(runs.parameters / chosen["size"])) < (
                np.inf if name == "size" else 0.15
            )
            usable = held & (
                self.model.risk(runs) <= max(SAFE, self.model.risk(self.outlook.best)[0])
            )
            if usable.sum() > 1:
                spot = float(true[name][0]) if true else None
                waste, band = self._waste(runs.take(usable))
                found[name] = Effect(
                    label, values[usable], waste, band, float(chosen[name][0]), spot
                )
        return found

    def _waste(self, runs: Runs) -> tuple[Array, tuple[Array, Array]]:
        belief, loss = self.model.belief(runs), self.model.log_loss(runs)
        best = int(loss.argmin())
        shared = self.model.posterior.covariance(belief.take([best]), belief)[0]
        half = Z * np.sqrt(np.maximum(belief.variance + belief.variance[best] - 2 * shared, 0))
        gap, waste = loss - loss[best], self.outlook.waste
        return waste(gap), (waste(gap - half), waste(gap + half))


def _settings(runs: Runs) -> dict[str, Array]:
    x = np.exp(features(runs))
    return {name: x[:, feature] for name, (_, feature, _) in SETTINGS.items()}
