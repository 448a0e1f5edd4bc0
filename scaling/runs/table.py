"""A table of runs, as columns of numbers and labels."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.runs.places import Places, listed
from scaling.runs.record import Config, Run, Status
from scaling.units import tokens_for

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

COUNTS = ("d_model", "num_layers", "num_heads", "batch_size")
SETTINGS = (*COUNTS, "learning_rate")
SIZES = ("parameters", "tokens", "flops")
FIELDS = (*SIZES, "loss", *SETTINGS, "seq_len", "seconds", "budget", "held_out")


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
    extra: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Every other column: floats for numbers (NaN if blank), strings for labels ("" if blank)."""
    read: Mapping[str, str] = field(default_factory=dict)
    """For each role, the column that was taken or how it was derived."""
    warnings: tuple[str, ...] = ()
    """Sentences on what the reader doubted or decided."""
    set_aside_at: Mapping[str, str] = field(default_factory=dict)
    """Where the rows that were left out are, by reason: "lines 4, 9 and 17"."""
    places: Places | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The role that each header went to."""

    def __len__(self) -> int:
        return len(self.parameters)

    def __contains__(self, name: str) -> bool:
        name = self._own_name(name)
        return name in self.extra or (name in FIELDS and getattr(self, name) is not None)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """A column by its role or its header."""
        if name not in self:
            raise KeyError(name)
        name = self._own_name(name)
        column: NDArray[Any] = getattr(self, name) if name in FIELDS else self.extra[name]
        return column

    def _own_name(self, name: str) -> str:
        return name if name in FIELDS or name in self.extra else self.aliases.get(name, name)

    def columns(self) -> dict[str, NDArray[Any]]:
        """The columns that are present, roles first."""
        own = vars(self)
        return {name: own[name] for name in FIELDS if own[name] is not None} | dict(self.extra)

    def with_columns(self, /, **columns: Any) -> Runs:
        """The same rows with columns added or replaced. One value fills a column; None drops it."""
        own, extra = dict(vars(self)), dict(self.extra)
        for name, values in columns.items():
            column = None if values is None else as_column(values, len(self))
            if (name := self._own_name(name)) in FIELDS:
                own[name] = column
            elif column is None:
                extra.pop(name, None)
            else:
                extra[name] = column
        own["extra"] = extra
        return Runs(**own)

    def take(self, rows: NDArray[Any] | slice) -> Runs:
        """The rows that a mask, indices or a slice selects."""
        own = dict(vars(self))
        own |= {name: own[name][rows] for name in FIELDS if own[name] is not None}
        own["extra"] = {name: column[rows] for name, column in self.extra.items()}
        own["places"] = self.places and self.places.take(rows)
        return Runs(**own)

    def without(self, rows: Mask, reason: str) -> Runs:
        """The other rows, with these counted in `set_aside`."""
        if not rows.any():
            return self
        count = self.set_aside.get(reason, 0) + int(rows.sum())
        at = dict(self.set_aside_at)
        if self.places:
            at[reason] = "; ".join(filter(None, (at.get(reason), self.locate(rows))))
        set_aside = {**self.set_aside, reason: count}
        return replace(self.take(~rows), set_aside=set_aside, set_aside_at=at)

    def locate(self, rows: NDArray[Any] | Sequence[int]) -> str:
        """Where the rows of a mask or of indices came from: "lines 4, 9 and 17"."""
        return str((self.places or Places.counting(len(self))).take(np.asarray(rows)))

    def config(self, row: int, settings: Iterable[str] = ()) -> Config:
        """One row as a configuration, with the named extra columns as its own settings."""
        known: dict[str, Any] = {}
        for name in SETTINGS:
            column = getattr(self, name)
            if column is not None and math.isfinite(value := float(column[row])):
                known[name] = round(value) if name in COUNTS else value
        cells = {name: self.extra[name].item(row) for name in settings if name in self.extra}
        if own := {name: cell for name, cell in cells.items() if cell == cell and cell != ""}:
            known["settings"] = own
        sizes = float(self.parameters[row]), float(self.tokens[row]), float(self.flops[row])
        return Config(*sizes, **known)

    @classmethod
    def of(cls, columns: Mapping[str, Any]) -> Runs:
        """Runs from columns under their own names, unchecked. A missing size or loss is NaN."""
        length = max((len(column) for column in columns.values() if np.ndim(column)), default=1)
        blank = np.full(length, np.nan)
        return cls(blank, blank, blank, blank).with_columns(**columns)

    @classmethod
    def of_sizes(cls, parameters: Array, flops: Array | float) -> Runs:
        """Untrained runs with the tokens that their compute buys."""
        tokens = tokens_for(flops, parameters)
        return cls(parameters, tokens, flops + 0 * tokens, np.full(len(tokens), np.nan))

    @classmethod
    def join(cls, tables: Sequence[Runs]) -> Runs:
        """The rows of several tables, in order, with all that is known about them."""
        parts, lengths = [table.columns() for table in tables], list(map(len, tables))
        columns: dict[str, Any] = {
            name: concatenate([part.get(name) for part in parts], lengths)
            for name in dict.fromkeys(chain.from_iterable(parts))
        }
        own = {name: columns.pop(name) for name in FIELDS if name in columns}
        counts: dict[str, int] = {}
        for reason, count in chain.from_iterable(table.set_aside.items() for table in tables):
            counts[reason] = counts.get(reason, 0) + count
        if any(table.places for table in tables):
            own["places"] = Places.join([t.places or Places.counting(len(t)) for t in tables])
        return cls(
            **own,
            extra=columns,
            set_aside=counts,
            set_aside_at=_merged((table.set_aside_at for table in tables), "; "),
            read=_merged((table.read for table in tables), " or "),
            warnings=tuple(dict.fromkeys(text for table in tables for text in table.warnings)),
            aliases={name: role for table in tables for name, role in table.aliases.items()},
        )

    @classmethod
    def from_configs(cls, configs: Sequence[Config]) -> Runs:
        """Untrained runs, with the user's own settings in `extra`."""
        columns: dict[str, Any] = {
            name: np.array([getattr(config, name) for config in configs], dtype=float)
            for name in (*SIZES, *SETTINGS)
        }
        for name in SETTINGS:
            if np.isnan(columns[name]).all():
                del columns[name]
        settings = [config.settings for config in configs]
        extra = {
            name: as_column([own.get(name) for own in settings], len(configs))
            for name in dict.fromkeys(chain.from_iterable(settings))
        }
        return cls(**columns, loss=np.full(len(configs), np.nan), extra=extra)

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


