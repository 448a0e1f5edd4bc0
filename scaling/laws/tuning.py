"""Tables that vary the learning rate or batch size: the best-tuned runs, and laws for the optima."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scaling.laws.law import logs
from scaling.runs.table import Array, Runs
from scaling.units import Interval, Z

NEAR_BEST = 0.0025
"""Runs within this share of their cell's best loss count as optimal, as in Li et al. 2025."""
CELL = 0.02
"""Runs whose log tokens are this close share a cell, since batches round the tokens differently."""
FEWEST_VALUES, FEWEST_CELLS = 3, 4
EXPONENT_DOUBT = 0.05


@dataclass(frozen=True)
class TuningLaw:
    """best = coefficient × N^size_exponent × D^token_exponent."""

    coefficient: float
    size_exponent: float
    token_exponent: float
    scatter: float
    """Of the near-best runs about the law, in logs."""
    largest: float
    """The largest N × D that it was fitted to."""

    def __call__(self, parameters: float, tokens: float) -> float:
        return float(
            self.coefficient * parameters**self.size_exponent * tokens**self.token_exponent
        )

    def interval(self, parameters: float, tokens: float) -> Interval:
        beyond = max(np.log(parameters * tokens / self.largest), 0)
        factor = float(np.exp(Z * np.hypot(self.scatter, EXPONENT_DOUBT * beyond)))
        return self(parameters, tokens) / factor, self(parameters, tokens) * factor


def best_tuned(runs: Runs) -> Runs:
    """Where one size and token count was tried with several rates or batches, only the best run."""
    cells = _cells(runs)
    tried = np.maximum(_values(cells, runs.learning_rate), _values(cells, runs.batch_size))
    keep = (tried[cells] <= 1) | (runs.loss == _best(cells, runs.loss))
    return runs.without(~keep, "outdone by better tuning")


def tuning_laws(runs: Runs) -> dict[str, TuningLaw]:
    """A law for each of `learning_rate` and `batch_size` that enough cells sweep."""
    cells, laws = _cells(runs), {}
    near_best = runs.loss <= (1 + NEAR_BEST) * _best(cells, runs.loss)
    for name, by_size in ("learning_rate", True), ("batch_size", False):
        column = getattr(runs, name)
        if column is None:
            continue
        rows = near_best & (column > 0) & (_values(cells, column) >= FEWEST_VALUES)[cells]
        if len(np.unique(cells[rows])) < FEWEST_CELLS:
            continue
        x, y = logs(runs.take(rows)), np.log(column[rows])
        # The best batch depends on tokens alone in the published fits, so size is left out of it.
        centred = (x - x.mean(0)) * [by_size, True]
        slopes = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-3)[0]
        laws[name] = TuningLaw(
            float(np.exp(y.mean() - x.mean(0) @ slopes)),
            float(slopes[0]),
            float(slopes[1]),
            float(np.std(y - centred @ slopes)),
            float(np.exp(x.sum(1).max())),
        )
    return laws


def _cells(runs: Runs) -> NDArray[np.intp]:
    order = np.lexsort((runs.tokens, runs.parameters))
    steps = np.diff(logs(runs)[order], axis=0, prepend=-np.inf)
    cells = np.empty(len(runs), dtype=np.intp)
    cells[order] = np.cumsum((steps[:, 0] > 0) | (steps[:, 1] > CELL)) - 1
    return cells


def _best(cells: NDArray[np.intp], loss: Array) -> Array:
    best = np.full(cells.max() + 1, np.inf)
    np.minimum.at(best, cells, loss)
    return best[cells]


def _values(cells: NDArray[np.intp], column: Array | None) -> NDArray[np.intp]:
    """How many distinct values of a setting each cell has."""
    if column is None:
        return np.zeros(cells.max() + 1, dtype=np.intp)
    pairs = np.unique(cells + 1j * np.nan_to_num(column))
    return np.bincount(pairs.real.astype(np.intp))
