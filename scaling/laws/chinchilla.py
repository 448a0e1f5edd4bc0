"""The law of Hoffmann et al. 2022, L = E + A/N^α + B/D^β, fitted to log residuals."""

import math
from functools import cached_property
from typing import Literal

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.law import Optimum, logs, optimum_at, reach, require_surface, with_interval
from scaling.laws.solver import Model, Penalty, solve
from scaling.runs.table import Array, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, Z

Objective = Literal["huber", "squares"]
PENALTIES = {"huber": Penalty("huber", 1e-3), "squares": Penalty()}
NAMES = ("E", "A", "B", "alpha", "beta")

GRID = np.geomspace(0.08, 1.0, 7)
"""Starting exponents. For each pair, the other three constants are solved exactly."""
STARTS = 3
BOUNDS = np.array([0, 1e-9, 1e-9, 1e-3, 1e-3]), np.array([np.inf, np.inf, np.inf, 3, 3])
SAMPLE = 1000
"""Starts and resamples use at most this many rows, so their cost does not grow with the table."""
BATCH = 30_000
"""Residuals refitted at a time, so that the arrays stay in the processor's cache."""
DRIFT, LEAST_DRIFT = 1.2, 0.001
"""Misfit per factor e of reach, as a multiple of the residuals: about what backtests show."""
SIZE_DRIFT = 8.0
"""The same for the log of the best size, as a multiple of the drift in log loss."""


