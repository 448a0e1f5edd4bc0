"""The mean loss of a run: a law in size and tokens, and what shape, tuning and brevity add.

Every default is neutral, so five constants alone give E + A/N^α + B/D^β.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self, TypeVar

import numpy as np

from scaling.space import USUAL_ASPECT, USUAL_HEAD_DIM, Space
from simulator.worlds.point import USUAL_BATCH, Point, Values
from simulator.worlds.surface import UNTRAINED, Surface, beyond, with_embedding

T = TypeVar("T")

# The reference run, at which constants such as `rate` hold. It lies amid a typical sweep.
SIZE, TOKENS, WIDTH, DEPTH = (math.log(value) for value in (25e6, 2e8, 512, 8))
BATCH = math.log(USUAL_BATCH * 512)
SHORT_STEPS = 4000
"""About the longest of the recorded runs that compare several rates."""


@dataclass(frozen=True)
class Powers:
    """E + ((A/N^α)^(1/k) + (B/D^β)^(1/k))^k, with exponents that may change."""

    E: float
    A: float
    B: float
    alpha: float
    beta: float
    coupling: float = 1.0
    """k; at 1 the terms simply add."""
    cross: float = 0.0
    """What β gains for each factor of e in size, as larger models learn faster from data."""
    alpha_shift: float = 0.0
    """What α gains beyond `size_knee` parameters."""
    size_knee: float = 1e8
    beta_shift: float = 0.0
    """What β gains beyond `data_knee` tokens."""
    data_knee: float = 1e10

    def reducible(self, size: Values, tokens: Values) -> Values:
        size_term = np.log(self.A) - self.alpha * size
        data_term = np.log(self.B) - self.beta * tokens
        if self.cross:
            data_term = data_term - self.cross * (size - SIZE) * (tokens - TOKENS)
        if self.alpha_shift or self.beta_shift:
            size_term = size_term - self.alpha_shift * beyond(size - np.log(self.size_knee))
            data_term = data_term - self.beta_shift * beyond(tokens - np.log(self.data_knee))
        k = self.coupling
        return (np.exp(size_term / k) + np.exp(data_term / k)) ** k


@dataclass(frozen=True)
class Shape:
    """How a model's shape changes what its parameters and tokens are worth."""

    aspect: float = USUAL_ASPECT
    """The best width over depth."""
    aspect_penalty: float = 0.0
    """Effective size falls by exp(−penalty × log²(aspect / best))."""
    head_penalty: float = 0.0
    """The same, for a head size other than 64."""
    embedding_size: float = 0.0
    """What a parameter of the embedding is worth, beside one of the body."""
    embedding_cost: float = 0.0
    """What it costs in FLOPs, and so in tokens."""

    def paid(self, point: Point) -> Point:
        """The run with only the tokens that its FLOPs buy once the embedding is paid for."""
        if not self.embedding_cost:
            return point
        return point._replace(tokens=point.tokens - with_embedding(point, self.embedding_cost))

    def effective_size(self, point: Point) -> Values:
        aspect_miss = point.where_given("aspect", point.aspect - np.log(self.aspect))
        return (
            point.size
            + (with_embedding(point, self.embedding_size) if self.embedding_size else 0.0)
            - self.aspect_penalty * aspect_miss**2
            - self.head_penalty * (point.head_dim - math.log(USUAL_HEAD_DIM)) ** 2
        )


@dataclass(frozen=True)
class Tuning:
    """The best rate and batch as power laws, and the price of missing them.

    The reducible loss grows by exp(c × log²(chosen / best)), with c as `*_below` or `*_above`.
    """

    rate: float = 1e-3
    rate_width: float = 0.0
    rate_batch: float = 0.0
    rate_tokens: float = 0.0
    rate_short: float = 0.0
    """In a short run, the best rate also goes as this power of the steps."""
    rate_below: float = 0.0
    rate_above: float = 0.0
    cliff: float = math.inf
    """Training diverges beyond this multiple of the best rate ..."""
    cliff_steps: float = 1e-9
    """... if it lasts this long."""
    batch: float = math.exp(BATCH)
    """In tokens."""
    batch_tokens: float = 0.0
    batch_below: float = 0.0
    batch_above: float = 0.0

    def best_rate(self, point: Point) -> Values:
        return (
            np.log(self.rate)
            + self.rate_width * (point.width - WIDTH)
            + self.rate_batch * (point.batch - BATCH)
            + self.rate_tokens * (point.tokens - TOKENS)
            - (self.rate_short and self.rate_short * beyond(math.log(SHORT_STEPS) - point.steps))
        )

    def rate_miss(self, point: Point) -> Values:
        return point.where_given("rate", point.rate - self.best_rate(point))

    def factor(self, point: Point, rate_miss: Values) -> Values:
        best_batch = np.log(self.batch) + self.batch_tokens * (point.tokens - TOKENS)
        batch_miss = point.where_given("batch", point.batch - best_batch)
        return np.exp(
            _by_sign(rate_miss, self.rate_below, self.rate_above) * rate_miss**2
            + _by_sign(batch_miss, self.batch_below, self.batch_above) * batch_miss**2
        )


