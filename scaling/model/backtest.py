"""The backtest: fit the small runs of a table and forecast its largest."""

from dataclasses import dataclass

import numpy as np

from scaling.laws.screen import cells
from scaling.model.model import Band
from scaling.runs.table import Runs
from scaling.units import training_flops

LARGEST = 2.9
"""Runs within this factor of the most compute are forecast. Under 3, it splits no usual level."""
FAILED, FAILED_ANYHOW = 0.03, 0.1
"""The error of a backtest that has failed: if most intervals missed, and even if they held."""


@dataclass(frozen=True)
class Backtest:
    """Errors and half-widths are mean absolute log ratios: 0.01 is 1%."""

    fitted_runs: int
    forecast_runs: int
    error: float
    coverage: float
    half_width: float

    @property
    def failed(self) -> bool:
        return self.error > (FAILED if self.coverage < 0.5 else FAILED_ANYHOW)


def split(runs: Runs, reach: float = 10) -> tuple[Runs, Runs]:
    """The best run of each (N, D): those `reach` times below the largest, and the largest."""
    runs, best = cells(runs, exact=True)
    runs = runs.take(np.unique(best))
    flops = training_flops(runs.parameters, runs.tokens)
    cut = flops.max() / LARGEST
    return runs.take(flops <= cut / reach), runs.take(flops >= cut)


def score(small: Runs, large: Runs, forecast: Band) -> Backtest:
    loss, low, high = forecast
    return Backtest(
        len(small),
        len(large),
        error=float(np.abs(np.log(loss / large.loss)).mean()),
        coverage=float(((low <= large.loss) & (large.loss <= high)).mean()),
        half_width=float(np.log(high / low).mean() / 2),
    )
