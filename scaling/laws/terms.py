"""The default law, composed from terms. A term joins only if the runs can speak to it.

Its inputs are logarithms, measured from a run of ordinary proportions at the top of the table,
and its value is log loss less that of the best run. So no prior depends on a unit. The priors
here are wide enough for any published fit; `scaling.model.priors` narrows them by real tables.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import log
from typing import Any

import numpy as np

from scaling.laws.expression import Expression
from scaling.laws.labels import effect, labelled
from scaling.laws.law import Law, Prior
from scaling.laws.modifiers import MODIFIERS, direct_effect, shifted
from scaling.laws.modifiers import coordinate as coordinate

Guess = tuple[float, float]
"""A mean and a standard deviation."""
TYPICAL_SLOPE, TYPICAL_RATE = 0.045, 0.14
"""In log compute, of the best log loss and of its reducible part. Only priors refer to them."""


@dataclass(frozen=True)
class Bowl:
    """The priors of a numeric setting's effect: depth × miss², where the best value moves.

    The defaults suit a setting of which only the range is known, mapped onto −1 to 1.
    """

    best: Guess = (0.0, 0.7)
    log_depth: Guess = (log(0.015), 1.0)
    skew: Guess = (0.0, 0.35)
    follows: Mapping[str, Guess] = field(
        default_factory=lambda: {"size": (0.0, 0.1), "tokens": (0.0, 0.1)}
    )


BOWLS = {
    "learning_rate": Bowl(
        (0.0, 1.2),
        (log(0.008), 0.8),
        (0.3, 0.35),
        {
            "size": (-0.25, 0.25),
            "tokens": (0.05, 0.15),
            "batch_size": (0.2, 0.3),
            "aspect": (-0.1, 0.15),
        },
    ),
    "batch_size": Bowl((0.0, 1.5), (log(0.006), 0.7), (0.2, 0.3), {"tokens": (0.35, 0.2)}),
    "aspect": Bowl((0.0, 0.7), (log(0.002), 0.8), (0.0, 0.2), {"size": (0.0, 0.1)}),
    "head_size": Bowl((0.0, 0.6), (log(0.001), 0.8), (0.0, 0.0), {}),
}
"""Settings that are known to the field, in natural logs. They span Li et al. 2025 and others."""
STEP_WORTH = {"learning_rate": (0.3, 0.3), "batch_size": (0.0, 0.2), "aspect": (0.0, 0.15)}
"""In a short run, a step counts as this power of each."""


@dataclass(frozen=True)
class Layout:
    """Which terms a law has."""

    scales: tuple[str, ...] = ("size", "tokens")
    """Both, or the one amount in which the runs grow."""
    numbers: tuple[str, ...] = ()
    labels: tuple[tuple[str, int], ...] = ()
    """Each with its number of choices."""
    extras: frozenset[str] = frozenset()
    """The inputs of the further terms: `embedding`, `steps`, `ceiling`, `epochs`, `experts`."""
    free: tuple[str, ...] = ()
    """Numbers that may act in any way."""


@dataclass(frozen=True, eq=False)
class Composed:
    """A law of log loss, and the parts of it that others read."""

    law: Law
    bests: Mapping[str, Law]
    """The best value of each numeric setting."""


@lru_cache(maxsize=64)
def compose(layout: Layout, core: Law | None = None) -> Composed:
    """`core` gives the loss over the best run's, in place of the law in the scales."""
    c = _Constants()
    x: dict[str, Any] = {name: Expression(name) for name in (*layout.scales, *layout.extras)}
    x |= {name: Expression(coordinate(name)) for name in layout.numbers}
    size, tokens = x.get("size", 0.0), x.get("tokens", x.get("compute", 0.0))
    for name in filter(layout.extras.__contains__, MODIFIERS):
        size, tokens = MODIFIERS[name](c, x, size, tokens)
    size, tokens = shifted(c, layout.free, layout.scales, size, tokens)
    size, tokens = labelled(c, layout.labels, size, tokens)

    guesses = {"log_slope": (log(TYPICAL_SLOPE), 0.6), "log_bend": (log(0.09), 0.5)}
    slope, bend = _slope_and_bend(lambda name: c(name, *guesses.get(name, (0.0, 0.0))))
    rate = slope + bend
    fall = _coupled(c, rate, size, tokens) if len(layout.scales) == 2 else -rate * (size + tokens)
    loss = np.exp(c("level", 0.0, 0.3)) * (bend + slope * np.exp(fall)) / rate
    if core:
        loss, c.priors = core.formula, {**c.priors, **core.priors}

    bests = {
        name: _best(c, name, x) + effect(c, layout.labels, f"best {place}")
        for place, name in enumerate(layout.numbers)
    }
    misses = {name: x[name] - best for name, best in bests.items()}
    squares = {
        name: np.exp(c(f"{name}.skew", *_bowl(name).skew) * np.tanh(miss / 2)) * miss * miss
        for name, miss in misses.items()
    }
    if "steps" in layout.extras:
        steps = x["steps"] + tokens - x["tokens"]
        loss = loss + _short_run(c, x, steps, squares.get("learning_rate", Expression(0.0)))
    total = np.log(loss) + direct_effect(c, layout.free, x, fall)
    for name, square in squares.items():
        # Mistakes cost less in log loss as the loss nears its floor.
        depth = c(f"{name}.log_depth", *_bowl(name).log_depth) + c("fade", 0.5, 0.5) * fall
        total = total + np.exp(depth) * square
    if layout.labels:
        total = total + effect(c, layout.labels, "offset") / loss
    if "ceiling" in layout.extras:  # No model does worse than one that has learnt nothing.
        sharpness = np.exp(c("log_sharpness", log(4), 0.4))
        over = total - x["ceiling"] - np.exp(c("log_headroom", -0.7, 1.2))
        total = total - np.logaddexp(0.0, sharpness * over) / sharpness
    return Composed(Law(total, c.priors), {n: Law(best, c.priors) for n, best in bests.items()})


