"""What the simulated services have in common."""

from abc import ABC, abstractmethod

from scaling.runs.record import Config
from scaling.services.base import Terms, Truth
from scaling.services.budget import over_budget
from simulator.worlds.base import World


class Account(ABC):
    """One budget in one world. It lives in memory, so each process starts with an empty one."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.terms = Terms(
            f"sim:{world.name}",
            world.identity,
            world.space,
            world.budget,
            world.target,
            simulated=True,
        )

    @abstractmethod
    def used(self) -> float: ...

    def truth(self, config: Config, target: float) -> Truth:
        return self._world.truth(config, target)

    def affords(self, cost: float) -> bool:
        return self.used() + cost <= self.terms.budget

    def _admit(self, config: Config) -> None:
        """Raise unless the run is on sale and its reservation fits the budget."""
        space = self.terms.space
        space.check(config)
        if not self.affords(cost := space.reservation(config)):
            raise over_budget(cost, self.terms.budget - self.used(), space.unit)
