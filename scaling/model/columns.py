"""Which of a table's columns the law uses, and as what."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.model.groups import CODES, OUTCOMES, PASSED_OVER
from scaling.runs.places import listed
from scaling.runs.roles import Roles, words
from scaling.runs.table import SIZES, Array, Mask, Runs, is_label

BOTH = {"size": "parameters", "tokens": "tokens"}
MOST_INPUTS, MOST_LABELS = 24, 64
"""Each input, and each value of a label, adds constants to the law."""
MODIFIED = {"unique_tokens": "epochs", "experts": "experts"}
"""The columns that have a term of their own, and its name."""
DATA = re.compile(
    r"\b(examples?|samples?|char(acter)?s|bytes|words|images|frames|documents|docs|sequences|"
    r"pairs|episodes|demonstrations|data|dataset|steps?|iter(ation)?s?)\b(?!.*\bper\b)"
)
FIRST_SPAN, SECOND_SPAN = 8.0, 30.0
"""A column of unknown meaning is a scale if loss falls all along it, over this factor."""


@dataclass(frozen=True)
class Chosen:
    scales: dict[str, str] = field(default_factory=BOTH.copy)
    """The column behind each of the law's scales."""
    modified: tuple[str, ...] = ()
    free: tuple[str, ...] = ()
    """Numbers of which nothing is known."""


def own_name(table: Runs, name: str) -> str:
    """The column that a user means by a header, or by any usual word for a role, such as `N`."""
    if name in table.columns():
        return name
    roles = (role for role in Roles().of(name) if role in table or role in MODIFIED)
    return table.aliases.get(name) or next(roles, name)


def own_names(table: Runs, inputs: Sequence[str]) -> list[str]:
    """The table's names for the inputs that a user asked for, which must be usable."""
    known = table.columns()
    names = [own_name(table, name) for name in inputs]
    for given, name in zip(inputs, names, strict=True):
        if name == "loss":
            raise InputError(f"{given!r} is the loss, so it cannot be an input.")
        if name not in known or not _stated(known[name]).any():
            others = [repr(n) for n, c in known.items() if n != "loss" and _stated(c).any()]
            raise InputError(f"There is no column {given!r}; the table has {listed(others, 12)}.")
        if is_label(known[name]) and len(set(known[name].tolist())) > MOST_LABELS:
            raise InputError(
                f"{given!r} has more than {MOST_LABELS} labels, too many for an input."
            )
    return list(dict.fromkeys(names))


def choose(table: Runs, named: Sequence[str] = (), settings: Collection[str] = ()) -> Chosen:
    """Give a part to each named column, or else to those that matter. `settings` have theirs."""
    sizes = [name for name in SIZES if (name in named if named else (table[name] > 0).all())]
    if named:
        others = [name for name in named if name not in SIZES]
    else:
        others = [name for name in (*MODIFIED, "vocab_size") if name in table]
        others += [] if len(sizes) > 1 else _candidates(table, settings)
    if len(others) > MOST_INPUTS:
        raise InputError(
            f"{len(others)} columns could be inputs, and a law takes at most {MOST_INPUTS}. "
            "Name those that matter with --input."
        )
    modified = [name for name in others if _modifies(table, name, len(sizes) > 1)]
    free = [
        name
        for name in dict.fromkeys(others)
        if name not in (*modified, *settings) and (name not in MODIFIED or len(sizes) < 2)
        if not is_label(table[name]) and len(np.unique(table[name][_stated(table[name])])) > 1
    ]
    if partial := [name for name in sizes if not (table[name] > 0).all()]:
        raise InputError(f"The law needs a positive {partial[0]!r} for every run.")
    if len(sizes) > 1:
        return Chosen(BOTH, tuple(modified), tuple(free))
    scales = {{"parameters": "size", "flops": "compute"}.get(name, name): name for name in sizes}
    for part in () if "compute" in scales else ("tokens", "size"):
        if part not in scales and (name := _stand_in(table, free, list(scales.values()), part)):
            scales[part] = name
            free.remove(name)
    if "size" not in scales and "experts" in modified:
        modified, free = [], [*free, "experts"]
    if not (scales or free or any(name in (named or table) for name in settings)):
        raise NotIdentifiedError(
            "No column says how large each run is. Give parameters, tokens or flops, or name "
            "numbers that vary with --input."
        )
    return Chosen(dict(sorted(scales.items())), tuple(modified), tuple(free))


def _stated(column: Array) -> Mask:
    return np.asarray(column != "" if is_label(column) else np.isfinite(column))


def _modifies(table: Runs, name: str, sized: bool) -> bool:
    if name not in MODIFIED or is_label(table[name]):
        return False
    if name == "experts":
        return len(np.unique(np.nan_to_num(table[name], nan=1))) > 1
    return sized and bool((table[name] < 0.99 * table.tokens).any())


def _candidates(table: Runs, settings: Collection[str]) -> list[str]:
    """The numbers that were chosen for each run, as opposed to measured, derived or arbitrary."""
    found = []
    for name, column in {"seq_len": table.seq_len, **table.extra}.items():
        if column is None or is_label(column) or name in (*settings, *MODIFIED, "vocab_size"):
            continue
        text, distinct = words(name), np.unique(column)
        if name in table.aliases.values() and name != "seq_len":
            continue
        if Roles().of(name).keys() & {"loss", "run", "split", "status", "seconds", *SIZES}:
            continue
        logged = re.sub(r"^(log\d*|ln) flops?$", "", text)
        if any(kind.search(logged) for kind in (PASSED_OVER, CODES, OUTCOMES)) or "unnamed" in text:
            continue
        if not np.isfinite(column).all() or len(distinct) < 2:
            continue
        if len(distinct) > 0.8 * len(column) and not DATA.search(text) and logged:
            counter = len(column) > 4 and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
            ranks = np.argsort(np.argsort([column, table.loss]))
            narrow = not 0 < FIRST_SPAN * distinct[0] <= distinct[-1]
            if counter or (narrow and abs(np.min(np.corrcoef(ranks))) > 0.9):
                continue
        found.append(name)
    return found


def _stand_in(table: Runs, free: Sequence[str], scales: Sequence[str], part: str) -> str | None:
    """The number that best plays a missing scale: by its name, or by how the loss follows it."""
    if not all((table[name] > 0).all() for name in scales):
        return None
    logs = {name: np.log(table[name]) for name in (*scales, *free) if (table[name] > 0).all()}
    rivals = [name for name in free if name in logs and name not in ("vocab_size", "seq_len")]
    rivals.sort(key=lambda name: -np.ptp(logs[name]))
    # Data alone may start at none, for a model that was trained before.
    alone = [name for name in free if not scales and (table[name] >= 0).all()]
    if part == "tokens" and (known := [n for n in (*rivals, *alone) if DATA.search(words(n))]):
        return known[0]
    for name in rivals:
        own = logs[name] - logs[name].mean()
        span = np.log(SECOND_SPAN if scales else FIRST_SPAN)
        if np.ptp(own) >= span and len(np.unique(own)) > 3 and table[name].max() > 1:
            rest = [column for other, column in logs.items() if other != name]
            basis = np.column_stack([own, own**2 / 2, np.ones(len(own)), *rest])
            slope, curve = np.linalg.lstsq(basis, table.loss)[0][:2]
            if slope < 0 and slope + curve * own.min() / 2 < 0 > slope + curve * own.max() / 2:
                return name
    return None
