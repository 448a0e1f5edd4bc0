"""A user's own law: a name, a formula, or a Python function."""

from __future__ import annotations

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.laws.expression import Expression, names, nodes, substitute
from scaling.laws.law import Law, Prior
from scaling.laws.notation import GREEK
from scaling.laws.published import LAWS
from scaling.laws.syntax import Formula
from scaling.plugins import load_object
from scaling.runs.places import listed
from scaling.runs.roles import Roles
from scaling.runs.table import Runs

LawSpec = str | Law | Callable[..., Any]
Blame = Callable[[str, str], InputError]
"""From a name and a message to an error that shows where the name stands."""

LETTERS = {"N": "parameters", "D": "tokens", "C": "flops"}
MOST_CONSTANTS, MOST_PARTS = 30, 2000


def parse_law(
    spec: LawSpec,
    columns: Runs | Mapping[str, Any] | Collection[str],
    pins: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> Law:
    """The law that `spec` means for a table with these columns.

    `spec` is a name in `LAWS`, a formula, `module:name`, a function or a Law. A name in a formula,
    or an argument of a function, is a column if the table has it, and otherwise a constant.
    A pinned constant keeps its place among the priors, with both bounds at its value.
    """
    table, limits = _Table(columns), dict(bounds or {})
    for name, value in (pins or {}).items():
        if not math.isfinite(value):
            raise InputError(f"{name} cannot be pinned at {value}.")
        limits[name] = value, value
    if isinstance(spec, str) and re.fullmatch(r"\s*[\w.]+:[\w.]+\s*", spec):
        spec = load_object(spec.strip())
    if isinstance(spec, str):
        spec = LAWS.get(spec.strip().lower(), spec)
    if isinstance(spec, Law):
        law = spec
    elif isinstance(spec, str):
        law = _from_text(spec, table, limits)
    elif callable(spec):
        law = _from_function(spec, table, limits)
    else:
        raise InputError(f"A law is a name, a formula or a function, not {type(spec).__name__}.")
    for name in law.inputs:
        if name not in table.numbers:
            raise InputError(f"This law needs a column {name}. {table}")
    return _limited(law, limits) if limits else law


class _Table:
    """The columns that a law may use, and every way to spell them."""

    def __init__(self, columns: Runs | Mapping[str, Any] | Collection[str]) -> None:
        aliases = columns.aliases if isinstance(columns, Runs) else {}
        given = columns.columns() if isinstance(columns, Runs) else columns
        arrays = {n: np.asarray(given[n] if isinstance(given, Mapping) else 0) for n in given}
        self.labels = {name for name, a in arrays.items() if a.dtype.kind not in "fiub"}
        self.numbers = [
            name
            for name, values in arrays.items()
            if name not in {*self.labels, "loss", "held_out"} and not np.isnan(values).all()
        ]
        known = {*self.numbers, *self.labels, "loss"}
        own = {h: role for h, role in aliases.items() if role in known} | {n: n for n in known}
        self.spellings = {re.sub(r"\W+", "_", h).strip("_"): own[h] for h in sorted(own)} | own

    def __str__(self) -> str:
        return f"The table has {listed(self.numbers, 12) or 'no column of numbers'}."


def _from_text(text: str, table: _Table, limited: Collection[str]) -> Law:
    if re.fullmatch(r"\s*[\w-]*\s*", text):
        raise InputError(
            f"There is no law named {text[:40]!r}. Choose from auto, isoflop, {listed(list(LAWS))},"
            " or give a formula such as 'E + A / parameters^alpha', or a function as module:name."
        )
    formula = Formula(text)

    def blame(name: str, message: str) -> InputError:
        return formula.mistake(formula.places[name], message)

    return _resolve(formula.expression, names(formula.expression), table, limited, blame)


def _from_function(function: Callable[..., Any], table: _Table, limited: Collection[str]) -> Law:
    title = getattr(function, "__name__", "The function")
    try:
        signature = inspect.signature(function)
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
            raise TypeError("it takes * or ** arguments")
        call = signature.bind_partial()
        call.arguments.update({name: Expression(name) for name in signature.parameters})
        expression = function(*call.args, **call.kwargs)
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{title} cannot serve as a law ({str(error).rstrip('.')}). Name each column and "
            "constant as an argument, and use only arithmetic and NumPy functions such as np.exp "
            "and np.minimum."
        ) from error
    if not isinstance(expression, Expression):
        raise InputError(f"{title} must return the loss, computed from its arguments.")
    sizes: dict[Expression, int] = {}
    for node in nodes([expression]):
        sizes[node] = 1 + sum(sizes[part] for part in node.arguments)
    if sizes[expression] > MOST_PARTS:
        raise InputError(f"Written out, {title} has over {MOST_PARTS:,} parts, too many for a law.")
    used = names(expression)
    order = sorted(used, key=[*signature.parameters, *used].index)
    return _resolve(expression, order, table, limited, lambda _, m: InputError(f"In {title}: {m}"))


