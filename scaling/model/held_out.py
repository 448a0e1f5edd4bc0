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


def mean_miss(found: Array, actual: Array) -> float:
    """The mean absolute log ratio or, of losses that may be negative, the like as a share."""
    if min(found.min(), actual.min()) > 0:
        return float(np.abs(np.log(found / actual)).mean())
    return float(np.abs(found - actual).mean() / max(np.abs(actual).mean(), 1e-12))


def unseen(forecast: Forecast, *seen: Runs) -> Forecast:
    """The rows that have a loss, but for those that repeat a row of `seen`."""
    runs, (loss, low, high) = forecast
    keys, *known = (each.loss + 1j * np.nan_to_num(each.parameters) for each in (runs, *seen))
    positive = all((each.loss > 0).all() for each in seen)
    new = ~np.isin(keys, np.concatenate(known)) & (runs.loss > (0 if positive else -np.inf))
    return runs.take(new), (loss[new], low[new], high[new])


def score_held_out(forecasts: Iterable[Forecast]) -> HeldOut | None:
    """One score over all the rows that have a loss, or None if none has."""
    rows = np.hstack([np.empty((4, 0)), *([runs.loss, *band] for runs, band in forecasts)])
    actual, loss, low, high = np.nan_to_num(rows[:, np.isfinite(rows[0])])
    if not len(actual):
        return None
    return HeldOut(
        len(actual),
        error=mean_miss(loss, actual),
        coverage=float(((low <= actual) & (actual <= high)).mean()),
        r2=float(1 - np.mean((loss - actual) ** 2) / actual.var()) if np.ptp(actual) else None,
    )
