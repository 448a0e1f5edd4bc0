"""Constants for a surface or a machine, by robust least squares with priors."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from scaling.runs.table import Array, Runs
from simulator.calibration.priors import Priors
from simulator.worlds.families import Constants

LIMIT = 8.0
"""No constant moves further than this many deviations of its prior."""
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Problem:
    """Constants are held as `z`, their distances from the priors in standard deviations."""

    predict: Callable[[Constants, Runs], Array]
    column: str
    """The column of the runs that is predicted."""
    priors: Priors
    fixed: Constants
    centres: Mapping[str, tuple[str, float]]

    def constants(self, z: Array) -> Constants:
        pairs = zip(self.priors.items(), z.tolist(), strict=True)
        found = self.fixed | {name: prior.at(value) for (name, prior), value in pairs}
        for name, (exponent, middle) in self.centres.items():
            if name in found:
                found[name] *= math.exp(found[exponent] * middle)
        return found

    def misses(self, z: Array, runs: Runs) -> Array:
        """Logarithms of predicted over recorded values."""
        return np.asarray(
            np.log(self.predict(self.constants(z), runs) / getattr(runs, self.column))
        )

    def solve(
        self,
        runs: Runs,
        weights: Array,
        scale: float,
        start: Array | None = None,
        shift: Array | float = 0.0,
    ) -> Array:
        """Minimise a soft-L1 loss that turns linear at `scale`, the priors moved by `shift`."""
        root = np.sqrt(weights)

        def residuals(z: Array) -> Array:
            with np.errstate(all="ignore"):
                miss = np.nan_to_num(self.misses(z, runs), nan=9, posinf=9, neginf=-9) / scale
            return np.concatenate([root * miss * np.sqrt(2 / (1 + np.hypot(1, miss))), z - shift])

        first = np.zeros(len(self.priors)) if start is None else start
        found = least_squares(residuals, first, bounds=(-LIMIT, LIMIT), ftol=TOLERANCE)
        return np.asarray(found.x)
