"""Thresholds on an evaluation, so that it can fail a test or a CI job."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from scaling.errors import InputError
from simulator.evaluation.summary import OVERALL, Scoreboard

SHARES = "max_waste", "max_backtest_error", "min_coverage"


@dataclass(frozen=True)
class Limits:
    """On the mean in each world at the largest budget, and on the mean over the real tables."""

    max_waste: float | None = None
    max_forecast_error: float | None = None
    max_backtest_error: float | None = None
    min_coverage: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 <= limit <= (1 if name in SHARES else math.inf):
                expected = "a share from 0 to 1, such as 0.05" if name in SHARES else "0 or more"
                raise InputError(f"{name} must be {expected}; got {limit:g}.")

    def breaches(self, board: Scoreboard) -> Iterator[str]:
        """A limit that nothing was measured for is broken, and so is any limit by a failure."""
        limits = {name: limit for name, limit in vars(self).items() if limit is not None}
        for label in board.judged if limits else ():
            places = dict(_means(board, label))
            for place, means in places.items():
                if means["failures"]:
                    yield f"{label} failed {means['failures']:g} times {place}."
            for name, limit in limits.items():
                side, _, measure = name.partition("_")
                words = measure.replace("_", " ")
                values = {place: row[measure] for place, row in places.items() if measure in row}
                if not values:
                    yield f"{label} has no {words} to check."
                for place, value in values.items():
                    if value > limit if side == "max" else value < limit:
                        beyond = "above" if side == "max" else "below"
                        yield f"{label} has {words} {value:.4g} {place}, {beyond} {limit:g}."


def _means(board: Scoreboard, label: str) -> Iterator[tuple[str, dict[str, float]]]:
    largest = max((row.budget_share for row in board.summaries), default=1)
    for row in board.summaries:
        if (row.strategy, row.budget_share) == (label, largest) and row.world != OVERALL:
            means = {name: estimate.mean for name, estimate in row.measures.items()}
            yield f"in {row.world}", means | {"failures": row.failures}
    if tables := [each for each in board.backtests if each.fitter == label]:
        last = tables[-1]
        found = {"backtest_error": last.error, "coverage": last.coverage, "failures": last.failures}
        yield "on the tables", {name: value for name, value in found.items() if value is not None}
