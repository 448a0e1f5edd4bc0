"""What a run will cost: known in advance in FLOPs, learned from earlier runs in seconds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from scaling.runs.record import Config, Run, Status
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.strategies.base import State, require_completed
from scaling.strategies.features import Feature, features
from scaling.strategies.regression import Discrepancy, Form, Posterior
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

USUAL_TOKENS_PER_PARAMETER = 20.0


def usual_size(flops: float) -> float:
    """The rule of thumb of Hoffmann et al. 2022."""
    return math.sqrt(flops / (FLOPS_PER_PARAMETER_TOKEN * USUAL_TOKENS_PER_PARAMETER))


class Costs:
    """Costs in FLOPs. Its subclass answers the same questions for a budget of time."""

    def __init__(self, space: Space) -> None:
        self.space = space

    def flops(self, runs: Runs, cost: Array | float, *, final: bool = False) -> Array:
        """The compute that each model gets for a cost; for the final run, safely within it."""
        return np.zeros(len(runs)) + cost

    def limited(self, config: Config) -> Config:
        """The configuration with its time limit."""
        return config

    def seconds(self, config: Config) -> float | None:
        return None

    def usual_size(self, cost: float) -> float:
        return usual_size(cost)

    def order(self, size: float, cost: float, **settings: Any) -> Config:
        """The run on sale nearest to a size, with the settings of `Space.build`, for a cost."""
        return self.limited(self._build(size, cost, False, settings))

    def final(self, size: float, target: float, **settings: Any) -> Config:
        return self._build(size, target, True, settings)

    def _build(self, size: float, cost: float, final: bool, settings: dict[str, Any]) -> Config:
        return self.space.build(size, cost, final=final, **settings)


class Runtimes(Costs):
    """seconds = fixed + tokens × (arithmetic + embedding + memory traffic + step overhead)."""

    LIMIT_SIGMAS, LIMIT_FACTOR, LIMIT_SECONDS = 3.0, 1.15, 2.0
    """Limits are generous, because unused time is refunded and a timeout loses everything."""
    FINAL_SIGMAS = 2.4
    """An overrun loses the whole big run, so it is given about one chance in a hundred."""
    DISCREPANCIES = (
        Discrepancy(0.04, {Feature.WIDTH: 0.8, Feature.ASPECT: 1.2, Feature.BATCH: 2.5}),
        Discrepancy(0.01, {Feature.TOKENS: 4.0}),
        Discrepancy(0.03, {}),
    )

    def __init__(self, space: Space, runs: Sequence[Run]) -> None:
        super().__init__(space)
        timed = [r for r in runs if r.seconds and r.status in (Status.COMPLETED, Status.TIMEOUT)]
        x = self._features(Runs.from_configs([run.config for run in timed]))
        y, doubt = np.array([_full_runtime(run) for run in timed]).T
        largest = int(x[:, :2].sum(1).argmax())
        priors = {
            "per_parameter": (y[largest] - x[largest, :2].sum() - 1, 3.0),
            "start_up": (y.min() - 1, 2.0),
            "validation": (x[:, Feature.TOKENS].min(), 2.0),
            "embedding": (math.log((space.vocab_size or 3000) / 2), 2.0),
            "traffic": (math.log(40 * space.seq_len), 2.0),
            "per_token": (math.log(1e6), 3.0),
            "per_step": (math.log(3e6), 3.0),
            "width_power": (0.0, 0.15),
            "batch_power": (0.0, 0.1),
        }
        self._model = Posterior(Form(priors, _log_runtime), self.DISCREPANCIES, x, y, doubt=doubt)

    def flops(self, runs: Runs, cost: Array | float, *, final: bool = False) -> Array:
        constants, x = self._model.constants, self._features(runs)
        start_up, per_token = (part[0] for part in _times(constants, x))

        def tokens(seconds: Array | float) -> Array:
            return np.asarray(np.maximum(seconds - start_up, 0.3 * seconds) / per_token)

        x[:, Feature.TOKENS] = np.log(tokens(cost))
        belief = self._model.at(x)
        slower = belief.mean - self._model.form(self._model.z, x)[0]
        if final:
            slower += self.FINAL_SIGMAS * np.sqrt(belief.variance)
        return FLOPS_PER_PARAMETER_TOKEN * runs.parameters * tokens(cost * np.exp(-slower))

    def limited(self, config: Config) -> Config:
        belief = self._model.at(self._features(Runs.from_configs([config])))
        slow = belief.mean[0] + self.LIMIT_SIGMAS * math.sqrt(belief.variance[0] + belief.noise[0])
        limit = math.ceil(self.LIMIT_FACTOR * math.exp(slow) + self.LIMIT_SECONDS)
        return replace(config, max_seconds=float(np.clip(limit, *self.space.max_seconds)))

    def seconds(self, config: Config) -> float:
        return math.exp(self._model.mean(self._features(Runs.from_configs([config])))[0])

    def usual_size(self, cost: float) -> float:
        size = self.space.size_range[0]
        for _ in range(4):  # Speed depends on the size, and the size on the speed.
            size = usual_size(self._flops_of(self.space.build(size, 1.0), cost, final=False))
        return size

    def _build(self, size: float, cost: float, final: bool, settings: dict[str, Any]) -> Config:
        model = self.space.build(size, 1.0, final=final, **settings)
        return self.space.build(size, self._flops_of(model, cost, final), final=final, **settings)

    def _flops_of(self, model: Config, cost: float, final: bool) -> float:
        return float(self.flops(Runs.from_configs([model]), cost, final=final)[0])

    @staticmethod
    def _features(runs: Runs) -> Array:
        return np.nan_to_num(features(runs))


def learn_costs(state: State) -> Costs:
    space = state.space
    if space.unit == "flops":
        return Costs(space)
    require_completed(state)
    return Runtimes(space, state.runs)


def _full_runtime(run: Run) -> tuple[float, float]:
    """The log of the time that the whole run took or would have taken, and its extra error."""
    seconds = math.log(run.seconds or 1.0)
    if run.status is Status.COMPLETED:
        return seconds, 0.0
    if run.progress:
        return seconds - math.log(run.progress), 0.05 / run.progress
    return seconds + 1.0, 0.5


def _times(c: SimpleNamespace, x: Array) -> tuple[Array, Array]:
    """The seconds that a run takes whatever its length, and those for each token."""
    size, width, batch = (np.exp(x[:, f]) for f in (Feature.SIZE, Feature.WIDTH, Feature.BATCH))
    depth = width / np.exp(x[:, Feature.ASPECT])
    work = (
        size
        + np.exp(c.embedding) * width
        + np.exp(c.traffic) * width * depth
        + np.exp(c.per_token)
        + np.exp(c.per_step) * depth / batch
    )
    efficiency = (width / 512) ** c.width_power * (batch / 64) ** c.batch_power
    per_token = np.exp(c.per_parameter) * work * efficiency
    return np.exp(c.start_up) + np.exp(c.validation) * per_token, per_token


def _log_runtime(c: SimpleNamespace, x: Array) -> Array:
    fixed, per_token = _times(c, x)
    return np.asarray(np.log(fixed + np.exp(x[:, Feature.TOKENS]) * per_token))
