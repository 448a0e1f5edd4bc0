"""One table's columns as numbers or labels, and the choice of a column for each role."""

from __future__ import annotations

import re
import shlex
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.errors import InputError
from scaling.runs import cells as read
from scaling.runs.blocks import Block, check_rows
from scaling.runs.places import Places, listed
from scaling.runs.roles import TEXT_ROLES, Match, Roles
from scaling.runs.table import Array, Mask, as_labels, concatenate

NAMES_SHOWN = 12


class Column:
    """The cells under one header. `numbers` are scaled by the header's unit."""

    def __init__(self, name: str, matches: dict[str, Match]) -> None:
        self.name, self.matches = name, matches
        self.counts = any(role not in TEXT_ROLES for role in matches)
        """Whether a role expects numbers here, so that one word does not make it a label."""
        self.scale = next((match.scale for match in matches.values()), 1.0)
        self.mark: str | None = None
        self.filled = array("q")
        """Rows that hold something other than a number, such as NaN or `diverged`."""
        self.is_label = False
        self._numbers = array("d")
        self._texts: dict[int, NDArray[Any]] = {}

    def add(self, cells: Sequence[Any], start: int, mark: str) -> None:
        texts = None
        if self.is_label and not self.counts:
            self._texts[start] = read.to_labels(read.to_texts(cells))
            return
        if (values := read.plain_numbers(cells, mark)) is not None:
            with np.errstate(over="ignore"):
                values *= self.scale
        else:
            texts = read.to_texts(cells)
            # Cells that were numbers already have a point, whatever the table's text has.
            mark = (
                "." if any(isinstance(cell, float) and cell % 1 > 0 for cell in cells[:9]) else mark
            )
            known = dict.fromkeys(texts, np.nan)
            for text in known:
                known[text] = value = read.to_number(text, mark, self.scale)
                if value != value and not read.MISSING.fullmatch(text):
                    self.is_label = True
                    if not self.counts:
                        self.add(cells, start, mark)
                        return
            values = np.array([known[text] for text in texts])
        gaps = np.flatnonzero(np.isnan(values)).tolist()
        odd = [row for row in gaps if cells[row] is not None and str(cells[row]).strip()]
        self.filled.extend(start + row for row in odd)
        if texts and odd:
            self._texts[start] = read.to_labels(texts)
        self._pad(start)
        self._numbers.frombytes(values.tobytes())

    def finish(self, length: int) -> None:
        self.length = length
        self.numbers: Array = np.broadcast_to(np.nan, length)
        if self._numbers:
            self._pad(length)
            self.numbers = np.frombuffer(self._numbers)
        self.has_numbers = not np.isnan(self.numbers).all()

    def _pad(self, length: int) -> None:
        self._numbers.frombytes(np.full(length - len(self._numbers), np.nan).tobytes())

    def values(self) -> NDArray[Any]:
        """The column as it was written: labels, or numbers in the header's unit."""
        if not (self.is_label or (self._texts and not self.has_numbers)):
            return self.numbers if self.scale == 1 else self.numbers / self.scale
        if len(self._texts) > 1 or len(self._texts.get(0, ())) < self.length:
            parts, end = [], 0
            for start, texts in (*self._texts.items(), (self.length, np.array([], dtype=str))):
                if start > end:
                    parts.append(as_labels(self.numbers[end:start] / self.scale))
                parts.append(texts)
                end = start + len(texts)
            self._texts = {0: concatenate(parts, list(map(len, parts)))}
        return self._texts[0]


