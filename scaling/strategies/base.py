"""What a strategy sees, and what it returns. Strategies do no I/O and keep no state."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.runs.record import Config, Run
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.units import Interval

if TYPE_CHECKING:
    from scaling.model.fitting import Fit


@dataclass(frozen=True)
class Proposal:
    """One round of runs. The study buys them in order, up to the first that it cannot afford."""

    configs: tuple[Config, ...]
    reason: str
    """Why these, in a sentence."""
    kind: str = "sweep"
    """A word by which a strategy knows this round later, such as "timing" or "rehearsal"."""

    def __post_init__(self) -> None:
        configs = tuple(self.configs) if isinstance(self.configs, Iterable) else (None,)
        if not all(isinstance(config, Config) for config in configs):
            raise InputError("A Proposal takes a list of Configs, as `state.space.build` makes.")
        if not (isinstance(self.reason, str) and isinstance(self.kind, str)):
            raise InputError("A Proposal's reason and kind must be strings.")
        object.__setattr__(self, "configs", configs)


@dataclass(frozen=True)
class State:
    """All that is known. Amounts are in the space's unit."""

    space: Space
    runs: tuple[Run, ...] = field(repr=False)
    """Completed, failed and pending runs, including those bought elsewhere."""
    budget: float
    spent: float
    target: float
    seed: int = 0
    proposals: tuple[Proposal, ...] = field(default=(), repr=False)
    """What this strategy has proposed so far."""
    given: Runs | None = field(default=None, repr=False)
    """Completed runs from a user's table."""
    left_out: Mapping[str, int] = field(default_factory=dict, repr=False)
    """How many runs on the key cannot be compared with these, by reason."""
    fit: Fit | None = field(default=None, repr=False, compare=False)
    """The law that the user chose for these runs, and what they ask about the big run."""

    @property
    def round(self) -> int:
        return len(self.proposals)

    @property
    def remaining(self) -> float:
        return self.budget - self.spent

    @property
    def own_cost(self) -> float:
        """What the runs that this strategy proposed have cost."""
        own = {config for proposal in self.proposals for config in proposal.configs}
        return math.fsum(run.cost for run in self.runs if run.config in own)

    @cached_property
    def table(self) -> Runs:
        """The completed runs."""
        own = Runs.from_records(self.runs)
        if self.given is None:
            return replace(own, set_aside={**own.set_aside, **self.left_out})
        return replace(Runs.join([self.given, own]), set_aside=self.given.set_aside)


def require_completed(state: State) -> None:
    """Refuse a state in which no run has a loss, naming the last failure if there was one."""
    if len(state.table):
        return
    if state.left_out and not state.runs:
        others = "; ".join(f"{count} {reason}" for reason, count in state.left_out.items())
        raise NotIdentifiedError(f"Every run on this key is left out of the fit ({others}).")
    if not state.runs:
        raise NotIdentifiedError("There are no runs yet, or the budget is too small for any.")
    last = state.runs[-1]
    raise NotIdentifiedError(
        f"None of the {len(state.runs)} runs has completed. The last: {last.status}. {last.note}"
    )


class Forecaster(Protocol):
    """Anything that predicts the loss of untrained runs."""

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        """The loss of each run, and the low and high ends of its interval."""


@dataclass(frozen=True)
class Recommendation:
    """The configuration for the big run, and what to expect of it."""

    config: Config
    loss: float
    loss_interval: Interval | None = None
    parameters_interval: Interval | None = None
    unconstrained_parameters: float = 0.0
    """The best size if the service's ranges did not bind; by default, the recommended size."""
    notes: tuple[str, ...] = ()
    """Sentences that a reader must not miss, such as an optimum at the edge of a range."""
    seconds: float | None = None
    """Predicted runtime, where the target is a time."""
    law: Mapping[str, float] = field(default_factory=dict)
    """The fitted constants behind the answer."""
    model: Forecaster | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        intervals = [p for p in (self.loss_interval, self.parameters_interval) if p is not None]
        if not math.isfinite(self.loss) or any(np.shape(pair) != (2,) for pair in intervals):
            raise InputError("A Recommendation needs a finite loss, and intervals as (low, high).")
        if not self.unconstrained_parameters:
            object.__setattr__(self, "unconstrained_parameters", self.config.parameters)


class Strategy(Protocol):
    """Both methods are pure functions of the state, so an interrupted study resumes exactly."""

    def propose(self, state: State) -> Proposal | None:
        """The next round, or None when there is nothing more worth buying."""

    def recommend(self, state: State) -> Recommendation:
        """The answer, or NotIdentifiedError if the runs cannot give one."""
