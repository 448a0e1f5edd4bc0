"""The one optimiser: the best run that an amount buys, in any space, under any cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError
from scaling.model.inputs import PROPORTIONS, Axis, setting, usual_size
from scaling.model.model import Band
from scaling.runs.table import Array, Runs, is_label
from scaling.space import Choices, Cost, Space
from scaling.space.cost import INFERENCE_SHARE
from scaling.space.space import ANY_SIZE
from scaling.units import LEVEL, Interval, training_flops

SIZE = "parameters"
Wishes = Mapping[str, Array]
"""Log sizes under SIZE, and for each setting an offset from the surface's guess at its best."""

MOVES = np.array([-1, -2 / 3, -1 / 3, 1 / 3, 2 / 3, 1])
"""Along one coordinate, in units of the search's radius."""
SCAN = np.delete(np.arange(-9, 10), 9) / 3
"""The first moves in size go further, as a profile may have two dips, such as at one epoch."""
SIZE_RADIUS, SHRINK, MOST_STEPS = 1.8, 3.0, 40
CLOUDS = (300, 1.4), (150, 0.8), (100, 0.4), (60, 0.15)
"""How many wishes are scattered about the best so far, and how widely."""
PROFILE = np.sinh(np.linspace(-2.5, 2.5, 41)) / 2
"""Log sizes about the best, closer together near it, on which its interval is found."""


@dataclass(frozen=True)
class Free:
    """The best run at the same cost without the constraints, and what they lose against it."""

    parameters: float
    tokens: float
    loss: float
    loss_increase: float
    loss_increase_interval: Interval
    waste: float
    """The share of the budget that a free run could save, and still reach the constrained loss."""
    waste_interval: Interval