def best_size(constants: Mapping[str, float], reach: Any) -> Any:
    """The core's best size at exp(reach) times the compute from which it is measured."""
    return constants["best_size"] + reach / (1 + np.exp(-constants["share"]))


def carried(constants: Mapping[str, float], reach: float) -> dict[str, float]:
    """The same core's constants, measured from a run of exp(reach) times the compute."""
    slope, bend = _slope_and_bend(constants.__getitem__)
    left = slope * np.exp(-(slope + bend) * reach)
    later = (slope + bend) * left / (bend + left)
    tie = constants["bend_tie"] * np.tanh(log(later / TYPICAL_SLOPE))
    return {
        "level": constants["level"] + log((bend + left) / (slope + bend)),
        "log_slope": log(later),
        "log_bend": log(slope + bend - later) - tie,
        "best_size": best_size(constants, reach) - reach / 2,
    }


def textbook(constants: Mapping[str, float], origin: Mapping[str, float]) -> dict[str, float]:
    """The law's core as E + ((A/N^α)^(1/k) + (B/D^β)^(1/k))^k, or E + A/X^α with one scale.

    `origin` holds the logarithms from which each scale and the loss are measured.
    """
    slope, bend = _slope_and_bend(constants.__getitem__)
    rate, level = slope + bend, np.exp(constants["level"] + origin["loss"])
    floor, reducible = level * bend / rate, level * slope / rate
    if "share" not in constants:
        start = sum(value for name, value in origin.items() if name != "loss")
        found = {"E": floor, "A": reducible * np.exp(rate * start), "alpha": rate}
        return {name: float(value) for name, value in found.items()}
    share, k = _share_and_coupling(constants.__getitem__, rate)
    alpha, beta, best = rate / share, rate / (1 - share), constants["best_size"]
    found = {
        "E": floor,
        "A": reducible * share**k * np.exp(alpha * (origin["size"] + best)),
        "B": reducible * (1 - share) ** k * np.exp(beta * (origin["tokens"] - best)),
        "alpha": alpha,
        "beta": beta,
        "k": k,
    }
    return {name: float(value) for name, value in found.items()}


