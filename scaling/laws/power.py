"""Laws in compute alone: k·C^a, and L∞ + k·C^−a."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import NotIdentifiedError
from scaling.laws.law import Law, Prior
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
_GRID = np.geomspace(*EXPONENTS, 40)
_FLOOR_MISS = Law.of(
    lambda x, y, floor, scale, exponent: floor + scale * np.exp(exponent * -x) - y,
    floor=Prior(low=0.0),
    scale=Prior(low=1e-12),
    exponent=Prior(low=EXPONENTS[0], high=EXPONENTS[1]),
)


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
    # For each exponent on a grid, the floor and the scale have closed forms.
    decay = np.exp(-_GRID[:, None] * x)
    centred = decay - decay.mean(1, keepdims=True)
    slopes = centred @ y / (np.vecdot(centred, centred) + 1e-300)
    floors = (y.mean() - slopes * decay.mean(1)).clip(0, y.min())
    scales = np.vecdot(decay, y - floors[:, None]) / np.vecdot(decay, decay)
    starts = np.column_stack([floors, scales, _GRID])
    start = starts[[np.square(floors[:, None] + scales[:, None] * decay - y).sum(1).argmin()]]
    model = _FLOOR_MISS.linearised({"x": x, "y": y})
    found = solve(model, start, bounds=_FLOOR_MISS.bounds, steps=300)
    floor, scale, exponent = found.best.tolist()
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
