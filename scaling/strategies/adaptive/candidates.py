"""The runs from which a round is chosen: scattered about the best guess, or those on sale."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scaling.model.optimiser import SIZE
from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.space import Space, nearest
from scaling.strategies.adaptive.decision import Decision
from scaling.strategies.base import State

FAMILIES, KIN = 90, 4
"""Candidates come in families that differ in one thing, so that a pair can test a choice."""
MOST_LISTED = 1000
FEWEST_STEPS = 100
"""Shorter runs have barely left the ceiling."""
FEWEST_TOKENS = 3.0
"""For each parameter. No law is to be trusted below that."""
STRIDES = 0.65, 1.95
"""How far a varied setting moves. A mistuned run costs no more, and says more than a near miss."""
VARIED = 0.85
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

    def plus(self, others: Candidates) -> Candidates:
        return Candidates(Runs.join([self.runs, others.runs]), np.append(self.cost, others.cost))


def candidates(
    state: State, decision: Decision, least: float, most: float, allowance: float
) -> Candidates:
    """Runs that cost from `least` to `most`; or, if nothing is so cheap, the cheapest that fit."""
    space, rng = state.space, np.random.default_rng([state.seed, state.round])
    if space.pool:
        taken, cost = {run.config for run in state.runs}, space.pool_table.flops
        on_sale = np.array([config not in taken for config in space.pool]) & (cost <= allowance)
        rows = np.flatnonzero(on_sale & (cost <= max(most, 2 * cost[on_sale].min(initial=np.inf))))
        rows = rng.permutation(rows)[:MOST_LISTED]
        return Candidates(space.pool_table.take(rows), cost[rows], rows)

    # Drawing a little past the top puts several candidates right on it.
    cost = most * np.exp(rng.uniform(math.log(min(least / most, 1)), 0.4, FAMILIES)).clip(max=1)
    cost = _on_sale(cost, most, space)
    axes, shape = decision.model.axes, (FAMILIES, KIN)
    changed = rng.integers(1 + len(axes), size=shape)
    changed[:, 0] = -1

    def scatter(index: int, draws: Array, chance: float, centre: Array) -> Array:
        own = changed == index
        varied = own | (rng.random((FAMILIES, 1)) < chance)
        return np.where(varied, np.where(own, draws, draws[:, :1]), centre)

    # Most follow the frontier down from the target. Some stay nearer the target's size.
    smaller = np.log(cost / state.target) * rng.choice([0.5, 0.5, 0.5, 0.25], FAMILIES)
    centre = np.log(decision.best.parameters) + smaller[:, None]
    wishes = {SIZE: scatter(0, centre + rng.normal(size=shape), 1.0, centre)}
    for index, (name, axis) in enumerate(axes.items(), 1):
        centre = decision.wish[name]
        draws = centre + axis.stride * rng.choice([-1, 1], shape) * rng.uniform(*STRIDES, shape)
        if len(axis.choices):
            draws = 1.0 * rng.integers(len(axis.choices), size=shape)
        wishes[name] = scatter(index, draws, VARIED, centre)
    cost = np.repeat(cost, KIN)
    flat = {name: wish.ravel() for name, wish in wishes.items()}
    runs = replace(decision.optimiser, final=False).runs(flat, cost)
    steps = runs.tokens / space.seq_len / (1 if runs.batch_size is None else runs.batch_size)
    length = np.minimum(steps / FEWEST_STEPS, runs.tokens / runs.parameters / FEWEST_TOKENS)
    long_enough = length >= min(1, float(np.median(length)))
    return Candidates(runs.take(long_enough), cost[long_enough])


def pairs(state: State, decision: Decision, most: float) -> Candidates:
    """The best guess scaled down to a cost, then twins of it that differ in one setting."""
    cost = _on_sale(np.array([most]), most, state.space)
    size = np.log(decision.best.parameters * np.sqrt(cost / state.target))
    wishes = decision.star(np.array([-1.3, 1.3]), decision.wish | {SIZE: size})[0]
    runs = replace(decision.optimiser, final=False).runs(wishes, cost.item())
    return Candidates(runs, cost.repeat(len(runs)))


def _on_sale(cost: Array, most: float, space: Space) -> Array:
    if not space.flops_levels:
        return cost
    levels = np.array(space.flops_levels)
    return nearest(cost, levels[levels <= max(most, levels.min())])
