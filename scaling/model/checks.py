"""Refusals of tables and targets that would give nonsense, and doubts about an answer."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.laws.screen import require_surface, well_tuned
from scaling.model.backtest import Backtest
from scaling.model.groups import require_one_group, unused_numbers
from scaling.model.trend import Trend, tame
from scaling.runs.places import listed
from scaling.runs.table import Runs
from scaling.units import Interval, format_count, format_flops, tokens_for, training_flops

FEWEST_JUDGED = 8
LEAST_SPAN = 4.0
"""Over a smaller range of compute, an honest loss may hardly move."""
LEAST_EXPLAINED = 0.3, 0.5
"""The share of the variance, in a long table and in a short one, where chance explains more."""
ROUGH, ASTRAY, LARGE_SHARE = 0.05, 0.08, 0.3
"""A large share of runs this far off any trend draws a warning, and a refusal. Of the real tables
of well-tuned runs, none has a tenth of them even at the first."""
LARGEST_COUNT = 1e14
"""An amount below this could be parameters or tokens, written where FLOPs were meant."""
UNDETERMINED = 50.0
"""An interval for the best size that spans this factor is no answer."""
LEFT_TO_PRIORS = 3.0, 0.4
"""Nor is one that spans the first, if the log of the best size at the table's own top is as unsure
as the second: the priors then weigh as much as the runs. Real tables stay under 0.3."""
FEWEST_ALONG = 3


def examine(runs: Runs, exempt: Collection[str] = ()) -> list[str]:
    """Refuse runs that no one law describes, or return warnings. `exempt` columns may matter."""
    if len(runs) < FEWEST_JUDGED:
        return []
    trend = Trend.of(runs)
    require_one_group(trend, exempt)
    warnings = []
    if names := unused_numbers(trend, exempt):
        warnings.append(
            f"The loss also depends on {listed([repr(name) for name in names])}, which the law "
            "does not use: hold it fixed with --where, or use `scaling fit --by`."
        )
    if exempt:
        return warnings  # What is left unexplained may be theirs.
    if not trend.swept and (runs.learning_rate is not None or runs.batch_size is not None):
        trend = Trend.of(well_tuned(trend.runs))
    if len(trend.runs) < FEWEST_JUDGED:
        return warnings
    advice = warnings[0] if warnings else _LOOK
    _require_trend(trend, advice)
    if trend.swept:
        return warnings  # Mistuned runs are meant to lie off the law.
    misses, total = np.abs(trend.misses), len(trend.runs)
    if (astray := (misses > ASTRAY) | ~tame(misses)).mean() > LARGE_SHARE:
        raise NotIdentifiedError(
            f"{astray.sum():,} of {total:,} runs ({trend.runs.locate(astray)}) lie over "
            f"{ROUGH:.0%} off any one law in size and tokens, too many to discount. {advice}"
        )
    if (rough := misses > ROUGH).mean() > LARGE_SHARE and not warnings:
        warnings.append(
            f"{rough.sum():,} of {total:,} runs lie over {ROUGH:.0%} off the law. {_LOOK}"
        )
    return warnings


_LOOK = (
    "Check the loss column. If the runs differ in data, recipe or tuning, add a column that says "
    "how, or keep one kind with --where."
)


def _require_trend(trend: Trend, advice: str) -> None:
    runs, kept = trend.runs, tame(trend.misses)
    spare = int(kept.sum()) - len(trend.terms)
    # A few runs cannot tell the effect of their settings from noise.
    unsure = len(runs) < 45 and any(
        np.ptp(np.nan_to_num(c)) for c in (runs.learning_rate, runs.batch_size) if c is not None
    )
    if unsure or spare < 2 or runs.flops.max() < LEAST_SPAN * runs.flops.min():
        return
    total = float(np.var(np.log(runs.loss[kept]), ddof=1))
    left = float(np.sum(trend.misses[kept] ** 2)) / spare
    if total > 1e-20 and 1 - left / total < np.clip(12 / spare, *LEAST_EXPLAINED):
        raise NotIdentifiedError(
            f"Size and tokens explain only {max(1 - left / total, 0):.0%} of the variance in these "
            f"runs' loss, so there is no law to fit. {advice}"
        )


def require_runs(runs: Runs, scales: Sequence[str]) -> None:
    """Refuse runs that cannot show how the loss falls along these columns."""
    if list(scales) == ["parameters", "tokens"]:
        require_surface(runs.take(np.lexsort((runs.tokens, runs.parameters))))
    for name in scales:
        if (count := len(np.unique(runs[name]))) < FEWEST_ALONG:
            raise NotIdentifiedError(
                f"The runs have {count} value{'s' * (count > 1)} of {name} and a law needs "
                f"{FEWEST_ALONG}: add runs with more, or with less."
            )
    if np.ptp(runs.loss) == 0:
        raise NotIdentifiedError("Every run has the same loss: check the loss column.")


def check_budget(amount: float) -> None:
    if not 0 < amount <= 1e60:
        raise InputError(f"A budget must be a positive number, of at most 1e60, not {amount:g}.")


def check_target(runs: Runs, flops: float) -> None:
    """Refuse a compute that makes sense only as a count, or with a missing unit."""
    if not len(runs):
        return
    least = float(runs.flops.min())
    if flops < least / (3 if flops < LARGEST_COUNT else 1000):
        raise InputError(
            f"The target of {format_flops(flops)} FLOPs is far below the smallest run, "
            f"{format_flops(least)}. It is compute, in FLOPs, and not a count of parameters or "
            "tokens: write it in full, as in 1e22."
        )


def check_sizes(runs: Runs, others: Runs, what: str) -> None:
    """Refuse runs to forecast or to choose among whose sizes, beside the table's, lack a unit."""
    for name in ("parameters", "tokens") if len(runs) and len(others) else ():
        if (most := others[name].max()) < (least := runs[name].min()) / 300:
            raise InputError(
                f"The {what} have at most {most:g} {name}, and the table's at least "
                f"{format_count(least)}: write the unit, as in 7B, or put it in the header."
            )


def is_determined(sizes: Interval) -> bool:
    return sizes[1] < UNDETERMINED * sizes[0]


def doubts(runs: Runs, vague: Sequence[float], backtest: Backtest | None) -> Iterator[str]:
    """What must be said beside an answer. At the `vague` computes, the best size is left open."""
    if vague:
        # About the best of the runs that the user could afford several of.
        dear = runs.flops > np.quantile(runs.flops, 0.75)
        best = int(np.where(dear, np.inf, runs.loss).argmin())
        flops = training_flops(runs.parameters[best], runs.tokens[best])
        wanted = [
            f"{format_count(size)} parameters on {format_count(tokens_for(flops, size))} tokens"
            for size in runs.parameters[best] * np.array([1 / 4, 1 / 2, 2, 4])
        ]
        yield (
            f"These runs do not determine the best size at {format_flops(min(vague))} FLOPs. Add "
            f"runs that trade size against tokens at {format_flops(flops)} FLOPs: {listed(wanted)}."
        )
    if backtest and backtest.failed:
        yield (
            f"The backtest failed: from the smaller runs, the law missed the largest by "
            f"{backtest.error:.1%}, with {backtest.coverage:.0%} inside their intervals. "
            "The answer rests on those largest runs too, but the trend may change again."
        )
