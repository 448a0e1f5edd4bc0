"""Two recipes in one model, and the gap between their best runs at any compute."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import NotIdentifiedError
from scaling.laws.screen import DISTINCT
from scaling.model.inputs import PROPORTIONS, setting, table_terms
from scaling.model.mixture import Mixture
from scaling.model.model import Band, Model
from scaling.model.optimiser import Optimiser
from scaling.runs.table import Array, Runs
from scaling.space import Choices
from scaling.units import Interval, training_flops

LABEL, SIDES = "recipe", ("baseline", "group")
"""The model's column for the two recipes, and its values."""
MOST_MULTIPLIER = 1e6
"""One beyond this, or its inverse, counts as infinite, or as 0."""
MULTIPLIERS = math.log(MOST_MULTIPLIER) * np.sinh(np.linspace(-4, 4, 61)) / math.sinh(4)
"""The logs at which a multiplier is sought, closer together near 1."""
KNOTS = np.sinh(np.linspace(-3.2, 3.2, 23)) * 3
"""The log computes, about the runs' middle, between which the best runs are interpolated."""
FEWEST_LEVELS, LEAST_SPAN = 3, 2.0
SLOPE_DOUBT = 0.02
"""What a multiplier is worth in loss hangs on the frontier's slope, which beyond the runs strays by
this share for each factor of e in compute. Chosen on `benchmarks.compare --worlds tune`."""
LADDER = 0.35
"""Runs whose log sizes at each compute lie this close say nothing of the best size."""


@dataclass(frozen=True)
class Comparison:
    """A recipe against the baseline, each at its best for one amount of compute."""

    group: str
    flops: float
    difference: float
    """The group's loss less the baseline's."""
    difference_interval: Interval
    multiplier: float
    """The compute that the baseline needs to match the group, over `flops`. Infinite if none."""
    multiplier_interval: Interval
    probability_better: float
    loss: float
    baseline_loss: float


@dataclass(frozen=True)
class Crossing:
    """Where the lead changes hands. An end of the interval that no run bounds is 0 or infinite."""

    group: str
    flops: float
    flops_interval: Interval
    better_above: bool
    """Whether the group is the one that leads beyond it."""


