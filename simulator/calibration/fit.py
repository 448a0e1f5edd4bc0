"""Constants for a surface or a machine, by robust least squares with priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from scaling.laws.expression import Expression, Program, derivatives
from scaling.laws.solver import Penalty, solve
from scaling.runs.table import Array, Runs
from simulator.calibration.priors import Priors
from simulator.worlds.point import Values

LIMIT = 8.0
"""No constant moves further than this many deviations of its prior."""
TOLERANCE = 3e-5
BLOCK = 4000
"""Runs times starts that are worked on at once, which keeps the work in cache."""


@dataclass(frozen=True)
class Problem:
    """Constants are held as `z`, their distances from the priors in standard deviations."""

    formula: Callable[[dict[str, Values], Any], Values]
    """From the constants and the columns to a prediction, in NumPy's functions."""
    columns: tuple[str, ...]
    observed: str
    """The column that is predicted."""
    priors: Priors
    fixed: Mapping[str, float]
    centres: Mapping[str, tuple[str, float]]

    def constants(self, z: Values) -> dict[str, Values]:
        pairs = zip(self.priors.items(), z, strict=True)
        found = {**self.fixed, **{name: prior.at(value) for (name, prior), value in pairs}}
        for name, (exponent, middle) in self.centres.items():
            if name in found:
                found[name] = found[name] * np.exp(found[exponent] * middle)
        return found

    def predict(self, z: Array, runs: Runs) -> Array:
        return np.asarray(self.formula(self.constants(z), self._view(runs.columns())))

    def misses(self, z: Array, runs: Runs) -> Array:
        """Logarithms of predicted over recorded values."""
        return np.asarray(np.log(self.predict(z, runs) / runs[self.observed]))

    def solve(
        self, runs: Runs, weights: Array, scale: float, starts: Array, shifts: Array | float = 0.0
    ) -> Array:
        """From each start, minimise a soft-L1 loss that turns linear at `scale`.

        Each start may have its own `weights`, and its own `shifts` of the priors.
        """
        np.empty(4_000_000)  # Having freed a block this large, glibc stops paging our arrays out.
        evaluate = self._program.bind(runs.columns())

        def model(z: Array) -> tuple[Array, Array]:
            found = np.empty((len(z), 1 + len(self.priors), len(runs)))
            for index, part in enumerate(evaluate(z.T[:, :, None])):
                found[:, index] = part
            return found[:, 0], found[:, 1:]

        return solve(
            model,
            starts,
            penalty=Penalty("soft_l1", scale),
            weights=weights / scale**2,
            prior=(shifts, 1.0),
            bounds=(-LIMIT, LIMIT),
            tolerance=TOLERANCE,
            block=max(BLOCK // len(runs), 1),
        ).theta

    def _view(self, columns: Mapping[str, Values]) -> Any:
        return SimpleNamespace(**{name: columns[name] for name in self.columns})

    @cached_property
    def _program(self) -> Program:
        """The miss and all its derivatives, for the price of a few predictions."""
        free = [f"z {name}" for name in self.priors]
        columns = self._view({name: Expression(name) for name in self.columns})
        predicted = self.formula(self.constants(map(Expression, free)), columns)
        miss = np.log(predicted / Expression(self.observed))
        return Program([miss, *derivatives(miss, free)], free)
