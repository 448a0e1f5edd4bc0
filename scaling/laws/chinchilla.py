"""The published fit of E + A/N^α + B/D^β: summed Huber loss on log residuals."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from scaling.laws.solver import Penalty, solve
from scaling.laws.surface import HIGH, LOW, Points
from scaling.runs.table import Array

Objective = Literal["huber", "squares"]

PENALTIES = {"huber": Penalty("huber", 1e-3), "squares": Penalty()}
BOUNDS = LOW[:5], HIGH[:5]
STARTS = 3
CHUNK = 30_000
"""Resamples are solved in groups of this many residuals, which stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Additive:
    """The best additive law for some points."""

    points: Points
    penalty: Penalty
    theta: Array

    @cached_property
    def residuals(self) -> Array:
        """Log of fitted over actual loss."""
        return np.asarray(self.points.model(self.theta[None])[0][0])

    def refits(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Bootstrap refits: the constants and the objective of each."""
        points, _ = self.points.sample()
        rows = len(points.x)
        thetas, objectives = [], []
        for start in range(0, count, CHUNK // rows):
            size = min(CHUNK // rows, count - start)
            picks = rng.integers(rows, size=(size, rows)) + rows * np.arange(size)[:, None]
            weights = np.bincount(picks.ravel(), minlength=picks.size).reshape(size, rows)
            found = solve(
                points.model,
                np.tile(self.theta, (size, 1)),
                penalty=self.penalty,
                weights=weights.astype(float),
                bounds=BOUNDS,
                tolerance=1e-6,
            )
            thetas.append(found.theta)
            objectives.append(found.objective)
        theta = np.concatenate(thetas)
        if rows < len(self.points.x):  # A sample scatters more than the table, by √(n / rows).
            theta = self.theta + (theta - theta.mean(0)) * np.sqrt(rows / len(self.points.x))
        return theta.clip(*BOUNDS), np.concatenate(objectives)


def fit_additive(points: Points, objective: Objective = "huber") -> Additive:
    penalty, (few, _) = PENALTIES[objective], points.sample()
    found = solve(few.model, few.starts(STARTS), penalty=penalty, bounds=BOUNDS, steps=300)
    if few is not points:
        found = solve(points.model, found.best[None], penalty=penalty, bounds=BOUNDS)
    return Additive(points, penalty, found.best)
