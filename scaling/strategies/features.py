"""Runs as rows of logarithms, which is how the models of loss and runtime see them."""

from enum import IntEnum

import numpy as np

from scaling.runs.table import Array, Runs
from scaling.space import USUAL_ASPECT, USUAL_HEAD_DIM
from scaling.units import transformer_width


class Feature(IntEnum):
    SIZE = 0
    TOKENS = 1
    RATE = 2
    BATCH = 3
    WIDTH = 4
    ASPECT = 5
    HEAD = 6


def features(runs: Runs) -> Array:
    """One row per run. A missing shape is the usual one; a missing rate or batch is NaN."""

    def column(values: Array | None) -> Array:
        return np.full(len(runs), np.nan) if values is None else values

    width = column(runs.d_model)
    aspect = np.nan_to_num(width / column(runs.num_layers), nan=USUAL_ASPECT)
    head = np.nan_to_num(width / column(runs.num_heads), nan=USUAL_HEAD_DIM)
    width = np.where(np.isnan(width), transformer_width(runs.parameters, aspect), width)
    rate, batch = column(runs.learning_rate), column(runs.batch_size)
    columns = runs.parameters, runs.tokens, rate, batch, width, aspect, head
    return np.asarray(np.log(np.stack(columns, 1)))
