"""Many allowed runs at once, from wishes that need not be allowed."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from scaling.runs.record import Config
from scaling.runs.table import Array, Runs
from scaling.services.space import USUAL_HEAD_DIM, Space
from scaling.strategies.costs import Costs
from scaling.strategies.features import Feature
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, transformer_parameters, transformer_width

KERNEL_MULTIPLE = 8
"""Attention kernels want head sizes that are a multiple of this."""
HEAD_WEIGHT = 0.02
"""The weight of a squared log miss in head size, against one in width."""


def realise(wishes: Array, cost: Array | float, costs: Costs, *, final: bool = False) -> Runs:
    """The allowed run nearest each row of features; tokens follow from the cost."""
    space, blank = costs.space, np.full(len(wishes), np.nan)
    size, rate, batch, aspect, head = np.exp(
        wishes[:, [Feature.SIZE, Feature.RATE, Feature.BATCH, Feature.ASPECT, Feature.HEAD]].T
    )
    size = np.clip(size, *space.size_range)
    runs = Runs(size, blank, blank, blank)
    if space.widths:
        depths = np.array(space.layers, dtype=float)
        widths, heads = _widths(space.widths, space.heads, space.head_dim)
        width = np.clip(transformer_width(size, aspect), widths.min(), widths.max())
        depth = nearest(size / transformer_parameters(width, np.ones(1)), depths)
        width = np.sqrt(size / transformer_parameters(np.ones(1), depth))
        miss = (np.log(width)[:, None] - np.log(widths)) ** 2
        miss += HEAD_WEIGHT * (np.log(head)[:, None] - np.log(widths / heads)) ** 2
        pick = miss.argmin(axis=1)
        size = transformer_parameters(widths[pick], depth)
        runs = Runs(size, blank, blank, blank, widths[pick], depth, heads[pick])
    if space.batch_sizes:
        runs = replace(runs, batch_size=nearest(batch, np.array(space.batch_sizes, dtype=float)))
    if space.learning_rates:
        runs = replace(runs, learning_rate=np.clip(rate, *space.learning_rates))
    flops = costs.flops(runs, cost, final=final)
    per_token = FLOPS_PER_PARAMETER_TOKEN * size
    flops = np.clip(flops, per_token * space.tokens[0], per_token * space.tokens[1])
    return replace(runs, flops=flops, tokens=flops / per_token)


def configure(runs: Runs, row: int, space: Space, *, final: bool = False) -> Config:
    """One of those runs, exactly as the service takes it."""
    if final and space.finals:
        return space.finals[row]
    run = runs.config(row)
    shape = run.d_model and run.num_layers and run.num_heads
    model = (run.d_model or 0, run.num_layers or 0, run.num_heads or 0) if shape else run.parameters
    rate = float(f"{run.learning_rate or 1:.3g}")
    return space.configure(model, run.flops, rate, run.batch_size or 1, final=final)


def nearest(values: Array, choices: Array) -> Array:
    """The nearest choice in ratio."""
    choices = np.sort(choices)
    return np.asarray(choices[np.searchsorted(np.sqrt(choices[1:] * choices[:-1]), values)])


@lru_cache(maxsize=16)
def _widths(
    widths: tuple[int, ...], heads: tuple[int, ...], head_dim: int | None
) -> tuple[Array, Array]:
    """Buildable pairs of width and heads, keeping to customary head sizes where there are any."""
    width, head = (grid.ravel() for grid in np.meshgrid(np.array(widths, dtype=float), heads))
    size = width / head
    buildable = size == head_dim if head_dim else size % 1 == 0
    customary = buildable & (size % KERNEL_MULTIPLE == 0) & (size <= 4 * USUAL_HEAD_DIM)
    keep = customary if customary.any() else buildable
    return width[keep], head[keep].astype(float)
