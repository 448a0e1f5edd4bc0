"""The rolling backtest: at several heights in a real table, forecast runs from far smaller ones."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from scaling.model.backtest import LARGEST, Backtest
from scaling.runs.table import Runs
from scaling.units import training_flops

TOPS = 1, 3, 10, 30
"""The largest run of each split lies this many times below the table's largest."""
FEWEST_RUNS, FEWEST_SIZES, LEAST_SPAN = 10, 3, 4
MEASURES = "error", "coverage", "half_width"


def rolling_splits(runs: Runs, reach: float = 10) -> Iterator[tuple[Runs, Runs]]:
    """The runs to fit and the runs to forecast, from the best run of each size and token count."""
    runs = runs.take(np.lexsort((runs.loss, runs.tokens, runs.parameters)))
    runs = runs.take(np.append(True, (np.diff(runs.parameters) != 0) | (np.diff(runs.tokens) != 0)))
    flops = training_flops(runs.parameters, runs.tokens)
    for top in flops.max() / np.array(TOPS):
        small = flops <= top / (LARGEST * reach)
        large = (flops >= top / LARGEST) & (flops <= 1.01 * top)
        if (
            large.any()
            and small.sum() >= FEWEST_RUNS
            and len(set(runs.parameters[small])) >= FEWEST_SIZES
            and flops[small].max() >= LEAST_SPAN * flops.min()
        ):
            yield runs.take(small), runs.take(large)


def source_of(table: str) -> str:
    """The first word of the file's name: tables that share it come from one study."""
    return re.split(r"[\W_]", Path(table).stem)[0]


def mean_by_source(tests: Mapping[str, Sequence[Backtest]]) -> dict[str, float]:
    """Each measure, averaged over a source's splits and then over sources. Keys are file names."""
    sources = defaultdict(list)
    for table, splits in tests.items():
        for split in splits:
            sources[source_of(table)].append([getattr(split, name) for name in MEASURES])
    means = np.mean([np.mean(rows, axis=0) for rows in sources.values()], axis=0)
    return dict(zip(MEASURES, means.tolist(), strict=True))
