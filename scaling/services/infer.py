"""The search space that a user's table implies."""

import numpy as np

from scaling.runs.table import Array, Runs
from scaling.services.flops_space import FLOPS_SPACE
from scaling.services.space import Space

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
BEYOND = 2.0
"""Rates and batches may be suggested up to this factor outside those that were tried."""


def infer_space(table: Runs, *, shaped: bool) -> Space:
    """The FLOPs API's space for its own replies; otherwise any size, and the settings that vary.

    With `shaped`, sizes are those of buildable Transformers with N = 12 × layers × d².
    """
    if _from_flops_api(table):
        return FLOPS_SPACE
    rates, batches = _distinct(table.learning_rate), _distinct(table.batch_size)
    if len(rates) > 1:
        rates = rates[[0, -1]] * [1 / BEYOND, BEYOND]
    if len(batches) > 1:
        batches = np.append(batches, BEYOND * batches[-1])
    base, lengths = ANY_SHAPE if shaped else Space(), _distinct(table.seq_len)
    return Space(
        widths=base.widths,
        layers=base.layers,
        heads=base.heads,
        batch_sizes=tuple(sorted({max(round(batch), 1) for batch in batches.tolist()})),
        learning_rates=(float(rates[0]), float(rates[-1])) if len(rates) else None,
        seq_len=int(lengths[-1]) if len(lengths) else base.seq_len,
    )


def _distinct(column: Array | None) -> Array:
    return np.empty(0) if column is None else np.unique(column[column > 0])


def _from_flops_api(table: Runs) -> bool:
    space = FLOPS_SPACE
    allowed = (
        (table.d_model, space.widths),
        (table.num_layers, space.layers),
        (table.num_heads, space.heads),
        (table.batch_size, space.batch_sizes),
        (table.flops, space.flops_levels),
    )
    return bool(len(table)) and all(
        column is not None and np.isin(column, values).all() for column, values in allowed
    )
