"""Formulas as data. Plain NumPy code builds one, and the chain rule gives its derivatives."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from scaling.errors import InputError

_TINY = 1e-300
"""Keeps slopes finite where a column is zero."""
_SLOPES: dict[np.ufunc, Callable[..., tuple[Any, ...]]] = {
    np.add: lambda y, a, b: (1, 1),
    np.subtract: lambda y, a, b: (1, -1),
    np.multiply: lambda y, a, b: (b, a),
    np.divide: lambda y, a, b: (1 / b, -y / b),
    np.power: lambda y, a, b: (b * (a + _TINY) ** (b - 1), y * np.log(np.maximum(a, _TINY))),
    np.negative: lambda y, a: (-1,),
    np.positive: lambda y, a: (1,),
    np.square: lambda y, a: (2 * a,),
    np.sqrt: lambda y, a: (0.5 / (y + _TINY),),
    np.exp: lambda y, a: (y,),
    np.expm1: lambda y, a: (y + 1,),
    np.log: lambda y, a: (1 / a,),
    np.log1p: lambda y, a: (1 / (1 + a),),
    np.log2: lambda y, a: (1 / math.log(2) / a,),
    np.log10: lambda y, a: (1 / math.log(10) / a,),
    np.logaddexp: lambda y, a, b: (np.exp(a - y), 1 - np.exp(a - y)),
    np.tanh: lambda y, a: (1 - y * y,),
    np.absolute: lambda y, a: (np.sign(a),),
    np.sign: lambda y, a: (0,),
    np.maximum: lambda y, a, b: (0.5 + 0.5 * np.sign(a - b), 0.5 - 0.5 * np.sign(a - b)),
    np.minimum: lambda y, a, b: (0.5 - 0.5 * np.sign(a - b), 0.5 + 0.5 * np.sign(a - b)),
}
"""Each function's slope in each of its arguments, given its value."""
_QUICK: dict[Any, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
}
_NEUTRAL: dict[np.ufunc, float] = {np.add: 0.0, np.multiply: 1.0}


class Expression(NDArrayOperatorsMixin):
    """A name, a number, or a function of other expressions."""

    __slots__ = ("arguments", "head")
    __hash__ = object.__hash__

    def __init__(self, head: str | float | np.ufunc, *arguments: Expression) -> None:
        self.head, self.arguments = head, arguments

    def __eq__(self, other: object) -> bool:
        return self is other

    def __array_ufunc__(self, function: np.ufunc, method: str, *values: Any, **options: Any) -> Any:
        options.pop("out", None)  # `a += b` makes a new expression.
        if function not in _SLOPES or method != "__call__" or options:
            known = ", ".join(each.__name__ for each in _SLOPES)
            raise InputError(f"A law cannot use {function.__name__}; it may use {known}.")
        parts = [v if isinstance(v, Expression) else Expression(float(v)) for v in values]
        if all(isinstance(part.head, float) for part in parts):
            with np.errstate(all="ignore"):
                return Expression(float(function(*(part.head for part in parts))))
        rest = [part for part in parts if part.head != _NEUTRAL.get(function)]
        return rest[0] if len(rest) < len(parts) else Expression(function, *parts)


