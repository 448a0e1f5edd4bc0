"""Bayesian regression with room to be wrong: y = law(x) + smooth misfits + heavy-tailed noise.

Several members, each with its own priors, are fitted in one array and averaged by evidence. The
constants have a Laplace posterior. Each misfit is a Gaussian process of learned amplitude.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from scaling.laws.law import Law
from scaling.laws.solver import Penalty, Solution, solve
from scaling.runs.table import Array

Columns = Mapping[str, Array]

PASSES, MOST_PASSES, UPDATES = 3, 12, 2
"""Refits of the constants, and updates of the amplitudes before each. More change no score, but
on a table made from a formula the noise goes on falling, and the passes follow it down."""
TAIL = 4.0
"""Degrees of freedom of the noise: the usual choice for a robust regression."""
NEGLIGIBLE = 0.02
"""A member with less than this share of the best one's weight is dropped, to save time."""
PINNED, LEAST_AMPLITUDE = 1e-7, 1e-7
"""Spreads and amplitudes are kept above these, so that every matrix can be factored."""


@dataclass(frozen=True)
class Member:
    """One set of priors, as means and spreads: of the constants, and of log amplitudes."""

    name: str
    constants: Mapping[str, Sequence[float]]
    amplitudes: Mapping[str, Sequence[float]] = field(default_factory=dict)
    log_odds: float = 0.0


class Misfit(NamedTuple):
    """One way in which the law may be wrong, at some rows."""

    name: str
    gain: Array
    """What multiplies its amplitude at each row."""
    place: Sequence[Array] | None = None
    """Coordinates, in units of the distance over which it changes. None makes it noise."""


@dataclass(frozen=True)
class Belief:
    """The joint posterior at some rows, factored so that any covariance is a product."""

    mean: Array
    variance: Array
    noise: Array
    """The variance that observing each row would add."""
    gains: Array
    places: Array
    added: Array
    """Doubt in the constants, and the members' disagreement."""
    explained: Array
    """The part of the misfit that the runs have shown."""

    def take(self, rows: Any) -> Belief:
        return Belief(*(part[rows] for part in vars(self).values()))


def robust_fit(law: Law, members: Sequence[Member], x: Columns, y: Array, scale: Array) -> Solution:
    """Each member's constants with no misfit, under a penalty that wild runs cannot bend."""
    mean, spread, bounds = _priors(law, members)
    return solve(
        _residuals(law, x, y, scale),
        mean,
        penalty=Penalty("soft_l1"),
        prior=(mean, spread),
        bounds=bounds,
        steps=30,
        tolerance=3e-3,
    )


