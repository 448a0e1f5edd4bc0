"""What a report is made from: the runs, a law fitted to them, and the run that it recommends."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scaling.model.backtest import Backtest
from scaling.model.fitting import Fit
from scaling.model.model import Model
from scaling.model.optimiser import SIZE, Optimiser, Optimum
from scaling.report.describe import describe_amount
from scaling.report.effects import Effect, effects
from scaling.report.plots import Mark, Subject
from scaling.runs.record import Run
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.decision import Decision
from scaling.study.result import Result
from scaling.units import Unit

SATURATED = "near the ceiling"


@dataclass(frozen=True)
class Analysis:
    result: Result
    optimiser: Optimiser
    model: Model

    @classmethod
    def of(cls, result: Result) -> Analysis:
        """With the model behind the answer, or for a strategy that has none, that of `adaptive`."""
        own = result.recommendation.model
        decision = Decision.of(result.state, True, own if isinstance(own, Model) else None)
        return cls(result, decision.optimiser, decision.model)

    @property
    def is_own(self) -> bool:
        return self.model is self.result.recommendation.model

    @property
    def table(self) -> Runs:
        return self.result.state.table

    @property
    def bought(self) -> tuple[Run, ...]:
        return self.result.state.runs

    @property
    def unit(self) -> Unit:
        return self.result.state.space.unit

    @property
    def sized(self) -> bool:
        return self.model.inputs.sized

    @property
    def columns(self) -> tuple[str, ...]:
        return self.model.inputs.columns

    def amount(self, value: float) -> str:
        return describe_amount(value, self.result)

    @cached_property
    def best(self) -> Runs:
        return Runs.from_configs([self.result.recommendation.config])

    @cached_property
    def subject(self) -> Subject:
        used, target, answer = self.model.runs, self.result.state.target, self.result.recommendation
        runs = used.without(self.model.saturated(np.log(used.loss)), SATURATED)
        free = replace(self.optimiser.unshaped(), final=False, penalty=None)
        config = answer.config
        marks = [Mark("recommended", target, config.parameters, config.tokens, answer.loss)]
        if truth := self.result.truth:
            size, tokens = truth.best.parameters, truth.best.tokens
            marks.append(Mark("true best", target, size, tokens, truth.best_loss, True))

        def profile(sizes: Array, amount: float) -> Array:
            return np.exp(self.model.log_loss(free.runs({SIZE: np.log(sizes)}, amount)))

        compute = runs.flops if self.unit == "flops" or runs.seconds is None else runs.seconds
        return Subject(runs, compute, profile, free.optima, target, self.unit, marks)

    @cached_property
    def fitted(self) -> Array:
        return np.exp(self.model.log_loss(self.subject.runs))

    @cached_property
    def fit(self) -> Fit:
        return self.result.basis or Fit.around(self.model, self.table, self.result.state.space)

    @property
    def backtest(self) -> Backtest | None:
        return self.fit.backtest

    @cached_property
    def alternatives(self) -> dict[str, Optimum | None]:
        """Other methods' answers for the recommended run's FLOPs; None where one refuses."""
        found: dict[str, Optimum | None] = {}
        if not self.is_own:
            found["The law above"] = self.subject.optima(np.array([self.subject.horizon]))[0]
        return found

    @cached_property
    def effects(self) -> list[Effect]:
        truth = self.result.truth
        true = Runs.from_configs([truth.best]) if truth else None
        return effects(self.optimiser, self.result.state.target, self.best, true)
