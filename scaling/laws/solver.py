"""The one solver: damped Gauss-Newton on many starts or resamples at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from scaling.runs.table import Array

Model = Callable[[Array], tuple[Array, Array]]
"""From K rows of constants to residuals [K, n] and their Jacobians [K, P, n]."""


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
        true = weights == 1 if self.kind == "huber" else weights**3
        return np.asarray(caution * weights + (1 - caution) * true)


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
) -> Solution:
    """Minimise Σ weights × penalty(residuals) + Σ ((θ − mean) / deviation)² / 2 from each start.

    `weights` is [n] or, to fit a resample from each start, [K, n]; so too the prior.
    Where errors are correlated, each start's residuals are first multiplied by `whiten` [K, n, n].
    A start has converged when a step promises less than `tolerance` times its objective.
    """
    theta = np.array(starts, dtype=float)
    count, size = theta.shape
    mean, (low, high), eye = np.broadcast_to(prior[0], theta.shape), bounds, np.eye(size)
    stiffness = np.zeros(theta.shape) + 1 / np.square(prior[1])

    def measure(at: Array, rows: NDArray[np.intp], caution: Array) -> tuple[Array, Array, Array]:
        residuals, jacobian = model(at)
        if whiten is not None:
            residuals, jacobian = (residuals[:, None] @ whiten[rows])[:, 0], jacobian @ whiten[rows]
        cost, slope = penalty(residuals)
        curvature = penalty.curvature(slope, caution[:, None])
        if weights is not None:
            own = weights if weights.ndim == 1 else weights[rows]
            cost, slope, curvature = cost * own, slope * own, curvature * own
        offset = at - mean[rows]
        pull = stiffness[rows] * offset
        value = cost.sum(1) + 0.5 * (pull * offset).sum(1)
        gradient = (jacobian @ (slope * residuals)[:, :, None])[:, :, 0] + pull
        hessian = (jacobian * curvature[:, None]) @ jacobian.transpose(0, 2, 1)
        hessian += stiffness[rows, :, None] * eye
        return np.where(np.isfinite(value + hessian.sum((1, 2))), value, np.inf), gradient, hessian

    with np.errstate(all="ignore"):
        caution, damping, stride = np.ones(count), np.full(count, 1e-4), np.ones(count)
        value, gradient, hessian = measure(theta, np.arange(count), caution)
        live = np.flatnonzero(np.isfinite(value))
        for _ in range(steps):
            at, slope, curved = theta[live], gradient[live], hessian[live]
            free = ~(((at <= low) & (slope > 0)) | ((at >= high) & (slope < 0)))
            ridge = damping[live, None] * curved.diagonal(axis1=1, axis2=2) + 1e-30
            curved = curved * (free[:, :, None] & free[:, None]) + ridge[:, :, None] * eye
            step = -np.linalg.solve(curved, (slope * free)[:, :, None])[:, :, 0]
            step *= stride[live, None]
            going = -(step * slope).sum(1) > tolerance * value[live] + 1e-30
            live = live[going]
            if not len(live):
                break
            trial = np.clip(at[going] + step[going], low, high)
            bolder = np.maximum(caution[live] * 0.3, 1e-3)
            tried = measure(trial, live, bolder)
            better = tried[0] < value[live]
            won, lost = live[better], live[~better]
            theta[won] = trial[better]
            value[won], gradient[won], hessian[won] = (part[better] for part in tried)
            caution[won], stride[won] = bolder[better], np.minimum(stride[won] * 3, 1)
            damping[won] = np.maximum(damping[won] * 0.1, 1e-12)
            caution[lost] = np.minimum(caution[lost] * 10, 1)
            damping[lost] = np.maximum(damping[lost] * 10, 1e-7)
            stride[lost] *= 0.4
    return Solution(theta, value)
