"""The score of forecasts against runs that the fit never saw."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scaling.runs.table import Array, Runs

Forecast = tuple[Runs, tuple[Array, Array, Array]]
"""Some runs, with the loss expected of each and the ends of its interval."""


@dataclass(frozen=True)
class HeldOut:
    runs: int
    error: float
    """The mean absolute log ratio: 0.01 is 1%."""
    coverage: float
    r2: float | None
    """None if the losses do not vary."""


def unseen(forecast: Forecast, *seen: Runs) -> Forecast:
    """The rows that have a loss, but for those that repeat a row of `seen`."""
    runs, (loss, low, high) = forecast
    known = [each.loss + 1j * each.parameters for each in seen]
    new = ~np.isin(runs.loss + 1j * runs.parameters, np.concatenate(known)) & (runs.loss > 0)
    return runs.take(new), (loss[new], low[new], high[new])


def score_held_out(forecasts: Iterable[Forecast]) -> HeldOut | None:
    """One score over all the rows that have a loss, or None if none has."""
    rows = np.hstack([np.empty((4, 0)), *([runs.loss, *band] for runs, band in forecasts)])
    actual, loss, low, high = rows[:, np.isfinite(rows[0]) & (rows[0] > 0)]
    if not len(actual):
        return None
    return HeldOut(
        len(actual),
        error=float(np.abs(np.log(loss / actual)).mean()),
        coverage=float(((low <= actual) & (actual <= high)).mean()),
        r2=float(1 - np.mean((loss - actual) ** 2) / actual.var()) if np.ptp(actual) else None,
    )
