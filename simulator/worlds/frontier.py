"""The best configuration at each amount of compute, and the inverse of that curve."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from scaling.errors import InputError
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, format_cost, transformer_parameters
from simulator.worlds.machine import Machine
from simulator.worlds.point import Point, Values
from simulator.worlds.surface import Surface

SIZES = 4000
"""Sizes tried where any size can be built: under 1% apart over twelve decades."""
THINNING = 13
"""The rough search takes one model in this many; a prime, so that every depth is among them."""
TOLERANCE = 1e-3
"""A step that saves less than this share of compute ends the search; the next would save ~1e-6."""
LEAST_SHARE = 1e-9
"""Of the target; a loss that needs less compute than this is all waste."""


class Frontier:
    """An exhaustive search over shape and batch; the best rate is known in closed form."""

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
        everything = np.arange(len(self._models))
        for rows in everything[::THINNING], everything:
            while compute > target * LEAST_SHARE:
                row = rows[self._loss(self._tuned(rows, compute)).argmin()]
                previous, compute = compute, self._shorten(row, loss, compute)
                if compute > previous * (1 - TOLERANCE):
                    break
        return compute

    @cached_property
    def _models(self) -> Runs:
        return _models(self._space)

    @cached_property
    def _point(self) -> Point:
        return Point.of(self._models, self._space.seq_len)

    def _search(self, compute: float) -> tuple[int, Config, float]:
        if compute not in self._found:
            point = self._tuned(slice(None), compute)
            losses = self._loss(point)
            row = int(losses.argmin())
            if not math.isfinite(losses[row]):
                amount = format_cost(compute, self._space.unit)
                raise InputError(f"No allowed configuration can be trained with {amount}.")
            config = self._models.config(row)
            tokens = float(self._tokens(self._select(row), compute))
            if point.rate is not None and self._space.learning_rates:
                rate = np.clip(np.exp(point.rate[row]), *self._space.learning_rates)
                config = replace(config, learning_rate=float(f"{rate:.12g}"))
            flops = FLOPS_PER_PARAMETER_TOKEN * config.parameters * tokens
            config = replace(config, tokens=tokens, flops=flops if self._machine else compute)
            self._found[compute] = row, config, float(losses[row])
        return self._found[compute]

    def _shorten(self, row: int, loss: float, compute: float) -> float:
        """The least compute with which one model reaches the loss, if less than `compute`."""
        low, high = compute * LEAST_SHARE, compute
        for _ in range(3):
            amounts = low * (high / low) ** np.linspace(0, 1, 256)
            misses = np.flatnonzero(self._loss(self._tuned(row, amounts)) > loss)
            if not misses.size:
                return low
            if misses[-1] == len(amounts) - 1:
                break
            low, high = amounts[misses[-1]], amounts[misses[-1] + 1]
        return min(float(high), compute)

    def _select(self, rows: Values) -> Point:
        return Point(*(part[rows] if np.ndim(part) else part for part in self._point))

    def _tokens(self, point: Point, compute: Values) -> Values:
        if self._machine is None:
            return compute / (FLOPS_PER_PARAMETER_TOKEN * np.exp(point.size))
        step = np.round(np.exp(point.batch)) * (self._space.step_multiple or 1)
        tokens = np.minimum(self._machine.tokens(point, compute), self._space.tokens[1])
        return np.floor(tokens / step) * step

    def _tuned(self, rows: Values, compute: Values) -> Point:
        """The models with all the tokens that they can afford, at their best allowed rates."""
        point = self._select(rows)
        point = point._replace(tokens=np.log(np.maximum(self._tokens(point, compute), 0.5)))
        if self._space.learning_rates is None:
            return point
        best = self._surface.best_rate(point)
        return point._replace(rate=np.clip(best, *np.log(self._space.learning_rates)))

    def _loss(self, point: Point) -> Array:
        fails = self._surface.diverges(point) | (point.tokens < 0)
        if self._machine:
            fails |= self._machine.out_of_memory(point)
        return np.where(fails, np.inf, self._surface.loss(point))


@lru_cache(maxsize=8)
def _models(space: Space) -> Runs:
    """Every buildable model at every batch size, with the heads that every surface prefers."""
    columns: dict[str, Values]
    if space.widths:
        width, depth, heads = space.shapes
        size = transformer_parameters(width, depth)
        columns = {"parameters": size, "d_model": width, "num_layers": depth, "num_heads": heads}
    else:
        columns = {"parameters": np.geomspace(*space.parameters, SIZES).round()}
    if batches := space.batch_sizes:
        count = len(columns["parameters"])
        columns = {name: np.tile(column, len(batches)) for name, column in columns.items()}
        columns["batch_size"] = np.repeat(np.array(batches, dtype=float), count)
    unset: Values = np.ones_like(columns["parameters"])
    return Runs(tokens=unset, flops=unset, loss=unset, **columns)
