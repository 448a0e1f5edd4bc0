"""Rows that lie along one run, told from separate runs that merely share a size."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.runs.roles import TEXT_ROLES, words
from scaling.runs.sheet import Column, Sheet
from scaling.runs.table import Array, Mask, distinct, is_label
from scaling.units import tokens_for

Codes = NDArray[np.int64]

# Sweeps space their budgets by ratios, and logs by equal steps. The published sweep that comes
# closest to a log has ten evenly spaced cooldowns for each of twenty models.
SUSPECT, SURE = 6, 12
"""Evenly spaced points of one model that earn a warning, and that are a log by themselves."""
DENSE = 25
"""Points of one model, however spaced, that earn a warning."""
EVEN = 0.7
"""The share of gaps that must equal the gap before."""
CUMULATIVE = {"tokens", "flops", "step", "seconds", "epochs"}


@dataclass(frozen=True)
class Logs:
    """The run that each row lies along, and how far."""

    run: Codes
    progress: Array
    evidence: str
    named: bool
    """Whether the table names its runs, so that no guess was needed."""

    def last(self, rows: Mask, loss: Array, filled: Mask) -> Mask:
        """Of these rows, each run's last that has a loss. A NaN counts if no number follows one."""
        order = np.lexsort((np.nan_to_num(self.progress), self.run))
        run, number = self.run[order], ~np.isnan(loss)
        gappy = ((filled & ~number)[order][:-1] & number[order][1:] & (run[1:] == run[:-1])).any()
        logged = number if gappy else number | filled
        order = np.lexsort((number, np.nan_to_num(self.progress), logged, self.run))
        order = order[rows[order]]
        ends = order[np.diff(self.run[order], append=-1) != 0]
        last = np.zeros(len(rows), dtype=bool)
        last[ends] = True
        if not self.named:  # Repeats of a run that nothing tells apart all count.
            end = np.full(self.run.max() + 1, np.nan)
            end[self.run[ends]] = self.progress[ends]
            last |= rows & number & (self.progress == end[self.run])
        return last

    def peak(self, values: Array) -> Array:
        """For each row, the highest value along its run."""
        peaks = np.full(self.run.max() + 1, np.nan)
        np.fmax.at(peaks, self.run, values)
        return peaks[self.run]


def find_logs(sheet: Sheet, loss: Array, *, one_of_several: bool) -> Logs | None:
    """The runs that rows lie along, if the table shows that they do. Their gaps are filled in."""
    along = [
        (role, column)
        for role in ("step", "tokens", "flops", "steps", "epochs")
        for column in sorted(sheet.candidates(role), key=lambda c: np.isnan(c.numbers).sum())
        if np.nanmin(column.numbers) < np.nanmax(column.numbers)
    ]
    if not along or re.search(r"\bfinal", words(sheet.read.get("loss", ""))):
        return None
    stepped, progress = along[0][0] == "step", along[0][1].numbers
    scored = ~np.isnan(loss) & ~np.isnan(progress)
    size = _size(sheet)
    if not scored.any() or (size is not None and len(distinct(size)) > 0.9 * sheet.length):
        return None
    name, run = _names(sheet, size)
    if size is None and name is None and not stepped:
        return None
    named = name is not None and name.matches.get("run") is not None
    strong = name is not None and named and name.matches["run"].rank[0] < 1
    if run.max() + 1 == sheet.length:
        return None
    # Where steps or names mark a log, its rows count even if only the last has a loss.
    placed = ~np.isnan(progress) if stepped or strong else scored
    points, even, shared = _spacing(run[placed], progress[placed])
    own_file = one_of_several and not run.any()
    finer = name is not None and size is not None and run.max() > _codes(size).max()
    marked = stepped or own_file or finer
    strong |= stepped and own_file
    if points < (2 if strong else 3 if marked else SUSPECT):
        return None
    restarts = None
    if shared:
        run = _tell_apart(sheet, run, progress, scored)
        restarts = None if strong else _restarts(run, progress, scored)
        run = run if restarts is None else restarts
        points, even, _ = _spacing(run[placed], progress[placed])
    # A name that only restates the size may be a family of separate runs, each with its last step.
    suspect = stepped and named and points >= 3
    long = named and (stepped or even) and points >= SURE
    if (strong and points >= 2) or (suspect and finer) or long:
        evidence = f"by {name.name}" if name else "one to a file"
        logs = Logs(run, progress, evidence, named=True)
    elif (even and points >= (4 if marked else SURE if restarts is None else SUSPECT + 2)) or (
        marked and points >= (SURE if own_file else DENSE)
    ):
        logs = Logs(run, progress, f"by the spacing of {along[0][1].name}", named=False)
    else:
        count = len(distinct(run[scored]))
        many = max(SUSPECT, count) if even else max(SURE, 2 * count)
        if suspect or points >= min(many, DENSE):
            sheet.warnings.append(
                f"The rows look like checkpoints along {count:,} runs, but were taken as separate "
                "runs. If they are checkpoints, add a `run` column so that each run's last counts."
            )
        return None
    for column in sheet.columns.values():
        if column.counts and column.has_numbers and "loss" not in column.matches:
            grows = stepped and not CUMULATIVE.isdisjoint(column.matches)
            column.numbers = _filled(column.numbers, run, progress, grows=grows)
    return logs


