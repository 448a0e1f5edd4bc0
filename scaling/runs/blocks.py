"""What every container is read into: blocks of named columns of raw cells, within limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError

MAX_ROWS = 1_000_000
MAX_BYTES = 500_000_000
BLOCK = 2048
"""Rows held as text at one time."""

Skipped = dict[str, list[int]]
"""The lines that hold no run, by reason."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows."""

    columns: Mapping[str, Sequence[Any]]
    places: Sequence[int]
    counted_in: str = "line"
    table: int = 0
    """Rises with each appended table that has other columns."""


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows, which is the limit.")


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(f"its content is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