class Posterior:
    """The regression, fitted. `misfits` places rows; `error` is known extra noise in each y.

    Evidence is divided by `temper`, since it overstates how well a member will extrapolate.
    """

    def __init__(
        self,
        law: Law,
        members: Sequence[Member],
        misfits: Callable[[Columns], Sequence[Misfit]],
        x: Columns,
        y: Array,
        *,
        start: Array | None = None,
        error: Array | float = 0.0,
        temper: float = 1.0,
    ) -> None:
        self.law, self._misfits, self.members = law, misfits, list(members)
        parts = misfits(x)
        self.names = [part.name for part in parts]
        self._smooth = smooth = np.array([part.place is not None for part in parts])
        gains, self._places = _stack(parts)
        self._gains, noises = gains[:, smooth], gains[:, ~smooth].T ** 2
        kernels = _kernels(self._gains, self._places, self._gains, self._places)
        kernels, rows = kernels.reshape(len(kernels), -1), np.arange(len(y))
        mean, spread, bounds = _priors(law, members)
        guess, leeway = np.array([[m.amplitudes[n] for n in self.names] for m in members]).T
        guess, leeway = guess.T, np.maximum(leeway.T, PINNED)
        odds = np.array([member.log_odds for member in members])
        theta, logs = mean if start is None else start, guess.copy()
        residuals = _residuals(law, x, y)
        misses, jacobian = residuals(theta)
        trust = np.ones_like(misses)
        if start is not None and len(y):  # Doubt from the first what a robust start missed by far.
            noise = np.exp(2 * logs[:, ~smooth]) @ noises + error**2
            typical = np.maximum(np.median(misses**2 / noise, axis=1, keepdims=True) * 2.2, 1)
            trust = (TAIL + 1) / (TAIL + 1 + misses**2 / noise / typical / 2)

        def whitener() -> tuple[Array, Array]:
            variances = np.exp(2 * logs)
            noise = variances[:, ~smooth] @ noises + error**2
            covariance = (variances[:, smooth] @ kernels).reshape(len(logs), len(y), len(y))
            covariance[:, rows, rows] += noise / trust
            return _inverse_root(covariance), noise

        def linearised(whiten: Array) -> tuple[Array, Array]:
            """The whitened Jacobian in prior deviations, and a root of the posterior covariance."""
            white = jacobian * spread[:, :, None] @ whiten.mT
            return white, _inverse_root(white @ white.mT + np.eye(len(law.priors)))

        whiten, noise = whitener()
        evidence = np.zeros(len(members))
        for count in range(1, MOST_PASSES + 1 if len(y) else 0):
            before = noise.min()
            offsets = ((theta - mean)[:, None] @ jacobian)[:, 0] - misses
            for _ in range(UPDATES):
                # MacKay's fixed point for the amplitudes, and EM for the Student-t weights.
                white, root = linearised(whiten)
                absorbed = root @ white @ whiten
                precision = whiten.mT @ whiten - absorbed.mT @ absorbed
                pull, diagonal = (offsets[:, None] @ precision)[:, 0], precision[:, rows, rows]
                seen, expected = np.empty((2, *logs.shape))
                outer = pull[:, :, None] * pull[:, None]
                seen[:, smooth] = outer.reshape(len(logs), -1) @ kernels.T
                expected[:, smooth] = precision.reshape(len(logs), -1) @ kernels.T
                seen[:, ~smooth] = pull**2 / trust @ noises.T
                expected[:, ~smooth] = diagonal / trust @ noises.T
                actual = noise / trust
                squares = np.maximum(actual**2 * (pull**2 - diagonal) + actual, 0)
                trust = (TAIL + 1) / (TAIL + squares / noise)
                seen, expected = (np.maximum(v, 0) * np.exp(2 * logs) for v in (seen, expected))
                back, brake = (guess - logs) / leeway**2, 0.5 / leeway**2
                ratio = (seen + brake + back.clip(0)) / (expected + brake + (-back).clip(0))
                logs = np.maximum(logs + np.log(ratio) / 2, np.log(LEAST_AMPLITUDE))
                whiten, noise = whitener()
            found = solve(
                residuals,
                theta,
                whiten=whiten.mT,
                prior=(mean, spread),
                bounds=bounds,
                steps=8,
                tolerance=2e-3,
            )
            theta = found.theta
            misses, jacobian = residuals(theta)
            root = linearised(whiten)[1]
            volume = sum(np.log(m.diagonal(axis1=1, axis2=2)).sum(1) for m in (whiten, root))
            tails = TAIL / 2 * (np.log(trust) - trust + 1).sum(1)
            surprise = ((logs - guess) / leeway) ** 2 + np.log1p(expected * leeway**2)
            evidence = (volume - found.objective + tails - surprise.sum(1) / 2) / temper
            # Early passes keep members that may yet catch up.
            settled = count >= PASSES and noise.min() > before / 2
            margin = np.log(NEGLIGIBLE) * (1 if settled else 3)
            keep = evidence + odds >= (evidence + odds).max() + margin
            if not keep.all():
                self.members = [m for m, kept in zip(self.members, keep, strict=True) if kept]
                theta, mean, spread, logs, guess, leeway, odds, evidence = (
                    v[keep] for v in (theta, mean, spread, logs, guess, leeway, odds, evidence)
                )
                misses, jacobian, trust, whiten, noise = (
                    v[keep] for v in (misses, jacobian, trust, whiten, noise)
                )
            if settled:
                break
        weights = np.exp(evidence + odds - (evidence + odds).max())
        self.weights: Array = weights / weights.sum()
        self.constants, self.amplitudes = theta, np.exp(logs)
        self._white, root = linearised(whiten)
        self._whiten, self._spread, self._root = whiten, spread, root
        self._pull = -(misses[:, None] @ whiten.mT @ whiten)[:, 0]
        variances = self.amplitudes**2
        self._variances, self._noises = variances[:, smooth], self.weights @ variances[:, ~smooth]

    @property
    def likeliest(self) -> int:
        return int(self.weights.argmax())

    @property
    def constants_covariance(self) -> Array:
        """For each member."""
        root = self._root * self._spread[:, None]
        return np.asarray(root.mT @ root)

    def mean(self, x: Columns) -> Array:
        gains, places = _stack(self._misfits(x))
        kernels = _kernels(gains[:, self._smooth], places, self._gains, self._places)
        pulls = (self.weights * self._variances.T) @ self._pull
        misfit = (kernels @ pulls[:, :, None]).sum(0)[:, 0]
        return np.asarray(self.weights @ self.law(self.constants, x) + misfit)

    def at(self, x: Columns) -> Belief:
        values, jacobian = self.law.linearised(x)(self.constants)
        gains, places = _stack(self._misfits(x))
        gains, noise = gains[:, self._smooth], gains[:, ~self._smooth] ** 2 @ self._noises
        cross = np.tensordot(self._variances, _kernels(gains, places, self._gains, self._places), 1)
        means = values + (cross @ self._pull[:, :, None])[:, :, 0]
        mean, shares = self.weights @ means, np.sqrt(self.weights)[:, None, None]
        explained = self._whiten @ cross.mT
        added = self._root @ (jacobian * self._spread[:, :, None] - self._white @ explained)
        added = np.concatenate([added, (means - mean)[:, None]], 1)
        added, explained = (np.concatenate(shares * part).T for part in (added, explained))
        variance = gains**2 @ (self.weights @ self._variances)
        variance += np.einsum("ij,ij->i", added, added) - np.einsum(
            "ij,ij->i", explained, explained
        )
        return Belief(mean, np.maximum(variance, 1e-14), noise, gains, places, added, explained)

    def covariance(self, a: Belief, b: Belief) -> Array:
        kernels = _kernels(a.gains, a.places, b.gains, b.places)
        prior = np.tensordot(self.weights @ self._variances, kernels, 1)
        return np.asarray(prior + a.added @ b.added.T - a.explained @ b.explained.T)

    def gaps(self, a: Belief, b: Belief) -> tuple[Array, Array]:
        """Each member's mean and variance of `a` less `b`, row by row: [rows, members]."""
        shape, shares = (len(a.mean), len(self.weights), -1), np.sqrt(self.weights)[:, None]
        added = (a.added - b.added).reshape(shape) / shares
        explained = (a.explained - b.explained).reshape(shape) / shares
        alike = 1 / (1 + ((a.places - b.places)[:, :, :-2] ** 2).sum(2) / 2)
        variance = (a.gains**2 + b.gains**2 - 2 * a.gains * b.gains * alike) @ self._variances.T
        variance += (added[:, :, :-1] ** 2).sum(2) - (explained**2).sum(2)
        return (a.mean - b.mean)[:, None] + added[:, :, -1], np.maximum(variance, 1e-14)