@dataclass(frozen=True)
class Optimum:
    """The best run that a budget can buy. Its sizes are NaN under a law in compute alone."""

    flops: float
    """To train it and to serve it."""
    parameters: float
    tokens: float
    loss: float
    parameters_interval: Interval
    tokens_interval: Interval
    loss_interval: Interval
    cost: float
    """The budget, in its own unit."""
    training_flops: float
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The best value of each setting that the law uses and, for a number, `NAME_interval`."""
    flops_interval: Interval | None = None
    cost_interval: Interval | None = None
    """These two are for the cheapest run that reaches a loss."""
    free: Free | None = None

    @classmethod
    def each(
        cls, flops: Array, sizes: Band, tokens: Band, loss: Band, cost: Array, training: Array
    ) -> list[Optimum]:
        values = np.transpose([flops, sizes.value, tokens.value, loss.value, cost, training])
        ends = np.transpose([band[1:] for band in (sizes, tokens, loss)], (2, 0, 1))
        return [
            cls(c, n, d, loss, tuple(a), tuple(b), tuple(e), cost, own)
            for (c, n, d, loss, cost, own), (a, b, e) in zip(
                values.tolist(), ends.tolist(), strict=True
            )
        ]


def settings_at(bands: Mapping[str, Band], row: int) -> dict[str, Any]:
    """One row of some settings' bands, as plain values."""
    found: dict[str, Any] = {}
    for name, band in bands.items():
        found[name], *ends = (column.item(row) for column in band)
        if not is_label(band.value):
            found[f"{name}_interval"] = tuple(ends)
    return found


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

    def profile(self, sizes: Array, amount: float) -> Array:
        """The log loss of tuned runs of these sizes. A listed setting tries its neighbours too."""
        axes = self.surface.axes
        listed = [name for name, axis in axes.items() if isinstance(axis.allowed, Choices)]
        moves = [
            (name, at)
            for name in listed
            for at in _line(axes[name], np.zeros(1), np.zeros(1))[[0, -1], 0]
        ]
        wishes = {SIZE: np.tile(np.log(sizes), 1 + len(moves))}
        for name in listed:
            wishes[name] = np.repeat([0.0, *(at * (name == n) for n, at in moves)], len(sizes))
        found = self.surface.log_loss(self.runs(wishes, amount))
        return np.asarray(found.reshape(-1, len(sizes)).min(0))

    def objective(self, runs: Runs) -> Array:
        return self.surface.log_loss(runs) + (self.penalty(runs) if self.penalty else 0)

    def search(
        self, amounts: ArrayLike, tolerance: float = 1e-3, sizes: Array | None = None
    ) -> dict[str, Array]:
        """The best wish for each amount, to within `tolerance` in log size; or for given `sizes`.

        Each step tries a few moves along every coordinate, then the best of each together.
        """
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        axes, each = self.surface.axes, np.arange(len(amounts))
        names = [SIZE, *axes]
        centre = np.zeros((len(names), len(amounts)))
        ends = np.log(self.space.size_range if sizes is None else [sizes, sizes])
        centre[0] = np.log(self._usual_sizes(amounts)).clip(*ends)
        best, lowest, radius = centre.copy(), np.full(len(amounts), np.inf), np.ones(len(amounts))
        for step in range(MOST_STEPS):
            moves = MOVES if step else SCAN
            lines = [(centre[0] + SIZE_RADIUS * radius * moves[:, None]).clip(*ends)]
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
            moved = np.abs(centre[0] - tried[0, 0]) / (SIZE_RADIUS * radius)
            walking = better & (moved > 0.9 * moves[-1])
            radius = np.where(walking, radius, radius / SHRINK)
            if SIZE_RADIUS * radius.max() < tolerance:
                break
        return dict(zip(names, best, strict=True))

    def scattered(self, wish: Wishes, amount: float) -> dict[str, Array]:
        """One wish, bettered by moving everything at once.

        A limit on memory or on the shape makes ridges, which no move along one coordinate follows.
        """
        rng, axes = np.random.default_rng(0), self.surface.axes
        strides = {n: 0.0 if len(axis.choices) else axis.stride for n, axis in axes.items()}
        for count, spread in CLOUDS:
            moves = spread * rng.normal(size=(1 + len(axes), count)) * (np.arange(count) > 0)
            # A continuous setting follows its bowl, and needs little search.
            tried = {
                name: wish[name] + move * stride * (1 if _is_structural(name, axes) else 0.15)
                for (name, stride), move in zip(({SIZE: 1.0} | strides).items(), moves, strict=True)
            }
            row = self._values(tried, np.full(count, amount)).argmin()
            wish = {name: column[[row]] for name, column in tried.items()}
        return dict(wish)

    def best(self, amounts: ArrayLike, tolerance: float = 1e-3) -> Runs:
        """The best run for each amount."""
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        if self.space.finals:
            finals = self.space.final_table
            return finals.take(np.full(len(amounts), self.objective(finals).argmin()))
        return self._affordable(self.search(amounts, tolerance), amounts)

    def polished(self, wishes: Wishes, amounts: Array) -> dict[str, Array]:
        """The same wishes, with each size at the bottom of a parabola where that is better."""

        def values(sizes: Array) -> Array:
            tiled = {name: np.tile(wish, len(sizes)) for name, wish in wishes.items()}
            found = self._values(tiled | {SIZE: sizes.ravel()}, np.tile(amounts, len(sizes)))
            return found.reshape(sizes.shape)

        steps = np.array([-1e-3, 0, 1e-3])
        around = values(wishes[SIZE] + steps[:, None])
        sizes = wishes[SIZE] + _lowest(steps, around.T)
        return {**wishes, SIZE: np.where(values(sizes[None])[0] < around[1], sizes, wishes[SIZE])}

    def losses(self, amounts: Array) -> Band:
        """The lowest loss that each amount buys, which is infinite if no allowed run fits."""
        runs = self.runs(self.search(amounts), amounts)
        dear = self._overrun(runs, amounts) > 1e-9
        return Band(*np.where(dear, np.inf, self.surface.forecast(runs)))

    def size_band(self, amounts: ArrayLike, seed: int = 0) -> tuple[Runs, Band]:
        """The best runs, and where the best size lies on the surfaces that the table allows."""
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        wishes = self.search(amounts)
        return self.runs(wishes, amounts), self._bands(wishes, amounts, [SIZE], seed)[SIZE]

    def optima(self, amounts: ArrayLike, seed: int = 0) -> list[Optimum]:
        amounts = np.atleast_1d(np.asarray(amounts, dtype=float))
        wishes = self.polished(self.search(amounts), amounts)
        runs = self._affordable(wishes, amounts)
        bands = self._bands(wishes, amounts, [SIZE, *self.surface.axes], seed)
        sizes = bands.pop(SIZE)
        ends = [self.runs(wishes | {SIZE: np.log(end)}, amounts).tokens for end in sizes[1:]]
        tokens = Band(runs.tokens, *np.sort([runs.tokens, *ends], axis=0)[::2])
        served = training_flops(runs.parameters, INFERENCE_SHARE * self.cost.inference_tokens)
        loss = self.surface.forecast(runs)
        found = Optimum.each(runs.flops + served, sizes, tokens, loss, amounts, runs.flops)
        return [replace(best, settings=settings_at(bands, row)) for row, best in enumerate(found)]

    def tune(self, runs: Runs, sample: Any, near: Any, seed: int = 0) -> dict[str, Band]:
        """The best settings for given sizes and tokens.

        Only the rows in `sample` are searched, and each row takes the offsets of the one `near` it.
        """
        space = replace(self.unshaped().space, parameters=ANY_SIZE, tokens=Space.tokens)
        plain = Optimiser(self.surface, space)
        flops = training_flops(runs.parameters, runs.tokens)
        wishes = plain.search(flops[sample], 0.01, runs.parameters[sample])
        each = {name: wish[near] for name, wish in wishes.items()} | {SIZE: np.log(runs.parameters)}
        best, found = plain.runs(each, flops), {}
        for name, band in plain._bands(wishes, flops[sample], self.surface.axes, seed).items():
            axis, value = self.surface.axes[name], setting(best, name)
            ends = [value, value]
            if not len(axis.choices):
                places = (
                    axis.place(value)
                    + (axis.place(np.array(band[1:])) - axis.place(band[0]))[:, near]
                )
                ends = list(axis.allowed.snap(axis.value(places)))
                ends = [np.minimum(ends[0], value), np.maximum(ends[1], value)]
            found[name] = Band(value, *ends)
        return found

    def _bands(
        self, wishes: Wishes, amounts: Array, names: Iterable[str], seed: int
    ) -> dict[str, Band]:
        """Where the best value of each coordinate lies, on the surfaces that the table allows."""
        best, found = self.runs(wishes, amounts), {}
        for name in names:
            axis, value = self.surface.axes.get(name), setting(best, name)
            if axis and len(axis.choices):
                found[name] = Band(value, value, value)
                continue
            steps = PROFILE[::2] * axis.stride if axis else PROFILE
            line = {each: np.repeat(wish, len(steps)) for each, wish in wishes.items()}
            line[name] += np.tile(steps, len(amounts))
            tried, ends = self.runs(line, spent := np.repeat(amounts, len(steps))), []
            places = axis.place(setting(tried, name)) if axis else np.log(tried.parameters)
            dear = 1e3 * self._overrun(tried, spent)
            for rows in np.arange(len(tried)).reshape(len(amounts), -1):
                rows = rows[np.unique(places[rows], return_index=True)[1]]
                drawn = self.surface.draws(tried.take(rows), np.random.default_rng(seed))
                lowest = np.sort(_lowest(places[rows], drawn + dear[rows]))
                tail = round((1 - LEVEL) / 2 * (len(lowest) - 1))
                ends.append(lowest[[tail, -1 - tail]])
            low, high = (axis.value if axis else np.exp)(np.transpose(ends))
            if axis:
                low, high = map(self.space.dimensions.get(name, axis.allowed).snap, (low, high))
            found[name] = Band(value, np.minimum(low, value), np.maximum(high, value))
        return found

    def _affordable(self, wishes: Wishes, amounts: Array) -> Runs:
        runs = self.runs(wishes, amounts)
        if (self._overrun(runs, amounts) > 0.01).any():
            raise InputError("No run that keeps to the constraints fits within that budget.")
        return runs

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
        over = np.log(self.cost.of(runs) / amount).clip(0) if forced.any() else 0.0
        return np.asarray(over * forced)

    def _usual_sizes(self, amounts: Array) -> Array:
        sizes = np.full(len(amounts), math.sqrt(math.prod(self.space.size_range)))
        for _ in range(1 if self.cost == Cost() else 3):  # Speed may depend on the size.
            flops = self.cost.fill(Runs.of({SIZE: sizes}), amounts).flops
            sizes = usual_size(flops)
        return sizes


def _is_structural(name: str, axes: Mapping[str, Axis]) -> bool:
    return name == SIZE or name in PROPORTIONS or isinstance(axes[name].allowed, Choices)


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
