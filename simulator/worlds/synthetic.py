"""A world made of a mean surface, noise and, where time is the cost, a machine."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaling.runs.record import Config, Status
from scaling.runs.table import Array, Runs
from scaling.services.base import Truth
from scaling.space import Space
from scaling.units import FLOPS_PER_PARAMETER_TOKEN
from simulator.worlds.base import Outcome
from simulator.worlds.frontier import Frontier
from simulator.worlds.machine import Machine
from simulator.worlds.point import Point, Values
from simulator.worlds.replies import Noise, Steps
from simulator.worlds.surface import Surface, record

ROUNDING = 1 + 1e-9
"""A run that exceeds the target by less than this factor does so by rounding alone."""


@dataclass(frozen=True)
class Market:
    """What a world sells, for how much in all, and how large the big run is."""

    space: Space
    budget: float
    target: float


class SyntheticWorld:
    """`constants` holds fields of the surface's parts, of Noise, of Steps and of Machine."""

    def __init__(
        self, name: str, market: Market, constants: Mapping[str, float], seed: int = 0
    ) -> None:
        self.name, self.constants, self.seed = name, dict(constants), seed
        self.space, self.budget, self.target = market.space, market.budget, market.target
        self.surface = Surface.of(constants)
        self._noise, self._steps = record(Noise, constants), record(Steps, constants)
        self._machine = record(Machine, constants) if self.space.unit == "seconds" else None
        self._frontier = Frontier(self.space, self.surface, self._machine)

    @cached_property
    def identity(self) -> str:
        # Rounded, so that a study can move between machines whose last digits differ.
        constants = sorted((name, f"{value:.9g}") for name, value in self.constants.items())
        return hashlib.sha256(repr((constants, self.seed, self.space)).encode()).hexdigest()

    def loss(self, runs: Runs) -> Array:
        point = Point.of(runs, self.space.seq_len)
        return np.where(self._fails(point), np.inf, self.surface.loss(point))

    def mean_reply(self, runs: Runs) -> Array:
        """What `train` answers before noise. It differs from `loss` where answers come in steps."""
        return self.loss(self._steps.answered(runs))

    def seconds(self, runs: Runs) -> Array:
        """The true, noise-free runtime of every run; NaN in a world that charges FLOPs."""
        if self._machine is None:
            return np.full(len(runs), np.nan)
        return np.asarray(self._machine.seconds(Point.of(runs, self.space.seq_len)))

    def train(self, config: Config) -> Outcome:
        run = self._steps.answered(config)
        point = Point.of(run, self.space.seq_len)
        key = self.seed, run.parameters, run.tokens, run.d_model, run.num_heads, run.batch_size
        noise = self._noise.factor(*key, run.learning_rate)
        diverged = self.surface.diverges(point)
        loss = float(self.surface.start.ceiling if diverged else self.surface.loss(point))
        loss *= noise ** self.surface.start.progress(loss)
        if (machine := self._machine) is None:
            return Outcome(Status.COMPLETED, loss)  # The FLOPs API has no way to report a failure.
        if machine.out_of_memory(point):
            return Outcome(Status.CRASHED, None, 0.0)
        jitter = Noise(machine.time_noise, math.inf, machine.slow_share, machine.slow_size)
        seconds = float(machine.seconds(point))
        seconds *= jitter.factor(*key, run.learning_rate, run.max_seconds)
        if diverged:
            return Outcome(Status.DIVERGED, None, seconds)
        return Outcome(Status.COMPLETED, loss, seconds)

    def optimum(self, compute: float) -> tuple[Config, float]:
        return self._frontier.best(compute)

    def truth(self, config: Config, target: float) -> Truth:
        """A run that cannot be built or trained is given the loss of an untrained model."""
        best, best_loss = self.optimum(target)
        point = Point.of(config, self.space.seq_len)
        cost = FLOPS_PER_PARAMETER_TOKEN * config.parameters * config.tokens
        fits = bool(cost <= target * ROUNDING)
        if machine := self._machine:
            fits = bool(machine.seconds(point) <= target * ROUNDING)
            fits = fits and not machine.out_of_memory(point)
        if self._fails(point) or (config.d_model or 0) % (config.num_heads or 1):
            return Truth(best_loss, self.surface.start.ceiling, 1.0, best, fits)
        loss = float(self.surface.loss(point))
        waste = 1 - self._frontier.compute_for(loss, target) / target if fits else 1.0
        return Truth(best_loss, loss, waste, best, fits)

    def _fails(self, point: Point) -> Values:
        diverges = self.surface.diverges(point)
        return diverges | self._machine.out_of_memory(point) if self._machine else diverges
