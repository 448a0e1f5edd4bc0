"""Settings at which a run yields nothing: rates that diverge, and models that do not fit."""

from collections.abc import Sequence

import numpy as np

from scaling.runs.record import Run, Status
from scaling.runs.table import Array, Mask, Runs
from scaling.strategies.features import Feature, features

# Published runs diverge at 6 to 8 times the best rate; a cliff may also be much nearer, and may
# close in with size. Each particle is one guess: log margin, slope in size, slope in tokens.
_PARTICLES = np.random.default_rng(0).normal([1.9, 0.0, 0.0], [1.0, 0.15, 0.05], (600, 3))
CLIFF_WIDTH = 0.1
MISLABELLED = 0.02
"""The chance that a run fails, or survives, for reasons other than its rate."""
OUTDONE = 1.3
"""A loss this many times that of a run with no advantage but a lower rate means divergence."""


def outdone(x: Array, log_loss: Array) -> Mask:
    """Runs that diverged to a finite loss, told without any model."""
    steps = x[:, Feature.TOKENS] - x[:, Feature.BATCH]
    columns = x[:, Feature.RATE], x[:, Feature.SIZE], steps, log_loss
    rate, size, length, loss = (column[:, None] - column for column in columns)
    beaten: Mask = ((rate > 0) & (size > -0.7) & (length > -0.4) & (loss > np.log(OUTDONE))).any(1)
    return beaten


class Cliff:
    """The chance of divergence. Rows are: log of rate over best rate, size and token offsets."""

    def __init__(self, rows: Array, diverged: Mask) -> None:
        chance = MISLABELLED + (1 - 2 * MISLABELLED) * self._beyond(rows)
        evidence = np.log(np.where(diverged, chance, 1 - chance)).sum(1)
        weights = np.exp(evidence - evidence.max())
        self._weights = weights / weights.sum()

    def chance(self, rows: Array) -> Array:
        likely = self._weights > 1e-4
        return np.asarray(self._weights[likely] @ self._beyond(rows, likely))

    @staticmethod
    def _beyond(rows: Array, particles: Mask | slice = slice(None)) -> Array:
        guesses = _PARTICLES[particles]
        past = rows[:, 0] - guesses[:, :1] - guesses[:, 1:] @ rows[:, 1:].T
        return np.asarray(np.clip(0.5 + past / (4 * CLIFF_WIDTH), 0, 1))


class Memory:
    """What has crashed, and what has been shown to fit, by weights and by activations."""

    def __init__(self, runs: Sequence[Run]) -> None:
        def needs(*statuses: Status) -> Array:
            chosen = [run.config for run in runs if run.status in statuses]
            return self._needs(Runs.from_configs(chosen))

        self._fitted = needs(Status.COMPLETED, Status.DIVERGED)
        crashed = needs(Status.CRASHED)
        self._crashed = crashed[~_covers(self._fitted, crashed).any(0)]

    def chance(self, runs: Runs) -> Array:
        """Of a crash: certain at or above one, none at or below a success, else by nearness."""
        if not len(self._crashed) or not len(self._fitted):
            return np.zeros(len(runs))
        needs = self._needs(runs)
        short_of_crash = np.maximum(self._crashed[:, None] - needs, 0).max(2).min(0)
        past_success = np.maximum(needs - self._fitted[:, None], 0).max(2).min(0)
        return np.asarray((past_success / (past_success + short_of_crash + 1e-12)) ** 2)

    def proven(self, runs: Runs) -> Mask:
        return np.asarray(_covers(self._fitted, self._needs(runs)).any(0))

    @staticmethod
    def _needs(runs: Runs) -> Array:
        x = np.nan_to_num(features(runs))
        activations = x[:, Feature.BATCH] + 2 * x[:, Feature.WIDTH] - x[:, Feature.ASPECT]
        return np.stack([x[:, Feature.SIZE], activations], 1)


def _covers(larger: Array, smaller: Array) -> Mask:
    return np.asarray((larger[:, None] >= smaller - 1e-9).all(2))
