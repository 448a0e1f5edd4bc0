"""A user's function `(parameters, tokens, ...) -> loss` as a surface."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from numpy.random import Generator

from scaling.errors import InputError
from scaling.runs.table import SETTINGS
from scaling.space import Choices, Range, Space
from simulator.worlds.base import Offer
from simulator.worlds.own import value_at
from simulator.worlds.point import Point, Values
from simulator.worlds.responses import Responsive, big_run, draw_responses
from simulator.worlds.surface import Surface

STEPS, ZOOMS = 9, 5
"""A line search tries so many values, then so many times again around the best of them."""
ROUNDS = 3
"""Of tuning several settings in turn, since the best of one may depend on another."""
RESPONSES = {
    "d_model": "aspect",
    "num_layers": "aspect",
    "num_heads": "head_dim",
    "batch_size": "batch",
    "learning_rate": "rate",
}


def is_loss_function(found: Any) -> bool:
    """Whether it needs two arguments or more. What makes a world from a seed needs one."""
    return callable(found) and sum(p.default is p.empty for p in _arguments(found)) >= 2


def named_settings(function: Callable[..., Any]) -> list[str]:
    """The arguments after the size and the tokens."""
    return [argument.name for argument in _arguments(function)[2:]]


def function_surface(function: Callable[..., Any], offer: Offer, rng: Generator) -> Surface:
    """The function, with a drawn response to each usual setting that it does not name."""
    base, big = Function(function, offer.space), big_run(offer, rng)
    base.try_out(big)
    own = {RESPONSES.get(name) for name in base.names}
    drawn = draw_responses(rng, offer.space, big)
    return Responsive(base, {name: response for name, response in drawn.items() if name not in own})


class Function(Surface):
    """Its first two arguments are the size and the tokens. The others are settings, by name."""

    def __init__(self, function: Callable[..., Any], space: Space) -> None:
        self._function, self._space = function, space
        self._takes_arrays = True
        self.names = []
        for argument in _arguments(function)[2:]:
            if argument.name in (*SETTINGS, *space.settings):
                self.names.append(argument.name)
            elif argument.default is argument.empty:
                raise InputError(
                    f"The loss function takes {argument.name}, which is no setting of the world. "
                    f"Add it to `space`, or use {', '.join(SETTINGS)}."
                )

    def try_out(self, big: Point) -> None:
        """Find whether the function takes arrays, and that it gives losses."""
        two = big._replace(size=np.full(2, big.size), tokens=np.full(2, big.tokens))
        try:
            loss = self.loss(two)
        except (TypeError, ValueError):
            self._takes_arrays = False
            loss = self.loss(two)
        if not np.isfinite(loss).all() or loss.min() <= 0:
            raise InputError(f"A loss must be a number above 0, and the function gave {loss[0]}.")

    def loss(self, point: Point) -> Values:
        given = {*point.own, *(() if "rate" in point.lacks else ["learning_rate"])}
        return self._call(self._at_best(point, [n for n in self._tunable if n not in given]))

    def tuned(self, point: Point, space: Space) -> Point:
        return self._at_best(point, self._tunable)

    @property
    def _tunable(self) -> list[str]:
        return [n for n in self.names if n in self._space.dimensions and n != "batch_size"]

    def _at_best(self, point: Point, names: list[str]) -> Point:
        """Each choice is judged with the ranges at their best for it."""
        dimensions = self._space.dimensions
        for name in names:
            point = self._with(point, name, dimensions[name].middle)
        ranges = [name for name in names if isinstance(dimensions[name], Range)]
        lists = [name for name in names if name not in ranges]
        for name in _in_turn(lists):
            column = cast(Choices, dimensions[name]).column
            tries = (self._tune(self._with(point, name, value), ranges) for value in column)
            point = self._with(point, name, column[self._least(tries)])
        return self._tune(point, ranges)

    def _tune(self, point: Point, ranges: list[str]) -> Point:
        for name in _in_turn(ranges):
            dimension, steps = self._space.dimensions[name], np.linspace(-0.5, 0.5, STEPS)
            best: Values = 0.5
            for _ in range(ZOOMS):
                values = (dimension.snap(value_at(dimension, best + step)) for step in steps)
                best = best + steps[self._least(self._with(point, name, v) for v in values)]
                steps = steps * 2 / (STEPS - 1)
            point = self._with(point, name, dimension.snap(value_at(dimension, best)))
        return point

    def _least(self, tries: Iterable[Point]) -> Values:
        return np.nan_to_num([self._call(point) for point in tries], nan=np.inf).argmin(axis=0)

    def _with(self, point: Point, name: str, values: Values) -> Point:
        if name == "learning_rate":
            return point.at_rate(np.log(values), self._space)
        return point._replace(own={**point.own, name: values})

    def _call(self, point: Point) -> Values:
        logs = {
            "d_model": point.width,
            "num_layers": point.depth,
            "num_heads": point.width - point.head_dim,
            "batch_size": point.batch - np.log(self._space.seq_len),
            "learning_rate": point.rate,
        }
        settings = {n: _undone(logs[n]) if n in logs else point.own[n] for n in self.names}
        function = self._function if self._takes_arrays else np.vectorize(self._function, [float])
        loss = function(_undone(point.size), _undone(point.tokens), **settings)
        return np.asarray(loss, dtype=float) + 0 * (point.size + point.tokens)


def _arguments(function: Callable[..., Any]) -> list[inspect.Parameter]:
    listed = inspect.signature(function).parameters.values()
    return [p for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _undone(logarithm: Values) -> Values:
    """The value itself, with whole numbers whole again."""
    value = np.exp(logarithm)
    whole = np.round(value)
    return np.where(np.abs(value - whole) < 1e-13 * value, whole, value)[()]


def _in_turn(names: list[str]) -> list[str]:
    return names * (ROUNDS if len(names) > 1 else 1)
