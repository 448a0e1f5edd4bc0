"""The accelerator behind a service that charges by the second: its speed and its memory."""

from dataclasses import dataclass

import numpy as np

from simulator.worlds.parametric import BATCH, DEPTH, SIZE, WIDTH
from simulator.worlds.point import Point, Values
from simulator.worlds.surface import VOCABULARY

BYTES_PER_PARAMETER = 10
"""Weights and gradients in bfloat16, and the optimiser's state."""
BYTES_PER_LOGIT = 4


@dataclass(frozen=True)
class Machine:
    """Seconds per token are a sum of parts, each given for the reference run."""

    matrix_seconds: float = 2e-7
    """Grows with the parameters."""
    activation_seconds: float = 5e-7
    """Attention, norms and memory traffic: grows with width × depth."""
    head_seconds: float = 3e-7
    """The output layer: grows with width."""
    layer_seconds: float = 1e-7
    """Grows with depth."""
    step_share: float = 0.02
    """The fixed cost of a step, as a share of a step of the reference batch."""
    overhead_tokens: float = 8e5
    """Validation and logging, as the training tokens that take as long."""
    time_noise: float = 0.0
    slow_share: float = 0.0
    """The share of runs that land on a busy machine."""
    slow_size: float = 0.2
    memory_bytes: float = 180e9
    activation_bytes: float = 95.0
    """Kept for the backward pass, per token, layer and unit of width."""

    def per_token(self, point: Point) -> Values:
        width, depth = np.exp(point.width - WIDTH), np.exp(point.depth - DEPTH)
        return (
            self.matrix_seconds * np.exp(point.size - SIZE)
            + (self.activation_seconds * depth + self.head_seconds) * width
            + self.layer_seconds * depth
        ) * (1 + self.step_share * np.exp(BATCH - point.batch))

    def seconds(self, point: Point) -> Values:
        return self.per_token(point) * (np.exp(point.tokens) + self.overhead_tokens)

    def tokens(self, point: Point, seconds: Values) -> Values:
        """How many tokens fit in the time; `point.tokens` is ignored."""
        return seconds / self.per_token(point) - self.overhead_tokens

    def out_of_memory(self, point: Point) -> Values:
        weights = np.exp(point.size) + 2 * VOCABULARY * np.exp(point.width)
        activations = self.activation_bytes * np.exp(point.width + point.depth)
        batch = np.exp(point.batch) * (activations + BYTES_PER_LOGIT * VOCABULARY)
        return BYTES_PER_PARAMETER * weights + batch > self.memory_bytes
