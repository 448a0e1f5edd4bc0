"""What a report is made from: a fit, the run that it recommends, and the study if there was one."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scaling.errors import InputError
from scaling.model.fitting import Fit
from scaling.model.method import USUAL
from scaling.model.optimiser import Optimiser, Optimum
from scaling.model.question import Question
from scaling.report.describe import describe_amount
from scaling.report.effects import Effect, effects
from scaling.report.fit_plots import has_frontier, subject_of
from scaling.report.plots import Mark, Subject
from scaling.runs.places import listed
from scaling.runs.record import Run
from scaling.runs.table import Runs
from scaling.strategies.adaptive.decision import Decision
from scaling.study.result import Result


@dataclass(frozen=True)
class Analysis:
    """With neither a result nor an optimum, the law has no compute among its inputs."""

    fit: Fit
    optimiser: Optimiser
    result: Result | None = None
    optimum: Optimum | None = None

    @classmethod
    def of(cls, result: Result) -> Analysis:
        """By the fit behind the answer or, if its strategy has none, by that of `adaptive`."""
        state, fit = result.state, result.basis
        if fit and result.optimum:
            return cls(fit, fit.answers.optimiser, result, result.optimum)
        decision = Decision.of(state, True, fit.model if fit else None)
        fit = fit or Fit.around(decision.model, state.table, state.space)
        return cls(fit, replace(decision.optimiser, surface=fit.surface), result)

    @property
    def is_own(self) -> bool:
        return self.result is None or self.fit is self.result.basis

    @property
    def bought(self) -> tuple[Run, ...]:
        return self.result.state.runs if self.result else ()

    @property
    def target(self) -> float:
        """In the unit of the optimiser's cost; 0 if there is none."""
        return self.optimum.cost if self.optimum else self.result.state.target if self.result else 0

    @property
    def title(self) -> str:
        if not self.target:
            return f"A scaling law in {listed(self.fit.inputs)}"
        if self.optimum and self.optimum.cost_interval:
            return f"The cheapest model that reaches a loss of {self.optimum.loss:.4g}"
        amount = budget_in_words(self.fit.question, self.target)
        if self.result and not self.optimum:
            amount = describe_amount(self.target, self.result)
        return f"The best model to train with {amount}"

    @cached_property
    def best(self) -> Runs:
        """The recommended run or, without one, the table's best; with its forecast as its loss."""
        if self.result:
            answer = self.result.recommendation
            return Runs.from_configs([answer.config]).with_columns(loss=answer.loss)
        if best := self.optimum:
            own = {name: v for name, v in best.settings.items() if not name.endswith("_interval")}
            sizes = {"parameters": best.parameters, "tokens": best.tokens, "loss": best.loss}
            run = Runs.of({name: [value] for name, value in (own | sizes).items()})
            return self.fit.answers.completed(run.with_columns(flops=best.training_flops))
        run = self.fit.runs.take(np.atleast_1d(self.fit.runs.loss.argmin()))
        return run.with_columns(loss=self.fit.surface.forecast(run).value)

    @cached_property
    def true(self) -> Runs | None:
        if not (truth := self.result and self.result.truth):
            return None
        return Runs.from_configs([truth.best]).with_columns(loss=truth.best_loss)

    @cached_property
    def subject(self) -> Subject | None:
        if not (self.target and has_frontier(self.fit)):
            return None
        timed = self.result and self.result.state.space.unit == "seconds" and not self.optimum
        marks = [
            Mark(name, at, run.parameters[0], run.tokens[0], run.loss[0], run is self.true)
            for name, run in (("recommended", self.best), ("true best", self.true))
            if run is not None
            for at in [self.target if timed else run.flops[0]]
        ]
        free = replace(self.optimiser.unshaped(), final=False, penalty=None)
        return subject_of(self.fit, marks, free if timed else None)

    @cached_property
    def alternatives(self) -> dict[str, Optimum | None]:
        """Other laws' answers to the same question; None where one has none."""
        if not self.subject:
            return {}
        fits = self.fit.others | ({} if self.is_own else {"auto": self.fit})
        amount = self.optimum.cost if self.optimum else float(self.best.flops[0])
        found: dict[str, Optimum | None] = {}
        for law in (law for law in USUAL if law in fits or law != self.fit.law):
            found[law] = None
            with suppress(InputError, KeyError):
                (best,) = fits[law].answers.optima([amount], priced=False)
                found[law] = best if fits[law].answers.determines(best) else None
        return found

    @cached_property
    def effects(self) -> list[Effect]:
        runs = self.best, self.true
        return effects(self.optimiser, self.target, *runs, self.is_own) if self.subject else []


def budget_in_words(question: Question, cost: float) -> str:
    amount = question.format(cost)
    return f"a budget of {amount}" if question.price else f"{amount} {question.heading}"
