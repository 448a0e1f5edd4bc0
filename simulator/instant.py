"""The simulated service that charges FLOPs and answers at once."""

from collections.abc import Sequence

from scaling.runs.record import Config, Run
from simulator.account import Account
from simulator.worlds.base import World


class InstantService(Account):
    """Sells whatever the world's space allows: the FLOPs API's ranges, or the rows of a table."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self._runs: dict[Config, Run] = {}
        self._used = 0.0

    def used(self) -> float:
        return self._used

    def history(self) -> list[Run]:
        return list(self._runs.values())

    def submit(self, config: Config) -> Run:
        run = self._runs.get(config)
        if run is None:
            self._admit(config)
            outcome = self._world.train(config)
            run = self._runs[config] = Run(config, outcome.status, config.flops, outcome.loss)
            self._used += run.cost
        return run

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        return [self.submit(run.config) for run in pending]
