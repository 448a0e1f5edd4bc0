"""The published fit of E + A/N^α + B/D^β, in the centred constants of `surface`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaling.laws.fitter import PENALTIES as PENALTIES
from scaling.laws.fitter import LawFit, fit_law
from scaling.laws.fitter import Objective as Objective
from scaling.laws.published import LAWS
from scaling.laws.solver import Penalty
from scaling.laws.surface import HIGH, LOW, Points
from scaling.runs.table import Array

BOUNDS = LOW[:5], HIGH[:5]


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

    def refits(self, count: int, rng: np.random.Generator) -> tuple[Array]:
        """Bootstrap refits."""
        theta = np.where(_LOGGED, np.exp(self.theta), self.theta)
        found = LawFit(LAWS["chinchilla"], *_table(self.points), self.penalty, True, theta)
        return (_logged(found.refits(count, rng)),)


def fit_additive(points: Points, objective: Objective = "huber") -> Additive:
    found = fit_law(LAWS["chinchilla"], *_table(points), objective)
    return Additive(points, found.penalty, _logged(found.theta))


_LOGGED = np.array([False, True, True, False, False])


def _logged(theta: Array) -> Array:
    return np.asarray(np.where(_LOGGED, np.log(theta + 1e-300), theta).clip(*BOUNDS))


def _table(points: Points) -> tuple[dict[str, Array], Array]:
    return {"parameters": np.exp(points.x), "tokens": np.exp(points.y)}, np.exp(points.z)
