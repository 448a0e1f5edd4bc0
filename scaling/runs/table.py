"""A table of runs, as columns of floats."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.runs.record import Config, Run, Status
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

COUNTS = ("d_model", "num_layers", "num_heads", "batch_size")
SETTINGS = (*COUNTS, "learning_rate")


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs in columns. An optional column is None when absent, and NaN where a row lacks it.

    `loss` is NaN for runs that are yet to be trained, such as candidates.
    """

    parameters: Array
    tokens: Array
    flops: Array
    loss: Array
    d_model: Array | None = None
    num_layers: Array | None = None
    num_heads: Array | None = None
    batch_size: Array | None = None
    learning_rate: Array | None = None
    seq_len: Array | None = None
    seconds: Array | None = None
    budget: Array | None = None
    """The nominal IsoFLOP level."""
    held_out: Array | None = None
    """1 where the table's `split` column says `test`, else 0."""
    set_aside: Mapping[str, int] = field(default_factory=dict)
    """How many rows of the source were left out, by reason."""

    def __len__(self) -> int:
        return len(self.parameters)

    def columns(self) -> dict[str, Array]:
        """The columns that are present, by name."""
        return {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}

    def take(self, rows: NDArray[Any] | slice) -> Runs:
        """The rows that a mask, indices or a slice selects."""
        taken: dict[str, Any] = {name: column[rows] for name, column in self.columns().items()}
        return replace(self, **taken)

    def without(self, rows: Mask, reason: str) -> Runs:
        """The other rows, with these counted in `set_aside`."""
        if not rows.any():
            return self
        count = self.set_aside.get(reason, 0) + int(rows.sum())
        return replace(self.take(~rows), set_aside={**self.set_aside, reason: count})

    def config(self, row: int) -> Config:
        """One row as a configuration."""
        settings: dict[str, Any] = {}
        for name in SETTINGS:
            column = getattr(self, name)
            if column is not None and math.isfinite(value := float(column[row])):
                settings[name] = round(value) if name in COUNTS else value
        sizes = float(self.parameters[row]), float(self.tokens[row]), float(self.flops[row])
        return Config(*sizes, **settings)

    @classmethod
    def of_sizes(cls, parameters: Array, flops: Array | float) -> Runs:
        """Untrained runs with the tokens that their compute buys."""
        tokens = flops / (FLOPS_PER_PARAMETER_TOKEN * parameters)
        return cls(parameters, tokens, flops + 0 * tokens, np.full(len(tokens), np.nan))

    @classmethod
    def join(cls, tables: Sequence[Runs]) -> Runs:
        """The rows of several tables, in order."""
        parts = [(table.columns(), np.full(len(table), np.nan)) for table in tables]
        columns: dict[str, Any] = {
            name: np.concatenate([own.get(name, blank) for own, blank in parts])
            for name in {name for own, _ in parts for name in own}
        }
        return cls(**columns)

    @classmethod
    def from_configs(cls, configs: Sequence[Config]) -> Runs:
        """Untrained runs."""
        columns: dict[str, Any] = {
            name: np.array([getattr(config, name) for config in configs], dtype=float)
            for name in ("parameters", "tokens", "flops", *SETTINGS)
        }
        for name in SETTINGS:
            if np.isnan(columns[name]).all():
                del columns[name]
        return cls(**columns, loss=np.full(len(configs), np.nan))

    @classmethod
    def from_records(cls, runs: Iterable[Run]) -> Runs:
        """The completed runs; failed ones are counted in `set_aside`."""
        done, failed = [], dict[str, int]()
        for run in runs:
            if run.status is Status.COMPLETED:
                done.append(run)
            elif not run.status.pending:
                failed[run.status.value] = failed.get(run.status.value, 0) + 1
        seconds = np.array([run.seconds for run in done], dtype=float)
        return replace(
            cls.from_configs([run.config for run in done]),
            loss=np.array([run.loss for run in done], dtype=float),
            seconds=None if np.isnan(seconds).all() else seconds,
            set_aside=failed,
        )
