"""Settings at which a run yields nothing: rates that diverge, and models that do not fit."""

from collections.abc import Sequence

import numpy as np

from scaling.model.inputs import setting, width
from scaling.model.model import Model
from scaling.runs.record import Run, Status
from scaling.runs.table import Array, Mask, Runs
from scaling.space import Space
from scaling.units import transformer_parameters

# Each particle is one guess at the cliff: its log margin above the best rate, and that margin's
# slopes in size and tokens. Published runs diverge at 6 to 8 times the best rate. One guess in
# eight has loss still improving where the cliff comes.
_PARTICLES = np.random.default_rng(0).normal([0.55, 0.0, 0.0], [0.5, 0.12, 0.04], (800, 3))
_PARTICLES[:700, 0] = np.exp(_PARTICLES[:700, 0])
_PARTICLES[700:, 0] = 1.6 * (_PARTICLES[700:, 0] - 0.8)
_PARTICLES = _PARTICLES[_PARTICLES[:, 0].argsort()]
# Bytes for each activation and each logit, relative to those for a weight and its optimiser state.
_PRICES = np.random.default_rng(0).lognormal([0, 0, -1], [0, 1.5, 2], (100, 3))
HEADROOM = 4.0
"""With no crash seen, capacity is taken to lie within this many e-folds of what has fitted."""
CLIFF_WIDTH, SAMPLE = 0.1, 100
MOST_ROWS = 1000
"""Of a long table, the dearest runs place the cliff."""
MISLABELLED = (0.01, 0.08)
"""The chance that a run fails for reasons other than its rate: on a calm or a spiky service."""
FAILURE = 0.06
"""The log loss that stands for a failed big run: roughly that of wasting all of its compute."""
RATE = "learning_rate"


class Hazards:
    """The chance that a run fails, from those that have."""

    def __init__(self, model: Model, runs: Sequence[Run], space: Space) -> None:
        self._model, self._memory, self._cliff = model, Memory(runs, space), None
        self.limits_memory = self._memory.known
        if RATE in model.axes:
            failed = Runs.from_configs([r.config for r in runs if r.status is Status.DIVERGED])
            rows = np.vstack(
                [self._rows(model.table.take(slice(-MOST_ROWS, None))), self._rows(failed)]
            )
            self._cliff = Cliff(
                rows, np.append(model.diverged[-MOST_ROWS:], np.ones(len(failed), dtype=bool))
            )

    def chance(self, runs: Runs, caution: float = 1.0) -> Array:
        """Of diverging or lacking memory. `caution` scales the odds of the second."""
        crashes = self._memory.chance(runs).clip(0, 1)
        survives = (1 - crashes) / (1 - crashes + caution * crashes)
        if self._cliff:
            survives *= 1 - self._cliff.chance(self._rows(runs))
        return np.asarray(1 - survives)

    def price(self, runs: Runs, caution: float) -> Array:
        """In log loss. It goes on rising where failure is certain, to lead a search back out."""
        chance = self.chance(runs, caution)
        return FAILURE * (self._memory.excess(runs) - np.log1p(-0.99 * chance))

    def _rows(self, runs: Runs) -> Array:
        x = self._model.inputs(runs)
        return np.column_stack([self._model.miss(runs, RATE), x["size"], x["tokens"]])


class Cliff:
    """The chance of divergence. Rows are: log of rate over best rate, size and token offsets."""

    def __init__(self, rows: Array, diverged: Mask) -> None:
        beyond, slips = self._beyond(rows), np.array(MISLABELLED)[:, None, None]
        chance = slips + (1 - slips - MISLABELLED[0]) * beyond
        evidence = np.logaddexp.reduce(np.log(np.where(diverged, chance, 1 - chance)).sum(2))
        weights = np.exp(evidence - evidence.max())
        # An even sample by weight stands for them all.
        marks = (np.arange(SAMPLE) + 0.5) / SAMPLE * weights.sum()
        self._guesses = _PARTICLES[np.cumsum(weights).searchsorted(marks)]

    def chance(self, rows: Array) -> Array:
        return np.asarray(self._beyond(rows, self._guesses).mean(0))

    @staticmethod
    def _beyond(rows: Array, guesses: Array = _PARTICLES) -> Array:
        past = rows[:, 0] - guesses[:, :1] - guesses[:, 1:] @ rows[:, 1:].T
        return np.asarray(np.clip(0.5 + past / (4 * CLIFF_WIDTH), 0, 1))


class Memory:
    """The chance of running out of memory, if use is a sum of weights, activations and logits.

    Under each guess at their prices, capacity lies between the hungriest run that fitted and the
    leanest that crashed.
    """

    def __init__(self, runs: Sequence[Run], space: Space) -> None:
        self._space = space

        def use(*statuses: Status) -> Array:
            return self._use(Runs.from_configs([r.config for r in runs if r.status in statuses]))

        fitted, crashed = (
            use(Status.COMPLETED, Status.TIMEOUT, Status.DIVERGED),
            use(Status.CRASHED),
        )
        self._low = fitted.max(1, initial=0.0)[:, None]
        # A crash that no guess can blame on memory had another cause.
        crashed = crashed[:, (crashed > self._low).mean(0) > 0.1]
        gap = np.minimum(crashed - self._low, HEADROOM).min(1, initial=HEADROOM)
        self._gap = np.maximum(gap, 1e-3)[:, None]
        self.known = bool(fitted.size and (crashed.size or space.unit == "seconds"))

    def chance(self, runs: Runs) -> Array:
        """Where the budget is in FLOPs, memory is taken to be ample until a run crashes."""
        if not self.known:
            return np.zeros(len(runs))
        return np.asarray((self._use(runs) - self._low).clip(0, self._gap).sum(0) / self._gap.sum())

    def excess(self, runs: Runs) -> Array | float:
        """In log memory, beyond the most that can fit."""
        return (self._use(runs) - self._low - self._gap).clip(0).mean(0) if self.known else 0.0

    def _use(self, runs: Runs) -> Array:
        """Log memory, [guesses, runs]."""
        tokens = np.nan_to_num(setting(runs, "batch_size"), nan=1) * self._space.seq_len
        activations = tokens * runs.parameters / width(runs) / transformer_parameters(1.0, 1.0)
        parts = np.array([runs.parameters, activations, tokens * (self._space.vocab_size or 0)])
        return np.asarray(np.log(_PRICES @ parts))
