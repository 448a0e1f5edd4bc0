"""Bayesian regression with room to be wrong: y = form(x) + smooth discrepancies + noise.

The form's constants have Gaussian priors and a Laplace posterior. Each discrepancy is a Gaussian
process whose amplitude is learned from the evidence. Noise is Student-t.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy.linalg import lapack

from scaling.laws.solver import solve
from scaling.runs.table import Array, Mask

Priors = dict[str, tuple[float, float]]
"""The mean and standard deviation of each constant."""

PASSES = 3
"""Alternations between fitting the constants and re-estimating the amplitudes."""
AMPLITUDE_STEPS = 5
TAIL = 4.0
"""Degrees of freedom of the noise."""
PRIOR_COUNT = 1.0
"""The guessed amplitudes count as this many observations."""
STEP = 1e-6
"""Finite-difference step, in prior standard deviations."""


@dataclass(frozen=True)
class Form:
    """A formula of named constants. Each arrives as a column, so one call covers many sets."""

    priors: Priors
    formula: Callable[[SimpleNamespace, Array], Array]
    trust: float = 1.0
    """The first guess at each discrepancy `of_law` is divided by this."""

    def constants(self, z: Array) -> SimpleNamespace:
        """Constants from rows of standardised offsets."""
        mean, spread = np.array(list(self.priors.values())).T
        columns = (mean + spread * z).T[:, :, None]
        return SimpleNamespace(**dict(zip(self.priors, columns, strict=True)))

    def __call__(self, z: Array, x: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.formula(self.constants(z), x)

    def linearise(self, z: Array, x: Array) -> tuple[Array, Array]:
        """Values [K, n] and Jacobians [K, P, n] at the K rows of z."""
        count, size = z.shape
        moved = z[:, None] + STEP * np.eye(size + 1, size, -1)
        values = self(moved.reshape(-1, size), x).reshape(count, size + 1, len(x))
        return values[:, 0], (values[:, 1:] - values[:, :1]) / STEP


@dataclass(frozen=True)
class Discrepancy:
    """One way in which the form may be wrong. With no lengths, it is noise."""

    amplitude: float
    lengths: Mapping[int, float]
    growth: float = 0.0
    """The amplitude at a run is multiplied by the run's remoteness to this power."""
    of_law: bool = False

    def kernel(self, a: Points, b: Points) -> Array:
        """Rational quadratic, which allows structure on several scales."""
        columns, lengths = list(self.lengths), np.array(list(self.lengths.values()))
        left, right = a.x[:, columns] / lengths, b.x[:, columns] / lengths
        kernel: Array = left @ -right.T
        kernel += 1 + 0.5 * (left**2).sum(1)[:, None]
        kernel += 0.5 * (right**2).sum(1)
        np.divide(b.remoteness**self.growth, kernel, out=kernel)
        kernel *= (a.remoteness**self.growth)[:, None]
        return kernel


@dataclass(frozen=True)
class Points:
    x: Array
    remoteness: Array


@dataclass(frozen=True)
class Belief:
    """The joint posterior at some points, factored so that any covariance is a product."""

    points: Points
    mean: Array
    variance: Array
    noise: Array
    """The variance that observing each point would add."""
    jacobian: Array
    explained: Array

    def take(self, rows: Array | Sequence[int]) -> Belief:
        index = np.asarray(rows, dtype=int)
        points = Points(self.points.x[index], self.points.remoteness[index])
        parts = self.mean, self.variance, self.noise, self.jacobian, self.explained
        return Belief(points, *(part[index] for part in parts))


