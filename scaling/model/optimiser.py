"""The one optimiser: the best run that an amount buys, in any space, under any cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError
from scaling.model.inputs import PROPORTIONS, Axis, usual_size
from scaling.model.model import Band
from scaling.runs.table import Array, Runs
from scaling.space import Choices, Cost, Space
from scaling.units import LEVEL, Interval, training_flops

SIZE = "parameters"
Wishes = Mapping[str, Array]
"""Log sizes under SIZE, and for each setting an offset from the surface's guess at its best."""

MOVES = np.array([-1, -2 / 3, -1 / 3, 1 / 3, 2 / 3, 1])
"""Along one coordinate, in units of the search's radius."""
SIZE_RADIUS, SHRINK, MOST_STEPS = 1.8, 3.0, 40
PROFILE = np.sinh(np.linspace(-2.5, 2.5, 41)) / 2
"""Log sizes about the best, closer together near it, on which its interval is found."""


@dataclass(frozen=True)
class Optimum:
    """The best run that some compute can buy."""

    flops: float
    parameters: float
    tokens: float
    loss: float
    parameters_interval: Interval
    tokens_interval: Interval
    loss_interval: Interval


class Surface(Protocol):
    """A fitted law, as the optimiser sees it."""

    @property
    def axes(self) -> Mapping[str, Axis]: ...

    def log_loss(self, runs: Runs) -> Array: ...

    def forecast(self, runs: Runs) -> Band: ...

    def draws(self, runs: Runs, rng: np.random.Generator) -> Array: ...

    def tuned(self, runs: Runs, offsets: Mapping[str, Array]) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Optimiser:
    """`final` runs stay safely within an uncertain cost. `penalty` adds to a run's log loss."""

    surface: Surface
    space: Space
    cost: Cost = Cost()
    final: bool = True
    penalty: Callable[[Runs], Array] | None = None

    def unshaped(self) -> Optimiser:
        """The same search over any size, whether or not a model of that size can be built."""
        space = replace(
            self.space, widths=(), layers=(), heads=(), head_dim=None, pool=(), finals=()
        )
        return replace(self, space=space)

    def runs(self, wishes: Wishes, amount: Array | float) -> Runs:
        """The allowed run nearest to each wish, with the tokens that the amount buys."""
        sizes = np.exp(wishes[SIZE]).clip(*self.space.size_range)
        rough = self._filled(Runs.of({SIZE: sizes}), amount, False)
        settings = self.surface.tuned(rough, wishes)
        runs = self.space.snap(settings | {SIZE: sizes})
        if not self.space.widths:
            runs = runs.with_columns(**{n: settings[n] for n in PROPORTIONS if n in settings})
        return self._filled(runs, amount, self.final)

    def objective(self, runs: Runs) -> Array:
        return self.surface.log_loss(runs) + (self.penalty(runs) if self.penalty else 0)

    def search(self, amounts: ArrayLike, tolerance: float = 1e-3) -> dict[str, Array]:
        """The best wish for each amount, to within `tolerance` in log size.

        Each step tries a few moves along every coordinate, then the best of each together.
        """
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        axes, each = self.surface.axes, np.arange(len(amounts))
        names = [SIZE, *axes]
        centre = np.zeros((len(names), len(amounts)))
        centre[0] = np.log(self._usual_sizes(amounts).clip(*self.space.size_range))
        best, lowest, radius = centre.copy(), np.full(len(amounts), np.inf), np.ones(len(amounts))
        for _ in range(MOST_STEPS):
            lines = [centre[0] + SIZE_RADIUS * radius * MOVES[:, None]]
            lines += [
                _line(axis, at, radius) for axis, at in zip(axes.values(), centre[1:], strict=True)
            ]
            starts = np.cumsum([1, *map(len, lines)])
            tried = np.repeat(centre[:, None], starts[-1], axis=1)
            for row, line in enumerate(lines):
                tried[row, starts[row] : starts[row + 1]] = line
            wishes = dict(zip(names, tried.reshape(len(names), -1), strict=True))
            values = self._values(wishes, np.tile(amounts, starts[-1])).reshape(starts[-1], -1)
            pick = values.argmin(0)
            better = values[pick, each] < lowest
            best = np.where(better, tried[:, pick, each], best)
            lowest = np.minimum(lowest, values[pick, each])
            for row, line in enumerate(lines):
                own = values[starts[row] : starts[row + 1]]
                centre[row] = np.where(
                    own.min(0) < values[0], line[own.argmin(0), each], centre[row]
                )
            walking = better & (np.abs(centre[0] - tried[0, 0]) > 0.9 * SIZE_RADIUS * radius)
            radius = np.where(walking, radius, radius / SHRINK)
            if SIZE_RADIUS * radius.max() < tolerance:
                break
        return dict(zip(names, best, strict=True))

    def best(self, amounts: ArrayLike, tolerance: float = 1e-3) -> Runs:
        """The best run for each amount."""
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        if self.space.finals:
            finals = self.space.final_table
            return finals.take(np.full(len(amounts), self.objective(finals).argmin()))
        runs = self.runs(self.search(amounts, tolerance), amounts)
        if (self._overrun(runs, amounts) > 0.01).any():
            raise InputError("No run that keeps to the constraints fits within that budget.")
        return runs

    def size_band(self, amounts: ArrayLike, seed: int = 0) -> tuple[Runs, Band]:
        """The best runs, and where the best size lies on the surfaces that the table allows."""
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        wishes, ends = self.search(amounts), []
        for row, amount in enumerate(amounts):
            line = {name: np.full(len(PROFILE), wish[row]) for name, wish in wishes.items()}
            runs = self.runs(line | {SIZE: line[SIZE] + PROFILE}, amount)
            drawn = self.surface.draws(runs, np.random.default_rng(seed))
            places = _lowest(np.log(runs.parameters), drawn + 1e3 * self._overrun(runs, amount))
            ends.append(np.exp(np.quantile(places, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])))
        runs, (low, high) = self.runs(wishes, amounts), np.transpose(ends)
        size = runs.parameters
        return runs, Band(size, np.minimum(low, size), np.maximum(high, size))

    def optima(self, amounts: ArrayLike, seed: int = 0) -> list[Optimum]:
        runs, sizes = self.size_band(amounts, seed)
        columns = runs.flops, runs.tokens, *sizes, *self.surface.forecast(runs)
        return [
            Optimum(
                flops,
                size,
                tokens,
                loss,
                (low, high),
                (size * tokens / high, size * tokens / low),
                (least, most),
            )
            for flops, tokens, size, low, high, loss, least, most in np.transpose(columns).tolist()
        ]

    def _values(self, wishes: Wishes, amounts: Array) -> Array:
        runs = self.runs(wishes, amounts)
        return np.nan_to_num(self.objective(runs), nan=1e3) + 1e3 * self._overrun(runs, amounts)

    def _filled(self, runs: Runs, amount: Array | float, final: bool) -> Runs:
        runs = self.cost.fill(runs, amount, final)
        tokens = runs.tokens.clip(*self.space.tokens)
        if (tokens == runs.tokens).all():
            return runs
        flops = np.where(tokens == runs.tokens, runs.flops, training_flops(runs.parameters, tokens))
        return replace(runs, tokens=tokens, flops=flops)

    def _overrun(self, runs: Runs, amount: Array | float) -> Array:
        """In log cost, of runs that must see more tokens than the amount buys."""
        forced = runs.tokens <= self.space.tokens[0]
        return (
            np.log(self.cost.of(runs) / amount).clip(0) * forced if forced.any() else 0.0 * forced
        )

    def _usual_sizes(self, amounts: Array) -> Array:
        sizes = np.full(len(amounts), math.sqrt(math.prod(self.space.size_range)))
        for _ in range(1 if self.cost == Cost() else 3):  # Speed may depend on the size.
            flops = self.cost.fill(Runs.of({SIZE: sizes}), amounts).flops
            sizes = usual_size(flops)
        return sizes


def _line(axis: Axis, at: Array, radius: Array) -> Array:
    if len(axis.choices):
        return np.arange(len(axis.choices))[:, None] + 0 * at
    reach = 1.5 * axis.stride * radius
    if isinstance(axis.allowed, Choices):  # The next choice must stay within reach.
        reach = np.maximum(reach, 1.5 * np.diff(axis.place(axis.allowed.column)).max())
    return np.asarray(at + reach * MOVES[:, None])


def _lowest(places: Array, curves: Array) -> Array:
    """Where each curve is lowest, by a parabola through its three lowest points."""
    middle = curves.argmin(1)
    around = (middle + np.array([[-1], [0], [1]])).clip(0, len(places) - 1)
    x, y = places[around] - places[middle], curves[np.arange(len(curves)), around]
    left, right = x[2] * (y[0] - y[1]), x[0] * (y[2] - y[1])
    with np.errstate(all="ignore"):
        vertex = np.nan_to_num((x[2] * left - x[0] * right) / (2 * (left - right)))
    return np.asarray(places[middle] + np.where(np.maximum(y[0], y[2]) - y[1] < 1, vertex, 0))
