"""The backtest: fit the small runs of a table and forecast its largest."""

from dataclasses import dataclass

import numpy as np

from scaling.laws.screen import cells
from scaling.model.held_out import mean_miss
from scaling.model.model import Band
from scaling.runs.table import Runs
from scaling.units import training_flops

LARGEST = 2.9
"""Runs within this factor of the most compute are forecast. Under 3, it splits no usual level."""
MOST_RUNS = 2000
"""Diagnostics of a longer table use a sample."""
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


def split(
    runs: Runs, reach: float = 10, scale: str = "flops", every: bool = False
) -> tuple[Runs, Runs]:
    """The runs `reach` times below the largest in `scale`, and the largest.

    Each is the best of its (N, D), but `every` keeps all the small ones, as a user would have them.
    """
    sized = bool((runs.parameters * runs.tokens > 0).all())
    amounts = training_flops(runs.parameters, runs.tokens) if sized else runs[scale]
    cut = amounts.max() / LARGEST
    small, large = runs.take(amounts <= cut / reach), runs.take(amounts >= cut)
    return (small if every or not sized else _best(small)), _best(large) if sized else large


def sample(runs: Runs, share: float = 1.0) -> Runs:
    """At most a share of MOST_RUNS, evenly through the rows."""
    most = int(share * MOST_RUNS)
    return runs.take(np.linspace(0, len(runs) - 1, most).astype(int)) if len(runs) > most else runs


def _best(runs: Runs) -> Runs:
    if not len(runs):
        return runs
    runs, best = cells(runs, exact=True)
    return runs.take(np.unique(best))


def score(small: Runs, large: Runs, forecast: Band) -> Backtest:
    loss, low, high = np.nan_to_num(forecast)  # A formula that gives no loss has missed it all.
    return Backtest(
        len(small),
        len(large),
        error=mean_miss(loss, large.loss),
        coverage=float(((low <= large.loss) & (large.loss <= high)).mean()),
        half_width=mean_miss(high, low) / 2,
    )
