"""The joint model seen from the best run: well-tuned models of other sizes and budgets."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scaling.model.fitting import Optimum
from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.joint import JointModel
from scaling.strategies.costs import Costs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN


@dataclass(frozen=True)
class Outlook:
    """`best` is one run, which costs `target`. Sizes here are not bound by the service's ranges."""

    model: JointModel
    costs: Costs
    best: Runs
    target: float

    def scaled(self, sizes: Array, cost: float) -> Runs:
        """The best run's proportions at other sizes, with the rate and batch that suit each."""
        runs = self.best.take(np.zeros(len(sizes), dtype=int))
        grown = (sizes / runs.parameters) ** (1 / 3)
        shape: dict[str, Any] = {
            name: column * grown
            for name, column in runs.columns().items()
            if name in ("d_model", "num_layers", "num_heads")
        }
        runs = replace(runs, parameters=sizes, **shape)
        flops = self.costs.flops(runs, cost)
        runs = replace(runs, flops=flops, tokens=flops / (FLOPS_PER_PARAMETER_TOKEN * sizes))
        space = self.model.space
        if runs.batch_size is not None and space.batch_sizes:
            # In published fits the best batch grows as about the fourth root of compute.
            batch = runs.batch_size * (cost / self.target) ** 0.25
            runs = replace(
                runs, batch_size=batch.clip(min(space.batch_sizes), max(space.batch_sizes))
            )
        if runs.learning_rate is not None and space.learning_rates:
            follow = self.model.best_rate(runs) / self.model.best_rate(self.best)
            runs = replace(
                runs, learning_rate=(runs.learning_rate * follow).clip(*space.learning_rates)
            )
        return runs

    def profile(self, sizes: Array, cost: float) -> Array:
        return np.exp(self.model.log_loss(self.scaled(sizes, cost)))

    def optimum(self, cost: float) -> Optimum:
        centre = math.log(self.best.parameters[0]) + math.log(cost / self.target) / 2
        places = centre + np.linspace(-3, 3, 61)
        line = self.scaled(np.exp(places), cost)
        row = int(self.model.log_loss(line).argmin())
        low, high = self.model.mixture.lowest(self.model.features(line), places)
        near = np.exp(places[row] + np.linspace(-0.1, 0.1, 21))
        run = self.scaled(near[[self.profile(near, cost).argmin()]], cost)
        loss, lowest, highest = (float(column[0]) for column in self.model.forecast(run))
        sizes = math.exp(min(low, places[row] - 0.1)), math.exp(max(high, places[row] + 0.1))
        size, tokens = float(run.parameters[0]), float(run.tokens[0])
        counts = size * tokens / sizes[1], size * tokens / sizes[0]
        return Optimum(float(run.flops[0]), size, tokens, loss, sizes, counts, (lowest, highest))

    def waste(self, log_loss: Array) -> Array:
        """The share of the target that a run would waste if its log loss were this much higher."""
        return np.asarray(1 - np.exp(-log_loss / self._return_on_compute))

    @cached_property
    def _return_on_compute(self) -> float:
        half, whole = (self.optimum(self.target * share).loss for share in (0.5, 1.0))
        return max(math.log(half / whole) / math.log(2), 1e-4)