class Posterior:
    """The regression, fitted. `locate` places rows of features for the discrepancies.

    `doubt` is known extra error in each y.
    """

    def __init__(
        self,
        form: Form,
        discrepancies: Sequence[Discrepancy],
        x: Array,
        y: Array,
        *,
        locate: Callable[[Array], Points] = lambda x: Points(x, np.ones(len(x))),
        doubt: Array | float = 0.0,
        start: Array | None = None,
    ) -> None:
        self.form, self._parts, self._locate = form, discrepancies, locate
        self._guesses = np.array([p.amplitude / form.trust**p.of_law for p in discrepancies])
        self.amplitudes = self._guesses
        self.weights = np.ones(len(y))
        self.z = np.zeros((1, len(form.priors))) if start is None else start
        self._points = locate(x)
        self._x, self._extra_noise = x, doubt**2
        self._kernels = np.array([part.kernel(self._points, self._points) for part in self._smooth])
        self._noises = np.array([self._points.remoteness ** (2 * p.growth) for p in self._noisy])
        if start is not None:  # Doubt from the first the runs that a robust start missed by far.
            misses = y - form(start, x)[0]
            typical = np.median(np.abs(misses)) if len(y) else 0.0
            scatter = self._noise() + (1.48 * typical) ** 2
            self.weights = (TAIL + 1) / (TAIL + 1 + misses**2 / scatter)
        for _ in range(PASSES if len(y) else 0):
            self._fit_constants(y)
            self._fit_amplitudes(y)
        if len(y):
            self._fit_constants(y)
        values, jacobians = form.linearise(self.z, x)
        self._jacobian, covariance = jacobians[0].T, self._covariance()
        whiten = _whitener(covariance)
        self._pull = whiten.T @ (whiten @ (y - values[0]))
        self._whiten = _whitener(covariance + self._jacobian @ self._jacobian.T)
        misfit = (y - values[0]) @ self._pull + self.z[0] @ self.z[0]
        tails = TAIL / 2 * (np.log(self.weights) - self.weights + 1).sum()
        self.evidence = float(np.log(self._whiten.diagonal()).sum() - misfit / 2 + tails)
        """The log marginal likelihood, up to a constant."""

    @property
    def constants(self) -> SimpleNamespace:
        return self.form.constants(self.z)

    def mean(self, x: Array) -> Array:
        values = self.form(self.z, x)[0]
        cross = self._kernel(self._locate(x), self._points)
        mean: Array = values + cross @ self._pull
        return mean

    def at(self, x: Array) -> Belief:
        values, jacobians = self.form.linearise(self.z, x)
        points, jacobian = self._locate(x), jacobians[0].T
        cross = self._kernel(points, self._points)
        explained = (cross + jacobian @ self._jacobian.T) @ self._whiten.T
        growth = np.array([2 * part.growth for part in self._parts])
        prior = self.amplitudes**2 * points.remoteness[:, None] ** growth
        smooth, noise = (prior[:, self._is_smooth == kind].sum(1) for kind in (True, False))
        variance = np.maximum(smooth + (jacobian**2).sum(1) - (explained**2).sum(1), 1e-14)
        return Belief(points, values[0] + cross @ self._pull, variance, noise, jacobian, explained)

    def covariance(self, a: Belief, b: Belief) -> Array:
        linear = a.jacobian @ b.jacobian.T - a.explained @ b.explained.T
        return self._kernel(a.points, b.points) + linear

    @property
    def _is_smooth(self) -> Mask:
        return np.array([bool(part.lengths) for part in self._parts])

    @property
    def _smooth(self) -> list[Discrepancy]:
        return [part for part in self._parts if part.lengths]

    @property
    def _noisy(self) -> list[Discrepancy]:
        return [part for part in self._parts if not part.lengths]

    def _kernel(self, a: Points, b: Points) -> Array:
        total = np.zeros((len(a.x), len(b.x)))
        for part, amplitude in zip(self._parts, self.amplitudes, strict=True):
            if part.lengths:
                total += amplitude**2 * part.kernel(a, b)
        return total

    def _noise(self) -> Array:
        noise: Array = self.amplitudes[~self._is_smooth] ** 2 @ self._noises + self._extra_noise
        return noise

    def _covariance(self) -> Array:
        covariance = np.tensordot(self.amplitudes[self._is_smooth] ** 2, self._kernels, 1)
        covariance[np.diag_indices_from(covariance)] += self._noise() / self.weights
        return covariance

    def _fit_constants(self, y: Array) -> None:
        whiten = _whitener(self._covariance()).T

        def residuals(z: Array) -> tuple[Array, Array]:
            values, jacobians = self.form.linearise(z, self._x)
            return (values - y) @ whiten, jacobians @ whiten

        self.z = solve(residuals, self.z, prior=(0.0, 1.0), steps=20, tolerance=1e-3).best[None]

    def _fit_amplitudes(self, y: Array) -> None:
        """MacKay's fixed point for the amplitudes, and EM for the Student-t weights."""
        values, jacobians = self.form.linearise(self.z, self._x)
        linear = jacobians[0].T @ jacobians[0]
        offsets = y - values[0] + self.z[0] @ jacobians[0]
        guesses, smooth = self._guesses, self._is_smooth
        for _ in range(AMPLITUDE_STEPS):
            whiten = _whitener(self._covariance() + linear)
            precision = whiten.T @ whiten
            pull, diagonal = precision @ offsets, precision.diagonal()
            seen, expected = np.empty((2, len(guesses)))
            seen[smooth] = self._kernels @ pull @ pull
            expected[smooth] = np.tensordot(self._kernels, precision, 2)
            seen[~smooth] = self._noises @ (pull**2 / self.weights)
            expected[~smooth] = self._noises @ (diagonal / self.weights)
            noise = self._noise()
            actual = noise / self.weights
            error = actual**2 * (pull**2 - diagonal) + actual
            self.weights = (TAIL + 1) / (TAIL + error / noise)
            variances = self.amplitudes**2
            self.amplitudes = np.sqrt(
                (variances**2 * seen + PRIOR_COUNT * guesses**2)
                / (variances * expected + PRIOR_COUNT)
            )


def _whitener(covariance: Array) -> Array:
    """W with W·covariance·Wᵀ = I."""
    if not len(covariance):
        return covariance
    inverse: Array = lapack.dtrtri(np.linalg.cholesky(covariance), lower=1)[0]
    return inverse
