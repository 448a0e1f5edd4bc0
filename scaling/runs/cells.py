"""Numbers as people type them: `70B`, `6e18`, `1,250,000`, `3,25`, `6×10^18`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from scaling.runs.table import Array
from scaling.units import SUFFIXES

_SCALES = SUFFIXES | {"": 1.0, "thousand": 1e3, "million": 1e6, "billion": 1e9, "bn": 1e9}
_SCALES |= {"trillion": 1e12}
_FORMS = {
    mark: re.compile(
        rf"([+-]?(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{2,3}})*[{group} '’]\d{{3}}|\d*))"
        rf"(?:[{mark}](\d*))?(?:(?:e| ?[x×*] ?10\^?)([+-]?\d+))? ?({'|'.join(_SCALES)})"
        r"(?: ?(?:tokens|params|parameters|flops?|nats))?"
    )
    for mark, group in (".,", ",.")
}
SAMPLE = 200
"""Cells of a column that are looked at to tell its decimal mark."""


def decimal_marks(cells: Sequence[Any], *, small: bool) -> set[str]:
    """The decimal marks that some cell proves. `1,250` proves none unless the role is `small`."""
    marks = set()
    for cell in cells[:: len(cells) // SAMPLE + 1]:
        if isinstance(cell, str):
            values = {mark: v for mark in _FORMS if (v := _parse(cell, mark)) is not None}
            if len(values) == 1 or (small and len(set(values.values())) == 2):
                marks.add(min(values, key=values.__getitem__))
    return marks


def is_ambiguous(cell: Any) -> bool:
    """Whether a comma in a cell could mark either decimals or thousands."""
    if not isinstance(cell, str) or "," not in cell:
        return False
    return None not in (_parse(cell, mark) for mark in _FORMS)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def to_numbers(cells: Sequence[Any], mark: str, scale: float) -> Array:
    """Each cell as a float, or NaN. `scale` applies to cells that have no suffix of their own."""
    with suppress(ValueError, TypeError, OverflowError):
        plain = cells if mark == "." else [_with_point(cell) for cell in cells]
        if (values := np.array(plain, dtype=float)).ndim == 1:
            with np.errstate(over="ignore"):
                return np.asarray(values * scale)
    return np.array([_number(cell, mark, scale) for cell in cells], dtype=float)


def _with_point(cell: Any) -> str:
    if "." in cell:
        raise ValueError("A point may group thousands.")
    return str(cell).replace(",", ".")


def _number(cell: Any, mark: str, scale: float) -> float:
    if cell is None or (isinstance(cell, str) and not cell):
        return math.nan
    if mark == "." or not isinstance(cell, str):
        try:
            return float(cell) * scale
        except (ValueError, TypeError, OverflowError):
            if not isinstance(cell, str):
                return math.nan
    value = _parse(cell, mark, scale)
    if value is None:
        value = _parse(cell, "," if mark == "." else ".", scale)
    return math.nan if value is None else value


def _parse(cell: str, mark: str, scale: float = 1.0) -> float | None:
    text = cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")
    match = _FORMS[mark].fullmatch(text.strip().lstrip("'").lower())
    if match is None:
        return None
    whole, fraction, exponent, suffix = match.groups("")
    if not whole.isdigit():
        whole = whole.translate(_GROUP_MARKS)
    try:
        return float(f"{whole}.{fraction}e{exponent or 0}") * (_SCALES[suffix] if suffix else scale)
    except ValueError:
        return None


_GROUP_MARKS = str.maketrans("", "", ",. '’")