def _resolve(
    expression: Expression,
    used: Collection[str],
    table: _Table,
    limited: Collection[str],
    blame: Blame,
) -> Law:
    """Tell the columns from the constants."""
    found = {name: table.spellings[name] for name in used if name in table.spellings}
    for name, column in found.items():
        if column == "loss":
            raise blame(name, f"{name} is what the law predicts, so the law cannot use it.")
        if column in table.labels:
            raise blame(name, f"{name} holds labels, not numbers. Use --by {name} to fit each.")
    # After A and B, C may well be a constant. So may D after C, if sizes are spelled out.
    spelled = any(found.get(name) in LETTERS.values() for name in used if name not in LETTERS)
    for letter, column in LETTERS.items():
        if letter not in used or letter in limited or letter in table.numbers:
            continue
        found.pop(letter, None)
        if column in table.numbers and column not in found.values():
            sure = not found or letter == "N" or (letter == "D" and not (spelled and "C" in used))
            if sure or _is_scaled(expression, letter, found):
                found[letter] = column
    constants = [name for name in used if name not in found]
    for name in constants:
        if name not in limited and (meant := _near_miss(name, table, found.values())):
            raise blame(
                name,
                f"The table has no column {name}. Did you mean {meant}? "
                "If it is a constant, give it a name less like a column's.",
            )
    if stray := _stray(expression, set(constants).difference(limited), found):
        raise blame(stray, f"{stray} is used like a column, but no column has that name. {table}")
    if not found:
        raise InputError(f"The law uses no column. {table}")
    if len(constants) > MOST_CONSTANTS:
        raise InputError(f"A law may have {MOST_CONSTANTS} constants; this has {len(constants)}.")
    renamed = substitute(expression, {name: Expression(to) for name, to in found.items()})
    return Law(renamed, dict.fromkeys(constants, Prior()))


def _is_scaled(expression: Expression, name: str, columns: Collection[str]) -> bool:
    """Whether the name is raised to a power, or logged, apart from any column."""
    scaling = np.power, np.log, np.log2, np.log10, np.sqrt
    inside = (names(node.arguments[0]) for node in nodes([expression]) if node.head in scaling)
    return any(name in part and set(part).isdisjoint(columns) for part in inside)


def _near_miss(name: str, table: _Table, used: Collection[str]) -> str | None:
    for role in Roles().of(name) if len(name) > 1 else ():  # Such as `lr`.
        if role in table.numbers and role not in used:
            return role
    if len(name) < 4 or name.rstrip("_0123456789").lower() in GREEK:
        return None
    spellings = {s.lower(): s for s, column in table.spellings.items() if column in table.numbers}
    for close in get_close_matches(name.lower(), spellings, 1, cutoff=0.75):
        # Beside `tokens`, a `tokens_0` is a constant.
        if not (name.startswith(close) and table.spellings[spellings[close]] in used):
            return spellings[close]
    return None


def _stray(expression: Expression, constants: set[str], columns: Collection[str]) -> str | None:
    """The x of x**b, b log(x) or b / x, if no runs could tell x from b: it is a missing column."""
    order = nodes([expression])
    uses = Counter(part.head for node in order for part in node.arguments)
    for node in order:
        inside = names(node)
        lone = [name for name in inside if name in constants and uses[name] == 1]
        if len(lone) < 2 or not set(inside).isdisjoint(columns):
            continue
        scaled = [name for name in lone if _is_scaled(node, name, ())]
        if scaled or node.head is np.divide:
            return max(scaled or lone[::-1], key=len)
    return None


def _limited(law: Law, limits: Mapping[str, tuple[float | None, float | None]]) -> Law:
    priors = dict(law.priors)
    for name, (low, high) in limits.items():
        if name not in priors:
            raise InputError(
                f"The law has no constant {name} to pin or bound. "
                f"Its constants are {listed(list(priors), MOST_CONSTANTS) or 'none'}."
            )
        low = priors[name].low if low is None else float(low)
        high = priors[name].high if high is None else float(high)
        if not low <= high:
            raise InputError(f"{name} cannot be at least {low:g} and at most {high:g}.")
        mean = min(max(priors[name].mean, low), high)
        priors[name] = priors[name]._replace(mean=mean, low=low, high=high)
    return Law(law.formula, priors)
