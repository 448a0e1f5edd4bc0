"""Configurations as the logarithms that surfaces work on."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.space import USUAL_ASPECT, USUAL_HEAD_DIM, Space
from scaling.units import transformer_parameters

Values: TypeAlias = Any
"""A float for one run or an array for many, so that each formula is written once."""

USUAL_BATCH, USUAL_RATE = 128, 1e-3


class Point(NamedTuple):
    """Natural logarithms of a run's settings.

    One that the run lacks stands at its usual value, and is never charged for missing the best.
    """

    size: Values
    tokens: Values
    width: Values
    depth: Values
    head_dim: Values
    batch: Values
    """In tokens, so that tokens − batch is the number of steps."""
    rate: Values
    lacks: Mapping[str, Values]
    """True where a run has no `aspect`, `batch` or `rate`. No entry means that all have it."""
    own: Mapping[str, Values]
    """The user's own settings, as they were given."""

    @classmethod
    def of(cls, runs: Runs | Config, seq_len: float) -> "Point":
        log: Any = math.log if isinstance(runs, Config) else np.log
        lacks: dict[str, Values] = {}

        def logged(name: str, values: Values, usual: Values) -> Values:
            if values is None:
                lacks[name] = True
                return usual
            if isinstance(values, np.ndarray) and (blank := np.isnan(values)).any():
                lacks[name] = blank
                return np.where(blank, usual, np.log(values))
            return log(values)

        size = log(runs.parameters)
        usual_width = (size + math.log(USUAL_ASPECT / transformer_parameters(1.0, 1.0))) / 3
        shaped = runs.d_model is not None and runs.num_layers is not None
        width = logged("aspect", runs.d_model if shaped else None, usual_width)
        depth = logged("aspect", runs.num_layers if shaped else None, width - log(USUAL_ASPECT))
        heads = logged("heads", runs.num_heads if shaped else None, width - log(USUAL_HEAD_DIM))
        batch = logged("batch", runs.batch_size, log(USUAL_BATCH)) + log(seq_len)
        rate = logged("rate", runs.learning_rate, log(USUAL_RATE))
        own = runs.settings if isinstance(runs, Config) else runs.extra
        return cls(size, log(runs.tokens), width, depth, width - heads, batch, rate, lacks, own)

    @property
    def steps(self) -> Values:
        return self.tokens - self.batch

    @property
    def aspect(self) -> Values:
        return self.width - self.depth

    def where_given(self, name: str, miss: Values) -> Values:
        """How far a setting is from its best: nowhere, for a run that does not have it."""
        lacking = self.lacks.get(name)
        return miss if lacking is None else 0.0 if lacking is True else np.where(lacking, 0.0, miss)

    def at_rate(self, rate: Values, space: Space) -> "Point":
        """With the allowed rate nearest to this one, if the space sells rates."""
        if space.learning_rates is None:
            return self
        low, high = map(math.log, space.learning_rates)
        lacks = {name: rows for name, rows in self.lacks.items() if name != "rate"}
        return self._replace(rate=np.minimum(np.maximum(rate, low), high), lacks=lacks)

    def take(self, rows: Values) -> "Point":
        """Some of the runs. What `lacks` and `own` hold must be alike for all."""
        parts: list[Any] = [part[rows] if isinstance(part, np.ndarray) else part for part in self]
        return Point(*parts)
