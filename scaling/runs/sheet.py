"""From blocks of raw cells to one column of numbers for each role."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.runs.cells import decimal_marks, is_ambiguous, is_blank, to_numbers
from scaling.runs.roles import NAMES, TEXT_ROLES, Match, Roles
from scaling.runs.sources import Block, check_rows
from scaling.runs.table import Array, Mask

UNFINISHED = "unfinished"
STATUSES = {
    UNFINISHED: r"queued|running|pending|submitted|in.progress|todo",
    "timeout": r"time.?out|timed.out",
    "diverged": r"diverg|nan",
    "crashed": r"crash|oom|out.of.memory",
    "failed": r"fail|error|kill|cancel|abort|preempt",
}
"""Statuses that leave no final loss. A status column holds their index here, or -1."""
NAMES_SHOWN = 20


@dataclass
class Column:
    """The cells of one column, read for one role."""

    name: str
    match: Match
    parts: list[tuple[int, Array]] = field(default_factory=list)
    mark: str | None = None
    filled: list[int] = field(default_factory=list)
    """Rows that hold something other than a number, such as NaN or `diverged`."""
    garbled: dict[int, str] = field(default_factory=dict)
    """Those of them that look meant as a number."""

    def values(self, length: int) -> Array:
        values = np.full(length, np.nan)
        for start, part in self.parts:
            values[start : start + len(part)] = part
        return values


class Sheet:
    """Every column that could play a role, and the choice among them."""

    def __init__(self, blocks: Iterable[Block], roles: Roles) -> None:
        self._roles, self._names = roles, dict[str, None]()
        self._columns: dict[str, dict[str, Column]] = {}
        self._used: dict[str, list[Column]] = {}
        self._places: list[Any] = []
        self._counted_in, self.length = "line", 0
        for block in blocks:
            check_rows(self.length + len(block.places))
            self._add(block)

    @property
    def is_nameless(self) -> bool:
        return not self._names

    def has(self, role: str) -> bool:
        return role in self._columns

    def has_choice(self, role: str) -> bool:
        """Whether the column that the user named for the role is here."""
        return any(not column.match.rank[0] for column in self._columns.get(role, {}).values())

    def has_numbers(self, role: str) -> bool:
        """Whether the picked column holds any; `model_size` may hold only labels."""
        return any(not np.isnan(part).all() for c in self._used[role] for _, part in c.parts)

    def is_last_resort(self, role: str) -> bool:
        """Whether the picked column has the weakest of the role's names."""
        return self._used[role][0].match.rank[0] == len(NAMES[role]) - 1

    def name(self, role: str) -> str:
        return self._used[role][0].name

    def place(self, row: int) -> str:
        return f"{self._counted_in} {np.concatenate(self._places)[row]}"

    def listing(self) -> str:
        # Quotes and braces mean JSON that was taken for a header, which may hold a key.
        names = [repr(name[:40]) for name in self._names if not re.search(r'["{}]', name)]
        more = ", ..." if len(names) > NAMES_SHOWN else ""
        return f"the columns are {', '.join(names[:NAMES_SHOWN]) or 'unnamed'}{more}"

    def pick(self, role: str, *, needed: bool = False) -> Array | None:
        """The best-named column that holds numbers. Rivals that disagree are an error if needed."""
        read = [(c, c.values(self.length)) for c in self._columns.get(role, {}).values()]
        filled = [(c, values) for c, values in read if not np.isnan(values).all()]
        # A loss that is still blank must not be replaced by some weakly named column.
        best = min((c.match.rank[0] for c, _ in (read if role == "loss" else filled)), default=0)
        rivals = [(c, values) for c, values in filled if c.match.rank[0] == best]
        if rivals and (role != "loss" or role in self._roles.chosen):
            nearest = min(c.match.rank for c, _ in rivals)
            rivals = [(c, values) for c, values in rivals if c.match.rank == nearest]
        self._used[role] = [c for c, _ in rivals or read]
        if not rivals:
            return None
        merged = rivals[0][1]
        for _, values in rivals[1:]:
            both = ~np.isnan(merged) & ~np.isnan(values)
            agree = np.allclose(merged[both], values[both], rtol=1e-6, atol=0)
            if not agree or (role == "loss" and not both.any()):
                if needed:
                    raise _ambiguity(role, [c.name for c, _ in rivals])
                return None
            merged = np.where(np.isnan(merged), values, merged)
        return merged

    def filled(self, role: str) -> Mask:
        """Rows where the picked column holds something that is not a number."""
        mask = np.zeros(self.length, dtype=bool)
        for column in self._used[role]:
            mask[column.filled] = True
        return mask

    def check_readable(self, role: str, rows: Mask) -> None:
        """Refuse a mistyped number in these rows, which would otherwise lose a run."""
        for column in self._used.get(role, ()):
            for row, text in column.garbled.items():
                if rows[row]:
                    raise InputError(
                        f"{self.place(row)} has {text!r} under {column.name!r}, which is not a "
                        "number such as 3.25, 6e18 or 70B."
                    )

    def _add(self, block: Block) -> None:
        self._names |= dict.fromkeys(block.columns)
        self._places.append(np.array(block.places, dtype=int))
        self._counted_in = block.counted_in
        numeric: list[tuple[Column, Sequence[Any]]] = []
        for name, cells in block.columns.items():
            for role, match in self._roles.of(name).items():
                column = self._columns.setdefault(role, {}).setdefault(name, Column(name, match))
                if role in TEXT_ROLES:
                    column.parts.append((self.length, _codes(role, cells)))
                    continue
                numeric.append((column, cells))
                if column.mark is None and (self.length == 0 or "," in str(cells)):
                    marks = decimal_marks(cells, small=role in ("loss", "learning_rate"))
                    column.mark = marks.pop() if len(marks) == 1 else None
        marks = {column.mark for column, _ in numeric if column.mark}
        for column, cells in numeric:
            if not marks and column.match.scale != 1:
                self._refuse_ambiguous(column, cells)
            self._read(column, cells, column.mark or ("," if marks == {","} else "."))
        self.length += len(block.places)

    def _refuse_ambiguous(self, column: Column, cells: Sequence[Any]) -> None:
        for row, cell in enumerate(cells, self.length):
            if is_ambiguous(cell):
                raise InputError(
                    f"the comma in {cell!r} ({self.place(row)}, {column.name!r}) could mark "
                    "decimals or thousands; write the number without it."
                )

    def _read(self, column: Column, cells: Sequence[Any], mark: str) -> None:
        values = to_numbers(cells, mark, column.match.scale)
        column.parts.append((self.length, values))
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if not is_blank(cell := cells[row]):
                column.filled.append(self.length + row)
                if isinstance(cell, str) and re.match(r"(?!#|err:).*\d", cell, re.IGNORECASE):
                    column.garbled[self.length + row] = cell[:40]


def _codes(role: str, cells: Sequence[Any]) -> Array:
    def code(text: str) -> int:
        if role == "split":
            return text == "test"
        return next((n for n, words in enumerate(STATUSES.values()) if re.match(words, text)), -1)

    texts = list(map(str, cells))
    codes = {text: code(text.strip().lower()) for text in set(texts)}
    return np.array([codes[text] for text in texts], dtype=float)


def _ambiguity(role: str, names: list[str]) -> InputError:
    options = " or ".join(f"--column {shlex.quote(f'{role}={n}')}" for n in names[:NAMES_SHOWN])
    listed = ", ".join(map(repr, names[:NAMES_SHOWN]))
    return InputError(f"{len(names)} columns could be the {role} ({listed}); add {options}.")
