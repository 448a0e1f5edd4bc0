"""One training run: what was asked for, and what came of it."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Config:
    """A run to train. A field is None where the service has no such setting.

    Equal configurations are the same run, which is paid for once.
    """

    parameters: float
    tokens: float
    flops: float
    d_model: int | None = None
    num_layers: int | None = None
    num_heads: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_seconds: float | None = None
    """The time limit, on services that charge by the second."""

    @property
    def sort_key(self) -> tuple[float, ...]:
        """Compute first, then size, then the rest."""
        rest = self.d_model, self.num_heads, self.batch_size, self.learning_rate, self.max_seconds
        return self.flops, self.parameters, *(value or 0 for value in rest)


class Status(StrEnum):
    """Where a run stands. Only a completed run has a loss."""

    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    TIMEOUT = "timeout"
    DIVERGED = "diverged"
    CRASHED = "crashed"

    @property
    def pending(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True, slots=True)
class Run:
    """A configuration that a service has accepted."""

    config: Config
    status: Status
    cost: float
    """What counts against the budget: the reservation while pending, then the charge."""
    loss: float | None = None
    seconds: float | None = None
    """Measured runtime, which may exceed the limit and so the charge."""
    progress: float | None = None
    """For a timeout, the share of the run known to have finished."""
    note: str = ""
    """Why it failed, in the service's words."""
    ticket: str = ""
    """The service's own name for the run."""
    round: int = 0
    """The round of the study that bought it; 0 for runs bought elsewhere."""
