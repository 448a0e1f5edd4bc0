"""How well a method would have forecast a table's largest runs from its smaller ones."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.laws.law import Law, logs
from scaling.runs.table import Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

TESTED = 2.9
"""Runs within this factor of the largest compute are forecast. It is just short of a level of 3."""
MOST_TESTED = 2000


@dataclass(frozen=True)
class Backtest:
    """Errors and widths are in log loss, so 0.01 is 1%."""

    reach: float
    fitted: int
    tested: int
    error: float
    bias: float
    coverage: float
    half_width: float


def backtest(runs: Runs, method: Callable[[Runs], Law], reach: float = 10) -> Backtest:
    """Keep the best loss at each (N, D); fit on C ≤ max / (2.9 × reach); forecast C ≥ max / 2.9."""
    runs = runs.take(np.lexsort((runs.loss, runs.tokens, runs.parameters)))
    runs = runs.take(np.diff(logs(runs), axis=0, prepend=-np.inf).any(1))
    flops = FLOPS_PER_PARAMETER_TOKEN * runs.parameters * runs.tokens
    small = runs.take(flops <= flops.max() / (TESTED * reach))
    large = runs.take(flops >= flops.max() / TESTED)
    large = large.take(slice(None, None, 1 + len(large) // MOST_TESTED))
    if not len(small):
        raise NotIdentifiedError("The runs span too little compute for a backtest.")
    loss, low, high = method(small).forecast(large)
    errors = np.log(loss / large.loss)
    return Backtest(
        reach,
        len(small),
        len(large),
        float(np.abs(errors).mean()),
        float(errors.mean()),
        float(((low <= large.loss) & (large.loss <= high)).mean()),
        float(np.log(high / low).mean() / 2),
    )
