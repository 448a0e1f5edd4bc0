"""What stands between the mean surface and a reply: noise, and a back end that answers in steps."""

import hashlib
import math
import struct
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.units import transformer_parameters
from simulator.worlds.point import Values

Subject = TypeVar("Subject", Config, Runs)

# The settings at which the FLOPs API's underlying runs appear to lie.
STEP_WIDTHS = np.array([64.0, 128.0, 256.0, 512.0, 768.0, 1024.0])
STEP_RATES = np.array([1e-4, 5e-4, 1e-3])
_WIDTH_EDGES = (STEP_WIDTHS[1:] + STEP_WIDTHS[:-1]) / 2


@dataclass(frozen=True)
class Noise:
    """A factor near 1 that depends on a key alone."""

    noise: float = 0.0
    """The scale of its logarithm."""
    tail: float = math.inf
    """Student's degrees of freedom; infinite for a normal distribution."""
    spike_share: float = 0.0
    """The share of runs that suffer a spike and never quite recover."""
    spike_size: float = 0.0
    """The mean of the exponentially distributed damage, in log loss."""

    def factor(self, *key: float | None) -> float:
        packed = struct.pack(f"<{len(key)}d", *(value or 0 for value in key))
        words = struct.unpack("<4I", hashlib.blake2b(packed, digest_size=16).digest())
        radius, angle, spike, damage = ((word + 0.5) / 2**32 for word in words)
        # Bailey's (1994) polar method, which becomes Box and Muller's as the tail thins.
        squared = -2 * math.log(radius)
        if self.tail < math.inf:
            squared = self.tail * math.expm1(squared / self.tail)
        change = self.noise * math.sqrt(squared) * math.cos(math.tau * angle)
        if spike < self.spike_share:
            change -= self.spike_size * math.log(damage)
        return math.exp(min(max(change, -1.0), 1.0))


@dataclass(frozen=True)
class Steps:
    """A tree regressor's habit of answering for a recorded run near the one that was asked for."""

    width_pull: float = 0.0
    """How far, from 0 to 1 in logarithms, a width moves to the nearest recorded one."""
    rate_pull: float = 0.0
    """How far a rate falls to the recorded one below it."""

    def answered(self, asked: Subject) -> Subject:
        runs: Any = asked
        fields = runs.d_model, runs.num_layers, runs.learning_rate
        if not (self.width_pull or self.rate_pull) or any(field is None for field in fields):
            return asked
        return replace(asked, **self.pulled(runs, *recorded_steps(runs)))

    def pulled(self, runs: Any, nearest: Values, below: Values) -> dict[str, Values]:
        """The fields that change, given the recorded width and rate that pull on each run."""
        width = runs.d_model ** (1 - self.width_pull) * nearest**self.width_pull
        rate = runs.learning_rate ** (1 - self.rate_pull) * below**self.rate_pull
        size = transformer_parameters(width, runs.num_layers)
        tokens = runs.tokens * runs.parameters / size
        return {"parameters": size, "tokens": tokens, "d_model": width, "learning_rate": rate}


def recorded_steps(runs: Any) -> tuple[Values, Values]:
    """The nearest recorded width, and the recorded rate below."""
    nearest = STEP_WIDTHS[_WIDTH_EDGES.searchsorted(runs.d_model, side="right")]
    return nearest, STEP_RATES[STEP_RATES[1:].searchsorted(runs.learning_rate, side="right")]
