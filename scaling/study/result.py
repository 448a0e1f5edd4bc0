"""The outcome of a study or a prediction."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from scaling.model.backtest import Backtest
from scaling.model.checks import doubts
from scaling.model.fitting import Fit
from scaling.model.held_out import HeldOut
from scaling.model.model import Model
from scaling.model.optimiser import Optimum
from scaling.model.summary import answer_json
from scaling.model.words import reading_json
from scaling.plugins import Shown
from scaling.services.base import Terms, Truth
from scaling.strategies.base import Recommendation, State
from scaling.study.ledger import Round
from scaling.units import Interval


@dataclass(frozen=True)
class Result(Shown):
    """A recommendation, and all that it was made from."""

    recommendation: Recommendation
    state: State = field(repr=False)
    strategy: str
    source: Path | None = None
    """The study's folder or the table's file."""
    terms: Terms | None = field(default=None, repr=False)
    """None for a table."""
    rounds: tuple[Round, ...] = field(default=(), repr=False)
    columns: Mapping[str, str] = field(default_factory=dict)
    """How a table's columns were chosen."""
    truth: Truth | None = None
    """Known on the in-process simulator only."""
    warnings: tuple[str, ...] = ()
    held_out: HeldOut | None = None
    """The score on a table's rows with `split=test`."""
    fit: Fit | None = field(default=None, repr=False, compare=False)
    """The law and the question behind a prediction. None for a study of which nothing is asked."""
    optimum: Optimum | None = None
    """That fit's answer: its settings' intervals, and what any constraints cost."""

    @property
    def simulated(self) -> bool:
        return self.terms is not None and self.terms.simulated

    @cached_property
    def basis(self) -> Fit | None:
        """The fit behind the answer. None if its strategy has a law of its own."""
        state, model = self.state, self.recommendation.model
        if self.fit:
            return self.fit
        return Fit.around(model, state.table, state.space) if isinstance(model, Model) else None

    @property
    def backtest(self) -> Backtest | None:
        return self.basis.backtest if self.basis else None

    @property
    def cautions(self) -> list[str]:
        """Whatever should lower a reader's trust in the answer."""
        own = doubts(self.state.table, [], self.backtest) if self.terms and not self.optimum else ()
        return [*self.warnings, *own]

    def to_json(self) -> dict[str, Any]:
        """What `--json` prints."""
        answer, state = self.recommendation, self.state
        config = answer.config.values()
        del config["max_seconds"]
        payload = {
            "runs": len(state.table),
            **reading_json(state.table, self.cautions),
            "held_out": self.held_out and asdict(self.held_out),
            "spent": state.spent,
            "budget": state.budget,
            "target": state.target,
            "unit": state.space.unit,
            "strategy": self.strategy,
            "simulated": self.simulated,
            "recommendation": config
            | {
                "loss": answer.loss,
                "loss_interval": _pair(answer.loss_interval),
                "parameters_interval": _pair(answer.parameters_interval),
                "unconstrained_parameters": answer.unconstrained_parameters,
                "size_error": answer.config.parameters / answer.unconstrained_parameters - 1,
                "seconds": answer.seconds,
                "notes": list(answer.notes),
            },
            "law": dict(answer.law),
            "rounds": [each.proposal.reason for each in self.rounds],
        }
        if self.fit and self.optimum:
            payload |= answer_json(self.fit, [self.optimum])
            payload |= {"method": self.fit.law, "formula": self.fit.core.text}
            payload["question"] = asdict(self.fit.question)
        if self.terms and self.source:
            payload["study"] = str(self.source)
        if self.truth:
            loss = self.truth.loss if self.truth.loss < float("inf") else None
            payload["truth"] = vars(self.truth) | {"loss": loss, "best": self.truth.best.values()}
        return payload


def _pair(interval: Interval | None) -> list[float] | None:
    return None if interval is None else list(interval)
