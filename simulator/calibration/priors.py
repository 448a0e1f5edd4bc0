"""Which constants a table can speak to, and what is believed of each beforehand.

Exponents are centred on published fits, and the response to rate and batch on Li et al. (2025).
The priors on short runs are only wide guesses at scale.
"""

from typing import NamedTuple

import numpy as np

from scaling.runs.table import Runs
from scaling.space import USUAL_ASPECT
from simulator.worlds.machine import Machine
from simulator.worlds.parametric import Start
from simulator.worlds.point import Point, Values

FLOOR_SHARE = 0.6
"""The floor is expected near this share of the lowest loss seen."""
WIDE_RANGE = 1.5
"""A table whose losses differ by more than this factor is taken to hold very short runs."""


class Prior(NamedTuple):
    """A normal distribution; a log-normal one around `centre` if `positive`."""

    centre: float
    spread: float
    positive: bool = True

    def at(self, deviations: Values) -> Values:
        change = self.spread * deviations
        return self.centre * np.exp(change) if self.positive else self.centre + change


Priors = dict[str, Prior]


def _signed(centre: float, spread: float) -> Prior:
    return Prior(centre, spread, positive=False)


RATE: Priors = {
    "rate": Prior(2e-3, 1.0),
    "rate_width": _signed(-0.8, 0.2),
    "rate_tokens": _signed(0.05, 0.1),
    "rate_below": Prior(0.02, 0.7),
    "rate_above": Prior(0.03, 0.7),
}
BATCH: Priors = {
    "batch": Prior(32_000, 0.7),
    "batch_tokens": _signed(0.55, 0.1),
    "batch_below": Prior(0.012, 0.5),
    "batch_above": Prior(0.008, 0.7),
}
SHAPE: Priors = {
    "aspect": Prior(USUAL_ASPECT, 0.5),
    "aspect_penalty": Prior(0.07, 0.4),
    "head_penalty": Prior(0.01, 0.5),
    "embedding_size": Prior(0.1, 1.5),
}
START: Priors = {
    "rate_short": Prior(0.25, 0.5),
    "S": Prior(1.0, 2.0),
    "gamma": Prior(0.7, 0.4),
    "late_gamma": Prior(0.32, 0.2),
    "steps_width": _signed(0.0, 0.4),
    "steps_width_squared": _signed(0.0, 0.1),
    "steps_depth": _signed(0.0, 0.3),
    "steps_batch": _signed(0.0, 0.2),
    "slow_below": Prior(0.8, 0.5),
    "slow_above": Prior(0.7, 0.7),
    "plateau": Prior(7.6, 0.04),
    "sharpness": Prior(2.0, 0.6),
    "ceiling": Prior(Start.ceiling, 0.02),
    "onset": Prior(30.0, 2.0),
    "onset_power": Prior(1.5, 0.5),
    "onset_width": _signed(0.3, 0.5),
    "onset_rate": Prior(0.8, 0.5),
}
FLOPS_API: Priors = {
    "embedding_cost": Prior(1.0, 1.0),
    "width_pull": Prior(0.4, 0.4),
}
MACHINE: Priors = {
    name: Prior(getattr(Machine, name), 1.0)
    for name in (
        *("matrix_seconds", "activation_seconds", "head_seconds", "layer_seconds"),
        *("step_share", "overhead_tokens"),
    )
}


def priors_for(runs: Runs, space: str) -> Priors:
    """A, B and S stand here for the value of their terms at the middle of the table."""
    lowest = float(runs.loss.min())
    priors = {
        "E": Prior(FLOOR_SHARE * lowest, 0.15),
        "A": Prior(lowest / 4, 1.5),
        "B": Prior(lowest / 4, 1.5),
        "alpha": Prior(0.32, 0.2),
        "beta": Prior(0.32, 0.2),
        "coupling": Prior(0.9, 0.25),
        "cross": _signed(0.0, 0.01),
    }
    rate, batch = runs.learning_rate is not None, runs.batch_size is not None
    priors |= (RATE if rate else {}) | (BATCH if batch else {})
    if rate and batch:
        priors["rate_batch"] = _signed(0.2, 0.15)
    if space != "open":
        priors |= RATE | BATCH | SHAPE | START | (FLOPS_API if space == "flops" else {})
    elif runs.loss.max() > WIDE_RANGE * lowest:
        priors |= {name: START[name] for name in ("S", "gamma", "late_gamma", "steps_width")}
    return priors


def centres(point: Point) -> dict[str, tuple[str, float]]:
    """For each coefficient, its exponent and the middle of its variable in logarithms."""
    size, tokens, steps = (float(np.median(x)) for x in (point.size, point.tokens, point.steps))
    return {"A": ("alpha", size), "B": ("beta", tokens), "S": ("gamma", steps)}
