"""The price of a setting that misses its best value, on top of any surface.

Prices are in lost compute: at a price of p, a run does about as well as a tuned one that is
exp(p) times smaller. The ranges lie around Li et al. (2025): near the best rate and batch, the
logarithm of the loss gains 0.0094u² + 0.0075v² for log ratios u and v, too high a rate is worse
than too low, and 6 to 8 times the best diverges.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from scaling.runs.record import Config
from scaling.space import USUAL_HEAD_DIM, Space
from scaling.units import tokens_for
from simulator.worlds.base import Offer
from simulator.worlds.machine import Machine
from simulator.worlds.point import Point, Values
from simulator.worlds.surface import Surface

ELASTICITY = 0.045
"""What the logarithm of a language model's loss gains from a factor of e in compute."""
SECONDS_AS_FLOPS = 2e14
"""About what an accelerator does in a second. It only sizes a world that charges by the second."""

Channel: TypeAlias = Literal["size", "tokens", "loss"]


@dataclass(frozen=True)
class Bowl:
    """Quadratic near the best value, with a curvature for each side, and straight far from it."""

    below: float
    above: float
    reach: float = 3.0
    """The miss around which it straightens."""

    def __call__(self, miss: Values) -> Values:
        curvature = self.below + (self.above - self.below) * (miss > 0)
        return 2 * curvature * self.reach**2 * (np.sqrt(1 + (miss / self.reach) ** 2) - 1)


@dataclass(frozen=True)
class Drift:
    """A best value that holds at one run, and moves as a power of each key of `slopes`."""

    value: float
    at: Point
    slopes: Mapping[str, float] = field(default_factory=dict)

    def __call__(self, point: Point) -> Values:
        moves = (s * (getattr(point, n) - getattr(self.at, n)) for n, s in self.slopes.items())
        return self.value + sum(moves)


@dataclass(frozen=True)
class Response:
    """`price` is least at no miss, and grows on both sides."""

    best: Callable[[Point], Values]
    price: Callable[[Values], Values]
    channel: Channel = "loss"
    """Whether a miss wastes parameters, wastes tokens, or multiplies the whole loss."""


@dataclass(frozen=True)
class Layer(Surface):
    """A surface that adds something to another, and otherwise answers as that one does."""

    base: Surface

    def worsened(self, loss: Values, price: Values) -> Values:
        """However badly tuned, a run ends no worse than one that learnt nothing."""
        return np.minimum(loss * np.exp(ELASTICITY * price), np.maximum(loss, self.ceiling))

    def diverges(self, point: Point) -> Values:
        return self.base.diverges(point)

    def tuned(self, point: Point, space: Space) -> Point:
        return self.base.tuned(point, space)

    @property
    def ceiling(self) -> float:
        return self.base.ceiling

    def noisiness(self, loss: float) -> float:
        return self.base.noisiness(loss)


@dataclass(frozen=True)
class Responsive(Layer):
    """A surface that also responds to some of `rate`, `batch`, `aspect` and `head_dim`."""

    responses: Mapping[str, Response]
    cliff: float = math.inf
    """Training diverges beyond this multiple of the best rate."""

    def loss(self, point: Point) -> Values:
        lost: dict[Channel, Values] = {"size": 0.0, "tokens": 0.0, "loss": 0.0}
        for name, response in self.responses.items():
            lost[response.channel] = lost[response.channel] + response.price(
                self._miss(name, point)
            )
        left = point._replace(size=point.size - lost["size"], tokens=point.tokens - lost["tokens"])
        return self.worsened(self.base.loss(left), lost["loss"])

    def diverges(self, point: Point) -> Values:
        return "rate" in self.responses and self._miss("rate", point) > math.log(self.cliff)

    def tuned(self, point: Point, space: Space) -> Point:
        if "rate" in self.responses:
            point = point.at_rate(self.responses["rate"].best(point), space)
        return self.base.tuned(point, space)

    def _miss(self, name: str, point: Point) -> Values:
        return point.where_given(name, getattr(point, name) - self.responses[name].best(point))


def big_run(offer: Offer, rng: Generator) -> Point:
    """Where to put a drawn world's best run: near usual tokens per parameter, and buildable."""
    timed = offer.space.unit == "seconds"
    flops = offer.target * (SECONDS_AS_FLOPS if timed else 1)
    smallest, largest = offer.space.size_range
    most = min(math.sqrt(tokens_for(flops, 1.0) / 5), largest / 1.3)
    size = min(log_uniform(rng, max(most / 5, smallest), max(most, 2 * smallest)), largest)
    big = run_of(size, flops, offer.space)
    tokens = Machine().tokens(big, offer.target) if timed else math.exp(big.tokens)
    return big._replace(tokens=math.log(min(max(tokens, 1.0), offer.space.tokens[1])))


def run_of(size: float, flops: float, space: Space) -> Point:
    """A run of the usual shape, at the space's middle batch size."""
    batch = space.batch_sizes[len(space.batch_sizes) // 2] if space.batch_sizes else None
    tokens = tokens_for(flops, size)
    return Point.of(Config(size, tokens, flops, batch_size=batch), space.seq_len)


def draw_responses(rng: Generator, space: Space, big: Point) -> dict[str, Response]:
    """A response to each usual setting, whose best for the big run is in or near what is sold."""
    batches = [math.log(size * space.seq_len) for size in space.batch_sizes or (32, 512)]
    rate = _amid(rng, *map(math.log, space.learning_rates or (3e-4, 3e-3)))
    rate_slopes = {
        "size": rng.uniform(-0.7, 0.0),
        "tokens": rng.uniform(-0.3, 0.3),
        "batch": rng.uniform(0.0, 0.5),
    }
    batch_slopes = {"tokens": rng.uniform(0.15, 0.6), "size": rng.uniform(-0.15, 0.1)}

    def bowl(low: float, high: float, skew: tuple[float, float]) -> Bowl:
        below = log_uniform(rng, low, high)
        return Bowl(below, below * log_uniform(rng, *skew), log_uniform(rng, 0.8, 4.0))

    return {
        "rate": Response(Drift(rate, big, rate_slopes), bowl(0.08, 0.25, (1.0, 3.0))),
        "batch": Response(
            Drift(_amid(rng, min(batches), max(batches)), big, batch_slopes),
            bowl(0.04, 0.18, (0.6, 2.0)),
        ),
        "aspect": Response(
            Drift(math.log(log_uniform(rng, 20, 130)), big, {"size": rng.uniform(-0.05, 0.2)}),
            bowl(0.015, 0.07, (0.5, 2.0)),
        ),
        "head_dim": Response(Drift(math.log(USUAL_HEAD_DIM), big), bowl(0.003, 0.02, (0.5, 2.0))),
    }


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _amid(rng: Generator, low: float, high: float) -> float:
    """Mostly between the two, and now and then beyond two that are close together."""
    return (low + high) / 2 + rng.uniform(-0.3, 0.4) * max(high - low, 2.0)
