"""Where rows came from, in words that let a person find them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

SHOWN = 5
"""A message names this many things, and counts the rest."""


def listed(
    items: Sequence[Any], most: int = SHOWN, between: str = ", ", last: str = " and "
) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    words = [str(item) for item in items[:most]]
    if len(items) > most:
        words.append(f"{len(items) - most:,} more")
    return last.join(filter(None, (between.join(words[:-1]), *words[-1:])))


@dataclass(frozen=True, eq=False)
class Places:
    """The line of each row, and which of several sources it is in."""

    sources: tuple[str, ...]
    """What stands before the number: "line", "row" or "a.csv line"."""
    codes: NDArray[np.int64]
    """The source's index times 2³², plus the number."""

    @classmethod
    def counting(cls, length: int) -> Places:
        return cls(("row",), np.arange(1, length + 1))

    @classmethod
    def join(cls, parts: Sequence[Places]) -> Places:
        sources: list[str] = []
        codes = []
        for part in parts:
            codes.append(part.codes + (len(sources) << 32))
            sources += part.sources
        return cls(tuple(sources), np.concatenate(codes))

    def take(self, rows: NDArray[Any] | slice) -> Places:
        return Places(self.sources, self.codes[rows])

    def __str__(self) -> str:
        shown = [divmod(code, 1 << 32) for code in np.sort(self.codes)[:SHOWN].tolist()]
        words = []
        for n, (source, number) in enumerate(shown):
            several = n + 1 < len(shown) and shown[n + 1][0] == source
            lead = "" if n and shown[n - 1][0] == source else self.sources[source] + "s" * several
            words.append(f"{lead} {number}".strip())
        if len(self.codes) > SHOWN:
            words.append(f"{len(self.codes) - SHOWN:,} more")
        return listed(words, SHOWN + 1)
