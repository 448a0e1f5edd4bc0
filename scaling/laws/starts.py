"""Starting values for any formula, read from its structure and from the runs.

Each start picks a run and works down the formula from that run's loss: a sum shares its target
among its terms, an exponent is drawn, and a factor takes whatever value then meets the target.
So a constant starts near 480 or 1e14 if the columns call for it, whatever their units.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from scaling.laws.expression import Expression, factors, nodes
from scaling.laws.law import Law
from scaling.runs.table import Array

EXPONENTS = 0.05, 1.5
"""The sizes of exponents in published laws."""
RATIOS = 0.03, 5.0
"""Of two terms that both matter, and of a function's argument to 1."""
CONTRARY = 0.25
"""The share of draws against the sign that a formula's author probably meant."""

_INVERSES: dict[Any, Callable[[Array], Array]] = {
    np.negative: np.negative,
    np.positive: np.positive,
    np.absolute: np.positive,
    np.square: np.sqrt,
    np.sqrt: np.square,
    np.exp: np.log,
    np.expm1: np.log1p,
    np.log: np.exp,
    np.log1p: np.expm1,
    np.log2: np.exp2,
    np.log10: lambda y: 10**y,
    np.tanh: np.arctanh,
}


def draw_starts(
    law: Law, columns: Mapping[str, Array], loss: Array, count: int, rng: np.random.Generator
) -> Array:
    """Rows of constants within their bounds, at which the formula is of the loss's size."""
    rows = rng.integers(len(loss), size=count)
    draft = _Draft(law, {name: columns[name][rows] for name in law.inputs}, count, rng)
    with np.errstate(all="ignore"):
        draft.aim(law.formula, loss[rows])
    return np.column_stack([draft.known[name] for name in law.priors])


class _Draft:
    """Many starts in the making. `known` holds the columns, and the constants chosen so far."""

    def __init__(
        self, law: Law, known: dict[str, Array], count: int, rng: np.random.Generator
    ) -> None:
        self.law, self.known, self.count, self.rng = law, known, count, rng
        self.values: dict[Expression, Any] = {}
        self.names: dict[Expression, set[str]] = {}
        for node in nodes([law.formula]):
            own = {node.head} if isinstance(node.head, str) else set()
            self.names[node] = own.union(*(self.names[part] for part in node.arguments))

    def aim(self, node: Expression, target: Array | None) -> Any:
        """Choose the node's open constants to bring it near the target, and give its value."""
        if node not in self.values:
            head = node.head
            if isinstance(head, np.ufunc):
                if self._is_open(node):
                    self._share(head, node.arguments, target)
                self.values[node] = head(*(self.aim(part, None) for part in node.arguments))
            elif isinstance(head, str):
                if head not in self.known:
                    self.known[head] = self._choose(head, target)
                self.values[node] = self.known[head]
            else:
                self.values[node] = head
        return self.values[node]

    def _choose(self, name: str, target: Array | None) -> Array:
        *_, low, high = self.law.priors[name]
        value = self._or_any(target)
        if math.isfinite(high - low):
            inside = self.rng.uniform(low, high, self.count)
        else:
            inside = low + np.abs(value) if math.isfinite(low) else high - np.abs(value)
        return np.where((low < value) & (value < high), value, inside)

    def _share(self, head: np.ufunc, parts: tuple[Expression, ...], target: Array | None) -> None:
        if len(parts) == 1:
            inner = None if target is None or head not in _INVERSES else _INVERSES[head](target)
            if head in (np.exp, np.expm1, np.tanh):
                inner = self._or_any(inner, contrary=0.5)
            self.aim(parts[0], inner)
            return
        if head is np.power:
            self._share_power(*parts, target=target)
            return
        # The part that can better take up the slack goes last.
        swapped = self._slack(parts[0]) > self._slack(parts[1])
        first, last = parts[::-1] if swapped else parts
        if head in (np.multiply, np.divide):
            if target is None and factors(last) <= self.known.keys():
                return  # As in N × (1 − exp(−x / k)): no constant is there to set the size.
            value, goal = self.aim(first, None), self._or_any(target, contrary=0.1)
            quotient = goal * value if swapped else value / goal
            self.aim(last, goal / value if head is np.multiply else quotient)
        elif target is None:
            self.aim(last, self.aim(first, None) * self._draw(RATIOS, 0.1))
        elif head in (np.add, np.subtract):
            sign = 1 if head is np.add else -1
            signs = (sign, 1) if swapped else (1, sign)
            value = self.aim(first, target * self._draw((0.1, 1), CONTRARY / 2))
            rest = (target - signs[0] * value) * signs[1]
            if not self._slack(first) and self.names[first]:  # The sum's own size may be free.
                beside = value * self._draw(RATIOS, 0.1)
                rest = np.where(self.rng.random(self.count) < 0.5, rest, beside)
            self.aim(last, rest)
        else:
            self.aim(first, target)
            self.aim(last, target)

    def _share_power(self, *parts: Expression, target: Array | None) -> None:
        base, exponent = parts
        varies = [not self.names[part].isdisjoint(self.law.inputs) for part in parts]
        if varies[0] or not (varies[1] or not self.names[base]):
            power = self.aim(exponent, self._draw(EXPONENTS, CONTRARY))
            self.aim(base, None if target is None else np.abs(target) ** np.reciprocal(power))
            return
        log = self._or_any(None if target is None else np.log(target), contrary=0.5)
        if self._is_open(base):
            self.aim(base, np.exp(log / self.aim(exponent, None)))
        else:
            self.aim(exponent, log / np.log(self.aim(base, None)))

    def _is_open(self, node: Expression) -> bool:
        return not self.names[node] <= self.known.keys()

    def _slack(self, node: Expression) -> float:
        """1 for an open constant, less for one inside functions, 0 if none sets the node's size."""
        if node in self.values or not self._is_open(node):
            return 0
        parts = node.arguments
        if node.head is np.power and self.names[parts[0]]:
            parts = parts[:1]
        return 0.9 * max(map(self._slack, parts)) if parts else 1

    def _draw(self, sizes: tuple[float, float], contrary: float) -> Array:
        size, side = self.rng.random((2, self.count))
        return np.asarray(np.copysign(sizes[0] * (sizes[1] / sizes[0]) ** size, side - contrary))

    def _or_any(self, target: Array | None, contrary: float = CONTRARY) -> Array:
        if target is None:
            return self._draw(RATIOS, contrary)
        usable = np.isfinite(target) & (target != 0)
        return target if usable.all() else np.where(usable, target, self._draw(RATIOS, contrary))
