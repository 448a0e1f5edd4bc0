"""Columns that explain the loss although no law uses them: groups of runs, and unused settings."""

import re
import shlex
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scaling.errors import InputError, NotIdentifiedError
from scaling.model.trend import Codes, Trend
from scaling.runs.places import listed
from scaling.runs.table import Array, Runs, as_labels, is_label

MIXED = 0.5
"""Groups are mixed if size and tokens leave this share of a run's membership open."""
LEAST_MIXED, LEAST_APART = (0.002, 0.6), (0.006, 2.0)
"""The least effect that counts, as a share of the loss and as a multiple of the scatter. Groups
that lie apart need more, as the trend's own error can pass for a step between them: no cut of a
real table by size, tokens, compute or their ratio came to twice the scatter."""
LEAST_OF_NUMBER = 0.004, 1.3
ONE_VALUE = 0.1
"""A group whose logs of some quantity lie this close has one value of it."""
MOST_CODES = 12

PASSED_OVER = re.compile(
    r"seed|\b(rep|repeat|replica|replicate|repetition|trial|attempt|round|rng|"
    r"best|optimal|outlier|diverged|frontier|pareto)\b"
)
"""Repeats, and verdicts on a run's loss."""
OUTCOMES = re.compile(
    r"loss|ppl|perplex|bpb|bpc|nll|entropy|accura|score|error|metric|reward|throughput|memory|"
    r"time|duration|elapsed|grad.*norm|flop|\b(acc|err|ce|xent|f1|em|bleu|val|valid|validation|"
    r"eval|test|norm|mfu|sec|secs|seconds|minutes|hours|cost|rank|std|stderr|residual)\b"
)
CODES = re.compile(r"\b(id|idx|index|code|version|variant|type|group|arm|year)\b")


def split_by(runs: Runs, name: str) -> dict[str, NDArray[np.intp]]:
    """The rows that hold each value of a column."""
    if name not in runs:
        names = listed([repr(known) for known in (*runs.extra, *runs.aliases)] or ["none"], 12)
        raise InputError(f"There is no column {name!r} to group by; the table has {names}.")
    values, codes = _encode(runs[name])
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    return dict(zip(values, rows, strict=False))


def require_one_group(trend: Trend, exempt: Collection[str]) -> None:
    """Refuse runs whose labels explain a difference in loss."""
    found = [
        (-round(effect, 4), len(values), name, values)
        for name, column in _columns(trend.runs, exempt)
        if _is_group(trend.runs, name)
        for values, codes in [_encode(column)]
        if (effect := _effect(trend, codes, any(map(str.isdigit, values[-1]))))
    ]
    if not found:
        return
    (effect, _, name, values), *others = sorted(found)
    shown = listed([repr(value[:40]) for value in values])
    also = f" So do they by {listed([repr(other[2]) for other in others])}." if others else ""
    column = shlex.quote(name)
    kept = shlex.quote(f"{name}={next(filter(None, values))}")
    raise NotIdentifiedError(
        f"The runs differ in loss by {name!r} ({shown}), by about {-2 * effect:.1%} at the same "
        f"size and tokens, so one law cannot describe them.{also} Fit each with `scaling fit --by "
        f"{column}`, rank them with `scaling compare --by {column}`, keep one with --where {kept}, "
        f"or insist with --pool {column}."
    )


def unused_numbers(trend: Trend, exempt: Collection[str]) -> list[str]:
    """The numeric columns that explain what size and tokens leave, the strongest first."""
    found = []
    for name, column in _columns(trend.runs, exempt):
        if _is_group(trend.runs, name) or OUTCOMES.search(_words(name)) or name == "steps":
            continue
        known = column[np.isfinite(column)]
        if len(known) < len(column) / 2 or not np.ptp(known):
            continue
        filled = np.where(np.isfinite(column), column, np.median(known))
        values = np.log(filled) if known.min() > 0 else filled / np.abs(known).max()
        # Another metric is new in every run, and moves with scale as the loss does.
        measured = len(np.unique(known)) > 0.8 * len(known) and (known % 1).any()
        if trend.freedom(values) < (0.5 if measured else 0.05) or _restates_loss(trend, values):
            continue
        if effect := trend.gain_of_number(values).counted(*LEAST_OF_NUMBER):
            found.append((-effect, name))
    return [name for _, name in sorted(found)]


