"""The worlds whose constants a seed draws from ranges.

The ranges span published fits: exponents from Hoffmann et al. (2022) and Besiroglu et al. (2024),
and the response to rate and batch from Li et al. (2025). They favour no strategy.
"""

import math
from collections.abc import Callable

from numpy.random import Generator

from scaling.services.space import FLOPS_TARGET
from scaling.units import tokens_for
from simulator.worlds.parametric import (
    BATCH,
    SIZE,
    TOKENS,
    Powers,
    Shape,
    Start,
    Tuning,
    field_names,
    record,
)
from simulator.worlds.responses import log_uniform

Constants = dict[str, float]

PRESETS: dict[str, Constants] = {
    "hoffmann": {"E": 1.69, "A": 406.4, "B": 410.7, "alpha": 0.34, "beta": 0.28},
    "besiroglu": {"E": 1.8172, "A": 482.01, "B": 2085.43, "alpha": 0.3478, "beta": 0.3658},
    "course": {"E": 2.69, "A": 1606.4, "B": 3210.7, "alpha": 0.34, "beta": 0.36},
}


def settings(rng: Generator) -> Constants:
    """Noise, and the response to shape, rate and batch, which vanishes at their best values."""
    return {
        "aspect": log_uniform(rng, 25, 110),
        "aspect_penalty": rng.uniform(0.03, 0.1),
        "head_penalty": rng.uniform(0.005, 0.03),
        "rate": log_uniform(rng, 3e-4, 1.5e-3),
        "rate_width": rng.uniform(-0.4, 0.0),
        "rate_batch": rng.uniform(0.0, 0.5),
        "rate_below": rng.uniform(0.015, 0.035),
        "rate_above": rng.uniform(0.03, 0.07),
        "batch": math.exp(BATCH) * log_uniform(rng, 0.25, 1.5),
        "batch_tokens": rng.uniform(0.15, 0.45),
        "batch_below": rng.uniform(0.005, 0.015),
        "batch_above": rng.uniform(0.01, 0.025),
        "noise": log_uniform(rng, 0.001, 0.005),
    }


def chinchilla(rng: Generator) -> Constants:
    """The additive law."""
    return _law(rng) | settings(rng)


def coupled(rng: Generator) -> Constants:
    """The size and data terms do not add: the larger one hides the other, or they compound."""
    coupling = rng.uniform(0.3, 0.7) if rng.random() < 0.75 else rng.uniform(1.4, 2.0)
    return _law(rng, coupling=coupling) | settings(rng)


def crossed(rng: Generator) -> Constants:
    """Larger models learn faster from data, so β depends on N."""
    return _law(rng, cross=rng.uniform(0.01, 0.03)) | settings(rng)


def bending(rng: Generator) -> Constants:
    """Both exponents change at a knee that only the larger runs of a sweep reach."""
    alpha_shift, beta_shift = rng.uniform(0.04, 0.11, 2) * rng.choice([-1, 1], 2, p=[0.65, 0.35])
    knees = {"size_knee": log_uniform(rng, 5e6, 4e7), "data_knee": log_uniform(rng, 2e8, 2e9)}
    return _law(rng, alpha_shift=alpha_shift, beta_shift=beta_shift, **knees) | settings(rng)


def cliff(rng: Generator) -> Constants:
    """The best rate falls quickly with width, and a few times that rate diverges."""
    return chinchilla(rng) | {
        "rate": log_uniform(rng, 2e-4, 5e-4),
        "rate_width": rng.uniform(-1.2, -0.7),
        "rate_tokens": rng.uniform(-0.1, 0.1),
        "rate_above": rng.uniform(0.05, 0.1),
        "cliff": rng.uniform(2.5, 6.0),
        "plateau": Start.ceiling,
    }


def heavy_tails(rng: Generator) -> Constants:
    """Student's noise, and runs that spike and end several percent too high."""
    return chinchilla(rng) | {
        "noise": log_uniform(rng, 0.003, 0.008),
        "tail": rng.uniform(2.0, 4.0),
        "spike_share": rng.uniform(0.04, 0.12),
        "spike_size": rng.uniform(0.03, 0.1),
    }


FAMILIES: dict[str, Callable[[Generator], Constants]] = {
    "chinchilla": chinchilla,
    "coupled": coupled,
    "crossed": crossed,
    "bending": bending,
    "cliff": cliff,
    "heavy-tails": heavy_tails,
}


def _law(rng: Generator, **form: float) -> Constants:
    """A law drawn by what it means at the target: its best size and its reducible loss."""
    law = {"E": rng.uniform(1.5, 2.5), "alpha": rng.uniform(0.27, 0.4), **form}
    law["beta"] = rng.uniform(0.26, 0.4)
    size = log_uniform(rng, 4e7, 3e8)
    tokens = tokens_for(FLOPS_TARGET, size)
    # At the best size, α × (size term)^(1/k) = β × (data term)^(1/k), knees and `cross` aside.
    k = law.get("coupling", 1.0)
    law["A"] = law["beta"] ** k * size ** law["alpha"]
    law["B"] = law["alpha"] ** k * tokens ** law["beta"]
    scale = rng.uniform(0.8, 1.5) / record(Powers, law).reducible(math.log(size), math.log(tokens))
    return law | {"A": float(law["A"] * scale), "B": float(law["B"] * scale)}


def moved(constants: Constants, rng: Generator) -> Constants:
    """Each constant of the surface 10 to 30% higher or lower, but for those of an untrained model.

    A coefficient is moved by way of its term at the reference run, so that a change of exponent
    tilts the term and does not also multiply it.
    """
    names = set(field_names(Powers, Shape, Tuning, Start)) - {"plateau", "ceiling"}
    found = dict(constants)
    for name in sorted(names & constants.keys()):
        found[name] *= 1 + rng.uniform(0.1, 0.3) * float(rng.choice([-1, 1]))
    pivots = ("A", "alpha", SIZE), ("B", "beta", TOKENS), ("S", "gamma", TOKENS - BATCH)
    for name, exponent, at in pivots:
        found[name] *= math.exp((found[exponent] - constants[exponent]) * at)
    return found
