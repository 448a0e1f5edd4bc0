"""Several forms fitted to the same runs, and averaged by their evidence."""

from collections.abc import Callable, Sequence

import numpy as np

from scaling.laws.solver import Penalty, Solution, solve
from scaling.runs.table import Array, Mask
from scaling.strategies.regression import Discrepancy, Form, Points, Posterior
from scaling.units import LEVEL

SCATTER = 0.01
"""The size of an ordinary residual in log loss."""
WILD = 0.2
"""A log loss this far from a robust fit is a failure, not noise."""
REMOTE = 0.2
"""A run whose log loss is this far above the goal's has a remoteness of 2."""
TEMPER = 2.0
"""Evidence is divided by this, because it overstates how well a form will extrapolate."""
NEGLIGIBLE = 0.02
BLOCK = 2000
"""Rows forecast at a time, to bound memory."""


class Guide:
    """The forms alone, fitted with a penalty that wild runs cannot bend. Calling it gives the best.

    `doubt` is extra error in each y.
    """

    def __init__(self, forms: Sequence[Form], x: Array, y: Array, doubt: Array) -> None:
        self.forms = forms
        self.fits = [_robust_fit(form, x, y, np.hypot(SCATTER, doubt)) for form in forms]
        self._best = int(np.argmin([fit.objective[0] for fit in self.fits]))

    def __call__(self, x: Array) -> Array:
        return np.asarray(self.forms[self._best](self.fits[self._best].theta, x)[0])

    def wild(self, x: Array, y: Array) -> Mask:
        misses = np.abs(y - self(x))
        return np.asarray(misses > max(WILD, 8 * float(np.median(misses)) if len(y) else 0))


class Mixture:
    """A posterior for each of a guide's forms.

    Discrepancies see one more feature than x, last: how far the guide's log loss is above `goal`.
    """

    def __init__(
        self,
        guide: Guide,
        discrepancies: Sequence[Discrepancy],
        x: Array,
        y: Array,
        doubt: Array,
        goal: float,
    ) -> None:
        def locate(x: Array) -> Points:
            level = guide(x) - goal
            return Points(np.column_stack([x, level]), 1 + np.clip(level / REMOTE, 0, 8))

        members = [
            Posterior(form, discrepancies, x, y, locate=locate, doubt=doubt, start=fit.theta)
            for form, fit in zip(guide.forms, guide.fits, strict=True)
        ]
        evidence = np.array([member.evidence for member in members]) / TEMPER
        weights = np.exp(evidence - evidence.max())
        self.weights = np.where(weights > NEGLIGIBLE, weights, 0)
        self.weights /= self.weights.sum()
        self.likeliest = members[int(evidence.argmax())]
        self._members = [pair for pair in zip(self.weights, members, strict=True) if pair[0]]

    def mean(self, x: Array) -> Array:
        return _in_blocks(lambda rows: sum(w * m.mean(rows) for w, m in self._members), x)

    def deviation(self, x: Array) -> Array:
        """Of what a new run would report: noise and the members' disagreement included."""

        def variance(rows: Array) -> Array:
            beliefs = [(weight, member.at(rows)) for weight, member in self._members]
            mean = sum(weight * belief.mean for weight, belief in beliefs)
            parts = (w * (b.variance + b.noise + (b.mean - mean) ** 2) for w, b in beliefs)
            return np.asarray(sum(parts))

        return np.sqrt(_in_blocks(variance, x))

    def lowest(self, x: Array, places: Array) -> tuple[float, float]:
        """The interval for the place of the minimum, along a line of runs."""
        rng, found = np.random.default_rng(0), []
        for weight, member in self._members:
            belief = member.at(x)
            values, vectors = np.linalg.eigh(member.covariance(belief, belief))
            root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
            draws = belief.mean + rng.normal(size=(round(1000 * weight), len(x))) @ root
            found.append(places[draws.argmin(1)])
        low, high = np.quantile(np.concatenate(found), [0.5 - LEVEL / 2, 0.5 + LEVEL / 2])
        half_step = float(places[1] - places[0]) / 2
        return float(low) - half_step, float(high) + half_step


def _robust_fit(form: Form, x: Array, y: Array, scale: Array) -> Solution:
    def residuals(z: Array) -> tuple[Array, Array]:
        values, jacobians = form.linearise(z, x)
        return (values - y) / scale, jacobians / scale

    start, robust = np.zeros((1, len(form.priors))), Penalty("soft_l1")
    return solve(residuals, start, penalty=robust, prior=(0.0, 1.0), steps=30, tolerance=1e-3)


def _in_blocks(function: Callable[[Array], Array | float], x: Array) -> Array:
    result = np.empty(len(x))
    for start in range(0, len(x), BLOCK):
        result[start : start + BLOCK] = function(x[start : start + BLOCK])
    return result
