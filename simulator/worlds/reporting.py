"""`random:report`: forms kept for reporting. Whoever tunes a strategy should not read this file.

Every world here has at least one form of the mean loss that `random:tune` never draws.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from simulator.worlds.base import Offer
from simulator.worlds.grammar import Axis, Drawn, Grammar, Join, pick
from simulator.worlds.point import Point, Values
from simulator.worlds.responses import Response, log_uniform
from simulator.worlds.surface import Surface


@dataclass(frozen=True)
class Stretched:
    """A term exp(−a·x^p) or exp(a·x^−p), like those of Li et al. (2025, Farseer)."""

    power: float

    def __call__(self, distance: Values) -> Values:
        return np.expm1(self.power * distance) / self.power


@dataclass(frozen=True)
class TwoRates:
    """A sum of two power laws, of which the steep one has all but died out by the big run."""

    share: float
    steeper: float

    def __call__(self, distance: Values) -> Values:
        slow, fast = -0.3 * distance, np.log(self.share) - 0.3 * self.steeper * distance
        return (np.log1p(self.share) - np.logaddexp(slow, fast)) / 0.3


@dataclass(frozen=True)
class Ledge:
    """A stretch of faster or slower progress, after which the old exponent returns."""

    at: float
    width: float
    gain: float

    def __call__(self, distance: Values) -> Values:
        return distance + self.gain * self.width * (np.tanh((distance - self.at) / self.width) - 1)


@dataclass(frozen=True)
class Waves:
    """An exponent that swings around its mean."""

    swing: float
    pace: float
    phase: float

    def __call__(self, distance: Values) -> Values:
        return distance + self.swing / self.pace * np.sin(self.pace * distance + self.phase)


@dataclass(frozen=True)
class Saturating:
    """Parameters far beyond what the data can train stop helping, or tokens beyond the model."""

    inner: Join
    slack: float
    sharpness: float
    of_size: bool

    def __call__(self, size: Values, tokens: Values) -> Values:
        ahead, behind = (size, tokens) if self.of_size else (tokens, size)
        k = self.sharpness
        useful = -np.logaddexp(-k * ahead, -k * (behind + self.slack)) / k
        return self.inner(useful, tokens) if self.of_size else self.inner(size, useful)


@dataclass(frozen=True)
class Mixture:
    """Two kinds of text, one that wants parameters and one that wants tokens."""

    inner: Join
    tilt: float
    offset: float

    def __call__(self, size: Values, tokens: Values) -> Values:
        more, less = 1 + self.tilt, 1 - self.tilt
        first = self.inner(more * size - self.offset, less * tokens + self.offset)
        return first + self.inner(less * size + self.offset, more * tokens - self.offset)


@dataclass(frozen=True)
class Wall:
    """Exponential on one side and straight on the other, as in McCandlish et al. (2018)."""

    curvature: float
    steepness: float

    def __call__(self, miss: Values) -> Values:
        steep = self.steepness * miss
        eased = np.minimum(steep, 2.0)
        return (
            2
            * self.curvature
            * (np.exp(eased) * (1 + steep - eased) - 1 - steep)
            / self.steepness**2
        )


@dataclass(frozen=True)
class Pointed:
    """|miss|^p near the best: a notch below 2, and a flat pan above it."""

    curvature: float
    power: float

    def __call__(self, miss: Values) -> Values:
        return 4 * self.curvature * np.log1p(np.abs(miss) ** self.power / 3.5)


@dataclass(frozen=True)
class Levelling:
    """A best value that drifts at small scale, and then much less or much more."""

    drift: Callable[[Point], Values]
    big: Point
    knee: float
    late: float

    def __call__(self, point: Point) -> Values:
        back = (self.big.size + self.big.tokens - point.size - point.tokens) / 2
        shift = (1 - self.late) * self.knee * np.tanh(back / self.knee)
        return self.drift(point._replace(size=point.size + shift, tokens=point.tokens + shift))


@dataclass(frozen=True)
class Reporting(Grammar):
    def finish(self, rng: Generator, mean: Drawn) -> Drawn:
        which = pick(rng, ["size", "tokens", "both", "join", "all"])
        size, tokens = mean.axes
        size = self._axis(rng) if which in ("size", "both", "all") else size
        tokens = self._axis(rng) if which in ("tokens", "both", "all") else tokens
        join = mean.join
        if which in ("join", "all"):
            unit = float(np.mean(mean.exponents))
            slack, sharpness = unit * rng.uniform(1.0, 3.0), rng.uniform(0.5, 1.2) / unit
            saturating = Saturating(join, slack, sharpness, bool(rng.random() < 0.6))
            mixture = Mixture(join, rng.uniform(0.2, 0.5), unit * rng.uniform(-1.5, 1.5))
            joins: list[Join] = [saturating, mixture]
            join = pick(rng, joins)
        return replace(mean, axes=(size, tokens), join=join)

    def response(self, rng: Generator, name: str, usual: Response, big: Point) -> Response:
        usual = super().response(rng, name, usual, big)
        curvature = float(usual.price(1.0) + usual.price(-1.0)) / 2
        side = 1 if name == "rate" else pick(rng, [1, 1, -1])
        wall = Wall(curvature, side * rng.uniform(0.5, 1.2))
        pointed = Pointed(curvature, pick(rng, [rng.uniform(1.3, 1.7), rng.uniform(2.6, 4.0)]))
        levelling = Levelling(usual.best, big, rng.uniform(1.0, 2.5), rng.uniform(0.1, 1.7))
        bests: list[Callable[[Point], Values]] = [usual.best, levelling]
        prices: list[Callable[[Values], Values]] = [usual.price, wall, pointed]
        return Response(pick(rng, bests), pick(rng, prices), usual.channel)

    def _axis(self, rng: Generator) -> Axis:
        side = pick(rng, [-1, 1])
        options: list[Axis] = [
            Stretched(side * rng.uniform(0.03, 0.1)),
            TwoRates(log_uniform(rng, 0.01, 0.1), rng.uniform(1.8, 2.8)),
            Ledge(rng.uniform(-3.0, -0.3), rng.uniform(0.6, 1.2), side * rng.uniform(0.15, 0.4)),
            Waves(rng.uniform(0.1, 0.22), rng.uniform(0.8, 1.6), rng.uniform(0, 2 * np.pi)),
        ]
        return pick(rng, options)


@dataclass(frozen=True)
class Either:
    """`random`: a world of either part of the grammar."""

    def draw(self, offer: Offer, rng: Generator) -> tuple[Surface, dict[str, float]]:
        return pick(rng, [Grammar(), Reporting()]).draw(offer, rng)