def _size(sheet: Sheet) -> Array | None:
    """Something that is the same for rows of one model."""
    n, d, c, width = (
        next((column.numbers for column in sheet.candidates(role)), None)
        for role in ("parameters", "tokens", "flops", "d_model")
    )
    if n is None and d is not None and c is not None:
        n = np.log(tokens_for(c, d)).round(2)
    return width if n is None else n


def _names(sheet: Sheet, size: Array | None) -> tuple[Column | None, Codes]:
    """The column that names runs, of which each has one size, and the rows that share a name."""
    sizes = np.zeros(sheet.length, dtype=np.int64) if size is None else _codes(size)
    known = np.ones(sheet.length, dtype=bool) if size is None else ~np.isnan(size)
    models = len(distinct(sizes[known]))
    found = []
    for column in sheet.columns.values():
        match = column.matches.get("run")
        if not match and (not column.is_label or column.matches or models < 2):
            continue
        values = column.values()
        blank = values == "" if is_label(values) else np.isnan(values)
        codes = _codes(values)
        count = len(distinct(codes[known]))
        if blank.mean() > 0.5 or len(distinct(_pair(codes, sizes)[known])) > count:
            continue
        if match or models < count <= sheet.length / 3:
            tier = min(match.rank[0], 1) if match else 2
            if blank.any():
                codes = _codes(np.where(blank, -1 - np.arange(sheet.length), codes))
            if tier == 1 and count == sheet.length and words(column.name) == "id":
                continue  # It numbers the rows.
            found.append((tier, -count, column.name, codes))
    if not found:
        return None, sizes * 0 if models < 2 else sizes
    *_, name, codes = min(found, key=lambda each: each[:3])
    return sheet.columns[name], codes


def _tell_apart(sheet: Sheet, run: Codes, progress: Array, scored: Mask) -> Codes:
    """Where rows of a run share a step, split it by the columns that differ, such as the seed."""
    steps = _codes(progress)

    def repeats(run: Codes) -> int:
        return int(scored.sum()) - len(distinct(_pair(run, steps)[scored]))

    left = repeats(run)
    for _, column in sorted(sheet.columns.items()):
        if left and column.matches.keys().isdisjoint({*CUMULATIVE, "loss", *TEXT_ROLES[2:]}):
            split = _codes(_pair(run, _codes(column.values())))
            # A column that changes along a run would cut it to pieces.
            gained = len(distinct(split[scored])) - len(distinct(run[scored]))
            if gained and left - (now := repeats(split)) >= 2 * gained:
                run, left = split, now
    return run


def _restarts(run: Codes, progress: Array, scored: Mask) -> Codes | None:
    """Runs of one model that follow each other in the file, each starting again."""
    if len(distinct(_pair(run, _codes(progress))[scored])) == scored.sum():
        return None
    order = np.argsort(run, kind="stable")
    starts = (np.diff(run[order], prepend=-1) != 0) | (np.diff(progress[order], prepend=0) < 0)
    split = np.empty_like(run)
    split[order] = np.cumsum(starts) - 1
    return split if split.max() > run.max() and np.median(np.bincount(split)) >= 4 else None


def _spacing(run: Codes, progress: Array) -> tuple[float, bool, bool]:
    """The points of the typical row's run, whether they are evenly spaced, and if many repeat."""
    order = np.argsort(progress)
    order = order[np.argsort(run[order].astype(np.min_scalar_type(run.max())), kind="stable")]
    run, progress = run[order], progress[order]
    new = np.append(True, (run[1:] != run[:-1]) | (progress[1:] != progress[:-1]))
    run, gaps = run[new], np.diff(progress[new])
    equal = (np.abs(gaps[1:] / gaps[:-1] - 1) < 0.05)[run[2:] == run[:-2]]
    even = bool(len(equal) and equal.mean() >= EVEN)
    return float(np.median(np.bincount(run)[run])), even, bool(new.mean() < 0.999)


def _filled(values: Array, run: Codes, progress: Array, *, grows: bool) -> Array:
    """Blanks take the run's value before them, or after; a running total grows with the steps."""
    if not np.isnan(values).any():
        return values
    values, forward = values.copy(), np.lexsort((progress, run))
    for order in forward, forward[::-1]:
        known = np.where(np.isnan(values[order]), 0, np.arange(len(order)))
        donor = order[np.maximum.accumulate(known)]
        gap = np.isnan(values[order]) & (run[donor] == run[order])
        rows, donor = order[gap], donor[gap]
        growth = np.maximum(progress[rows], 1) / np.maximum(progress[donor], 1)
        constant = not grows or len(distinct(values[~np.isnan(values)])) <= run.max() + 1
        values[rows] = values[donor] * (1 if constant else growth)
    return values


def _codes(values: NDArray[Any]) -> Codes:
    """A small number for each distinct value."""
    if is_label(values):  # Hashes sort far faster than text, and in less memory.
        values = np.fromiter(map(hash, values), np.int64, len(values))
    known = distinct(values)
    if len(known) == len(values):
        return np.arange(len(values))
    return np.searchsorted(known, values)


def _pair(first: Codes, second: Codes) -> Codes:
    return first * (int(second.max()) + 1) + second
