"""The tables that `check_fit` gives a fitter, and how much each of them can tell."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.random import Generator

from scaling.report.describe import format_table
from scaling.runs.table import Array
from scaling.units import tokens_for, training_flops
from simulator.worlds import World, load_world
from simulator.worlds.sweeps import as_runs

MOST_PRINTED = 64
MIDDLE = 1e8, 1e10
"""The size and token count about which the sweeps lie."""
SURFACES = (
    (1.55, 0.75, 0.65, 0.36, 0.29),
    (0.8, 0.45, 0.8, 0.56, 0.24),
    (2.2, 0.9, 0.4, 0.22, 0.46),
)
"""E, the two terms at MIDDLE, α and β: a usual surface, and two at the ends of published fits."""


def additive(rng: Generator, kind: int = 0) -> World:
    """One of SURFACES, with each constant moved by up to 6%."""
    floor, size, data, alpha, beta = (SURFACES[kind] * rng.uniform(0.94, 1.06, 5)).round(3).tolist()
    a, b = round(size * MIDDLE[0] ** alpha, 1), round(data * MIDDLE[1] ** beta, 1)
    world: World = load_world(E=floor, A=a, B=b, alpha=alpha, beta=beta, noise=0)
    return world


def grid(side: int = 8, span: float = 10) -> tuple[Array, Array]:
    steps = np.geomspace(1 / span, span, side)
    return np.repeat(MIDDLE[0] * steps, side), np.tile(MIDDLE[1] * steps, side)


def profiles(side: int = 12) -> tuple[Array, Array]:
    flops = np.repeat(np.geomspace(1e17, 1e21, side), side)
    parameters = np.sqrt(flops / 300) * np.tile(np.geomspace(1 / 8, 8, side), side)
    return parameters, tokens_for(flops, parameters)


def ladder() -> tuple[Array, Array]:
    parameters = np.repeat(np.geomspace(2e7, 1e9, 10), 6)
    return parameters, parameters * np.tile(np.geomspace(10, 640, 6), 10)


@dataclass(frozen=True, eq=False)
class Sweep:
    """Runs in a world. `noise` is the standard deviation of the log of each loss."""

    world: World
    parameters: Array = field(repr=False)
    tokens: Array = field(repr=False)
    loss: Array = field(repr=False)
    noise: float
    units: tuple[float, float] = (1.0, 1.0)
    """How many of the world's parameters or tokens, and of its nats, make one here."""

    @classmethod
    def of(cls, world: World, design: tuple[Array, Array], noise: float, rng: Generator) -> Sweep:
        """Rounded, so that a printed table is the very table."""
        parameters, tokens = (np.array([float(f"{v:.3g}") for v in column]) for column in design)
        loss = _loss(world, parameters, tokens)
        loss = (loss * rng.lognormal(0, noise, len(loss))).round(5)
        return cls(world, parameters, tokens, loss, noise)

    @property
    def columns(self) -> dict[str, Array]:
        return {"parameters": self.parameters, "tokens": self.tokens, "loss": self.loss}

    def truth(self, parameters: Array, tokens: Array) -> Array:
        count, nats = self.units
        return _loss(self.world, parameters * count, tokens * count) / nats

    def in_units(self, count: float, nats: float) -> Sweep:
        columns = self.parameters / count, self.tokens / count, (self.loss / nats).round(5)
        return Sweep(self.world, *columns, self.noise, (count, nats))

    def beyond(self, reach: float, ratios: Array | None = None) -> tuple[Array, Array]:
        """Runs with `reach` times the most compute, at several tokens per parameter."""
        flops = reach * training_flops(self.parameters, self.tokens).max()
        ratios = np.geomspace(10, 300, 5) if ratios is None else ratios
        parameters = np.sqrt(tokens_for(flops, ratios)).round()
        return parameters, tokens_for(flops, parameters).round()

    def influence(self, parameters: Array, tokens: Array) -> Array:
        """How far least squares moves its log forecast of each run for each log loss here."""
        return np.asarray(self._gradient(parameters, tokens) @ self._solver)

    def standard_error(self, parameters: Array, tokens: Array) -> Array:
        """Of the log forecast of each run: the least that an unbiased fit has (Cramér–Rao)."""
        return np.asarray(self.noise * np.linalg.norm(self.influence(parameters, tokens), axis=1))

    @cached_property
    def _solver(self) -> Array:
        return np.asarray(np.linalg.pinv(self._gradient(self.parameters, self.tokens)), dtype=float)

    def _gradient(self, parameters: Array, tokens: Array) -> Array:
        """Of the log loss in the five additive constants, at the law that touches the truth."""
        law = implied_law(self.truth)
        x, y = np.log(parameters / MIDDLE[0]), np.log(tokens / MIDDLE[1])
        size, data = np.exp(-law["alpha"] * x), np.exp(-law["beta"] * y)
        columns = np.ones(len(x)), size, data, x * size, y * data
        return np.asarray(np.transpose(columns / self.truth(parameters, tokens)))

    def __str__(self) -> str:
        columns = self.columns
        lines = (
            f"{name} = np.array([{', '.join(spelled(value) for value in column.tolist())}])"
            for name, column in columns.items()
        )
        if len(self.loss) <= MOST_PRINTED:
            return "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)
        rows = np.transpose([column[:: len(self.loss) // 7] for column in columns.values()])
        shown = format_table(list(columns), ([f"{value:g}" for value in row] for row in rows))
        return f"{shown}\nand {len(self.loss) - len(rows)} more rows, all in this error's `table`."


def _loss(world: World, parameters: Array, tokens: Array) -> Array:
    return world.loss(as_runs({"parameters": parameters, "tokens": tokens}))


def spelled(value: float) -> str:
    """A number as short Python, to six digits."""
    return (
        str(value) if isinstance(value, int) else f"{value:g}".replace("e+0", "e").replace("+", "")
    )


def implied_law(loss: Callable[[Array, Array], Array]) -> dict[str, float]:
    """E, α and β of the additive law that agrees with a surface at five points about MIDDLE."""
    step = 3.0
    parameters = MIDDLE[0] * np.array([1, 1 / step, step, 1, 1])
    centre, *ends = loss(parameters, MIDDLE[1] * np.array([1, 1, 1, 1 / step, step]))
    with np.errstate(all="ignore"):
        above, below = np.array(ends[::2]) - centre, centre - np.array(ends[1::2])
        alpha, beta = np.log(above / below) / np.log(step)
        floor = centre - (above * below / (above - below)).sum()
    return {"E": float(floor), "alpha": float(alpha), "beta": float(beta)}
