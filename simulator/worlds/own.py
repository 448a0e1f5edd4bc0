"""Drawn responses to the user's own settings, each of which has a best value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from scaling.space import Choices, Dimension, Range, Space
from simulator.worlds.point import Point, Values
from simulator.worlds.responses import Bowl, Drift, Layer, log_uniform

WIDTH = 4.0
"""A number's whole range counts as a miss of this much, as a factor of 55 in the rate would."""


def is_unordered(dimension: Dimension) -> bool:
    values = dimension.values if isinstance(dimension, Choices) else ()
    return any(isinstance(value, str | bool) for value in values)


def value_at(dimension: Dimension, place: Values) -> Values:
    """The number so far along the range, from 0 at its low end to 1 at its high end."""
    low, high = dimension.low, dimension.high
    return low * (high / low) ** place if dimension.log else low + place * (high - low)


@dataclass(frozen=True)
class Number:
    """A bowl along the range. `bottom` is a place, as `value_at` counts them."""

    dimension: Dimension
    bottom: Drift
    bowl: Bowl

    def price(self, values: Values, point: Point) -> Values:
        extra = self._price(values, point) - self._price(self.best(point), point)
        return np.fmax(extra, 0.0)  # Also for a blank.

    def best(self, point: Point) -> Values:
        wish, allowed = value_at(self.dimension, np.clip(self.bottom(point), 0, 1)), self.dimension
        if isinstance(allowed, Range):
            sides = (np.floor(wish), np.ceil(wish)) if allowed.integer else (wish, wish)
        else:
            above = allowed.column.searchsorted(wish).clip(1, len(allowed.column) - 1)
            sides = allowed.column[above - 1], allowed.column[above]
        lower, upper = (allowed.snap(side) for side in sides)
        return np.where(self._price(lower, point) <= self._price(upper, point), lower, upper)

    def _price(self, values: Values, point: Point) -> Values:
        low, high, values = self.dimension.low, self.dimension.high, np.asarray(values, float)
        if self.dimension.log:
            low, high, values = math.log(low), math.log(high), np.log(np.maximum(values, 1e-300))
        return self.bowl(WIDTH * ((values - low) / (high - low) - self.bottom(point)))


@dataclass(frozen=True)
class Label:
    """A price for each choice, which changes slowly with scale."""

    dimension: Choices
    prices: tuple[Drift, ...]

    def price(self, values: Values, point: Point) -> Values:
        prices = self._prices(point)
        values = np.asarray(values).astype(str if self.dimension.labelled else float)
        pairs = zip(self.dimension.column, prices - prices.min(axis=0), strict=True)
        return sum((values == choice) * price for choice, price in pairs)

    def best(self, point: Point) -> Values:
        return self.dimension.column[self._prices(point).argmin(axis=0)]

    def _prices(self, point: Point) -> Values:
        return np.array([price(point) for price in self.prices])


@dataclass(frozen=True)
class OwnSettings(Layer):
    """A surface on which own settings cost nothing where they are absent or at their best."""

    effects: Mapping[str, Number | Label]

    def loss(self, point: Point) -> Values:
        given = self.effects.keys() & point.own.keys()
        lost = sum(self.effects[name].price(point.own[name], point) for name in sorted(given))
        return self.worsened(self.base.loss(point), lost)

    def best_own(self, point: Point) -> dict[str, Any]:
        best = {name: effect.best(point) for name, effect in self.effects.items()}
        return self.base.best_own(point) | best


def draw_effects(
    rng: Generator, space: Space, names: list[str], big: Point, moving: Mapping[str, bool]
) -> dict[str, Number | Label]:
    """`moving` says whose best value moves with scale. Of other numbers, about half do."""
    effects: dict[str, Number | Label] = {}
    for name in names:
        dimension = space.settings[name]
        if not dimension.varies:
            continue
        if is_unordered(dimension):
            prices = rng.uniform(0.08, 0.4, len(dimension.values))
            prices[rng.integers(len(prices))] = 0.0
            slopes = [dict.fromkeys(("size", "tokens"), rng.uniform(-0.01, 0.01)) for _ in prices]
            drifts = (Drift(p, big, s) for p, s in zip(prices.tolist(), slopes, strict=True))
            effects[name] = Label(dimension, tuple(drifts))
            continue
        # Over a thousandfold in compute, a moving best value crosses a fifth to half of its range.
        bottom, pace = rng.uniform(0.15, 0.85), rng.uniform(0.03, 0.07)
        pace *= moving.get(name, rng.random() < 0.5) * (1 if bottom > 0.5 else -1)
        share, below = rng.uniform(), log_uniform(rng, 0.05, 0.2)
        drift = Drift(bottom, big, {"size": 2 * pace * share, "tokens": 2 * pace * (1 - share)})
        bowl = Bowl(below, below * log_uniform(rng, 0.5, 2.0), log_uniform(rng, 0.8, 4.0))
        effects[name] = Number(dimension, drift, bowl)
    return effects
