"""Configurations as the logarithms that surfaces work on."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.space import USUAL_ASPECT, USUAL_HEAD_DIM
from scaling.units import transformer_parameters

Values: TypeAlias = Any
"""A float for one run or an array for many, so that each formula is written once."""

USUAL_BATCH = 128


class Point(NamedTuple):
    """Natural logarithms of a run's settings. One that the run lacks takes its usual value."""

    size: Values
    tokens: Values
    width: Values
    depth: Values
    head_dim: Values
    batch: Values
    """In tokens, so that tokens − batch is the number of steps."""
    rate: Values
    """None stands for the best rate."""

    @classmethod
    def of(cls, runs: Runs | Config, seq_len: float) -> "Point":
        log: Any = math.log if isinstance(runs, Config) else np.log
        size = log(runs.parameters)
        if runs.d_model is None or runs.num_layers is None:
            width = (size + math.log(USUAL_ASPECT / transformer_parameters(1.0, 1.0))) / 3
            depth, head_dim = width - math.log(USUAL_ASPECT), math.log(USUAL_HEAD_DIM)
        else:
            width, depth = log(runs.d_model), log(runs.num_layers)
            heads = runs.num_heads
            head_dim = math.log(USUAL_HEAD_DIM) if heads is None else width - log(heads)
        batch = log(seq_len * (USUAL_BATCH if runs.batch_size is None else runs.batch_size))
        rate = None if runs.learning_rate is None else log(runs.learning_rate)
        return cls(size, log(runs.tokens), width, depth, head_dim, batch, rate)

    @property
    def steps(self) -> Values:
        return self.tokens - self.batch
