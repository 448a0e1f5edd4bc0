"""The default law: coupled surfaces that lean on the best runs, averaged with the additive law.

No simple form holds over a whole real table, so the runs that count most are those nearest the
big run: high in compute and near the best size. docs/laws.md gives the reasoning.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from scaling.laws.chinchilla import BOUNDS, Additive, fit_additive
from scaling.laws.solver import Penalty, solve
from scaling.laws.surface import HIGH, LOW, Points, scatter
from scaling.runs.table import Array, Mask

TYPICAL = np.array([0.5, -1.2, -1.2, 0.3, 0.3, 0.7])
"""A start that suits most tables."""
TYPICAL_SCATTER = 0.005
"""The log residual of most real tables. It counts as one more run, which steadies short tables."""
CLEAN_SCATTER = 0.003
"""That of the cleanest real tables. A table with less is trusted further."""
TYPICAL_RUNS = 100
"""A longer table hides less misfit under the same noise."""
EXACT = 1e-5
"""A table with less scatter than this was computed from a formula."""
OUTLIER = 8.0, 0.05
"""A run has no weight if it misses the pilot by both this many deviations and this log ratio."""
ASTRAY = 0.1
"""If the pilot misses the lowest losses by this log ratio, the best runs are tried alone."""
NEAR_RECORD, FEWEST_BEST = 0.1, 12
"""Those are within this log ratio of the lowest loss for their compute, and at least this many."""
LEAST_EVIDENCE = 10
"""However few runs carry the weight, they count as this many. Fewer made intervals too wide."""
ADDITIVE_ODDS = 0.1
"""Prior odds that a table is additive. Real tables seldom are."""


@dataclass(frozen=True)
class Recipe:
    """The tuned constants. `benchmarks.backtest` repeats their choice, leaving one table out."""

    focus: float = 1.5
    """Runs are weighted by effective compute to about this power."""
    evidence: float = 30.0
    """Misfit is shared by neighbours, so a table counts as at most this many independent runs."""
    floor: float = 0.5
    """The prior mean of E, over the median loss."""
    exponent: float = 0.28
    coupling: float = 0.5

    @property
    def prior(self) -> tuple[Array, Array]:
        mean = np.array([self.floor, 0, 0, self.exponent, self.exponent, self.coupling])
        return mean, np.array([0.1, 10, 10, 0.1, 0.1, 0.25])


FOCUSES = np.array([2 / 3, 1, 4 / 3])
"""One surface is fitted for each of these multiples of the recipe's focus."""


