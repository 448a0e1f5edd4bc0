"""The runs from which a round is chosen: scattered about the best guess, or those on sale."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.space import Space, nearest
from scaling.strategies.adaptive.decision import SPREAD, Decision
from scaling.strategies.adaptive.options import realise
from scaling.strategies.base import State
from scaling.strategies.features import Feature, features

CANDIDATES = 600
FEWEST_STEPS = 100
"""Shorter runs have barely left the ceiling."""
FEWEST_TOKENS = 1.0
"""For each parameter. No law is to be trusted below that."""
VARIED = 0.6
"""The chance that a candidate's setting differs from the best guess."""


@dataclass(frozen=True)
class Candidates:
    runs: Runs
    cost: Array
    """Expected, in the budget's unit."""
    pool_rows: NDArray[np.intp] | None = None

    def config(self, row: int, space: Space) -> Config:
        if self.pool_rows is not None:
            return space.pool[int(self.pool_rows[row])]
        return space.config(self.runs, row)


def candidates(
    state: State, decision: Decision, least: float, most: float, allowance: float
) -> Candidates:
    """Runs that cost from `least` to `most`; or, if nothing is so cheap, the cheapest that fit."""
    space, rng = state.space, np.random.default_rng([state.seed, state.round])
    if space.pool:
        taken, cost = {run.config for run in state.runs}, space.pool_table.flops
        on_sale = np.array([config not in taken for config in space.pool]) & (cost <= allowance)
        rows = np.flatnonzero(on_sale & (cost <= max(most, 2 * cost[on_sale].min(initial=np.inf))))
        rows = rng.permutation(rows)[: 2 * CANDIDATES]
        return Candidates(space.pool_table.take(rows), cost[rows], rows)

    # Drawing a little past the top puts several candidates right on it.
    cost = most * np.exp(rng.uniform(math.log(min(least / most, 1)), 0.2, CANDIDATES)).clip(max=1)
    if space.flops_levels:
        levels = np.array(space.flops_levels)
        cost = nearest(cost, levels[levels <= max(most, levels.min())])
    varied = rng.random((CANDIDATES, len(Feature))) < VARIED
    varied[:, Feature.SIZE] = True
    wishes = np.nan_to_num(features(decision.best)) + varied * SPREAD * rng.normal(
        size=varied.shape
    )
    # Most follow the frontier down from the target. Some stay nearer the target's size.
    smaller = np.log(cost / state.target)
    wishes[:, Feature.SIZE] += smaller * rng.choice([0.5, 0.5, 0.5, 0.25], CANDIDATES)
    wishes[:, Feature.BATCH] += 0.25 * smaller
    runs = realise(wishes, cost, decision.costs)
    if space.learning_rates:
        follow = np.log(decision.model.best_rate(runs) / decision.model.best_rate(decision.best))
        wishes[:, Feature.RATE] += follow * (rng.random(CANDIDATES) < 0.7)
        runs = realise(wishes, cost, decision.costs)
    steps = runs.tokens / space.seq_len / (1 if runs.batch_size is None else runs.batch_size)
    length = np.minimum(steps / FEWEST_STEPS, runs.tokens / runs.parameters / FEWEST_TOKENS)
    long_enough = length >= min(1, float(np.median(length)))
    return Candidates(runs.take(long_enough), cost[long_enough])
