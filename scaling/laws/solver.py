"""The one solver: damped Gauss-Newton on many starts or resamples at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from scaling.runs.table import Array, Mask

Model = Callable[[Array], tuple[Array, Array]]
"""From K rows of constants to residuals [K, n] and their Jacobians [K, P, n]."""

_FIRST = 1.0, 1e-4, 1.0
"""Each start's caution (see `Penalty.curvature`), damping, and stride along its step."""
_CHANGES = np.array([[[10, 10, 0.4], [0, 1e-7, 0]], [[0.3, 0.1, 3], [1e-3, 1e-12, 0]]])
"""After a step that failed and after one that gained: their factors, and their least values."""
_MOST = np.array([1, np.inf, 1])


@dataclass(frozen=True)
class Penalty:
    """r²/2 near zero. Beyond `scale`, the robust kinds grow like scale × |r|."""

    kind: Literal["squared", "huber", "soft_l1"] = "squared"
    scale: float = 1.0

    def __call__(self, residuals: Array) -> tuple[Array, Array]:
        """Each residual's cost, and its weight: the cost's slope over the residual."""
        if self.kind == "squared":
            return 0.5 * residuals**2, np.ones_like(residuals)
        if self.kind == "huber":
            size = np.abs(residuals)
            inner = np.minimum(size, self.scale)
            return inner * (size - 0.5 * inner), self.scale / np.maximum(size, self.scale)
        root = np.sqrt(1 + (residuals / self.scale) ** 2)
        return residuals**2 / (root + 1), 1 / root

    def curvature(self, weights: Array, caution: Array) -> Array:
        """Between the true curvature (Newton, quick) and the weights (reweighting, safe)."""
        if self.kind == "squared":
            return weights
        true = np.floor(weights) if self.kind == "huber" else weights * weights * weights
        return np.asarray(caution * (weights - true) + true)


@dataclass(frozen=True)
class Solution:
    """Where each start ended, and its objective."""

    theta: Array
    objective: Array

    @property
    def best(self) -> Array:
        return np.asarray(self.theta[self.objective.argmin()])


def solve(
    model: Model,
    starts: Array,
    *,
    penalty: Penalty = Penalty(),
    weights: Array | None = None,
    whiten: Array | None = None,
    prior: tuple[Array | float, Array | float] = (0.0, np.inf),
    bounds: tuple[Array | float, Array | float] = (-np.inf, np.inf),
    steps: int = 100,
    tolerance: float = 1e-10,
    geometric: Mask | None = None,
    block: int | None = None,
) -> Solution:
    """Minimise Σ weights × penalty(residuals) + Σ ((θ − mean) / deviation)² / 2 from each start.

    `weights` is [n] or, to fit a resample from each start, [K, n]; so too the prior.
    Where errors are correlated, each start's residuals are first multiplied by `whiten` [K, n, n].
    A start has converged when a step promises less than `tolerance` times its objective.
    The constants marked `geometric` move along their logs, and so keep their signs.
    The model is given at most `block` starts at once, so that its work can stay in cache.
    """
    theta = np.array(starts, dtype=float)
    count, (low, high) = len(theta), bounds
    bounded = np.isfinite(low).any() or np.isfinite(high).any()
    stiffness = np.zeros(theta.shape) + 1 / np.square(prior[1])
    mean = np.zeros(theta.shape) + prior[0] if stiffness.any() else None

    def measure(at: Array, rows: Any, caution: Array) -> tuple[Array, ...]:
        if block and len(at) > block:
            cuts = [slice(first, first + block) for first in range(0, len(at), block)]
            parts = [measure(at[cut], rows[cut], caution[cut]) for cut in cuts]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))
        if len(at) == count:
            rows = slice(None)  # Spares the copies.
        residuals, jacobian = model(at)
        if whiten is not None:
            own = whiten[rows]
            residuals, jacobian = (residuals[:, None] @ own)[:, 0], jacobian @ own
        cost, slope = penalty(residuals)
        curvature = penalty.curvature(slope, caution)
        if weights is not None:
            own = weights if weights.ndim == 1 else weights[rows]
            cost, slope, curvature = cost * own, slope * own, curvature * own
        value = cost.sum(1)
        gradient = (jacobian @ (slope * residuals)[:, :, None])[:, :, 0]
        hessian = (jacobian * curvature[:, None]) @ jacobian.transpose(0, 2, 1)
        diagonal = _diagonal(hessian)
        if mean is not None:
            offset, stiff = at - mean[rows], stiffness[rows]
            pull = stiff * offset
            value += 0.5 * np.vecdot(pull, offset)
            gradient += pull
            diagonal += stiff
        return np.where(np.isfinite(value + diagonal.sum(1)), value, np.inf), gradient, hessian

    with np.errstate(all="ignore"):
        # These arrays hold the live starts only.
        live, at, pace = np.arange(count), theta.copy(), np.full((count, 3), _FIRST)
        value, gradient, hessian = measure(at, live, pace[:, :1])
        objective, lost = value.copy(), np.isinf(value)
        gradient[lost], hessian[lost] = 0, 0
        for _ in range(steps):
            scale = (_diagonal(hessian) + 1e-200) ** -0.5
            if bounded:
                scale[np.where(gradient > 0, at <= low, at >= high)] = 0
            curved = hessian * scale[:, None] * scale[:, :, None]
            _diagonal(curved)[:] = 1 + pace[:, 1:2]
            step = np.linalg.solve(curved, (gradient * scale)[:, :, None])[:, :, 0]
            step *= scale * pace[:, 2:]
            going = np.vecdot(step, gradient) > tolerance * value + 1e-30
            if (left := np.count_nonzero(going)) < len(live):
                if not left:
                    break
                theta[live], objective[live] = at, value
                state = live, at, pace, step, value, gradient, hessian
                live, at, pace, step, value, gradient, hessian = (part[going] for part in state)
            trial = at - step
            if geometric is not None:
                np.copyto(trial, at * np.exp(-step / at), where=geometric & (at != 0))
            if bounded:
                trial = np.minimum(np.maximum(trial, low), high)
            tried = measure(trial, live, np.maximum(pace[:, :1] * 0.3, 1e-3))
            better = tried[0] < value
            if np.count_nonzero(better) == left:
                at, (value, gradient, hessian) = trial, tried
            else:
                for old, new in zip((at, value, gradient, hessian), (trial, *tried), strict=True):
                    np.copyto(old.T, new.T, where=better)
            change = _CHANGES.take(better, axis=0)
            pace = np.minimum(np.maximum(pace * change[:, 0], change[:, 1]), _MOST)
        theta[live], objective[live] = at, value
    return Solution(theta, objective)


def _diagonal(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.asarray(np.einsum("kii->ki", matrices))