def nodes(roots: Iterable[Expression]) -> list[Expression]:
    """Every part of the expressions, each after its arguments."""
    found: dict[Expression, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            found[node] = None
        elif node not in found:
            stack += [(node, True), *((part, False) for part in reversed(node.arguments))]
    return list(found)


def names(expression: Expression) -> tuple[str, ...]:
    """In the order in which they first appear."""
    return tuple(dict.fromkeys(n.head for n in nodes([expression]) if isinstance(n.head, str)))


def substitute(expression: Expression, values: Mapping[str, Expression | float]) -> Expression:
    """With some names replaced by numbers or by other expressions."""
    return _rebuild(expression, values, lambda function, *parts: function(*parts))


def quickened(expression: Expression, late: Collection[str]) -> Expression:
    """The same values, with x**b as exp(b ln x) where only b is `late`: ln x is then taken once."""
    powers: dict[Expression, tuple[Expression, Expression]] = {}

    def build(function: np.ufunc, *parts: Expression) -> Any:
        first, last = parts[0], parts[-1]
        if function is np.power and depends(last, late) and not depends(first, late):
            log = np.log(first + _TINY)
            powers[power := np.exp(last * log)] = last, log
            return power
        if function is np.divide and last in powers:
            return first * np.exp(powers[last][0] * -powers[last][1])
        if function is np.log and first.head is np.exp:
            return first.arguments[0]
        return function(*parts)

    return _rebuild(expression, {}, build)


def depends(expression: Expression, on: Collection[str]) -> bool:
    return any(name in on for name in names(expression))


def factors(expression: Expression) -> set[str]:
    """The names that multiply or divide the whole expression, each to some power."""
    head, parts = expression.head, expression.arguments
    if head in (np.multiply, np.divide, np.negative, np.sqrt, np.square, np.power):
        return set[str]().union(*map(factors, parts[:1] if head is np.power else parts))
    return {head} if isinstance(head, str) else set()


def _rebuild(root: Expression, values: Mapping[str, Any], build: Callable[..., Any]) -> Expression:
    new: dict[Expression, Expression] = {}
    for node in nodes([root]):
        if isinstance(node.head, np.ufunc):
            new[node] = build(node.head, *(new[part] for part in node.arguments))
        else:
            value = values.get(node.head, node) if isinstance(node.head, str) else node
            new[node] = value if isinstance(value, Expression) else Expression(float(value))
    return new[root]


def derivatives(expression: Expression, wanted: Sequence[str]) -> list[Expression]:
    """In reverse mode, so that all of them together cost a few evaluations of the formula."""
    order, moving = nodes([expression]), set[Expression]()
    for node in order:
        if node.head in wanted or moving.intersection(node.arguments):
            moving.add(node)
    slopes, totals = {expression: Expression(1.0)}, dict.fromkeys(wanted, Expression(0.0))
    for node in reversed(order):
        if node in moving and isinstance(node.head, str):
            totals[node.head] = totals[node.head] + slopes[node]
        elif node in moving and isinstance(node.head, np.ufunc):
            own = _SLOPES[node.head](node, *node.arguments)
            for part, slope in zip(node.arguments, own, strict=True):
                if part in moving:
                    slopes[part] = slopes.get(part, 0.0) + slopes[node] * slope
    return list(totals.values())


class Program:
    """Expressions as a list of NumPy calls. Equal parts are computed once."""

    def __init__(self, outputs: Sequence[Expression], late: Sequence[str]) -> None:
        slots: dict[tuple[Any, ...], int] = {}
        place: dict[Expression, int] = {}
        self._names: dict[str, int] = {}
        self._blank: list[Any] = []
        self._steps: tuple[list[Any], list[Any]] = [], []
        is_late: list[bool] = []
        for node in nodes(outputs):
            head, sources = node.head, [place[part] for part in node.arguments]
            place[node] = slot = slots.setdefault((head, *sources), len(slots))
            if slot < len(is_late):
                continue
            is_late.append(head in late or any(is_late[source] for source in sources))
            self._blank.append(head if isinstance(head, float) else None)
            if isinstance(head, str):
                self._names[head] = slot
            elif isinstance(head, np.ufunc):
                second = sources[1] if len(sources) > 1 else None
                self._steps[is_late[-1]].append((slot, _QUICK.get(head, head), sources[0], second))
        self._outputs, self._late = [place[output] for output in outputs], late

    def bind(self, columns: Mapping[str, Any]) -> Callable[[Iterable[Any]], list[Any]]:
        """A function of the `late` values. What depends only on the columns is computed now."""
        early = list(self._blank)
        for name, slot in self._names.items():
            early[slot] = None if name in self._late else columns[name]
        _run(self._steps[0], early)
        targets = [self._names.get(name) for name in self._late]

        def finish(given: Iterable[Any]) -> list[Any]:
            values = list(early)
            for target, value in zip(targets, given, strict=True):
                if target is not None:
                    values[target] = value
            _run(self._steps[1], values)
            return [values[slot] for slot in self._outputs]

        return finish


def _run(steps: list[Any], values: list[Any]) -> None:
    with np.errstate(all="ignore"):
        for slot, function, first, second in steps:
            if second is None:
                values[slot] = function(values[first])
            else:
                values[slot] = function(values[first], values[second])
