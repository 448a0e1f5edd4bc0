"""Laws for the best learning rate and batch size, as Li et al. 2025 fit them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from scaling.laws.screen import cells
from scaling.runs.table import Runs
from scaling.units import Interval, Z

NEAR_BEST = 1.0025
"""Runs within this factor of the best loss for their size and tokens count as optimal."""
EXPONENT_DOUBT = 0.08
"""How far an exponent is taken to drift beyond the table."""
FEWEST_CELLS = 4
"""A law needs three values of its setting at each of this many (N, D)."""


@dataclass(frozen=True)
class SettingLaw:
    """coefficient × N^parameters_exponent × D^tokens_exponent."""

    coefficient: float
    parameters_exponent: float
    tokens_exponent: float
    scatter: float
    """Of the near-best runs about the law, in logs."""
    largest: float
    """The largest N × D that it was fitted to."""

    def __call__(self, parameters: Any, tokens: Any) -> Any:
        return (
            self.coefficient * parameters**self.parameters_exponent * tokens**self.tokens_exponent
        )

    def interval(self, parameters: float, tokens: float) -> Interval:
        reach = max(math.log(parameters * tokens / self.largest), 0)
        factor = math.exp(Z * math.hypot(self.scatter, EXPONENT_DOUBT * reach))
        return self(parameters, tokens) / factor, self(parameters, tokens) * factor


def fit_setting_laws(runs: Runs) -> dict[str, SettingLaw]:
    """A law for each setting that was swept at enough (N, D). The batch depends on D alone."""
    runs, best = cells(runs)
    near = runs.loss <= NEAR_BEST * runs.loss[best]
    laws = {}
    for name, by_size in ("learning_rate", True), ("batch_size", False):
        if (values := getattr(runs, name)) is None:
            continue
        # A cell has three values if one lies between its lowest and its highest.
        starts, counts = np.unique(best, return_counts=True)
        low, high = (np.repeat(end.reduceat(values, starts), counts) for end in (np.fmin, np.fmax))
        swept = np.bincount(best, (low < values) & (values < high))[best] > 0
        rows = swept & (values > 0) & near
        if len(np.unique(best[rows])) < FEWEST_CELLS:
            continue
        logs = np.log([runs.parameters[rows], runs.tokens[rows]])
        centre, target = logs.mean(1), np.log(values[rows])
        basis = (logs.T - centre) * [by_size, 1]
        if np.linalg.matrix_rank(basis, tol=0.1) == 1 + by_size:
            slopes = np.linalg.lstsq(basis, target - target.mean())[0]
            coefficient = float(np.exp(target.mean() - slopes @ centre))
            laws[name] = SettingLaw(
                coefficient,
                float(slopes[0]) + 0.0,
                float(slopes[1]),
                float(np.std(target - basis @ slopes)),
                math.exp(logs.sum(0).max()),
            )
    return laws
