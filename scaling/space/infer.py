"""The search space that a user's table implies."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.runs.table import COUNTS, Array, Runs, is_label
from scaling.space.dimensions import Choices, Dimension, Range
from scaling.space.space import RESERVED, Space

ANY_SHAPE = Space(
    widths=(
        *range(32, 512, 32),
        *range(512, 1024, 64),
        *range(1024, 4096, 128),
        *range(4096, 65537, 256),
    ),
    layers=(*range(1, 64), *range(64, 513, 4)),
    heads=(1, *range(2, 16, 2), *range(16, 64, 4), *range(64, 513, 8)),
)
FLOPS_SPACE = Space(
    widths=tuple(range(64, 1025)),
    layers=tuple(range(2, 25)),
    heads=tuple(range(2, 17)),
    batch_sizes=(128, 256),
    learning_rates=(1e-4, 1e-3),
    flops_levels=(*(float(k * 10**e) for e in range(13, 18) for k in (1, 3, 6)), 1e18),
    vocab_size=32_000,
)
"""What the FLOPs API sells."""
BEYOND = 2.0
"""Rates and batches may be suggested up to this factor outside those that were tried."""


def infer_space(table: Runs, *, shaped: bool = False, settings: Iterable[str] = ()) -> Space:
    """Any size, the table's rates and batches, and those of its extra columns named in `settings`.

    With `shaped`, sizes are those of buildable Transformers with N = 12 × layers × d².
    """
    rates, batches = _distinct(table.learning_rate), _distinct(table.batch_size)
    if len(rates) > 1:
        rates = rates[[0, -1]] * [1 / BEYOND, BEYOND]
    if len(batches) > 1:
        batches = np.append(batches, BEYOND * batches[-1])
    lengths = _distinct(table.seq_len)
    own = (name for name in settings if name in table.extra and name not in RESERVED)
    return replace(
        ANY_SHAPE if shaped else Space(),
        batch_sizes=tuple(sorted({max(round(batch), 1) for batch in batches.tolist()})),
        learning_rates=(float(rates[0]), float(rates[-1])) if len(rates) else None,
        seq_len=int(lengths[-1]) if len(lengths) else Space.seq_len,
        settings={name: tried for name in own if (tried := _tried(table.extra[name]))},
    )


def from_flops_api(table: Runs) -> bool:
    """Whether the FLOPs API sells every run of a table."""
    if not len(table) or any(name not in table for name in COUNTS):
        return False
    return bool((FLOPS_SPACE.allows(table) & np.isin(table.flops, FLOPS_SPACE.flops_levels)).all())


def table_space(table: Runs, *, shaped: bool = False, settings: Iterable[str] = ()) -> Space:
    """The FLOPs API's space for its own replies, and otherwise the one that the table implies."""
    space = infer_space(table, shaped=shaped, settings=settings)
    if from_flops_api(table):
        return replace(FLOPS_SPACE, settings=space.settings) if space.settings else FLOPS_SPACE
    return space


def with_table(space: Space, table: Runs) -> Space:
    """A declared space, with the table's rates, batches and context where it names none."""
    tried = infer_space(table)
    return replace(
        space,
        batch_sizes=space.batch_sizes or tried.batch_sizes,
        learning_rates=space.learning_rates or tried.learning_rates,
        seq_len=tried.seq_len if space.seq_len == Space.seq_len else space.seq_len,
    )


def _tried(column: NDArray[Any]) -> Dimension | None:
    """Nothing says which untried values make sense, so counts and labels stay those tried."""
    if is_label(column):
        labels, counts = np.unique(column[column != ""], return_counts=True)
        return Choices(labels[np.argsort(-counts, kind="stable")].tolist()) if len(labels) else None
    values = np.unique(column[np.isfinite(column)]).tolist()
    if not values:
        return None
    if all(value % 1 == 0 for value in values):
        return Choices(map(int, values))
    return Range(values[0], values[-1], log=values[0] > 0)


def _distinct(column: Array | None) -> Array:
    return np.empty(0) if column is None else np.unique(column[column > 0])