class Pair:
    """The baseline's runs and one group's, fitted together. Side 0 is the baseline."""

    def __init__(self, group: str, baseline: Runs, runs: Runs) -> None:
        self.group = group
        if not any(map(_spans_compute, (baseline, runs))):
            raise NotIdentifiedError(
                f"One of two recipes needs runs at {FEWEST_LEVELS} amounts of compute, over a "
                f"factor of {LEAST_SPAN:g} or more: add smaller runs of the baseline."
            )
        self.model = model = _joint_model(baseline, runs)
        self.runs = [model.runs.take(model.runs[LABEL] == side) for side in SIDES]
        """Each side's runs that were fitted."""
        if not all(map(len, self.runs)):
            raise NotIdentifiedError("Every run of one recipe diverged, or is far off the law.")
        self.ladder = model.inputs.sized and all(map(_is_ladder, self.runs))
        """Whether each recipe is scaled as its runs were, since none shows a best size."""
        self.overhead = _overhead(*self.runs) if model.inputs.sized else 1.0
        """The group's FLOPs for a given size and tokens, over the baseline's."""

    def best(self, side: int, flops: Array) -> Runs:
        """The runs that are compared."""
        amounts = flops / self.overhead**side
        if not self.model.inputs.sized:
            return Runs.of({"flops": amounts, LABEL: SIDES[side]})
        if self.ladder:
            slope = _line(max(self.runs[side], *self.runs, key=_spans_compute))[0]
            own = self.runs[side]
            sizes = np.exp(np.mean(np.log(own.parameters) - slope * _log_compute(own)))
            return Runs.of_sizes(sizes * amounts**slope, amounts).with_columns(
                **{LABEL: SIDES[side]}
            )
        optimiser, knots, wishes = self._frontiers[side]
        between = {name: np.interp(np.log(amounts), knots, wish) for name, wish in wishes.items()}
        return optimiser.runs(between, amounts)

    def loss(self, side: int, flops: Array) -> Array:
        return self.model.inputs.loss(self.model.log_loss(self.best(side, flops)))

    def forecast(self, side: int, runs: Runs) -> Band:
        return self.model.forecast(runs.with_columns(**{LABEL: SIDES[side]}))

    def difference(self, flops: Array) -> tuple[Band, Array]:
        """The group's loss less the baseline's, and the chance that it is below 0."""
        group, baseline = (self.model.belief(self.best(side, flops)) for side in (1, 0))
        means, variances = self.model.posterior.gaps(group, baseline)
        reach = np.log(flops / self.model.runs.flops.max()).clip(0)[:, None]
        variances = variances + (SLOPE_DOUBT * reach * means) ** 2
        gaps = Mixture(self.model.posterior.weights, means, variances)
        return Band(*np.exp(baseline.mean) * np.expm1(gaps.quantiles())), gaps.below(0.0)

    def multiplier(self, flops: float) -> tuple[float, Interval]:
        """Its interval holds the multiples of compute at which neither recipe is surely ahead."""
        group = self.model.belief(self.best(1, np.array([flops]))).take([0] * len(MULTIPLIERS))
        baseline = self.model.belief(self.best(0, flops * np.exp(MULTIPLIERS)))
        gaps = Mixture(self.model.posterior.weights, *self.model.posterior.gaps(group, baseline))
        return _zero(MULTIPLIERS, Band(*gaps.quantiles()), len(MULTIPLIERS) // 2)

    def at(self, flops: ArrayLike) -> list[Comparison]:
        amounts = np.atleast_1d(np.asarray(flops, dtype=float))
        band, chances = self.difference(amounts)
        rows = np.transpose([amounts, *band, chances, self.loss(0, amounts)]).tolist()
        return [
            Comparison(
                self.group, at, gap, (low, high), *self.multiplier(at), chance, base + gap, base
            )
            for at, gap, low, high, chance, base in rows
        ]

    def crossing(self, low: float, high: float) -> Crossing | None:
        """The last change of lead between two computes, if one recipe surely leads somewhere."""
        logs = np.linspace(math.log(low), math.log(high), 60)
        band = self.difference(np.exp(logs))[0]
        changes = np.flatnonzero(np.diff(band.value > 0))
        if not len(changes) or not (band.low * band.high > 0).any():
            return None
        if better := bool(band.value[-1] <= 0):
            band = Band(-band.value, -band.high, -band.low)
        return Crossing(self.group, *_zero(logs, band, int(changes[-1])), better)

    @cached_property
    def _frontiers(self) -> list[tuple[Optimiser, Array, dict[str, Array]]]:
        space, found = self.model.space, []
        knots = KNOTS + np.mean(_log_compute(self.model.runs))
        for side in SIDES:
            own = replace(space, settings={**space.settings, LABEL: [side]})
            optimiser = Optimiser(self.model, own)
            found.append((optimiser, knots, optimiser.search(np.exp(knots), tolerance=0.03)))
        return found


def _zero(logs: Array, band: Band, start: int) -> tuple[float, Interval]:
    """Where a rising band passes 0, sought outwards from a row. The answer is not in logs."""

    def root(curve: Array, row: int) -> float:
        above = curve > 0
        rows = (
            np.flatnonzero(~above[:row])[-1:]
            if above[row]
            else row - 1 + np.flatnonzero(above[row:])
        )
        if not len(rows):
            return -math.inf if above[row] else math.inf
        near = slice(rows[0], rows[0] + 2)
        return float(np.interp(0.0, curve[near], logs[near]))

    middle = root(band.value, start)
    row = min(int(logs.searchsorted(middle)), len(logs) - 1)
    return math.exp(middle), (math.exp(root(band.high, row)), math.exp(root(band.low, row)))


def _joint_model(baseline: Runs, runs: Runs) -> Model:
    """A column counts only if it varies within a recipe. Otherwise it is part of the recipe."""
    sides = [baseline, runs]
    fixed = {name: None for name in baseline.extra if not any(_varies(s[name]) for s in sides)}
    sides = [
        s.with_columns(**fixed).with_columns(**{LABEL: n})
        for s, n in zip(sides, SIDES, strict=True)
    ]
    swept = [_swept(side) for side in sides]
    for own, other in (0, 1), (1, 0):
        # Another optimiser's one rate, far from this one's sweep, is not a point on its bowl.
        for name in swept[other] - swept[own]:
            tried, values = setting(sides[other], name), setting(sides[own], name)
            if not np.nanmin(tried) <= np.median(values) <= np.nanmax(tried):
                column = PROPORTIONS[name][0] if name in PROPORTIONS else name
                sides[own] = sides[own].with_columns(**{column: np.nan})
    table = Runs.join(sides)
    space, settings, _ = table_terms(table, (), None)
    settings = {name: each for name, each in settings.items() if name in swept[0] | swept[1]}
    return Model(table, space, settings | {LABEL: Choices(SIDES)})


def _swept(runs: Runs) -> set[str]:
    with suppress(NotIdentifiedError):
        return set(table_terms(runs, (), None)[1])
    return set()


def _varies(column: Array) -> bool:
    stated = column[column == column]
    return bool((stated != stated[:1]).any())


def _spans_compute(runs: Runs) -> bool:
    logs = np.sort(np.log(runs.flops))
    levels = len(np.unique(np.round((logs - logs[0]) / (5 * DISTINCT))))
    return levels >= FEWEST_LEVELS and bool(logs[-1] - logs[0] >= math.log(LEAST_SPAN))


def _log_compute(runs: Runs) -> Array:
    return np.log(training_flops(runs.parameters, runs.tokens))


def _line(runs: Runs) -> tuple[float, Array]:
    """The slope of log size in log compute, and the runs' distances from that line."""
    x, y = (logs - logs.mean() for logs in (_log_compute(runs), np.log(runs.parameters)))
    slope = float(x @ y / (x @ x)) if np.ptp(x) > 5 * DISTINCT else 0.0
    return slope, y - slope * x


def _is_ladder(runs: Runs) -> bool:
    return bool(np.ptp(_line(runs)[1]) < LADDER)


def _overhead(baseline: Runs, runs: Runs) -> float:
    """Logged FLOPs stray from 6ND with size, so the recipes are matched by size."""
    baseline = baseline.take(np.argsort(baseline.parameters))
    usual, own = (np.log(each.flops) - _log_compute(each) for each in (baseline, runs))
    matched = np.interp(np.log(runs.parameters), np.log(baseline.parameters), usual)
    return math.exp(np.median(own - matched))