def _columns(runs: Runs, exempt: Collection[str]) -> Iterator[tuple[str, NDArray[Any]]]:
    for name, column in runs.extra.items():
        varies = (column != column[0]).any()
        if varies and name not in exempt and not PASSED_OVER.search(_words(name)):
            yield name, column


def _words(name: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def _encode(column: NDArray[Any]) -> tuple[list[str], Codes]:
    """The distinct values as text, in order, and each row's place among them."""
    cells = as_labels(column).tolist()
    values = sorted(set(cells)) if is_label(column) else as_labels(np.unique(column)).tolist()
    places = {value: place for place, value in enumerate(values)}
    return list(places), np.array([places[cell] for cell in cells], dtype=np.intp)


def _is_group(runs: Runs, name: str) -> bool:
    """Whether a column holds labels, or codes that measure nothing, as 0 and 1 or years do."""
    column = runs.extra[name]
    if is_label(column) or name in runs.aliases.values():  # The reader knows it for a count.
        return is_label(column)
    values = np.unique(column[np.isfinite(column)])
    if not 0 < len(values) <= MOST_CODES or (values % 1).any() or OUTCOMES.search(_words(name)):
        return False
    return bool(np.ptp(values) <= len(values) or CODES.search(_words(name)))


def _effect(trend: Trend, codes: Codes, numbered: bool) -> float:
    """How far the groups stray from one trend, or 0 if that is too little to tell or to matter."""
    counts = np.bincount(codes)
    if (counts > 1).sum() < 2 or _restates(trend, codes, numbered or len(counts) > 2):
        return 0.0
    largest = np.argsort(-counts, kind="stable")[:MOST_CODES]
    mixed = np.average(
        [trend.freedom(1.0 * (codes == code)) for code in largest], None, counts[largest]
    )
    least, multiple = LEAST_MIXED if mixed > MIXED else LEAST_APART
    multiple *= max(
        1.0, 30 / len(codes)
    )  # A short table bears only a stiff trend, which errs more.
    return max(
        trend.gain_of_groups(codes, slopes=False).counted(least, multiple),
        # Free slopes also chase the few runs that stray at a table's edge.
        trend.gain_of_groups(codes, slopes=True).counted(least, max(multiple, 1.0)),
    )


def _restates(trend: Trend, codes: Codes, with_settings: bool) -> bool:
    """Whether each group is one size, budget or the like, which tells the fit nothing new."""
    runs, (x, y) = trend.runs, trend.logs
    z = np.log(runs.loss)
    if np.var(z - (np.bincount(codes, z) / np.bincount(codes))[codes]) < 0.1 * trend.spread**2:
        return True  # Bands of the loss itself, such as a plot's colours.
    known = [runs.flops, runs.budget, runs.d_model, runs.num_layers]
    known += [runs.learning_rate, runs.batch_size] if with_settings else []
    for logs in x, y, y - x, *(np.log(c) for c in known if c is not None and (c > 0).all()):
        low, high = np.full((2, codes.max() + 1), [[np.inf], [-np.inf]])
        np.minimum.at(low, codes, logs)
        np.maximum.at(high, codes, logs)
        if (high - low).max() < ONE_VALUE < np.ptp(logs):
            return True
    return False


def _restates_loss(trend: Trend, values: Array) -> bool:
    """Whether the column ranks the runs as the loss does, or the other way round."""
    ranks = np.array([np.sort(each).searchsorted(each) for each in (values, trend.runs.loss)])
    return bool(np.ptp(trend.runs.loss) == 0 or abs(np.corrcoef(ranks)[0, 1]) > 0.95)
