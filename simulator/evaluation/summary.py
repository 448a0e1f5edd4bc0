"""Means over seeds with their 90% intervals, and paired comparisons."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from scaling.units import LEVEL, Interval, Z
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
class Scoreboard:
    """Scores, summarised by world, strategy and budget."""

    scores: tuple[Score, ...]
    baseline: str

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
            "simulated": True,
            "baseline": self.baseline,
            "summaries": [asdict(summary) for summary in self.summaries],
            "scores": [asdict(score) for score in self.scores],
        }


def _summarise(world: str, scores: Sequence[Score], baseline: Sequence[Score]) -> Summary:
    measures = {}
    for name, limits in RANGES.items():
        if values := [value for s in scores if (value := getattr(s, name)) is not None]:
            measures[name] = _mean(values, limits)
    for name in SHARES:
        if hits := [hit for s in scores if (hit := getattr(s, name)) is not None]:
            measures[name] = _share(hits)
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


def _mean(values: Sequence[float], limits: Interval) -> Estimate:
    """With Student's interval."""
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return Estimate(mean, None)
    half = float(stdtrit(count - 1, (1 + LEVEL) / 2) * np.std(values, ddof=1) / math.sqrt(count))
    return Estimate(mean, (max(mean - half, limits[0]), min(mean + half, limits[1])))


def _share(hits: Sequence[bool]) -> Estimate:
    """With Wilson's interval, which has a width even when all or none are hits."""
    count, share = len(hits), sum(hits) / len(hits)
    centre = (share * count + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(share * (1 - share) * count + Z**2 / 4) / (count + Z**2)
    return Estimate(share, (max(centre - half, 0.0), min(centre + half, 1.0)))
