"""What every world offers."""

from dataclasses import dataclass
from typing import Protocol

from scaling.runs.record import Config, Status
from scaling.runs.table import Array, Runs
from scaling.services.base import Truth
from scaling.services.space import (
    FLOPS_BUDGET,
    FLOPS_SPACE,
    FLOPS_TARGET,
    QUEUE_BUDGET,
    QUEUE_SPACE,
    QUEUE_TARGET,
)
from scaling.space import Space


@dataclass(frozen=True)
class Offer:
    """What a world sells, for how much in all, and how large the big run is."""

    space: Space
    budget: float
    target: float


OFFERS = {
    "flops": Offer(FLOPS_SPACE, FLOPS_BUDGET, FLOPS_TARGET),
    "queue": Offer(QUEUE_SPACE, QUEUE_BUDGET, QUEUE_TARGET),
    "open": Offer(Space(parameters=(1e5, 1e13)), FLOPS_BUDGET, FLOPS_TARGET),
}
REACH = FLOPS_TARGET / FLOPS_BUDGET
"""The target over the budget, wherever only one of them is known."""


@dataclass(frozen=True)
class Outcome:
    """What training one configuration to its end gives, noise included."""

    status: Status
    """COMPLETED, DIVERGED, or CRASHED for lack of memory. Time limits are the service's affair."""
    loss: float | None
    seconds: float | None = None


class World(Protocol):
    """A truth, drawn from a seed. Compute is in the unit of the world's space."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> str:
        """Equal for two worlds exactly when they give the same replies."""

    @property
    def space(self) -> Space: ...

    @property
    def budget(self) -> float: ...

    @property
    def target(self) -> float: ...

    def loss(self, runs: Runs) -> Array:
        """The true, noise-free loss of every run; infinite where it cannot be trained."""

    def train(self, config: Config) -> Outcome:
        """One run. Noise depends on the seed and the configuration alone."""

    def optimum(self, compute: float) -> tuple[Config, float]:
        """The best allowed, buildable configuration, and its true loss."""

    def truth(self, config: Config, target: float) -> Truth:
        """Score a recommendation."""
