"""Means over seeds with their 90% intervals, and paired comparisons."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scaling.units import LEVEL, Interval, Z
from simulator.evaluation.fitter_trial import TableScore
from simulator.evaluation.rolling import mean_by_source
from simulator.evaluation.trial import Score

OVERALL = "all"
"""The world of the rows that pool every world."""
SHARES = ("coverage", "size_coverage", "fits")
RANGES: dict[str, Interval] = {
    **dict.fromkeys(("waste", "spend", "timeouts"), (0.0, 1.0)),
    **dict.fromkeys(("forecast_error", "size_error", "cpu_seconds"), (0.0, math.inf)),
    "excess_loss": (-1.0, math.inf),
    "r_squared": (-math.inf, 1.0),
}
COMPARED = ("waste", "forecast_error", "size_error", "coverage", "spend", "cpu_seconds")


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: Interval | None
    """None with a single value."""


@dataclass(frozen=True)
class Comparison:
    """A strategy against the baseline, on the seeds where both have the measure."""

    difference: Estimate
    ratio: float | None
    """Of the means; None where the baseline's is 0."""
    lower: float
    """The share of seeds on which the strategy's value is the lower."""


@dataclass(frozen=True)
class Summary:
    """One strategy in one world at one budget. A measure that no study has is absent."""

    world: str
    strategy: str
    budget_share: float
    studies: int
    failures: int
    measures: dict[str, Estimate]
    versus_baseline: dict[str, Comparison]


@dataclass(frozen=True)
class TableSummary:
    """A fitter's mean rolling backtest. Without intervals there is no coverage or half-width."""

    table: str
    fitter: str
    splits: int
    failures: int
    error: float | None = None
    coverage: float | None = None
    half_width: float | None = None


@dataclass(frozen=True)
class Scoreboard:
    """Scores, summarised by world, strategy and budget."""

    scores: tuple[Score, ...]
    baseline: str
    kind: str = "strategy"
    """Or `fitter`, whose name then stands in each score's `strategy`."""
    tables: tuple[TableScore, ...] = ()
    judged: tuple[str, ...] = ()
    """Those that thresholds apply to: the user's own or, if there are none, those asked for."""

    @cached_property
    def backtests(self) -> list[TableSummary]:
        """Table by table and then, if there are several, over all their sources."""
        rows = [_summarise_tables(each.table, [each]) for each in self.tables]
        if len({each.table for each in self.tables}) > 1:
            for fitter in dict.fromkeys(each.fitter for each in self.tables):
                own = [each for each in self.tables if each.fitter == fitter]
                rows.append(_summarise_tables(OVERALL, own))
        return rows

    @cached_property
    def summaries(self) -> list[Summary]:
        groups = defaultdict(list)
        for score in self.scores:
            groups[score.world, score.strategy, score.budget_share].append(score)
        if len({world for world, _, _ in groups}) > 1:
            for score in self.scores:
                groups[OVERALL, score.strategy, score.budget_share].append(score)
        return [
            _summarise(world, scores, groups[world, self.baseline, share])
            for (world, _, share), scores in groups.items()
        ]

    def summary(self, world: str, strategy: str, budget_share: float = 1.0) -> Summary:
        rows = {(row.world, row.strategy, row.budget_share): row for row in self.summaries}
        return rows[world, strategy, budget_share]

    def to_json(self) -> dict[str, Any]:
        return {
            "simulated": bool(self.scores),
            "baseline": self.baseline,
            "summaries": [asdict(summary) for summary in self.summaries],
            "scores": [asdict(score) for score in self.scores],
            "backtests": [asdict(row) for row in self.backtests],
        }


def _summarise(world: str, scores: Sequence[Score], baseline: Sequence[Score]) -> Summary:
    measures = {}
    for name, limits in RANGES.items():
        if values := [value for s in scores if (value := getattr(s, name)) is not None]:
            measures[name] = _mean(values, limits)
    for name in SHARES:
        # A failure misses its interval, unless the strategy is one that gives none.
        if {getattr(s, name) for s in scores if s.failure is None} != {None}:
            measures[name] = _share([bool(getattr(s, name)) for s in scores])
    versus = {}
    for name in () if scores is baseline else COMPARED:
        pairs = [
            (getattr(a, name), getattr(b, name)) for a, b in zip(scores, baseline, strict=True)
        ]
        if both := [pair for pair in pairs if None not in pair]:
            ours, theirs = np.array(both, dtype=float).T
            ratio = float(ours.mean() / theirs.mean()) if theirs.any() else None
            difference = _mean((ours - theirs).tolist(), (-math.inf, math.inf))
            versus[name] = Comparison(difference, ratio, float(np.mean(ours < theirs)))
    failures = sum(score.failure is not None for score in scores)
    first = scores[0]
    return Summary(
        world, first.strategy, first.budget_share, len(scores), failures, measures, versus
    )


def _summarise_tables(name: str, tables: Sequence[TableScore]) -> TableSummary:
    tests, failures = {t.table: t.splits for t in tables}, sum(len(t.failures) for t in tables)
    done, means = sum(map(len, tests.values())), {}
    if done:
        means = mean_by_source(tests)
        means = means if math.isfinite(means["half_width"]) else {"error": means["error"]}
    return TableSummary(name, tables[0].fitter, done + failures, failures, **means)


def _mean(values: Sequence[float], limits: Interval) -> Estimate:
    """With Student's interval."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None)
    half = float(student(count - 1) * np.std(values, ddof=1) / math.sqrt(count))
    return Estimate(mean, (max(mean - half, limits[0]), min(mean + half, limits[1])))


def student(degrees: int) -> float:
    """The end of Student's central interval, to 0.05%. Importing SciPy for it would cost 0.2 s."""
    if degrees <= 2:
        return (
            math.tan(math.pi * LEVEL / 2) if degrees == 1 else LEVEL * math.sqrt(2 / (1 - LEVEL**2))
        )
    # Abramowitz and Stegun, 26.7.5.
    series = [1], [1, 1], [5, 16, 3], [3, 19, 17, -15], [79, 776, 1482, -1920, -945]
    terms = [np.polyval(each, Z**2) for each in series] / np.array([1, 4, 96, 384, 92160])
    return float(Z * np.polyval(terms[::-1], 1 / degrees))


def _share(hits: Sequence[bool]) -> Estimate:
    """With Wilson's interval, which has a width even when all or none are hits."""
    count, share = len(hits), sum(hits) / len(hits)
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(share * (1 - share) * count + Z**2 / 4) / (count + Z**2)
    return Estimate(share, (max(centre - half, 0.0), min(centre + half, 1.0)))
