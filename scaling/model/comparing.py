"""Recipes against a baseline, at scale: the one call, and its one result."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError, NotIdentifiedError
from scaling.model.checks import check_budget, check_target
from scaling.model.groups import split_by
from scaling.model.held_out import HeldOut, score_held_out
from scaling.model.intake import explaining, read_table
from scaling.model.method import Method
from scaling.model.pair import Comparison, Crossing, Pair
from scaling.model.summary import default_targets
from scaling.model.threads import one_thread
from scaling.model.words import reading_json
from scaling.plugins import Shown
from scaling.runs.load import load_runs
from scaling.runs.places import listed
from scaling.runs.table import Runs, as_labels
from scaling.runs.where import Conditions
from scaling.units import format_flops, parse_number

MOST_GROUPS, MOST_TARGETS = 100, 100
USUAL_BASELINE = re.compile(r"base(line)?|control|reference|default", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Recipes(Shown):
    """Each group fitted together with the baseline, so that the misfit they share cancels."""

    by: str
    baseline: str
    targets: tuple[float, ...]
    table: Runs = field(repr=False)
    """Every run that was read."""
    pairs: Mapping[str, Pair] = field(repr=False)
    tests: Mapping[str, Runs] = field(repr=False)
    """Each group's rows with `split=test`."""
    refused: Mapping[str, str]
    """Why each of the other groups is not compared."""

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return self.at(self.targets)

    @one_thread
    def at(self, flops: ArrayLike) -> list[Comparison]:
        """Every group's comparison at each of these computes."""
        amounts = _checked(self.table, flops)
        return [each for pair in self.pairs.values() for each in pair.at(amounts)]

    @property
    def span(self) -> tuple[float, float]:
        """The computes of the runs and the targets, between which crossings are sought."""
        ends = [self.table.flops.min(), self.table.flops.max(), *self.targets]
        return float(min(ends)), float(max(ends))

    @cached_property
    @one_thread
    def crossings(self) -> list[Crossing]:
        return [found for pair in self.pairs.values() if (found := pair.crossing(*self.span))]

    @cached_property
    def held_out(self) -> HeldOut | None:
        """The record of the forecasts of the rows with `split=test`."""
        sides = [(pair, 1, group) for group, pair in self.pairs.items()]
        sides.append((sides[0][0], 0, self.baseline))
        return score_held_out(
            (test, pair.forecast(side, test))
            for pair, side, group in sides
            if len(test := self.tests[group])
        )

    @property
    def runs(self) -> dict[str, int]:
        """How many runs of each recipe were fitted."""
        first = next(iter(self.pairs.values()))
        counts = {group: len(pair.runs[1]) for group, pair in self.pairs.items()}
        return {self.baseline: len(first.runs[0]), **counts}

    @property
    def warnings(self) -> list[str]:
        found = [*self.table.warnings, *(text for p in self.pairs.values() for text in _doubts(p))]
        found += [f"{group!r} is not compared. {why}" for group, why in self.refused.items()]
        return list(dict.fromkeys(found))

    def to_json(self) -> dict[str, Any]:
        """What `scaling compare --json` prints. An infinite value is None."""
        return {
            "by": self.by,
            "baseline": self.baseline,
            "runs": self.runs,
            **reading_json(self.table, self.warnings),
            "comparisons": [_finite(asdict(each)) for each in self.comparisons],
            "crossings": [_finite(asdict(each)) for each in self.crossings],
            "held_out": self.held_out and asdict(self.held_out),
        }


