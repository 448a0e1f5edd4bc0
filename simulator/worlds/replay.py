"""A real table as a world: it sells its rows at 6ND and keeps its largest runs as the truth."""

import hashlib
from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from scaling.errors import InputError, InvalidConfigError
from scaling.runs.record import Config, Status
from scaling.runs.table import Array, Runs
from scaling.services.base import Truth
from scaling.space import Space
from scaling.units import format_flops, training_flops
from simulator.worlds.base import Outcome
from simulator.worlds.sweeps import as_runs

BUDGET_SHARE = 0.1
"""Of the cost of every run on sale."""
HELD_OUT_REACH = 2.9
"""Without a `split` column, runs within this factor of the largest are held out."""


class ReplayWorld:
    """Repeats of a configuration are averaged. The seed plays no part."""

    def __init__(self, name: str, runs: Runs) -> None:
        runs = replace(runs, flops=training_flops(runs.parameters, runs.tokens))
        if runs.held_out is not None and runs.held_out.any():
            held_out = runs.held_out == 1
        else:
            held_out = runs.flops >= runs.flops.max() / HELD_OUT_REACH
        configs = [runs.config(row) for row in range(len(runs))]
        repeats = defaultdict(list)
        for config, loss in zip(configs, runs.loss.tolist(), strict=True):
            repeats[config].append(loss)
        self._losses = {config: fmean(losses) for config, losses in repeats.items()}
        finals = {configs[row] for row in np.flatnonzero(held_out)}
        pool = self._losses.keys() - finals
        if not pool:
            raise InputError(f"{name} has nothing to sell: all its runs are among the held-out.")
        self.name = name
        self.space = _space(runs, _ordered(pool), _ordered(finals))
        self.budget = BUDGET_SHARE * sum(config.flops for config in self.space.pool)
        self.target = self.space.finals[-1].flops
        rows = [(config, self._losses[config]) for config in self.space.pool + self.space.finals]
        self.identity = hashlib.sha256(repr((rows, len(pool))).encode()).hexdigest()
        self.held_out = replace(self.space.final_table, loss=self.loss(self.space.final_table))
        """The runs that are not on sale, with their losses."""

    def loss(self, runs: Any) -> Array:
        runs = as_runs(runs)
        return np.array([self._losses.get(runs.config(row), np.inf) for row in range(len(runs))])

    def train(self, config: Config) -> Outcome:
        if config not in self._losses:
            raise InvalidConfigError("That configuration is not in the table.")
        return Outcome(Status.COMPLETED, self._losses[config])

    def optimum(self, compute: float) -> tuple[Config, float]:
        affordable = [config for config in self._losses if config.flops <= compute]
        if not affordable:
            raise InputError(f"The table has no run of at most {format_flops(compute)} FLOPs.")
        finals = set(self.space.finals).intersection(affordable)
        best = min(_ordered(finals) or affordable, key=self._losses.__getitem__)
        return best, self._losses[best]

    def truth(self, config: Config, target: float) -> Truth:
        """Waste is read from the table's own frontier: the runs that no cheaper run beats."""
        if config not in self._losses:
            raise InvalidConfigError("The table does not hold the recommended configuration.")
        (best, best_loss), loss = self.optimum(target), self._losses[config]
        if config.flops > target:
            return Truth(best_loss, loss, 1.0, best, fits=False)
        flops, losses = np.array(sorted((c.flops, y) for c, y in self._losses.items())).T
        record, first = np.unique(np.minimum.accumulate(losses), return_index=True)
        needed, by_best = np.interp([loss, best_loss], record, np.log(flops[first]))
        return Truth(best_loss, loss, max(0.0, -float(np.expm1(needed - by_best))), best)


def _ordered(configs: set[Config]) -> tuple[Config, ...]:
    return tuple(sorted(configs, key=lambda config: (config.sort_key, config.num_layers or 0)))


def _space(runs: Runs, pool: tuple[Config, ...], finals: tuple[Config, ...]) -> Space:
    rates = sorted({config.learning_rate for config in pool + finals if config.learning_rate})
    return Space(
        batch_sizes=tuple(sorted({c.batch_size for c in pool + finals if c.batch_size})),
        learning_rates=(rates[0], rates[-1]) if rates else None,
        seq_len=sequence_length(runs),
        pool=pool,
        finals=finals,
    )


def sequence_length(runs: Runs) -> int:
    """The table's typical context, or the usual one if it names none."""
    if runs.seq_len is None or np.isnan(runs.seq_len).all():
        return Space.seq_len
    return int(np.nanmedian(runs.seq_len))