class Chinchilla:
    """Internally, sizes are centred and losses scaled, so that their units change nothing."""

    def __init__(
        self, runs: Runs, objective: Objective = "huber", resamples: int = 1000, seed: int = 0
    ) -> None:
        self._penalty, self._resamples, self._seed = PENALTIES[objective], resamples, seed
        self._seen, y = logs(runs), np.log(runs.loss)
        self._centre, self._unit = self._seen.mean(0), float(np.median(y))
        self._x, self._y = (self._seen - self._centre).T.copy(), y - self._unit
        self._sample = np.unique(np.linspace(0, len(y) - 1, min(len(y), SAMPLE)).astype(int))
        x, y = self._x[:, self._sample], self._y[self._sample]
        fit = solve(_model(x, y), self._starts(x, y), penalty=self._penalty, bounds=BOUNDS)
        self._sample_theta = fit.best
        if len(y) < len(runs):
            everything = _model(self._x, self._y)
            fit = solve(everything, fit.best[None], penalty=self._penalty, bounds=BOUNDS)
        self._theta, self.objective = fit.best, float(fit.objective.min())
        loss = "the summed Huber loss (δ = 0.001)" if objective == "huber" else "least squares"
        self.description = f"E + A/N^α + B/D^β, by {loss} of log residuals."

    @classmethod
    def identified(
        cls, runs: Runs, objective: Objective, resamples: int, seed: int
    ) -> "Chinchilla":
        """The law, unless the runs cannot determine it."""
        require_surface(runs)
        law = cls(runs, objective, resamples, seed)
        for scale, exponent, what in (1, 3, "size"), (2, 4, "tokens"):
            if law._theta[scale] * law._theta[exponent] < 1e-5:
                raise NotIdentifiedError(
                    f"Loss does not fall with {what} in these runs, so there is no best size: add "
                    f"well-tuned runs over a wider range of {what}."
                )
        return law

    @property
    def constants(self) -> dict[str, float]:
        return dict(zip(NAMES, self._uncentred(self._theta[None])[0].tolist(), strict=True))

    @property
    def standard_errors(self) -> dict[str, float]:
        errors = self._uncentred(self.refits).std(0)
        return dict(zip(NAMES, errors.tolist(), strict=True))

    @property
    def exponent(self) -> float:
        return float(self._theta[4] / self._theta[3:].sum())

    @property
    def at_bounds(self) -> list[str]:
        stuck = (self._theta <= BOUNDS[0]) | (self._theta >= BOUNDS[1])
        return [name for name, is_stuck in zip(NAMES, stuck, strict=True) if is_stuck]

    @cached_property
    def scatter(self) -> float:
        """The typical log residual, robustly."""
        return float(1.48 * np.median(np.abs(np.log(_loss(self._theta[None], self._x)) - self._y)))

    @cached_property
    def refits(self) -> Array:
        """Bootstrap refits. For a large table, those of a sample, shrunk to the table's size."""
        if not self._resamples:
            return self._theta[None]
        count, rng = len(self._sample), np.random.default_rng(self._seed)
        model, found = _model(self._x[:, self._sample], self._y[self._sample]), []
        for done in range(0, self._resamples, BATCH // count):
            size = min(BATCH // count, self._resamples - done)
            picks = rng.integers(count, size=(size, count)) + count * np.arange(size)[:, None]
            weights = np.bincount(picks.ravel(), minlength=size * count).reshape(size, count)
            found.append(
                solve(
                    model,
                    np.tile(self._sample_theta, (size, 1)),
                    penalty=self._penalty,
                    weights=weights.astype(float),
                    bounds=BOUNDS,
                    steps=40,
                    tolerance=1e-6,
                ).theta
            )
        offsets = (np.vstack(found) - self._sample_theta) * math.sqrt(count / len(self._y))
        return np.clip(self._theta + offsets, *BOUNDS)

    def loss(self, runs: Runs) -> Array:
        return np.asarray(
            _loss(self._theta[None], (logs(runs) - self._centre).T)[0] * math.exp(self._unit)
        )

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        x = logs(runs)
        refits = self.refits[: max(30, 20_000_000 // max(len(runs), 1))]
        blocks = np.array_split(x - self._centre, 1 + len(x) * len(refits) // BATCH)
        sampling = np.concatenate([np.log(_loss(refits, block.T)).var(0) for block in blocks])
        misfit = self.scatter**2 + (self._drift * reach(x, self._seen)) ** 2
        return with_interval(np.log(self.loss(runs)), np.sqrt(sampling + misfit))

    def optimum(self, flops: float) -> Optimum:
        product = math.log(flops / FLOPS_PER_PARAMETER_TOKEN)

        def log_size(theta: Array) -> Array:
            _, a, b, alpha, beta = theta.T
            offset = np.log(alpha * a / (beta * b)) + beta * (product - self._centre.sum())
            return np.asarray(np.clip(self._centre[0] + offset / (alpha + beta), -100, 100))

        best = float(log_size(self._theta[None])[0])
        beyond = reach(np.array([[best, product - best]]), self._seen)[0]
        sampling = np.ptp(np.quantile(log_size(self.refits), [0.05, 0.95])) / 2
        half = math.hypot(sampling, Z * SIZE_DRIFT * min(self._drift, 0.015) * beyond)
        sizes = math.exp(best - half), math.exp(best + half)
        return optimum_at(self, flops, math.exp(best), sizes)

    @property
    def _drift(self) -> float:
        return LEAST_DRIFT + DRIFT * self.scatter

    def _uncentred(self, theta: Array) -> Array:
        scales = np.column_stack([np.zeros(len(theta)), theta[:, 3:] * self._centre])
        return np.column_stack([theta[:, :3] * np.exp(scales + self._unit), theta[:, 3:]])

    def _starts(self, x: Array, y: Array) -> Array:
        """Least squares on relative errors at each pair of exponents; the best few pairs."""
        count = len(GRID)
        terms = np.exp(np.vstack([0 * y, -np.outer(GRID, x[0]), -np.outer(GRID, x[1])]) - y)
        terms *= np.abs(y) < 2 + 5 * np.median(np.abs(y))  # A wild loss would decide it alone.
        first, second = np.divmod(np.arange(count**2), count)
        chosen = np.column_stack([0 * first, 1 + first, 1 + count + second])
        normal = (terms @ terms.T)[chosen[:, :, None], chosen[:, None]] + 1e-9 * np.eye(3)
        linear = np.linalg.solve(normal, terms.sum(1)[chosen][:, :, None])[:, :, 0].clip(1e-3)
        fitted = (linear[:, None] @ terms[chosen])[:, 0]
        best = np.argsort(np.abs(fitted - 1).sum(1))[:STARTS]
        return np.column_stack([linear, GRID[first], GRID[second]])[best]


def _loss(theta: Array, x: Array) -> Array:
    floor, a, b, alpha, beta = theta.T[:, :, None]
    return np.asarray(floor + a * np.exp(-alpha * x[0]) + b * np.exp(-beta * x[1]))


def _model(x: Array, y: Array) -> Model:
    """Log residuals and their Jacobian, written in place because this is the inner loop."""
    falling = -x

    def model(theta: Array) -> tuple[Array, Array]:
        jacobian = np.empty((5, len(theta), len(y)))
        powers, terms = jacobian[1:3], jacobian[3:]
        np.exp(theta.T[3:, :, None] * falling[:, None], out=powers)
        np.multiply(powers, theta.T[1:3, :, None], out=terms)
        total = terms[0] + terms[1] + theta[:, :1]
        np.divide(1, total, out=jacobian[0])
        terms *= falling[:, None]
        jacobian[1:] *= jacobian[0]
        return np.log(total) - y, jacobian.transpose(1, 0, 2)

    return model