def is_label(column: NDArray[Any]) -> bool:
    """Whether a column holds text."""
    return column.dtype.kind in "UOT"


def as_column(values: Any, length: int) -> NDArray[Any]:
    """Floats if every value is a number, else strings. One value is repeated."""
    column = np.asarray(values)
    if column.dtype.kind == "O":
        cells = column.ravel().tolist()
        if any(isinstance(cell, str) for cell in cells):
            column = np.array(["" if cell is None else str(cell) for cell in cells], dtype=object)
        else:
            column = column.astype(float)
    elif not is_label(column):
        column = column.astype(float, copy=False)
    return column if column.shape == (length,) else np.broadcast_to(column, length).copy()


def as_labels(column: NDArray[Any]) -> NDArray[Any]:
    """Any column as strings, with "" for a blank."""
    if is_label(column):
        return column
    values, index = np.unique(column, return_inverse=True)
    return np.array(["" if v != v else f"{v:.15g}" for v in values.tolist()], dtype=object)[index]


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, which hashes and so takes ten times as long on large columns."""
    ordered = np.sort(values)
    before, after = ordered[:-1], ordered[1:]
    return np.append(ordered[:1], after[(after != before) & (before == before)])


def concatenate(parts: Sequence[NDArray[Any] | None], lengths: Sequence[int]) -> NDArray[Any]:
    """One column from parts, of which some may be missing. Any text makes it all text."""
    filled = [np.full(n, np.nan) if p is None else p for p, n in zip(parts, lengths, strict=True)]
    return np.concatenate(list(map(as_labels, filled)) if any(map(is_label, filled)) else filled)


def _merged(mappings: Iterable[Mapping[str, str]], between: str) -> dict[str, str]:
    texts: dict[str, dict[str, None]] = {}
    for key, text in chain.from_iterable(mapping.items() for mapping in mappings):
        texts.setdefault(key, {})[text] = None
    return {key: listed(list(own), 3, between, between) for key, own in texts.items()}
