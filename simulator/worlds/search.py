"""The best configuration at each amount of compute, and the inverse of that curve."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from scaling.errors import InputError
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.units import (
    format_cost,
    tokens_for,
    training_flops,
    transformer_parameters,
)
from simulator.worlds.machine import Machine
from simulator.worlds.point import USUAL_RATE, Point, Values
from simulator.worlds.surface import Surface

SIZES = 8000
"""Sizes tried where any size can be built: 0.2% apart over eight decades."""
ROUGH = 1500
"""About how many models the first pass of a search tries."""
LEADERS, MARGIN = 12, 0.15
"""The second pass tries every model amid the sizes of the first's best few, or this far beyond."""
TOLERANCE = 1e-3
"""A step that saves less than this share of compute ends the search; the next would save ~1e-6."""
LEAST_SHARE = 1e-9
"""Of the target; a loss that needs less compute than this is all waste."""


class Search:
    """Over shape and batch, for any surface. The surface itself tunes the other settings."""

    def __init__(self, space: Space, surface: Surface, machine: Machine | None) -> None:
        self._space, self._surface, self._machine = space, surface, machine
        self._found: dict[float, tuple[int, Config, float]] = {}

    def best(self, compute: float) -> tuple[Config, float]:
        return self._search(compute)[1:]

    def compute_for(self, loss: float, target: float) -> float:
        """The least compute, up to the target, with which some configuration reaches the loss."""
        row, _, best_loss = self._search(target)
        if loss <= best_loss:
            return target
        # Each model gives an upper bound, and the best model at that bound gives a tighter one.
        compute = self._shorten(row, loss, target)
        while compute > target * LEAST_SHARE and (better := self._best_row(compute)) != row:
            row, previous, compute = better, compute, self._shorten(better, loss, compute)
            if compute > previous * (1 - TOLERANCE):
                break
        return compute

    def _best_row(self, compute: float) -> int:
        _, models, some = _models(self._space)
        losses = self._loss(self._tuned(some, compute))
        if len(some) == len(models.size):
            return int(losses.argmin())
        leaders = models.size[some[np.argpartition(losses, LEADERS)[:LEADERS]]]
        first, last = models.size.searchsorted([leaders.min() - MARGIN, leaders.max() + MARGIN])
        return int(first + self._loss(self._tuned(slice(first, last), compute)).argmin())

    def _search(self, compute: float) -> tuple[int, Config, float]:
        if compute not in self._found:
            if not 0 < compute < math.inf:
                raise InputError(f"Compute must be above 0 and finite, got {compute}.")
            row = self._best_row(compute)
            point = self._tuned(row, compute)
            if not math.isfinite(loss := float(self._loss(point))):
                amount = format_cost(compute, self._space.unit)
                raise InputError(f"No allowed configuration can be trained with {amount}.")
            config = _models(self._space)[0].config(row)
            if rates := self._space.learning_rates:
                rate = min(max(float(f"{math.exp(point.rate):.12g}"), rates[0]), rates[1])
                config = replace(config, learning_rate=rate)
            tokens = float(self._tokens(point, compute))
            flops = training_flops(config.parameters, tokens)
            flops = compute if math.isclose(flops, compute) else flops
            best = self._surface.best_own(point)
            own = {
                name: dimension.value(np.asarray(best.get(name, dimension.middle)).item())
                for name, dimension in self._space.settings.items()
            }
            self._found[compute] = (
                row,
                replace(config, tokens=tokens, flops=flops, settings=own),
                loss,
            )
        return self._found[compute]

    def _shorten(self, row: int, loss: float, compute: float) -> float:
        """The least compute with which one model reaches the loss, if less than `compute`."""
        low, high = compute * LEAST_SHARE, compute
        for _ in range(3):
            amounts = low * (high / low) ** np.linspace(0, 1, 128)
            reached = np.flatnonzero(self._loss(self._tuned(row, amounts)) <= loss)
            if not reached.size:
                break
            if not reached[0]:
                return low
            low, high = amounts[reached[0] - 1], amounts[reached[0]]
        return min(float(high), compute)

    def _tokens(self, point: Point, compute: Values) -> Values:
        most = self._space.tokens[1]
        if self._machine is None:
            return np.minimum(tokens_for(compute, np.exp(point.size)), most)
        step = np.round(np.exp(point.batch)) * (self._space.step_multiple or 1)
        return np.floor(np.minimum(self._machine.tokens(point, compute), most) / step) * step

    def _tuned(self, rows: Values, compute: Values) -> Point:
        """The models with all the tokens that they can afford, at their best allowed settings."""
        point = _models(self._space)[1].take(rows)
        point = point._replace(tokens=np.log(np.maximum(self._tokens(point, compute), 0.5)))
        with np.errstate(all="ignore"):
            return self._surface.tuned(point, self._space)

    def _loss(self, point: Point) -> Array:
        with np.errstate(all="ignore"):
            loss = self._surface.loss(point)
        fails = self._surface.diverges(point) | (point.tokens < 0) | np.isnan(loss)
        if self._machine:
            fails |= self._machine.out_of_memory(point)
        return np.where(fails, np.inf, loss)


@lru_cache(maxsize=8)
def _models(space: Space) -> tuple[Runs, Point, Values]:
    """Every buildable model at every batch size, smallest first, and the first pass's rows."""
    columns: dict[str, Values]
    if space.widths:
        width, depth, heads = space.shapes  # Every surface prefers the heads that these have.
        size = transformer_parameters(width, depth)
        columns = {"parameters": size, "d_model": width, "num_layers": depth, "num_heads": heads}
    else:
        columns = {"parameters": np.unique(np.geomspace(*space.parameters, SIZES).round())}
    if batches := space.batch_sizes:
        count = len(columns["parameters"])
        columns = {name: np.tile(column, len(batches)) for name, column in columns.items()}
        columns["batch_size"] = np.repeat(np.array(batches, dtype=float), count)
    models = Runs.of(columns | {"tokens": 1.0})
    models = models.take(np.argsort(models.parameters, kind="stable"))
    point = Point.of(models, space.seq_len).at_rate(math.log(USUAL_RATE), space)
    if len(models) <= 2 * ROUGH:
        return models, point, np.arange(len(models))
    # Steps of the golden ratio are even in size, and fall in with no period of shape or batch.
    places = np.arange(ROUGH) * (math.sqrt(5) - 1) / 2 % 1
    return models, point, np.unique((places * len(models)).astype(int))