@dataclass(frozen=True)
class Start:
    """Short runs, which lack optimiser steps more than tokens.

    The loss drops from the `ceiling` to a `plateau`, about that of word frequencies, within
    some `onset` steps, and leaves it as a power of useful steps.
    """

    S: float = 0.0
    """The reducible loss gains S / (useful steps)^γ."""
    gamma: float = 1.0
    late_gamma: float = 1.0
    """γ beyond `steps_knee` steps."""
    steps_knee: float = math.inf
    steps_width: float = 0.0
    """Useful steps are steps times powers of width, depth and batch ..."""
    steps_width_squared: float = 0.0
    steps_depth: float = 0.0
    steps_batch: float = 0.0
    slow_below: float = 0.0
    """... and, far from the best rate, divided by this power of the miss."""
    slow_above: float = 0.0
    plateau: float = math.inf
    sharpness: float = 4.0
    """Of the corner between the plateau and the power laws."""
    ceiling: float = UNTRAINED
    """The loss of a model that has learnt nothing."""
    onset: float = 0.0
    onset_power: float = 1.5
    onset_width: float = 0.0
    onset_rate: float = 0.0

    def progress(self, loss: float) -> float:
        """How much of the first drop is done. Runs that have barely begun hardly differ."""
        if not self.onset or loss <= self.plateau:
            return 1.0
        return (self.ceiling - loss) / (self.ceiling - self.plateau) if loss < self.ceiling else 0.0

    def apply(self, point: Point, rate_miss: Values, floor: float, reducible: Values) -> Values:
        """The whole loss."""
        width, slowing = point.width - WIDTH, 0.0
        if self.S:
            slope = _by_sign(rate_miss, self.slow_below, self.slow_above)
            slowing = slope * ((1 + rate_miss**2) ** 0.5 - 1)
            useful = (
                point.steps
                - slowing
                + (self.steps_width + self.steps_width_squared * width) * width
                + self.steps_depth * (point.depth - DEPTH)
                + self.steps_batch * (point.batch - BATCH)
            )
            late = (self.late_gamma - self.gamma) * beyond(point.steps - np.log(self.steps_knee))
            reducible = reducible + self.S * np.exp(-self.gamma * useful - late)
        if self.plateau == math.inf:
            return floor + reducible
        p = self.sharpness
        loss = floor + (reducible**-p + (self.plateau - floor) ** -p) ** (-1 / p)
        if not self.onset:
            return loss
        early = point.steps - self.onset_rate * slowing + self.onset_width * width
        still_high = 1 / (1 + np.exp(self.onset_power * (early - np.log(self.onset))))
        return loss + (self.ceiling - self.plateau) * still_high


@dataclass(frozen=True)
class Parametric(Surface):
    """The surface of a world file, of the named families and of a calibration."""

    powers: Powers
    shape: Shape
    tuning: Tuning
    start: Start

    @classmethod
    def of(cls, constants: Mapping[str, float]) -> Self:
        parts: list[Any] = [record(kind, constants) for kind in (Powers, Shape, Tuning, Start)]
        return cls(*parts)

    def best_rate(self, point: Point) -> Values:
        return self.tuning.best_rate(self.shape.paid(point))

    def tuned(self, point: Point, space: Space) -> Point:
        return point.at_rate(self.best_rate(point), space)

    @property
    def ceiling(self) -> float:
        return self.start.ceiling

    def noisiness(self, loss: float) -> float:
        return self.start.progress(loss)

    def diverges(self, point: Point) -> Values:
        if self.tuning.cliff == math.inf:
            return False
        point = self.shape.paid(point)
        too_high = self.tuning.rate_miss(point) > math.log(self.tuning.cliff)
        return too_high & (point.steps >= math.log(self.tuning.cliff_steps))

    def loss(self, point: Point) -> Values:
        point = self.shape.paid(point)
        miss = self.tuning.rate_miss(point)
        reducible = self.powers.reducible(self.shape.effective_size(point), point.tokens)
        reducible = reducible * self.tuning.factor(point, miss)
        return self.start.apply(point, miss, self.powers.E, reducible)


def record(kind: type[T], constants: Mapping[str, float]) -> T:
    """The record of those constants that are its fields."""
    return kind(**{name: constants[name] for name in field_names(kind) if name in constants})


def field_names(*kinds: Any) -> list[str]:
    return [field.name for kind in kinds for field in fields(kind)]


def _by_sign(miss: Values, below: float, above: float) -> Values:
    return below + (above - below) * (1 + np.sign(miss)) / 2