class Sheet:
    """Every column of a table, and a record of how they were used."""

    def __init__(self, blocks: Iterable[Block], roles: Roles, source: str = "") -> None:
        self.roles, self.length = roles, 0
        self.columns: dict[str, Column] = {}
        self.used: dict[str, list[Column]] = {}
        self.read: dict[str, str] = {}
        self.warnings: list[str] = []
        lines, counted_in = array("q"), "line"
        for block in blocks:
            check_rows(self.length + len(block.places))
            self._add(block)
            lines.extend(block.places)
            counted_in = block.counted_in
        for column in self.columns.values():
            column.finish(self.length)
        self.places = Places((f"{source} {counted_in}".strip(),), np.asarray(lines))

    def named(self, role: str) -> list[Column]:
        """The columns whose names fit a role, best first."""
        fitting = (column for column in self.columns.values() if role in column.matches)
        return sorted(fitting, key=lambda column: column.matches[role].rank)

    def candidates(self, role: str) -> list[Column]:
        """Those that hold numbers; `model_size` may hold only labels."""
        return [column for column in self.named(role) if column.has_numbers]

    def pick(self, role: str, *, needed: bool = False) -> Array | None:
        """The best-named column that holds numbers. Rivals that disagree are an error if needed."""
        if not (columns := self.candidates(role)):
            return None
        best = columns[0].matches[role].rank
        return self.use(role, [c for c in columns if c.matches[role].rank == best], needed=needed)

    def use(self, role: str, rivals: Sequence[Column], *, needed: bool = False) -> Array | None:
        """Give a role to columns, if they agree."""
        merged = rivals[0].numbers
        for column in rivals[1:]:
            both = ~np.isnan(merged) & ~np.isnan(column.numbers)
            agree = np.allclose(merged[both], column.numbers[both], rtol=1e-6, atol=0)
            if not agree or (role == "loss" and not both.any()):
                if needed:
                    raise _ambiguity(role, [column.name for column in rivals])
                return None
            merged = np.where(np.isnan(merged), column.numbers, merged)
        self.used[role], self.read[role] = list(rivals), rivals[0].name
        return merged

    def drop(self, *roles: str) -> None:
        """Take back columns that were picked and then not needed."""
        for role in roles:
            self.used.pop(role, None)
            self.read.pop(role, None)

    def name(self, role: str) -> str:
        return self.used[role][0].name

    def tier(self, role: str) -> int:
        """Which of the role's patterns the picked column matched; -1 if the user chose it."""
        return self.used[role][0].matches[role].rank[0]

    def unused(self) -> list[Column]:
        taken = {column.name for columns in self.used.values() for column in columns}
        return [column for column in self.columns.values() if column.name not in taken]

    def place(self, row: int) -> str:
        return f"{self.places.sources[0].rpartition(' ')[2]} {self.places.codes[row]}"

    def listing(self) -> str:
        # Quotes and braces mean JSON that was taken for a header, which may hold a key.
        names = [repr(name[:30]) for name in self.columns if not re.search(r'["{}]', name)]
        return f"the columns are {listed(names, NAMES_SHOWN) or 'unnamed'}"

    def filled(self, role: str) -> Mask:
        """Rows where the picked column holds something that is not a number."""
        mask = np.zeros(self.length, dtype=bool)
        for column in self.used.get(role, ()):
            mask[np.array(column.filled, dtype=int)] = True
        return mask

    def check_readable(self, columns: Iterable[Column], rows: Mask) -> None:
        """Refuse a mistyped number in these rows, which would otherwise lose a run."""
        for column in columns:
            for row in column.filled if column.is_label else ():
                if not (rows[row] and np.isnan(column.numbers[row])):
                    continue
                if re.match(r"(?i)(?!#|err:).*\d", text := str(column.values()[row])):
                    raise InputError(
                        f"{self.place(row)} has {text[:40]!r} under {column.name!r}, which is not "
                        "a number such as 3.25, 6e18 or 70B."
                    )

    def _add(self, block: Block) -> None:
        if self.length and not block.places:
            return
        for name, cells in block.columns.items():
            if name not in self.columns:
                self.columns[name] = Column(name, self.roles.of(name))
            column = self.columns[name]
            if column.mark is None and isinstance(next(iter(cells), None), str):
                texts = read.to_texts(cells[:: 1 + 15 * column.is_label])
                if (column.counts and not self.length) or "," in "".join(texts):
                    small = not column.matches.keys().isdisjoint(("loss", "learning_rate"))
                    marks = read.decimal_marks(texts, small=small)
                    column.mark = marks.pop() if len(marks) == 1 else None
        marks = {c.mark for c in self.columns.values() if c.mark and c.counts}
        for name, cells in block.columns.items():
            column = self.columns[name]
            if not marks and column.scale != 1:
                self._refuse_ambiguous(column, cells, block)
            if len(cells):
                column.add(cells, self.length, column.mark or ("," if marks == {","} else "."))
        self.length += len(block.places)

    def _refuse_ambiguous(self, column: Column, cells: Sequence[Any], block: Block) -> None:
        for place, cell in zip(block.places, cells, strict=True):
            if read.is_ambiguous(cell):
                raise InputError(
                    f"the comma in {cell!r} ({block.counted_in} {place}, {column.name!r}) could "
                    "mark decimals or thousands; write the number without it."
                )


def option(role: str, name: str) -> str:
    """The option that chooses a column, ready to paste."""
    return f"--column {shlex.quote(f'{role}={name}')}"


def _ambiguity(role: str, names: list[str]) -> InputError:
    options = " or ".join(option(role, name) for name in names[:2])
    shown = listed([repr(name[:60]) for name in names], last=", ")
    return InputError(f"{len(names)} columns could be the {role} ({shown}); add {options}.")
