"""Quantiles of a weighted sum of normal distributions."""

import math
from dataclasses import dataclass

import numpy as np

from scaling.runs.table import Array
from scaling.units import LEVEL

QUANTILES = np.array([0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2])


@dataclass(frozen=True)
class Mixture:
    """For each row, a normal for each weight, where they differ too much to be merged in one."""

    weights: Array
    means: Array
    variances: Array

    def below(self, values: Array | float) -> Array:
        z = (np.asarray(values)[..., None] - self.means) / np.sqrt(self.variances)
        # The normal distribution function to within 2e-4 (Page 1977), which spares SciPy.
        shares = (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z * z * z))) / 2
        return np.asarray(shares @ self.weights).clip(0, 1)

    def quantiles(self) -> Array:
        """[median, low, high] by rows."""
        reach = 2 * np.sqrt(self.variances)
        low, high = (self.means - reach).min(1), (self.means + reach).max(1)
        at, step = np.tile((low + high) / 2, (len(QUANTILES), 1)), (high - low) / 4
        for halving in range(20):
            at += np.sign(QUANTILES[:, None] - self.below(at)) * step / 2**halving
        return at
