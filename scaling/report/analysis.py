"""The figures behind a report: one joint model of the runs, whichever strategy chose them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.backtest import Backtest, score, split
from scaling.laws.fitting import Law, Optimum, fit
from scaling.laws.screen import FEWEST_RUNS
from scaling.report.plots import Mark, Subject
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.joint import JointModel
from scaling.strategies.adaptive.outlook import Outlook
from scaling.strategies.base import State
from scaling.strategies.costs import Costs, learn_costs
from scaling.strategies.features import Feature
from scaling.study.result import Result
from scaling.units import Interval, Z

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
        runs = used.without(self.model.saturated(np.log(used.loss)), "near the ceiling")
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
        small, large = split(self.model.used)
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
        for law in get_args(Law):
            found[f"fit --law {law}"] = None
            with suppress(NotIdentifiedError):
                fitted = fit(self.state.table, law=law, resamples=50)
                found[f"fit --law {law}"] = fitted.optimum(self.answer.config.flops)
        return found

    @cached_property
    def effects(self) -> dict[str, Effect]:
        """For size, and each setting that the runs or the service can vary."""
        outlook, space, tuned = self.outlook, self.state.space, self.model.anchor.tuned
        config, true = self.answer.config, self.result.truth.best if self.result.truth else None
        sizes = config.parameters * np.geomspace(1 / 8, 8, 61)
        lines = {"size": ("Parameters", sizes, outlook.scaled(sizes, outlook.target))}
        if Feature.RATE in tuned and space.learning_rates and np.ptp(space.learning_rates):
            rates = np.geomspace(*space.learning_rates, 41)
            lines["rate"] = "Learning rate", rates, replace(outlook.copies(41), learning_rate=rates)
        if Feature.BATCH in tuned and len(space.batch_sizes) > 1:
            batches = np.array(space.batch_sizes, dtype=float)
            lines["batch"] = (
                "Batch size",
                batches,
                replace(outlook.copies(len(batches)), batch_size=batches),
            )
        table = self.state.table
        if (
            Feature.ASPECT in tuned
            and table.d_model is not None
            and config.d_model
            and config.num_layers
        ):
            wider, runs = np.geomspace(1 / 4, 4, 41), outlook.copies(41)
            runs = replace(
                runs,
                d_model=config.d_model * wider ** (1 / 3),
                num_heads=(config.num_heads or 1) * wider ** (1 / 3),
                num_layers=config.num_layers * wider ** (-2 / 3),
            )
            lines["shape"] = "Width over depth", wider * config.d_model / config.num_layers, runs
        chosen, truths = _settings(config), _settings(true) if true else {}
        return {
            name: Effect(label, values, *self._waste(runs), chosen[name], truths.get(name))
            for name, (label, values, runs) in lines.items()
        }

    def _waste(self, runs: Runs) -> tuple[Array, tuple[Array, Array]]:
        runs = self.outlook.funded(runs, self.outlook.target)
        belief, loss = self.model.belief(runs), self.model.log_loss(runs)
        best = int(loss.argmin())
        shared = self.model.posterior.covariance(belief.take([best]), belief)[0]
        half = Z * np.sqrt(np.maximum(belief.variance + belief.variance[best] - 2 * shared, 0))
        gap, waste = loss - loss[best], self.outlook.waste
        return waste(gap), (waste(gap - half), waste(gap + half))


def _settings(config: Config) -> dict[str, float]:
    return {
        "size": config.parameters,
        "rate": config.learning_rate or 0.0,
        "batch": config.batch_size or 0,
        "shape": (config.d_model or 0) / (config.num_layers or 1),
    }