@one_thread
def compare(
    data: Any,
    by: str,
    *,
    baseline: str | float | None = None,
    at: ArrayLike = (),
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
) -> Recipes:
    """Compare each value of the column `by` with the baseline, at each compute in `at`.

    The baseline is by default a value such as "baseline" or "control", or else the first.
    """
    table = load_runs(data, columns, where=where, checkpoints=checkpoints, need_sizes=False)
    table, groups = _grouped(table, by)
    name = _baseline(table, by, list(groups), baseline)
    targets = _checked(table, at) or default_targets(table.flops.max())
    bare = replace(table, set_aside={}, set_aside_at={}, warnings=())
    warnings, tests, pairs, refused = [*table.warnings], {}, {}, {}

    def fitted(group: str) -> Runs:
        own = bare.take(groups[group])
        if own.held_out is not None and own.held_out.all() and not table["held_out"].all():
            raise NotIdentifiedError("All its runs are held out.")
        runs, tests[group], _ = read_table(
            own, checkpoints="all", pool=pool, method=Method(), need_sizes=False
        )
        warnings.extend(f"{group!r}: {text}" for text in runs.warnings)
        return runs

    with explaining(table):
        try:
            reference = fitted(name)
        except NotIdentifiedError as error:
            raise NotIdentifiedError(f"{name!r} cannot be the baseline. {error}") from None
        for group in (group for group in groups if group != name):
            try:
                pairs[group] = Pair(group, reference, fitted(group))
            except NotIdentifiedError as error:
                refused[group] = str(error)
        if not pairs:
            group, why = next(iter(refused.items()))
            raise NotIdentifiedError(f"{group!r} cannot be compared with {name!r}. {why}")
    table = replace(table, warnings=tuple(warnings))
    return Recipes(by, name, tuple(targets), table, pairs, tests, refused)


def _grouped(table: Runs, by: str) -> tuple[Runs, dict[str, Any]]:
    """The rows that can be compared, and those of each group."""
    if not (table.flops > 0).any():
        raise NotIdentifiedError(
            "Recipes are compared at equal compute, so the table needs flops, or parameters and "
            "tokens. Name them with --column ROLE=NAME."
        )
    table = table.without(~(table.flops > 0), "no size")
    if by in table:
        table = table.without(as_labels(table[by]) == "", f"no {by}")
    groups = split_by(table, by)
    if len(groups) < 2:
        raise NotIdentifiedError(
            f"A comparison needs two values of {by!r}, and the runs have "
            f"{f'only {next(iter(groups))!r}' if groups else 'none'}."
        )
    if len(groups) > MOST_GROUPS:
        raise InputError(
            f"{by!r} has {len(groups):,} values, and at most {MOST_GROUPS} are compared at a "
            "time: choose the column that names the recipe, or keep some with --where."
        )
    return table, groups


def _baseline(table: Runs, by: str, groups: list[str], wanted: str | float | None) -> str:
    if wanted is None:
        return next(filter(USUAL_BASELINE.fullmatch, groups), str(as_labels(table[by][:1])[0]))
    text = str(wanted).strip()
    if text in groups:
        return text
    number = {"true": 1.0, "false": 0.0}.get(text.lower(), parse_number(text))
    alike = [
        group
        for group in groups
        if group.casefold() == text.casefold()
        or (number is not None and parse_number(group) == number)
    ]
    if len(alike) != 1:
        known = listed([repr(group[:40]) for group in groups], 12)
        raise InputError(f"No run has {by} = {text!r} to be the baseline; the values are {known}.")
    return alike[0]


def _checked(table: Runs, flops: ArrayLike) -> list[float]:
    amounts: list[float] = np.asarray(flops, dtype=float).ravel().tolist()
    if len(amounts) > MOST_TARGETS:
        raise InputError(f"Recipes are compared at up to {MOST_TARGETS} computes at a time.")
    for amount in amounts:
        check_budget(amount)
        check_target(table, amount)
    return amounts


def _doubts(pair: Pair) -> Iterator[str]:
    baseline, own = (runs.flops for runs in pair.runs)
    if pair.ladder:
        yield (
            "Size moves in step with compute in these runs, so each recipe is scaled as its runs "
            "were, and not at its best size."
        )
    if abs(math.log(pair.overhead)) > 0.01:
        yield (
            f"{pair.group!r} logs {pair.overhead:.3g} times the baseline's FLOPs for the same size "
            "and tokens, and is charged for that."
        )
    if own.min() > 3 * baseline.max() or baseline.min() > 3 * own.max():
        yield (
            f"{pair.group!r} and the baseline have no runs of like compute, so little misfit "
            f"cancels: add a run of the baseline near {format_flops(np.median(own))} FLOPs."
        )
    for reason, place in pair.model.runs.set_aside_at.items():
        yield f"Set aside as {reason}: {place}."


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_finite, value))
    return None if value == math.inf else value
