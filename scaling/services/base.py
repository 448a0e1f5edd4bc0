"""The one interface behind which runs are bought."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast, runtime_checkable

from scaling.runs.record import Config, Run
from scaling.space import Space


@dataclass(frozen=True)
class Terms:
    """What a service is, and what it sells."""

    name: str
    """What `--service` takes to open it again. It never holds the key."""
    identity: str
    """A hash of whatever makes its runs its own: the address and key, or the world and seed."""
    space: Space
    budget: float
    """The most that may be spent, in the space's unit."""
    target: float
    """The size of the big run, in the same unit."""
    simulated: bool = False


class Service(Protocol):
    """Results may arrive later, runs may fail, and the cost may be known only afterwards.

    Two methods are optional. `left_out()` lists what the latest history omitted. `cleared(config)`
    is called before a submit that `used` has just shown to fit, so the service need not ask again.
    """

    @property
    def terms(self) -> Terms: ...

    def used(self) -> float:
        """What counts against the budget now, reservations included. Never cached."""

    def history(self) -> list[Run]:
        """Every run on record that is comparable with ours, whoever bought it."""

    def submit(self, config: Config) -> Run:
        """Buy a run, which may come back pending.

        Submitting it again, from any process, returns its present state and costs nothing.
        InvalidConfigError, BudgetError and AuthenticationError promise that nothing was charged.
        """

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        """Wait a little, or until one finishes, and return the present state of each run."""


@runtime_checkable
class OwnTrainer(Protocol):
    """A service that starts runs itself, and takes off its account those that never trained."""

    def join(self, folder: Path | None, name: str, runs: Sequence[Run], alike: bool) -> None:
        """Raise InputError if a study's runs are another trainer's, unless they train `alike`."""

    def cancel(self, run: Run) -> bool:
        """Take back a run if it has not started, and say whether it is off the account."""


def own_trainer(service: Service) -> OwnTrainer | None:
    """By its class, like the optional methods: a wrapper may answer to any name."""
    return cast(OwnTrainer, service) if issubclass(type(service), OwnTrainer) else None


def left_out(service: Service) -> Sequence[tuple[Run, str]]:
    """The runs that count against the budget but are not comparable with ours, each with why."""
    return getattr(type(service), "left_out", lambda _: ())(service)


@dataclass(frozen=True)
class Truth:
    """How a recommendation really does."""

    best_loss: float
    loss: float
    waste: float
    best: Config
    fits: bool = True
    """Whether the run finishes within the target."""


@runtime_checkable
class Oracle(Protocol):
    """A service that knows the truth. Reports ask it; strategies never hold a service."""

    def truth(self, config: Config, target: float) -> Truth: ...
