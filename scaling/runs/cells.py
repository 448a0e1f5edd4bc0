"""Columns of raw cells as numbers or labels."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.runs.table import Array
from scaling.units import MAGNITUDES, parse_number

SAMPLE = 200
"""Cells of a column that are looked at to tell its decimal mark."""
MISSING = re.compile(r"(?i)|[-–—?]+|[+-]?nan|#?n/?a|<na>|null|none|tbd|#[\w/]+[!?]|err:\d+")
"""What people and programs write where there is no number."""
_KEY = re.compile(r"(?i)(api.?key\W{1,4})[^\s&\"']+")


def decimal_marks(cells: Sequence[Any], *, small: bool) -> set[str]:
    """The decimal marks that some cell proves. `1,250` proves none unless the role is `small`."""
    marks = set()
    for cell in cells[:: len(cells) // SAMPLE + 1]:
        if isinstance(cell, str):
            values = {mark: v for mark in ".," if (v := parse_number(cell, mark)) is not None}
            if len(values) == 1 or (small and len(set(values.values())) == 2):
                marks.add(min(values, key=values.__getitem__))
    return marks


def is_ambiguous(cell: Any) -> bool:
    """Whether a comma in a cell could mark either decimals or thousands."""
    if not isinstance(cell, str) or "," not in cell:
        return False
    return None not in (parse_number(cell, mark) for mark in ".,")


def plain_numbers(cells: Sequence[Any], mark: str) -> Array | None:
    """The cells as floats if all are plain numbers or empty, which is the quick and usual case."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "bmM":
        return None
    if isinstance(next((cell for cell in cells if cell is not None), None), bool):
        return None
    with suppress(ValueError, TypeError, OverflowError):
        if mark == "," and not isinstance(cells, np.ndarray):
            if "." in (text := "\0".join(cells)):  # A point may group thousands.
                return None
            cells = text.replace(",", ".").split("\0")
        if isinstance(cells, tuple | list) and "" in cells:
            cells = [None if cell == "" else cell for cell in cells]
        if (values := np.array(cells, dtype=float)).ndim == 1:
            return values
    return None


def to_number(text: str, mark: str, scale: float) -> float:
    """A cell as a float, or NaN. `scale` applies unless the cell has a suffix of its own."""
    if mark == ".":
        try:
            unit = MAGNITUDES.get(text[-1:].lower())
            return float(text[:-1]) * unit if unit else float(text) * scale
        except ValueError:
            pass
    value = parse_number(text, mark, scale)
    if value is None:
        value = parse_number(text, "," if mark == "." else ".", scale)
    return math.nan if value is None else value


def to_texts(cells: Sequence[Any]) -> list[str]:
    """The cells as text, with "" for a blank."""
    try:
        return list(map(str.strip, cells))
    except TypeError:
        return [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    if isinstance(cell, float) and (cell != cell or cell % 1 == 0):
        return "" if cell != cell else f"{cell:.0f}"
    if isinstance(cell, list) and (len(cell) > 8 or any(isinstance(c, dict | list) for c in cell)):
        return ""
    text = "" if cell is None else str(cell).strip()
    return "" if text in ("<NA>", "NaT") else text


def to_labels(texts: list[str]) -> NDArray[Any]:
    """Text in the more compact of two arrays. A key that an error's text quotes is blanked."""
    if not (joined := "".join(texts)).isascii():
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    if "key" in joined.lower():
        texts = [_KEY.sub(r"\1...", text) for text in texts]
    shared = dict(zip(texts, texts, strict=True))
    if 4 * len(shared) > len(texts) and max(map(len, shared)) <= 16:
        return np.array(texts)
    return np.array([shared[text] for text in texts], dtype=object)
