"""IsoFLOP profiles: runs of equal compute, and the size at which each is lowest."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.runs.table import Array, Runs
from scaling.units import tokens_for

Method = Literal["akima", "parabola", "argmin"]

SAME_LEVEL = 0.12
"""Runs whose log compute lies within this of the smallest in a group share its level."""
WIDEST_LEVEL = 0.5
"""A level may be this wide, if the gaps beside it are wider."""
SAME_SIZE = 0.05
"""Of sizes this close in log, a spline takes the best: both would give it a huge slope."""
MOST_KNOTS = 50
"""Only the lowest runs of a profile shape its bottom."""


@dataclass(frozen=True)
class Minimum:
    """The bottom of one profile. At an edge it is only a bound on the true minimum."""

    flops: float
    parameters: float
    tokens: float
    loss: float
    at_edge: bool


def profiles(runs: Runs) -> list[tuple[float, Runs]]:
    """Each level and its runs: by the `budget` column if any, else by near-equal compute."""
    if (budget := runs.budget) is not None and (budget > 0).any():
        runs, levels, width = runs.take(budget > 0), budget[budget > 0], 0.0
    else:
        levels, width = runs.flops, SAME_LEVEL
    order = np.argsort(levels)
    levels = levels[order]
    if not width or (starts := _clusters(np.log(levels))) is None:
        starts = [0]
        while starts[-1] < len(order):
            starts.append(int(levels.searchsorted(levels[starts[-1]] * math.exp(width), "right")))
    return [(float(np.median(levels[a:b])), runs.take(order[a:b])) for a, b in pairwise(starts)]


def _clusters(logs: Array) -> list[int] | None:
    """Where each level of some sorted log computes starts, if the levels stand clearly apart."""
    if not len(logs):
        return [0]
    for least in SAME_LEVEL * np.array([3, 2, 1]):
        starts = np.append(0, np.flatnonzero(np.diff(logs) > least) + 1)
        low, high = logs[starts], logs[np.append(starts[1:], len(logs)) - 1]
        gaps = np.pad(low[1:] - high[:-1], 1, constant_values=np.inf)
        room = np.minimum(gaps[:-1], gaps[1:]).clip(SAME_LEVEL, WIDEST_LEVEL)
        if (high - low <= room).all():
            return [*starts.tolist(), len(logs)]
    return None


def measured_minima(runs: Runs, minimum: Method) -> list[Minimum]:
    """The minima of a table whose levels may be unstated, and only roughly kept to."""
    if runs.budget is not None and (runs.budget > 0).any():
        return profile_minima(runs, minimum)
    if _clusters(np.sort(np.log(runs.flops))) is None:
        raise NotIdentifiedError(
            "The runs' compute falls into no clear levels, so their IsoFLOP profiles cannot be "
            "told apart: add a `budget` column with each run's nominal level, or use --law auto."
        )
    found = profiles(runs)
    if len(several := [(level, own.loss.min()) for level, own in found if len(own) > 2]) > 1:
        # A run that had more than its level's compute would otherwise pull the bottom toward it.
        levels, lowest = np.log(several).T
        slope = np.polyfit(levels, lowest, 1)[0]
        found = [
            (level, replace(own, loss=own.loss * (level / own.flops) ** slope))
            for level, own in found
        ]
    return [_minimum(level, profile, minimum) for level, profile in found]


def profile_minima(runs: Runs, minimum: Method = "akima") -> list[Minimum]:
    """The minimum of each profile, in ascending compute."""
    return [_minimum(level, profile, minimum) for level, profile in profiles(runs)]


def _minimum(level: float, profile: Runs, method: Method) -> Minimum:
    order = np.lexsort((profile.loss, profile.parameters))
    sizes, first = np.unique(profile.parameters[order], return_index=True)
    losses = profile.loss[order][first]  # The best-tuned run of each size.
    best = int(losses.argmin())
    size, loss, inside = float(sizes[best]), float(losses[best]), 0 < best < len(sizes) - 1
    if method != "argmin" and len(sizes) >= 3:
        x = np.log(sizes / size)
        bottom = _parabola(x, losses) if method == "parabola" else _akima(x, losses)
        inside = (
            bottom is not None and x[0] < bottom[0] < x[-1] and (inside or method == "parabola")
        )
        if bottom and inside:
            size, loss = size * math.exp(bottom[0]), bottom[1]
    return Minimum(level, size, tokens_for(level, size), loss, not inside)


def _parabola(x: Array, losses: Array) -> tuple[float, float] | None:
    curve = np.polyfit(x, losses, 2)
    vertex = float(-curve[1] / (2 * curve[0])) if curve[0] > 0 else math.nan
    height = float(np.polyval(curve, vertex))
    return (vertex, height) if height > 0 else None


def _akima(x: Array, losses: Array) -> tuple[float, float]:
    """As Porian et al. 2024 do: interpolate log loss in log size."""
    kept: list[int] = []
    for row in np.argsort(losses)[:MOST_KNOTS]:
        if (np.abs(x[kept] - x[row]) > SAME_SIZE).all():
            kept.append(row)
    if len(kept) < 3:
        return 0.0, float(losses.min())
    lowest, height = akima_minimum(x[np.sort(kept)], np.log(losses[np.sort(kept)]))
    return lowest, math.exp(height)


def akima_minimum(x: Array, y: Array) -> tuple[float, float]:
    """The lowest point of Akima's (1970) spline. Importing SciPy's would outlast the whole fit."""
    widths = np.diff(x)
    chords = np.diff(y) / widths
    m = np.pad(chords, 1, "reflect", reflect_type="odd")
    m = np.pad(m, 1, "reflect", reflect_type="odd")
    bends = np.abs(np.diff(m)) + 1e-12
    slopes = (bends[2:] * m[1:-2] + bends[:-2] * m[2:-1]) / (bends[2:] + bends[:-2])
    # Each piece is y + bt + ct² + dt³, whose one minimum is at t = −b / (c + √(c² − 3bd)).
    b = slopes[:-1]
    c, d = (3 * chords - 2 * b - slopes[1:]) / widths, (b + slopes[1:] - 2 * chords) / widths**2
    with np.errstate(all="ignore"):
        t = np.nan_to_num(-b / (c + np.sqrt(c**2 - 3 * b * d))).clip(0, widths)
    heights = np.append(y[:-1] + t * (b + t * (c + t * d)), y)
    return float(np.append(x[:-1] + t, x)[heights.argmin()]), float(heights.min())