@dataclass(frozen=True, eq=False)
class Blend:
    """Surfaces and their shares of the average. The last is the additive law."""

    theta: Array
    shares: Array
    noise: float
    """The log scatter of runs about the pilot surface."""
    local_noise: float
    """The same near the top of the frontier, where forecasts are wanted."""
    outliers: int
    weights: Array
    """Of each run, in the middle surface."""
    additive: Additive
    recipe: Recipe

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Surfaces that the runs allow: refits with the weights and the prior drawn at random."""
        plain = round(count * self.shares[-1])
        drawn = [_with_coupling(self.additive.refits(plain, rng)[0])] if plain else []
        points, weights = self.additive.points.sample(self.weights)
        mean, deviation = self.recipe.prior
        for start in range(plain, count, 200):
            size = min(200, count - start)
            shaken = weights * rng.exponential(size=(size, len(weights)))
            prior = mean + deviation * rng.normal(size=(size, len(mean))), deviation
            starts = np.tile(self.theta[1], (size, 1))
            drawn.append(_refine(points, starts, shaken, self.noise, prior, tolerance=1e-3))
        return np.concatenate(drawn)


def fit_blend(additive: Additive, recipe: Recipe = Recipe()) -> Blend:
    points = additive.points
    pilot, noise = _pilot(additive, recipe)
    residuals = points.model(pilot[None])[0][0]
    lowest = np.argsort(points.z, kind="stable")[:FEWEST_BEST]
    if np.median(residuals[lowest]) > ASTRAY and (best := _best_runs(points)):
        better = fit_blend(fit_additive(best), recipe)
        if better.noise < noise / 2:
            return replace(better, outliers=better.outliers + len(points.z) - len(best.z))
    sound = np.abs(residuals) < max(OUTLIER[0] * noise, OUTLIER[1])

    # Effective compute is what a best-sized run needs to reach the same fitted loss. Along the
    # frontier, L − E falls as C^(−αβ / (α + β)).
    reducible = np.maximum(np.exp(residuals + points.z) - pilot[0], 1e-12)
    effective = -np.log(reducible) * (1 / pilot[3] + 1 / pilot[4])
    effective = (effective - effective[sound].max()).clip(-50, 0)
    focus = recipe.focus * FOCUSES[:, None] * (noise > EXACT)
    weights = np.exp(focus * effective) * sound
    total = weights.sum(1, keepdims=True)
    effective_runs = np.maximum(total**2 / (weights**2).sum(1, keepdims=True), LEAST_EVIDENCE)
    weights *= np.minimum(effective_runs, min(recipe.evidence, sound.sum())) / total
    coupled = _refine(points, np.tile(pilot, (len(FOCUSES), 1)), weights, noise, recipe.prior)

    # Misfit that hides under the noise still spoils a forecast, so noise limits the share.
    hidden = (noise / CLEAN_SCATTER) ** 2 * min(1, TYPICAL_RUNS / len(sound))
    share = _additive_share(additive, sound) / (1 + hidden)
    if share > 1e-3:  # Where the form is right, a wider Huber core wastes less of the data.
        penalty = Penalty("huber", 2 * noise)
        found = solve(
            points.model, additive.theta[None], penalty=penalty, weights=1.0 * sound, bounds=BOUNDS
        )
        additive = replace(additive, theta=found.best, penalty=penalty)
    theta = np.concatenate([coupled, _with_coupling(additive.theta[None])])
    shares = np.append(np.full(len(FOCUSES), (1 - share) / len(FOCUSES)), share)
    misses = np.abs(points.model(coupled[:1])[0][0])
    local = np.sqrt(np.pi / 2) * np.average(misses, weights=weights[0])
    local = max(float(local), min(noise, TYPICAL_SCATTER))
    return Blend(theta, shares, noise, local, int((~sound).sum()), weights[1], additive, recipe)


def _best_runs(points: Points) -> Points | None:
    """Mistuned runs, and those that barely began to learn, follow no law and can be the most."""
    order = np.argsort(points.x + points.y, kind="stable")
    losses = points.z[order]
    near = order[losses < np.minimum.accumulate(losses) + NEAR_RECORD]
    near = near[points.z[near] < 0]  # Below the median.
    return points.take(np.sort(near)) if len(near) >= FEWEST_BEST else None


def _with_coupling(theta: Array) -> Array:
    return np.column_stack([theta, np.ones(len(theta))])


def _refine(
    points: Points,
    starts: Array,
    weights: Array,
    noise: float,
    prior: tuple[Array, Array],
    tolerance: float = 1e-8,
) -> Array:
    return solve(
        points.model,
        starts,
        penalty=Penalty("soft_l1", noise / 2),
        weights=weights / noise**2,
        prior=prior,
        bounds=(LOW, HIGH),
        tolerance=tolerance,
    ).theta


def _pilot(additive: Additive, recipe: Recipe) -> tuple[Array, float]:
    """An evenly weighted coupled surface, and the scatter of the runs about it."""
    points, _ = additive.points.sample()
    starts = np.array([np.append(additive.theta, 1.0), TYPICAL])
    penalty = Penalty("huber", 1e-3)
    free = solve(points.model, starts, penalty=penalty, bounds=(LOW, HIGH), tolerance=1e-6).best
    spare = max(len(points.x) - len(free), 0)
    noise = scatter(points.model(free[None])[0][0], len(free))
    if spare and noise < EXACT:
        return free, max(noise, 1e-8)
    noise = float(np.sqrt((spare * noise**2 + TYPICAL_SCATTER**2) / (spare + 1)))
    weights = np.full(len(points.x), min(1, recipe.evidence / len(points.x)))
    return _refine(points, TYPICAL[None], weights, noise, recipe.prior)[0], noise


def _additive_share(additive: Additive, sound: Mask) -> float:
    """The probability that the additive law leaves only noise, and no smooth pattern.

    The alternative adds a cubic in log N and log D, under Zellner's g-prior.
    """
    points = additive.points
    residuals, jacobian = (part[0][..., sound] for part in points.model(additive.theta[None]))
    x, y = points.x[sound], points.y[sound]
    cubic = np.array([x**i * y**j for i in range(4) for j in range(4 - i)])
    left, ranks = [], []
    for basis in jacobian, np.concatenate([jacobian, cubic]):
        scaled = basis.T / (np.linalg.norm(basis, axis=1) + 1e-30)
        step, _, rank, _ = np.linalg.lstsq(scaled, residuals, rcond=1e-7)
        left.append(float(np.sum((residuals - scaled @ step) ** 2)))
        ranks.append(int(rank))
    spare = len(x) - ranks[0]
    if spare > 1 and left[0] < spare * EXACT**2:
        return 1.0
    if len(x) <= ranks[1]:
        return 0.0
    g = np.geomspace(3, 1000, 6) * max(1, len(x) / TYPICAL_RUNS)
    kept = (1 + g * left[1] / left[0]) / (1 + g)
    evidence = -(ranks[1] - ranks[0]) / 2 * np.log1p(g) - spare / 2 * np.log(kept)
    return float(ADDITIVE_ODDS / (ADDITIVE_ODDS + np.exp(evidence.clip(max=50)).mean()))
