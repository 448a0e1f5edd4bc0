"""A law: its inputs, its constants with their priors, and one formula."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from scaling.laws.expression import Expression, Program, derivatives, names
from scaling.runs.table import Array


class Prior(NamedTuple):
    """What is known of a constant before the runs: a normal distribution, and hard bounds."""

    mean: float = 0.0
    spread: float = math.inf
    low: float = -math.inf
    high: float = math.inf


@dataclass(frozen=True, eq=False)
class Law:
    """Each name in the formula is a constant if it has a prior, and otherwise a column.

    Constants come as K rows, in the order of `priors`, so that one call serves many fits.
    """

    formula: Expression
    priors: Mapping[str, Prior]

    @classmethod
    def of(cls, function: Callable[..., Any], /, **priors: Prior) -> Law:
        """From a NumPy function whose arguments are its columns and its constants."""
        return cls(function(*map(Expression, signature(function).parameters)), priors)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        _, _, low, high = np.array(list(self.priors.values()), dtype=float).reshape(-1, 4).T
        return low, high

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in names(self.formula) if name not in self.priors)

    def __call__(self, constants: Array, columns: Mapping[str, Array]) -> Array:
        """The formula's values, [K, n]."""
        (value,) = self._values.bind(columns)(constants.T[:, :, None])
        return np.broadcast_to(value, (len(constants), _length(columns)))

    def linearised(self, columns: Mapping[str, Array]) -> Callable[[Array], tuple[Array, Array]]:
        """For the solver: from constants to values [K, n] and their Jacobians [K, P, n]."""
        run, length = self._slopes.bind(columns), _length(columns)

        def evaluate(constants: Array) -> tuple[Array, Array]:
            found = np.empty((len(self.priors) + 1, len(constants), length))
            for row, values in enumerate(run(constants.T[:, :, None])):
                found[row] = values
            return found[0], found[1:].transpose(1, 0, 2)

        return evaluate

    @cached_property
    def _values(self) -> Program:
        return Program([self.formula], tuple(self.priors))

    @cached_property
    def _slopes(self) -> Program:
        constants = tuple(self.priors)
        return Program([self.formula, *derivatives(self.formula, constants)], constants)


def _length(columns: Mapping[str, Array]) -> int:
    return len(next(iter(columns.values())))
