"""Runs of a given cost: known in advance in FLOPs, learned from earlier runs in seconds."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scaling.model.inputs import usual_size
from scaling.model.runtime import Runtime
from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.space import Cost, Space
from scaling.strategies.base import State, require_completed

LIMIT_SIGMAS, LIMIT_FACTOR, LIMIT_SECONDS = 3.0, 1.15, 2.0
"""Time limits are generous, because unused time is refunded and a timeout loses everything."""


@dataclass(frozen=True)
class Costs:
    """A space and its cost, which together turn an amount of budget into a configuration."""

    space: Space
    cost: Cost

    def order(self, size: float, cost: float, **settings: Any) -> Config:
        """The run on sale nearest to a size, with the settings of `Space.build`, at that cost."""
        return self.limited(self._build(size, cost, False, settings))

    def final(self, size: float, target: float, **settings: Any) -> Config:
        return self._build(size, target, True, settings)

    def limited(self, config: Config) -> Config:
        """The configuration with its time limit, where the budget is time."""
        if not isinstance(self.cost, Runtime):
            return config
        belief = self.cost.belief(Runs.from_configs([config]))
        slow = belief.mean[0] + LIMIT_SIGMAS * math.sqrt(belief.variance[0] + belief.noise[0])
        limit = math.ceil(LIMIT_FACTOR * math.exp(slow) + LIMIT_SECONDS)
        return replace(config, max_seconds=float(np.clip(limit, *self.space.max_seconds)))

    def seconds(self, config: Config) -> float | None:
        timed = isinstance(self.cost, Runtime)
        return float(self.cost.of(Runs.from_configs([config]))[0]) if timed else None

    def usual_size(self, amount: float) -> float:
        size = self.space.size_range[0]
        for _ in range(4 if isinstance(self.cost, Runtime) else 1):  # Speed depends on the size.
            size = usual_size(self._flops(size, amount, False, {}))
        return size

    def _build(self, size: float, amount: float, final: bool, settings: dict[str, Any]) -> Config:
        flops = self._flops(size, amount, final, settings)
        return self.space.build(size, flops, final=final, **settings)

    def _flops(self, size: float, amount: float, final: bool, settings: dict[str, Any]) -> float:
        if not isinstance(self.cost, Runtime):
            return amount
        model = Runs.from_configs([self.space.build(size, 1.0, final=final, **settings)])
        return float(self.cost.fill(model, amount, final).flops[0])


def learn_costs(state: State) -> Costs:
    if state.space.unit == "flops":
        return Costs(state.space, Cost())
    require_completed(state)
    return Costs(state.space, Runtime.of_runs(state.runs, state.space))
