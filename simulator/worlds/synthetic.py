"""A world made of a mean surface, noise and, where time is the cost, a machine."""

import hashlib
import math
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from scaling.errors import InputError
from scaling.runs.record import Config, Status
from scaling.runs.table import SETTINGS, SIZES, Array, Runs
from scaling.services.base import Truth
from scaling.space import Space
from scaling.units import training_flops
from simulator.worlds.base import Offer, Outcome
from simulator.worlds.machine import Machine
from simulator.worlds.parametric import Parametric, record
from simulator.worlds.point import Point, Values
from simulator.worlds.replies import Noise, Steps
from simulator.worlds.search import Search
from simulator.worlds.surface import Surface
from simulator.worlds.sweeps import as_runs, sweep

ROUNDING = 1 + 1e-9
"""A run that exceeds the target by less than this factor does so by rounding alone."""


class SyntheticWorld:
    """`constants` holds fields of Noise, Steps and Machine, and those of a parametric surface."""

    spec: Any = None
    """What it was drawn from, so that another seed can be drawn."""

    def __init__(
        self, name: str, offer: Offer, surface: Surface, constants: Mapping[str, float], seed: int
    ) -> None:
        self.name, self.surface, self.constants, self.seed = name, surface, dict(constants), seed
        self.offer = offer
        self.space, self.budget, self.target = offer.space, offer.budget, offer.target
        self._noise, self._steps = record(Noise, constants), record(Steps, constants)
        self._machine = record(Machine, constants) if self.space.unit == "seconds" else None
        self._search = Search(self.space, surface, self._machine)

    def __repr__(self) -> str:
        return f"<world {self.name}, seed {self.seed}>"

    @cached_property
    def identity(self) -> str:
        # Rounded, so that a study can move between machines whose last digits differ.
        constants = sorted((name, f"{value:.9g}") for name, value in self.constants.items())
        parts: tuple[Any, ...] = constants, self.seed, self.space
        if not isinstance(self.surface, Parametric):
            parts += (self.fingerprint(),)
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def fingerprint(self) -> list[str]:
        """Some losses, by which to tell apart surfaces that no constants describe."""
        sizes, lengths = np.geomspace(*self.space.size_range, 7), np.geomspace(1e6, 1e12, 7)
        runs = Runs.of({"parameters": np.repeat(sizes, 7), "tokens": np.tile(lengths, 7)})
        with np.errstate(all="ignore"):
            return [f"{loss:.6g}" for loss in self.loss(runs)]

    def loss(self, runs: Any) -> Array:
        """The true, noise-free loss of every row of any table. An absent setting is at its best."""
        point = Point.of(as_runs(runs), self.space.seq_len)
        return np.where(self._fails(point), np.inf, self.surface.loss(point))

    def sample(self, *, sizes: int = 7, span: float = 10.0, **axes: ArrayLike) -> Runs:
        """A table of trained runs, noise included: every combination of the values given.

        `parameters` and `tokens` make a grid; `parameters` and `tokens_per_parameter` a ladder;
        `flops` makes IsoFLOP profiles, of the given `parameters` or else of so many `sizes` over
        a factor of `span` around the best. Any setting, such as `learning_rate`, is one more axis.
        """
        known = [*SIZES, "tokens_per_parameter", *SETTINGS, *self.space.settings]
        if unknown := sorted(axes.keys() - set(known)):
            raise InputError(f"This world has no {unknown[0]}: choose from {', '.join(known)}.")
        runs = sweep(axes, sizes, span, self._best_size)
        outcomes = [self.train(runs.config(row, runs.extra)) for row in range(len(runs))]
        seconds = [outcome.seconds for outcome in outcomes] if self._machine else None
        runs = runs.with_columns(loss=[outcome.loss for outcome in outcomes], seconds=seconds)
        return runs.without(np.isnan(runs.loss), "failed")

    def seconds(self, runs: Runs) -> Array:
        """The true, noise-free runtime of every run; NaN in a world that charges FLOPs."""
        if self._machine is None:
            return np.full(len(runs), np.nan)
        return np.asarray(self._machine.seconds(Point.of(runs, self.space.seq_len)))

    def train(self, config: Config) -> Outcome:
        run = self._steps.answered(config)
        point = Point.of(run, self.space.seq_len)
        key = self.seed, run.parameters, run.tokens, run.d_model, run.num_heads, run.batch_size
        own = [zlib.crc32(v.encode()) if isinstance(v, str) else v for v in run.settings.values()]
        noise = self._noise.factor(*key, run.learning_rate, *own)
        diverged = self.surface.diverges(point)
        loss = float(self.surface.ceiling if diverged else self.surface.loss(point))
        loss *= noise ** self.surface.noisiness(loss)
        if (machine := self._machine) is None:
            return Outcome(Status.COMPLETED, loss)  # The FLOPs API has no way to report a failure.
        if machine.out_of_memory(point):
            return Outcome(Status.CRASHED, None, 0.0)
        jitter = Noise(machine.time_noise, math.inf, machine.slow_share, machine.slow_size)
        seconds = float(machine.seconds(point))
        seconds *= jitter.factor(*key, run.learning_rate, run.max_seconds, *own)
        if diverged:
            return Outcome(Status.DIVERGED, None, seconds)
        return Outcome(Status.COMPLETED, loss, seconds)

    def optimum(self, compute: float) -> tuple[Config, float]:
        return self._search.best(float(compute))

    def truth(self, config: Config, target: float) -> Truth:
        """A run that cannot be built or trained is given the loss of an untrained model.

        A setting that is on sale and that the run leaves out counts at its default, not its best.
        """
        best, best_loss = self.optimum(target)
        given = {name: value for name, value in config.values().items() if value is not None}
        values = {name: each.middle for name, each in self.space.dimensions.items()} | given
        point = Point.of(Config.from_values(values), self.space.seq_len)
        if self.space.widths:
            point = point._replace(lacks={n: v for n, v in point.lacks.items() if n != "aspect"})
        allowed = all(
            each.allows([values[name]]).all() for name, each in self.space.settings.items()
        )
        cost = training_flops(config.parameters, config.tokens)
        fits = bool(cost <= target * ROUNDING)
        if machine := self._machine:
            fits = bool(machine.seconds(point) <= target * ROUNDING)
            fits = fits and not machine.out_of_memory(point)
        if not allowed or self._fails(point) or (config.d_model or 0) % (config.num_heads or 1):
            return Truth(best_loss, self.surface.ceiling, 1.0, best, fits)
        loss = float(self.surface.loss(point))
        waste = 1 - self._search.compute_for(loss, target) / target if fits else 1.0
        return Truth(best_loss, loss, waste, best, fits)

    def _best_size(self, flops: float) -> float:
        """Of a run that has no other setting, whatever the world sells."""
        return self._any_size.best(flops)[0].parameters

    @cached_property
    def _any_size(self) -> Search:
        return Search(Space(seq_len=self.space.seq_len), self.surface, None)

    def _fails(self, point: Point) -> Values:
        diverges = self.surface.diverges(point)
        return diverges | self._machine.out_of_memory(point) if self._machine else diverges
