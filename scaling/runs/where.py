"""Conditions on rows, such as `corpus=c4` or `parameters<1B`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.errors import InputError
from scaling.runs.cells import to_number
from scaling.runs.places import SHOWN, listed
from scaling.runs.record import FIELDS
from scaling.runs.roles import Roles, words
from scaling.runs.sheet import Column
from scaling.runs.table import Mask, Runs, as_labels, is_label

Conditions = Iterable[str] | Mapping[str, Any]
TOLERANCE = 1e-6


def spelled(conditions: Conditions) -> list[str]:
    """Each condition as text."""
    if isinstance(conditions, Mapping):
        return [f"{name}={value}" for name, value in conditions.items()]
    return [conditions] if isinstance(conditions, str) else list(conditions)


@dataclass
class _Condition:
    name: str
    sign: str
    values: list[str]
    found: bool = False
    matched: bool = False
    seen: dict[str, None] = field(default_factory=dict)

    def test(self, column: NDArray[Any], scale: float) -> Mask:
        numbers = [to_number(value, ".", scale) / scale for value in self.values]
        if self.sign not in ("=", "!="):
            if is_label(column) or math.isnan(limit := numbers[0]):
                raise InputError(f"--where {self} needs numbers on both sides.")
            equal = np.isclose(column, limit, rtol=TOLERANCE, atol=0)
            beyond: Mask = column < limit if "<" in self.sign else column > limit
            return beyond | equal if "=" in self.sign else beyond & ~equal
        rows = np.zeros(len(column), dtype=bool)
        labels = set(column.tolist()) if is_label(column) else set()
        for value, number in zip(self.values, numbers, strict=True):
            if is_label(column):
                alike = [label for label in labels if label.lower() == value.lower()]
                rows |= np.isin(column, [value] if value in labels else alike)
            else:
                rows |= np.isclose(column, number, TOLERANCE, 0) if value else np.isnan(column)
        return rows if self.sign == "=" else ~rows

    def __str__(self) -> str:
        return f"{self.name}{self.sign}{' or '.join(self.values)}"


class Where:
    """A row is kept if it meets every condition. Several `=` for one name are alternatives."""

    def __init__(self, conditions: Conditions) -> None:
        self._conditions: list[_Condition] = []
        self._names: dict[str, None] = {}
        self.kept = self.rows = 0
        for text in spelled(conditions):
            if not (match := re.fullmatch(r"\s*(.+?)\s*(!=|<=|>=|==?|<|>)\s*(.*?)\s*", text)):
                raise InputError(f"--where takes NAME=VALUE, or !=, <, <=, >, >=, not {text!r}.")
            name, sign, value = match[1], match[2].replace("==", "="), match[3].strip("'\"")
            twins = [c for c in self._conditions if (c.name, c.sign, sign) == (name, "=", "=")]
            if twins:
                twins[0].values.append(value)
            else:
                self._conditions.append(_Condition(name, sign, [value]))

    def __bool__(self) -> bool:
        return bool(self._conditions)

    def __str__(self) -> str:
        return f"{listed(self._conditions)} ({self.kept:,} of {self.rows:,} rows)"

    def cells(self) -> dict[str, str]:
        """What a new run must hold, beside its configuration, to meet the single equalities."""
        return {
            each.name: each.values[0]
            for each in self._conditions
            if each.sign == "=" and len(each.values) == 1
            if not {*FIELDS, "loss"}.intersection(Roles().of(each.name))
        }

    def keep(self, table: Runs, written: Mapping[str, Column]) -> Mask:
        """The rows to keep. A header stands for its column as written, and a role for the role."""
        keep = np.ones(len(table), dtype=bool)
        self._names |= dict.fromkeys((*written, *table.columns()))
        for condition in self._conditions:
            column, scale = np.full(len(table), np.nan), 1.0
            if name := _find(condition.name, table, written):
                condition.found = True
                if name in written and name not in table.columns():
                    column, scale = written[name].values(), written[name].scale
                else:
                    column = table[name]
            rows = condition.test(column, scale)
            condition.matched |= bool(rows.any())
            if not condition.matched:
                condition.seen |= dict.fromkeys(as_labels(np.unique(column)).tolist())
            keep &= rows
        self.kept, self.rows = self.kept + int(keep.sum()), self.rows + len(keep)
        return keep

    def check(self) -> None:
        """After the last table: refuse conditions that name no column, or keep no row."""
        for condition in self._conditions if self.rows else ():
            if not condition.found:
                names = listed([repr(name[:30]) for name in self._names], 2 * SHOWN)
                raise InputError(f"--where names no column in {condition}; there are {names}.")
            if not condition.matched:
                values = listed([repr(value[:30]) for value in condition.seen], 2 * SHOWN)
                raise InputError(f"no row has {condition}; its values are {values}.")
        if self.rows and not self.kept:
            raise InputError(f"no row has {listed(self._conditions)} at once.")


def _find(name: str, table: Runs, written: Mapping[str, Column]) -> str | None:
    if name in written or name in table:
        return name
    names = [*written, *table.columns()]
    for spell in words, lambda header: words(re.split(r"[./]", header)[-1]):
        if len(alike := {header for header in names if spell(header) == words(name)}) == 1:
            return alike.pop()
    return next((role for role in Roles().of(name) if role in table and role != "loss"), None)