class _Constants:
    """Declares each constant, with its prior, where the formula uses it."""

    def __init__(self) -> None:
        self.priors: dict[str, Prior] = {}

    def __call__(self, name: str, mean: float, spread: float) -> Any:
        self.priors[name] = Prior(mean, spread)
        return Expression(name)


def _slope_and_bend(constant: Any) -> tuple[Any, Any]:
    """How fast the best log loss falls with log compute, and how fast that slope decays.

    Runs show the slope well and the bend poorly. In real tables the steeper curves bend more.
    """
    # Nothing is known of curves several times steeper than usual, so the tie lets go there.
    steepness = np.tanh(constant("log_slope") - log(TYPICAL_SLOPE))
    log_bend = constant("log_bend") + constant("bend_tie") * steepness
    return np.exp(constant("log_slope")), np.exp(log_bend)


def _share_and_coupling(constant: Any, rate: Any) -> tuple[Any, Any]:
    # A small rate with the usual k would flatten the profiles, which real tables do not show.
    log_k = constant("log_coupling") + constant("coupling_tie") * np.log(rate / TYPICAL_RATE)
    return 1 / (1 + np.exp(-constant("share"))), np.exp(log_k)


def _coupled(c: _Constants, rate: Any, size: Any, tokens: Any) -> Any:
    """The log of the reducible loss, which is 0 for the best run at the top of the table.

    Its constants are what runs determine one at a time: the best size there, its exponent
    β / (α + β) as log odds, and k, of which 1 makes the two terms add.
    """
    guesses = {"share": (0.0, 0.35), "log_coupling": (log(0.7), 0.5), "coupling_tie": (0.0, 0.0)}
    share, k = _share_and_coupling(lambda name: c(name, *guesses[name]), rate)
    best, steep = c("best_size", 0.0, 1.0), rate / k
    of_size = np.log(share) + steep / share * (best - size)
    of_tokens = np.log(1 - share) - steep / (1 - share) * (tokens + best)
    return k * np.logaddexp(of_size, of_tokens)


def _bowl(name: str) -> Bowl:
    return BOWLS.get(name, Bowl())


def _best(c: _Constants, name: str, x: Mapping[str, Any]) -> Any:
    bowl = _bowl(name)
    moves = (
        c(f"{name}.{lead}", *guess) * x[lead] for lead, guess in bowl.follows.items() if lead in x
    )
    return sum(moves, c(f"{name}.best", *bowl.best))


def _short_run(c: _Constants, x: Mapping[str, Any], steps: Any, rate_miss: Any) -> Any:
    """The loss that a run carries for lack of optimiser steps. A poor rate wastes steps."""
    useful = steps - np.exp(c("short.log_drag", -1.0, 1.0)) * (np.sqrt(1 + rate_miss) - 1)
    size = Expression("absolute_size")
    useful = useful + (c("short.size", 0.0, 0.15) + c("short.size_bend", 0.0, 0.03) * size) * size
    for name, guess in STEP_WORTH.items():
        if name in x:
            useful = useful + c(f"short.{name}", *guess) * x[name]
    decay = np.exp(c("short.log_decay", log(0.7), 0.3))
    height = c("short.log_height", -3.5, 2.0) - decay * useful
    # Training may stall on a plateau, such as that of word pairs, and then fall the faster.
    stall = c("short.stall", 0.0, 0.0) * np.logaddexp(
        0.0, 2 * (height - c("short.plateau", 0.7, 0.7))
    )
    return np.exp(height - stall - Expression("best_loss"))