def _priors(law: Law, members: Sequence[Member]) -> tuple[Array, Array, tuple[Array, Array]]:
    own = [
        [m.constants.get(name, prior[:2]) for name, prior in law.priors.items()] for m in members
    ]
    mean, spread = np.array(own, dtype=float).transpose(2, 0, 1)
    low, high = np.array([prior[2:] for prior in law.priors.values()]).T
    return mean, np.maximum(spread, PINNED), (low, high)


def _residuals(
    law: Law, x: Columns, y: Array, scale: Array | None = None
) -> Callable[[Array], tuple[Array, Array]]:
    linearised = law.linearised(x)

    def residuals(theta: Array) -> tuple[Array, Array]:
        values, jacobian = linearised(theta)
        return (values - y, jacobian) if scale is None else ((values - y) / scale, jacobian / scale)

    return residuals


def _stack(parts: Sequence[Misfit]) -> tuple[Array, Array]:
    """Gains [rows, parts], and the smooth parts' places [rows, parts, axes] with two more axes.

    With those, one product gives squared distances.
    """
    smooth = [part.place for part in parts if part.place is not None]
    places = np.zeros((len(smooth), max(map(len, smooth)) + 2, len(parts[0].gain)))
    for row, place in zip(places, smooth, strict=True):
        for axis, values in enumerate(place):
            row[axis] = values
    places[:, -2], places[:, -1] = (places**2).sum(1), 1
    return np.array([part.gain for part in parts]).T, places.transpose(2, 0, 1)


def _kernels(gains: Array, places: Array, other_gains: Array, others: Array) -> Array:
    """[parts, rows, other rows]. The rational quadratic allows structure on several scales."""
    right = others.transpose(1, 2, 0)
    right = np.concatenate([-right[:, :-2], right[:, -1:] / 2, right[:, -2:-1] / 2 + 1], 1)
    kernels = places.transpose(1, 0, 2) @ right
    np.divide(other_gains.T[:, None], kernels, out=kernels)
    kernels *= gains.T[:, :, None]
    return np.asarray(kernels)


def _inverse_root(covariance: Array) -> Array:
    """Lower-triangular W with W·covariance·Wᵀ = I. By halves, since NumPy has no such routine."""

    def invert(lower: Array) -> Array:
        if (half := lower.shape[-1] // 2) < 12:
            return np.asarray(np.linalg.inv(lower))
        inverse = np.zeros_like(lower)
        first = inverse[:, :half, :half] = invert(lower[:, :half, :half])
        last = inverse[:, half:, half:] = invert(lower[:, half:, half:])
        inverse[:, half:, :half] = -last @ lower[:, half:, :half] @ first
        return inverse

    rows = np.arange(covariance.shape[-1])
    covariance[:, rows, rows] *= 1 + 1e-11
    return invert(np.asarray(np.linalg.cholesky(covariance)))
