"""A quick smooth trend of loss in size and tokens, against which a table's columns are tested.

It is linear in its constants, so that hundreds of columns can be tried on it, and it does not
depend on the law that the user goes on to fit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from scaling.laws.screen import DISTINCT
from scaling.runs.table import Array, Mask, Runs
from scaling.units import MAD_TO_SD

Codes = NDArray[np.intp]

EXPONENT = 0.3
"""The trend is a power law with this exponent, and its derivatives, which cover the others."""
RUNS_PER_TERM = 3
MOST_RUNS = 4000
"""A longer table is judged by a sample."""
CHANCE = 1e-4
"""A gain is sure if noise would explain as much this seldom."""
WILD = 5.0, 0.05
"""A run is left out of a test if it misses by both this many deviations and this share."""


@dataclass(frozen=True)
class Gain:
    """What some further terms explain."""

    chance: float
    """That noise alone would explain as much."""
    effect: float
    """The typical relative change in loss that only they account for."""
    scatter: float
    """The relative scatter that is left."""

    def counted(self, least: float, multiple: float) -> float:
        """The effect, if it is sure and exceeds both `least` and a multiple of the scatter."""
        counts = self.chance < CHANCE and self.effect > max(least, multiple * self.scatter)
        return self.effect if counts else 0.0


@dataclass(frozen=True, eq=False)
class Trend:
    runs: Runs

    @classmethod
    def of(cls, runs: Runs) -> Trend:
        """The sample, and so every verdict, is the same for any order of the rows."""
        if len(runs) <= MOST_RUNS:
            return cls(runs)
        shuffled = np.modf(1e4 * np.log(runs.loss * runs.parameters * runs.tokens))[0]
        return cls(runs.take(np.argpartition(shuffled, MOST_RUNS)[:MOST_RUNS]))

    @cached_property
    def logs(self) -> Array:
        """Of size and tokens, about their means."""
        logs = np.log([self.runs.parameters, self.runs.tokens])
        return np.asarray(logs - logs.mean(1, keepdims=True))

    @cached_property
    def cells(self) -> Codes:
        """Runs of one size and token count share a code."""
        x, y = np.round((self.logs - self.logs.min(1, keepdims=True)) / DISTINCT)
        return np.unique(x * (y.max() + 1) + y, return_inverse=True)[1]

    @cached_property
    def swept(self) -> list[Array]:
        """The logs of the rate and the batch, if they vary other than with size and tokens.

        One with only a few values could stand in for a label, and is not among them.
        """
        columns = self.runs.learning_rate, self.runs.batch_size
        logs = [_centred(np.log(c)) for c in columns if c is not None and (c > 0).any()]
        return [t for t in logs if self.freedom(t) > 0.1 and len(np.unique(t)) > 3]

    @cached_property
    def terms(self) -> Array:
        """As many as the runs can bear, the most needed first."""
        (x, y), (one, u, v) = self.logs, self._powers
        terms = [one, u, v, x * u, y * v, u * v]
        for t in self.swept:
            terms += [t, t * t, t * x, t * y]
        terms += [x * x * u, y * y * v, x * u * v, y * u * v]
        count = min(len(self.runs) // RUNS_PER_TERM, self.cells.max() + 1)
        return np.array(terms[: max(count, 5 if len(self.runs) > 7 else 3)])

    @cached_property
    def misses(self) -> Array:
        """Relative, about a trend that follows the bulk of the runs."""
        return self._robust(self.terms, None, [])

    @property
    def spread(self) -> float:
        """Roughly how far size and tokens move the log of the loss."""
        return float(np.log(self._rough[0]).std())

    def freedom(self, column: Array) -> float:
        """The share of a column's variance that size and tokens do not account for."""
        x, y = self.logs
        smooth = np.array([x * 0 + 1, x, y, x * x, x * y, y * y][: max(len(x) // 2, 3)])
        total = float(np.var(column))
        return float(np.var(_project(column, smooth)[0])) / total if total > 1e-18 else 0.0

    def gain_of_groups(self, codes: Codes, slopes: bool) -> Gain:
        """From giving each group its own level and, with `slopes`, its own slopes."""
        return self._gain(self.terms, codes, list(self._powers[: 3 if slopes else 1]))

    def gain_of_number(self, column: Array) -> Gain:
        t = _centred(column)
        return self._gain(np.array([*self.terms, t, t * t, *(t * self.logs)]), None, [])

    @cached_property
    def _powers(self) -> Array:
        return np.array([np.ones(len(self.runs)), *np.exp(-EXPONENT * self.logs)])

    @cached_property
    def _rough(self) -> tuple[Array, Array]:
        """A plane through the logs, which no mistyped loss can move, and each loss over it."""
        z, plane = np.log(self.runs.loss), np.array([self._powers[0], *self.logs])
        off = z - np.median(z)
        for _ in range(5):
            off = _project(z, plane, 1 / np.hypot(1, off / 0.2))[0]
        return np.exp(z - off), np.exp(off.clip(-2, 2))

    def _gain(self, terms: Array, codes: Codes | None, own: Sequence[Array]) -> Gain:
        # A run that only the new terms would leave out must count against them.
        misses = self._robust(terms, codes, own)
        kept = tame(misses) | (np.abs(self.misses) < np.abs(misses) / 2)
        if codes is not None:  # A term of its own would excuse any lone outlier.
            kept &= np.bincount(codes, kept)[codes] > len(own)
        before, few = self._misses(self.terms, None, [], kept.astype(float))
        after, many = self._misses(terms, codes, own, kept.astype(float))
        before, after, added = before[kept], after[kept], many - few
        gains = [_compare(before, after, added, len(after) - many)]
        if codes is not None and kept.any():
            # Runs of one size and token count share the trend's own error, which then cancels.
            cells = np.unique(self.cells[kept], return_inverse=True)[1]
            counts = np.bincount(cells)
            before, after = (r - (np.bincount(cells, r) / counts)[cells] for r in (before, after))
            gains.append(_compare(before, after, added, len(after) - len(counts) - added))
        return min(gains, key=lambda gain: gain.chance)

    def _robust(self, terms: Array, codes: Codes | None, own: Sequence[Array]) -> Array:
        weights = 1 / (1 + (np.log(self._rough[1]) / 0.3) ** 2)
        for _ in range(5):
            misses = self._misses(terms, codes, own, weights)[0]
            weights = 1 / np.hypot(1, misses / max(3 * float(np.median(np.abs(misses))), 0.01))
        return misses

    def _misses(
        self, terms: Array, codes: Codes | None, own: Sequence[Array], weights: Array
    ) -> tuple[Array, int]:
        """Relative residuals of weighted least squares, and the number of constants fitted.

        Each group's `own` terms are projected out first, so many groups cost no more than two.
        """
        scale, ratio = self._rough
        rows, constants = np.array([ratio * scale, *terms, *own]) / scale, 0
        squared, sizes = weights**2, np.linalg.norm(rows * weights, axis=1)
        rows /= np.append(1, sizes[1:] + 1e-300)[:, None]
        while codes is not None and len(rows) > len(terms) + 1:
            term, rows = rows[-1], rows[:-1]
            norms = np.bincount(codes, squared * term * term)
            constants += int((norms > 1e-14).sum())
            norms[norms <= 1e-14] = np.inf
            for row in rows:
                row -= term * (np.bincount(codes, squared * term * row) / norms)[codes]
        left, rank = _project(rows[0], rows[1:], weights)
        return left, constants + rank


def tame(misses: Array) -> Mask:
    """Which residuals are not wild."""
    return np.abs(misses) < max(WILD[0] * MAD_TO_SD * float(np.median(np.abs(misses))), WILD[1])


def _project(values: Array, terms: Array, weights: Array | float = 1.0) -> tuple[Array, int]:
    """What the terms leave of the values, and how many of them were independent."""
    left, sizes, right = np.linalg.svd((terms * weights).T, full_matrices=False)
    used = sizes > 1e-7
    step = right[used].T @ (left[:, used].T @ (values * weights) / sizes[used])
    return values - step @ terms, int(used.sum())


def _centred(column: Array) -> Array:
    """About its mean, which also stands in for blanks."""
    known = np.isfinite(column)
    return np.where(known, column - column[known].mean(), 0.0)


def _compare(before: Array, after: Array, added: int, spare: int) -> Gain:
    """The F test, by Paulson's (1942) normal approximation."""
    left = float(after @ after) + 1e-12
    gained = float(before @ before) - left
    if min(added, spare - 1, gained) <= 0:
        return Gain(1.0, 0.0, math.inf)
    root, a, b = (gained / added / (left / spare)) ** (1 / 3), 2 / (9 * added), 2 / (9 * spare)
    z = ((1 - b) * root - (1 - a)) / math.sqrt(a + b * root**2)
    effect = math.sqrt(max(gained - added * left / spare, 0) / len(after))
    return Gain(math.erfc(z / math.sqrt(2)) / 2, effect, math.sqrt(left / spare))
