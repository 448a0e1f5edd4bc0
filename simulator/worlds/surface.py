"""What every mean loss offers, and the pieces of formula that several of them use."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from scaling.space import Space
from simulator.worlds.point import Point, Values

VOCABULARY = 32_000
UNTRAINED = math.log(VOCABULARY)
"""The loss of a model that has learnt nothing."""
KNEE_SHARPNESS = 2.0
"""An exponent makes three quarters of its change within a factor of e on each side of its knee."""


class Surface(ABC):
    """The noise-free loss of any run. A model that competes must gain from more tokens."""

    @abstractmethod
    def loss(self, point: Point) -> Values:
        """The loss if training does not diverge."""

    def diverges(self, point: Point) -> Values:
        return False

    def tuned(self, point: Point, space: Space) -> Point:
        """The runs with the best allowed rate. Any own setting that they lack costs nothing."""
        return point

    def best_own(self, point: Point) -> dict[str, Any]:
        """The best value of each own setting, for one tuned run."""
        return dict(point.own)

    @property
    def ceiling(self) -> float:
        """What a run that diverged reports."""
        return UNTRAINED

    def noisiness(self, loss: float) -> float:
        """The noise of a run with this loss, as a multiple of the world's."""
        return 1.0


def with_embedding(point: Point, weight: float) -> Values:
    """What the embedding adds to the log size, if each of its parameters counts as `weight`."""
    return np.log1p(weight * VOCABULARY * np.exp(point.width - point.size))


def beyond(distance: Values) -> Values:
    """max(distance, 0), with its corner rounded."""
    return np.log1p(np.exp(KNEE_SHARPNESS * distance)) / KNEE_SHARPNESS


def capped(loss: Values, start: float, ceiling: float) -> Values:
    """The loss itself up to `start`; above it, bent so as never to reach the ceiling."""
    excess = np.maximum(loss - start, 0.0)
    return loss - excess + excess / (1 + excess / (ceiling - start))
