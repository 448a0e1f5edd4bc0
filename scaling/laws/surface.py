"""The loss as a function of size and tokens: E + ((A/N^α)^(1/k) + (B/D^β)^(1/k))^k.

With k = 1 it is the additive law of Hoffmann et al. 2022. The solver works on
θ = (E, ln A, ln B, α, β, k), with N, D and the loss divided by their typical values, so that
neither it nor a prior depends on units. A θ of five constants means k = 1.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scaling.runs.table import Array, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

LOW = np.array([0.0, -30.0, -30.0, 0.005, 0.005, 0.1])
HIGH = np.array([np.inf, 30.0, 30.0, 3.0, 3.0, 3.0])
SAMPLE = 1000
"""Starts and resamples of a longer table use this many rows. Final fits use them all."""


@dataclass(frozen=True, eq=False)
class Points:
    """Runs as the solver sees them: logs of N, D and loss, less `centre`."""

    x: Array
    y: Array
    z: Array
    centre: Array

    @classmethod
    def of(cls, runs: Runs) -> Points:
        return cls._centred(np.log([runs.parameters, runs.tokens, runs.loss]))

    @classmethod
    def _centred(cls, logs: Array) -> Points:
        centre = np.array([logs[0].mean(), logs[1].mean(), np.median(logs[2])])
        x, y, z = logs - centre[:, None]
        return cls(x, y, z, centre)

    def take(self, rows: NDArray[np.intp]) -> Points:
        """Some of the points, about their own centre."""
        return self._centred(np.array([self.x, self.y, self.z])[:, rows] + self.centre[:, None])

    def sample(self, weights: Array | None = None) -> tuple[Points, Array]:
        """At most SAMPLE points, taken in proportion to weight, and weights of the same sum."""
        weights = np.ones_like(self.x) if weights is None else weights
        if len(weights) <= SAMPLE:
            return self, weights
        total = np.cumsum(weights)
        marks = (np.arange(SAMPLE) + 0.5) / SAMPLE * total[-1]
        rows, counts = np.unique(np.searchsorted(total, marks), return_counts=True)
        taken = replace(self, x=self.x[rows], y=self.y[rows], z=self.z[rows])
        return taken, counts * total[-1] / SAMPLE

    def model(self, theta: Array) -> tuple[Array, Array]:
        """Log residuals and their Jacobian, for the solver."""
        loss, jacobian = evaluate(theta, self.x, self.y)
        return loss - self.z, jacobian


def evaluate(theta: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Log loss [K, n] and its Jacobian [K, P, n]."""
    floor, a, b, alpha, beta = theta.T[:5, :, None]
    u, v = a - alpha * x, b - beta * y
    jacobian = np.empty((len(theta), theta.shape[1], u.shape[1]))
    if theta.shape[1] == 5:
        size, data = np.exp(u, out=u), np.exp(v, out=v)
        loss = floor + size + data
    else:
        k = theta[:, 5:]
        share = 0.5 + 0.5 * np.tanh((u - v) / (2 * k))
        total = np.maximum(u, v) - k * np.log(np.maximum(share, 1 - share))
        reducible = np.exp(total)
        size, data, loss = reducible * share, reducible * (1 - share), floor + reducible
        jacobian[:, 5] = (reducible * total - size * u - data * v) / (k * loss)
    inverse = np.reciprocal(loss, out=jacobian[:, 0])
    np.multiply(np.multiply(size, inverse, out=jacobian[:, 1]), -x, out=jacobian[:, 3])
    np.multiply(np.multiply(data, inverse, out=jacobian[:, 2]), -y, out=jacobian[:, 4])
    return np.log(loss), jacobian


@dataclass(frozen=True, eq=False)
class Surfaces:
    """K surfaces in the table's own units. Each method gives one row for each."""

    theta: Array
    centre: Array

    def log_loss(self, parameters: Array, tokens: Array) -> Array:
        x, y = np.log(parameters) - self.centre[0], np.log(tokens) - self.centre[1]
        return np.asarray(evaluate(self.theta, x, y)[0] + self.centre[2])

    def log_size(self, flops: Array) -> Array:
        """The log of the best size at each compute, where α × size term = β × token term."""
        a, b, alpha, beta = self.theta.T[1:5, :, None]
        k = self.theta[:, 5:] if self.theta.shape[1] > 5 else 1.0
        total = np.log(flops / FLOPS_PER_PARAMETER_TOKEN) - self.centre[:2].sum()
        x = (a - b + beta * total + k * np.log(alpha / beta)) / (alpha + beta)
        # Losses that ignore size or tokens put the optimum beyond what a float can hold.
        return np.asarray(x.clip(total / 2 - 30, total / 2 + 30) + self.centre[0])

    def constants(self) -> dict[str, Array]:
        floor, a, b, alpha, beta = self.theta.T[:5]
        size, tokens, loss = self.centre
        return {
            "E": floor * np.exp(loss),
            "A": np.exp(a + alpha * size + loss),
            "B": np.exp(b + beta * tokens + loss),
            "alpha": alpha,
            "beta": beta,
        } | ({"k": self.theta[:, 5]} if self.theta.shape[1] > 5 else {})


def scatter(residuals: Array, constants: int) -> float:
    """A robust standard deviation. A robust fit passes through one run for each constant."""
    free = np.sort(np.abs(residuals))[constants:]
    return 1.4826 * float(np.median(free)) if len(free) else 0.0
