"""`random`: each seed draws the form of the loss, and then its constants.

This is the part that a strategy may be tuned on. Exponents span Hoffmann et al. (2022), Besiroglu
et al. (2024) and, without a floor, Kaplan et al. (2020).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from simulator.worlds.base import Offer
from simulator.worlds.point import Point, Values
from simulator.worlds.responses import Response, Responsive, big_run, draw_responses, log_uniform
from simulator.worlds.surface import UNTRAINED, Surface, beyond, capped, with_embedding

PROGRESS = (1.15, 1.65)
"""How many times higher the loss may be at a hundredth of the compute, as in real sweeps."""
DRAWS = 20

T = TypeVar("T")
Axis: TypeAlias = Callable[[Values], Values]
"""From a logarithm of size or tokens, 0 at the big run, to how far its term has fallen."""
Join: TypeAlias = Callable[[Values, Values], Values]
"""From the two falls to the reducible loss. It never rises with either."""


def straight(distance: Values) -> Values:
    return distance


@dataclass(frozen=True)
class Knee:
    """Below `at`, the exponent is `early` times what it is above."""

    at: float
    early: float

    def __call__(self, distance: Values) -> Values:
        return distance - (self.early - 1) * beyond(self.at - distance)


@dataclass(frozen=True)
class Arc:
    """The exponent changes steadily, by a share of at most `change` each way."""

    change: float
    span: float

    def __call__(self, distance: Values) -> Values:
        return distance + self.change * (np.hypot(distance, self.span) - self.span)


@dataclass(frozen=True)
class Coupled:
    """At k = 1 the terms add. Below it the larger hides the other, and above it they compound."""

    k: float = 1.0

    def __call__(self, size: Values, tokens: Values) -> Values:
        return (np.exp(-size / self.k) + np.exp(-tokens / self.k)) ** self.k


@dataclass(frozen=True)
class Product:
    """A third term, which falls with size and with tokens."""

    weight: float
    size_share: float

    def __call__(self, size: Values, tokens: Values) -> Values:
        both = self.size_share * size + (1.2 - self.size_share) * tokens
        return np.exp(-size) + np.exp(-tokens) + self.weight * np.exp(-both)


@dataclass(frozen=True)
class Crossed:
    """Larger models learn from data faster or, if `gain` is negative, slower."""

    gain: float

    def __call__(self, size: Values, tokens: Values) -> Values:
        # Sizes are compared at a run so short that every model is alike.
        learnt = (tokens + 3) * np.exp(self.gain * np.tanh(size / 2)) - 3
        return np.exp(-size) + np.exp(-learnt)


@dataclass(frozen=True)
class Drawn(Surface):
    """floor + scale × join(α × axis(size), β × axis(tokens)), around the big run."""

    big: Point
    floor: float
    scale: float
    exponents: tuple[float, float]
    axes: tuple[Axis, Axis]
    join: Join
    embedding_size: float = 0.0
    embedding_cost: float = 0.0
    fewest_steps: float = 0.0
    """A run of about so many steps makes use of half its tokens."""
    noise_power: float = 0.0
    """Noise grows as this power of the loss."""
    balance: float = 0.0
    """Moves loss from the size's term to the data's, which puts the best size in its place."""

    def loss(self, point: Point) -> Values:
        return capped(self.floor + self.scale * self.reducible(point), 0.6 * UNTRAINED, UNTRAINED)

    def reducible(self, point: Point) -> Values:
        size, tokens = point.size - self.big.size, point.tokens - self.big.tokens
        if self.embedding_size:
            size = size + with_embedding(point, self.embedding_size)
        if self.embedding_cost:
            tokens = tokens - with_embedding(point, self.embedding_cost)
        if self.fewest_steps:
            short = np.log1p(self.fewest_steps * np.exp(-point.steps))
            tokens = tokens - point.where_given("batch", short)
        (alpha, beta), (by_size, by_tokens) = self.exponents, self.axes
        return self.join(
            alpha * by_size(size) + self.balance, beta * by_tokens(tokens) - self.balance
        )

    def noisiness(self, loss: float) -> float:
        return float(min(max(loss / self.loss(self.big), 1.0) ** self.noise_power, 5.0))

    def progress(self) -> float:
        """The best loss at a hundredth of the big run's compute, over the big run's."""
        big, less = self.big, math.log(100) * np.linspace(0, 1, 21)
        tokens = big.tokens - less[::-1]
        small = big._replace(size=big.size - less, tokens=tokens, width=big.width - less / 3)
        return float(self.loss(small).min() / self.loss(big))

    def settled(self, loss: float) -> "Drawn":
        """With the big run's size the best for its compute, and with that loss there."""
        step, big = np.array([[-0.05], [0.05]]), self.big
        sides = big._replace(
            size=big.size + step, tokens=big.tokens - step, width=big.width + step / 3
        )
        balances: Any = np.linspace(-2, 2, 801) * sum(self.exponents)
        smaller, larger = np.log(replace(self, balance=balances).reducible(sides))
        placed = replace(self, balance=float(balances[np.abs(larger - smaller).argmin()]))
        return replace(placed, scale=(loss - self.floor) / float(placed.reducible(big)))


