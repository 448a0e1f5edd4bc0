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
_CHANGES = np.array([[[10, 3, 0.5], [0, 1e-9, 0]], [[0.3, 0.3, 3], [1e-3, 1e-12, 0]]])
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
    bend: bool = False,
    block: int | None = None,
) -> Solution:
    """Minimise Σ weights × penalty(residuals) + Σ ((θ − mean) / deviation)² / 2 from each start.

    `weights` is [n] or, to fit a resample from each start, [K, n]; so too the prior.
    Where errors are correlated, each start's residuals are first multiplied by `whiten` [K, n, n].
    A start has converged when a step promises less than `tolerance` times its objective.
    The constants marked `geometric` move along their logs, and so keep their signs.
    With `bend`, one more call of the model curves each step along its valley (the geodesic
    acceleration of Transtrum and Sethna 2012). That pays far from a minimum, and in flat valleys.
    The model is given at most `block` starts at once, so that its work can stay in cache.
    """
    theta = np.array(starts, dtype=float)
    count, (low, high) = len(theta), bounds
    bounded = np.isfinite(low).any() or np.isfinite(high).any()
    stiffness = np.zeros(theta.shape) + 1 / np.square(prior[1])
    mean = np.zeros(theta.shape) + prior[0] if stiffness.any() else None

    def linearise(at: Array, rows: Any) -> tuple[Array, Array]:
        residuals, jacobian = model(at)
        if whiten is None:
            return residuals, jacobian
        own = whiten if len(at) == count else whiten[rows]
        return (residuals[:, None] @ own)[:, 0], jacobian @ own

    def measure(at: Array, rows: Any, caution: Array) -> tuple[Array, ...]:
        """The objective, its gradient and its Hessian, and then what a bend needs."""
        if block and len(at) > block:
            cuts = [slice(first, first + block) for first in range(0, len(at), block)]
            parts = [measure(at[cut], rows[cut], caution[cut]) for cut in cuts]
            return tuple(map(np.concatenate, zip(*parts, strict=True)))
        residuals, jacobian = linearise(at, rows)
        cost, slope = penalty(residuals)
        curvature = penalty.curvature(slope, caution)
        if weights is not None:
            own = weights if weights.ndim == 1 else weights[rows]
            cost, slope, curvature = cost * own, slope * own, curvature * own
        value = cost.sum(1)
        gradient = (jacobian @ (slope * residuals)[:, :, None])[:, :, 0]
        weighted = jacobian * curvature[:, None]
        hessian = weighted @ jacobian.transpose(0, 2, 1)
        diagonal = _diagonal(hessian)
        if mean is not None:
            offset, stiff = at - mean[rows], stiffness[rows]
            pull = stiff * offset
            value += 0.5 * np.vecdot(pull, offset)
            gradient += pull
            diagonal += stiff
        value[~np.isfinite(value + diagonal.sum(1))] = np.inf
        return value, gradient, hessian, *((residuals, jacobian, weighted) if bend else ())

    def move(at: Array, step: Array) -> Array:
        moved = at - step
        if geometric is not None:
            np.copyto(moved, at * np.exp(-step / at), where=geometric & (at != 0))
        return np.minimum(np.maximum(moved, low), high) if bounded else moved

    with np.errstate(all="ignore"):
        live, pace = np.arange(count), np.full((count, 3), _FIRST)
        state = [theta.copy(), *map(np.array, measure(theta, live, pace[:, :1]))]  # Of the live.
        objective = state[1].copy()
        for part in state[2:]:
            part[np.isinf(objective)] = 0
        for _ in range(steps):
            at, value, gradient, hessian = state[:4]
            scale = (_diagonal(hessian) + 1e-200) ** -0.5
            if bounded:
                scale[np.where(gradient > 0, at <= low, at >= high)] = 0
            curved = hessian * scale[:, None] * scale[:, :, None]
            _diagonal(curved)[:] = 1 + pace[:, 1:2]
            step = _divide(gradient, curved, scale) * pace[:, 2:]
            going = np.vecdot(step, gradient) > tolerance * value + 1e-30
            if not (left := np.count_nonzero(going)):
                break
            if bend:
                residuals, jacobian, weighted = state[4:]
                expected = residuals - (step[:, None] @ jacobian)[:, 0]
                surprise = linearise(move(at, step), live)[0] - expected
                turn = _divide((weighted @ surprise[:, :, None])[:, :, 0], curved, scale)
                step += np.where(np.isfinite(turn), turn, 0)
            if left < len(live):
                theta[live], objective[live] = at, value
                live, pace, step, *state = (part[going] for part in (live, pace, step, *state))
            trial = move(state[0], step)
            tried = [trial, *measure(trial, live, np.maximum(pace[:, :1] * 0.3, 1e-3))]
            better = tried[1] < state[1]
            if (won := np.count_nonzero(better)) == left:
                state = tried
            elif won:
                for old, new in zip(state, tried, strict=True):
                    np.copyto(old.T, new.T, where=better)
            change = _CHANGES.take(better, axis=0)
            pace = np.minimum(np.maximum(pace * change[:, 0], change[:, 1]), _MOST)
        theta[live], objective[live] = state[:2]
    return Solution(theta, objective)


def _divide(gradient: Array, curved: Array, scale: Array) -> Array:
    """By a Hessian that has been scaled to a unit diagonal, so that units do not matter."""
    return np.asarray(np.linalg.solve(curved, (gradient * scale)[:, :, None])[:, :, 0] * scale)


def _diagonal(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.asarray(np.einsum("kii->ki", matrices))
