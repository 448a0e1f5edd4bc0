"""Which runs may shape a size law, and whether they are enough."""

import numpy as np
from numpy.typing import NDArray

from scaling.errors import NotIdentifiedError
from scaling.runs.table import Runs
from scaling.units import format_count

DIVERGED = 1.5
"""A run has diverged if its loss is this many times what its size and tokens should give."""
FEWEST_RUNS, FEWEST_VALUES = 6, 3
DISTINCT = 0.02
"""Logs of sizes, tokens or their ratios that lie closer than this count as one value."""


def cells(runs: Runs, exact: bool = False) -> tuple[Runs, NDArray[np.intp]]:
    """The runs in a fixed order and, for each, the row of the best run at its size and tokens."""
    # Batch sizes round one token budget differently, so tokens need only nearly agree.
    tokens = runs.tokens
    if not exact and runs.batch_size is not None:
        tokens = np.round(np.log(tokens / tokens.min()) / DISTINCT)
    settings = [column for column in (runs.learning_rate, runs.batch_size) if column is not None]
    order = np.argsort(runs.loss)
    if (np.diff(runs.loss[order]) == 0).any():
        order = np.lexsort((*settings, runs.tokens, runs.loss))
    order = order[np.lexsort((tokens[order], runs.parameters[order]))]
    runs = runs.take(order)
    first = np.append(True, (np.diff(runs.parameters) != 0) | (np.diff(tokens[order]) != 0))
    return runs, np.flatnonzero(first)[np.cumsum(first) - 1]


def well_tuned(runs: Runs) -> Runs:
    """For each (N, D), the runs with the best one's rate and batch. Repeats of it all stay."""
    runs, best = cells(runs)
    diverged = runs.loss - runs.loss[best] > (DIVERGED - 1) * np.abs(runs.loss[best])
    mistuned = np.zeros(len(runs), dtype=bool)
    for column in runs.learning_rate, runs.batch_size:
        if column is not None:
            mistuned |= np.abs(column - column[best]) > 0
    return runs.without(diverged, "diverged").without(mistuned[~diverged], "badly tuned")


def require_surface(runs: Runs) -> None:
    """Refuse runs, sorted by `cells`, that cannot separate the effects of size and tokens."""
    x, y = np.log(runs.parameters), np.log(runs.tokens)
    for logs, noun in (x, "model size"), (y, "token count"):
        count = 1 + ((logs > logs.min() + DISTINCT) & (logs < logs.max() - DISTINCT)).any()
        if (count := count + (np.ptp(logs) > DISTINCT)) < FEWEST_VALUES:
            low, high = np.exp(logs.min()) / 2, np.exp(logs.max()) * 2
            raise NotIdentifiedError(
                f"The runs have {count} {noun}{'s' * int(count > 1)} and a law needs "
                f"{FEWEST_VALUES}: add runs with {noun}s near {format_count(low)} and "
                f"{format_count(high)}."
            )
    if (count := 1 + np.count_nonzero(np.abs(np.diff(x)) + np.abs(np.diff(y)))) < FEWEST_RUNS:
        raise NotIdentifiedError(
            f"There are {count} different runs and a law needs {FEWEST_RUNS}: add "
            f"{FEWEST_RUNS - count} more, pairing the sizes with other token counts."
        )
    if np.ptp(x + y) < 10 * DISTINCT:
        raise NotIdentifiedError(
            "The runs all have about the same compute: add several sizes at a third of it, "
            "or at three times it."
        )
    x, y = x - x.mean(), y - y.mean()
    if np.ptp(y - x * (x @ y) / (x @ x)) < 5 * DISTINCT:
        raise NotIdentifiedError(
            "Tokens move in step with size in these runs, so their effects cannot be told apart: "
            "add runs of the same sizes on a quarter of the tokens, or on four times as many."
        )
    if np.ptp(runs.loss) == 0:
        raise NotIdentifiedError("Every run has the same loss: check the loss column.")