def pick(rng: Generator, options: Sequence[T]) -> T:
    return options[int(rng.integers(len(options)))]


@dataclass(frozen=True)
class Grammar:
    """Each method draws one part of a world."""

    def draw(self, offer: Offer, rng: Generator) -> tuple[Surface, dict[str, float]]:
        big = big_run(offer, rng)
        for _ in range(DRAWS):
            mean = self.mean(rng, big)
            if PROGRESS[0] < mean.progress() < PROGRESS[1]:
                break
        drawn = draw_responses(rng, offer.space, big)
        responses = {name: self.response(rng, name, found, big) for name, found in drawn.items()}
        cliff = pick(rng, [math.inf, rng.uniform(4.0, 9.0)])
        return Responsive(mean, responses, cliff), self.noise(rng)

    def mean(self, rng: Generator, big: Point) -> Drawn:
        loss = rng.uniform(2.4, 3.8)
        if rng.random() < 0.25:
            floor, exponents = 0.0, rng.uniform(0.07, 0.14, 2)
        else:
            floor, exponents = loss * rng.uniform(0.45, 0.75), rng.uniform(0.22, 0.45, 2)
        # A space of tiny models has a vocabulary and runs to match.
        vocabulary = min(1.0, 0.6 / math.expm1(with_embedding(big, 1.0)))
        brevity = min(1.0, math.exp(big.steps) / 30_000)
        mean = Drawn(
            big,
            floor,
            1.0,
            (float(exponents[0]), float(exponents[1])),
            (self.axis(rng), self.axis(rng)),
            self.join(rng) if floor else Coupled(rng.uniform(0.08, 0.3)),
            embedding_size=vocabulary * pick(rng, [0.0, rng.uniform(0.1, 1.0)]),
            embedding_cost=vocabulary * pick(rng, [0.0, 0.0, 1.0]),
            fewest_steps=brevity * pick(rng, [0.0, log_uniform(rng, 100, 1500)]),
            noise_power=pick(rng, [0.0, rng.uniform(1.0, 4.0)]),
        )
        return self.finish(rng, mean).settled(loss)

    def axis(self, rng: Generator) -> Axis:
        knee = Knee(rng.uniform(-3.0, -0.5), log_uniform(rng, 0.72, 1.4))
        arc = Arc(rng.uniform(-0.35, 0.3), rng.uniform(2.0, 5.0))
        options: list[Axis] = [straight, straight, knee, arc]
        return pick(rng, options)

    def join(self, rng: Generator) -> Join:
        coupled = Coupled(log_uniform(rng, 0.35, 2.0))
        product = Product(log_uniform(rng, 0.3, 2.0), rng.uniform(0.3, 0.9))
        crossed = Crossed(rng.uniform(-0.1, 0.2))
        options: list[Join] = [Coupled(), coupled, coupled, product, crossed]
        return pick(rng, options)

    def finish(self, rng: Generator, mean: Drawn) -> Drawn:
        return mean

    def response(self, rng: Generator, name: str, usual: Response, big: Point) -> Response:
        """A miss in shape may waste parameters, and one in rate or batch may waste tokens."""
        if rng.random() < 0.5:
            return usual
        # Either holds half of what compute buys, so the same price takes twice as much of it.
        bowl: Any = usual.price
        doubled = replace(bowl, below=2 * bowl.below, above=2 * bowl.above)
        return Response(usual.best, doubled, "tokens" if name in ("rate", "batch") else "size")

    def noise(self, rng: Generator) -> dict[str, float]:
        tails = {"tail": rng.uniform(2.5, 6.0)}
        spikes = {"spike_share": rng.uniform(0.02, 0.08), "spike_size": rng.uniform(0.02, 0.08)}
        return {"noise": log_uniform(rng, 0.001, 0.006)} | pick(rng, [{}, {}, tails, spikes])
