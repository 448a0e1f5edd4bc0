"""Laws in compute alone: k·C^a, and L∞ + k·C^−a."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import NotIdentifiedError
from scaling.laws.solver import solve
from scaling.runs.table import Array
from scaling.units import Z

EXPONENT_DOUBT = 0.03
"""How far a size exponent drifts beyond the data. Published fits of one table differ by this."""
SLOPE_DOUBT = 0.004
"""The same for the slope of log loss in log compute."""
SIZE_SCATTER, LOSS_SCATTER = 0.1, 0.005
"""Typical log scatter of best sizes and losses. It counts as one more point, as few are given."""
EXPONENTS = (0.005, 2.0)


@dataclass(frozen=True)
class Curve:
    """What the two laws share: the points, how well they are met, and an interval."""

    coefficient: float
    exponent: float
    flops: Array = field(repr=False, compare=False)
    values: Array = field(repr=False, compare=False)

    def __call__(self, flops: ArrayLike) -> Any:
        raise NotImplementedError

    @property
    def residuals(self) -> Array:
        return np.asarray(self.values - self(self.flops))

    @property
    def mse(self) -> float:
        return float(np.mean(self.residuals**2))

    @property
    def r2(self) -> float:
        return r_squared(self.values, self.residuals)

    def _interval(
        self, flops: ArrayLike, gradient: Any, scatter: float, doubt: float
    ) -> tuple[Any, Any]:
        """Linearised error of the log, plus a drift in slope that grows with the reach."""
        at, seen = np.asarray(flops, dtype=float), gradient(self.flops)
        errors = np.log(self.values / self(self.flops))
        noise = (errors @ errors + scatter**2) / (max(len(errors) - seen.shape[-1], 0) + 1)
        leverage = ((gradient(at) @ np.linalg.pinv(seen)) ** 2).sum(-1)
        reach = np.maximum(np.log(at / self.flops.max()), np.log(self.flops.min() / at)).clip(0)
        half = np.minimum(Z * np.sqrt(noise * (1 + leverage) + (doubt * reach) ** 2), 30)
        return self(at) * np.exp(-half), self(at) * np.exp(half)


@dataclass(frozen=True)
class PowerLaw(Curve):
    """k·C^a."""

    def __call__(self, flops: ArrayLike) -> Any:
        return self.coefficient * np.asarray(flops, dtype=float) ** self.exponent

    def interval(self, flops: ArrayLike) -> tuple[Any, Any]:
        def gradient(at: Array) -> Array:
            return np.stack([np.ones_like(at), np.log(at / self.flops[0])], -1)

        return self._interval(flops, gradient, SIZE_SCATTER, EXPONENT_DOUBT)


@dataclass(frozen=True)
class FloorLaw(Curve):
    """L∞ + k·C^−a."""

    floor: float

    def __call__(self, flops: ArrayLike) -> Any:
        return self.floor + self.coefficient * np.asarray(flops, dtype=float) ** -self.exponent

    def interval(self, flops: ArrayLike) -> tuple[Any, Any]:
        def gradient(at: Array) -> Array:
            share = 1 - self.floor / self(at)
            return np.stack([1 / self(at), share, share * np.log(at / self.flops[0])], -1)

        return self._interval(flops, gradient, LOSS_SCATTER, SLOPE_DOUBT)


def r_squared(values: Array, residuals: Array) -> float:
    spread = float(np.sum((values - values.mean()) ** 2))
    return 1 - float(residuals @ residuals) / spread if spread else 0.0


def fit_power_law(flops: ArrayLike, values: ArrayLike) -> PowerLaw:
    """A line in log-log space."""
    levels, heights = _points(flops, values, 2)
    centre = np.log(levels).mean()
    slope, middle = np.polyfit(np.log(levels) - centre, np.log(heights), 1)
    if abs(slope * centre) > 600:
        raise NotIdentifiedError("The levels of compute are too close: add runs at another level.")
    return PowerLaw(math.exp(middle - slope * centre), float(slope), levels, heights)


def fit_floor_law(flops: ArrayLike, losses: ArrayLike) -> FloorLaw:
    """Least squares in the loss, with L∞ ≥ 0."""
    levels, heights = _points(flops, losses, 3)
    centre, unit = np.log(levels).mean(), heights.mean()
    x, y = np.log(levels) - centre, heights / unit

    def model(theta: Array) -> tuple[Array, Array]:
        floor, scale, exponent = theta.T[:, :, None]
        decay = np.exp(-exponent * x)
        slopes = np.ones_like(decay), decay, -scale * decay * x
        return floor + scale * decay - y, np.stack(slopes, 1)

    exponents = np.geomspace(*EXPONENTS, 40)
    decay = np.exp(-exponents[:, None] * x)
    linear = np.linalg.pinv(np.stack([np.ones_like(decay), decay], -1)) @ y
    floors = linear[:, 0].clip(0, y.min())
    scales = (decay * (y - floors[:, None])).sum(1) / (decay**2).sum(1)
    starts = np.column_stack([floors, scales, exponents])
    start = starts[[(model(starts)[0] ** 2).sum(1).argmin()]]
    bounds = np.array([0, 1e-12, EXPONENTS[0]]), np.array([np.inf, np.inf, EXPONENTS[1]])
    floor, scale, exponent = map(float, solve(model, start, bounds=bounds, steps=300).best)
    coefficient = float(unit * scale * math.exp(exponent * centre))
    return FloorLaw(coefficient, exponent, levels, heights, float(unit * floor))


def _points(flops: ArrayLike, values: ArrayLike, needed: int) -> tuple[Array, Array]:
    levels, heights = np.asarray(flops, dtype=float), np.asarray(values, dtype=float)
    if (count := len(np.unique(levels))) < needed:
        raise NotIdentifiedError(
            f"This law needs the best run at {needed} levels of compute, and there are {count}: "
            "add runs of several sizes at another level."
        )
    order = np.lexsort((heights, levels))
    return levels[order], heights[order]
