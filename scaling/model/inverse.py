"""The optimiser backwards: the cheapest way to a loss, and what a constraint wastes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from scaling.errors import InputError
from scaling.model.model import Band
from scaling.model.optimiser import Free, Optimiser, Optimum
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.units import LEVEL, Interval

Frontier = Callable[[Array], Band]
"""From amounts of budget to the lowest loss that each buys."""

NEVER = 1e20
FACTORS = np.append(10.0 ** np.array([-12, -8, *range(-5, 7), 8, 10, 13, 16]), NEVER)
"""The multiples of a known amount that are tried first."""
CUTS = np.linspace(0, 1, 10)


def amounts_for(frontier: Frontier, losses: Array, curves: list[int], near: float) -> Array:
    """The least amount at which each curve of the band, by index, falls to its loss; or inf."""
    logs, each = np.tile(np.log(near * FACTORS), (len(curves), 1)), np.arange(len(curves))
    never = np.zeros(len(curves), dtype=bool)
    for _ in range(4):
        tried, back = np.unique(logs, return_inverse=True)
        values = np.array(frontier(np.exp(tried)))[np.array(curves)[:, None], back]
        reached = values <= losses[:, None]
        never |= ~reached.any(1)
        # Far from the runs a band is wide, so its ends may cross the loss there too.
        last = np.minimum(len(values.T) - reached[:, ::-1].argmin(1), len(values.T) - 1)
        last = np.where(reached[:, -1] & ~reached.all(1), last, reached.argmax(1))
        ends = np.array([np.maximum(last - 1, 0), last])
        (low, high), (above, below) = logs[each, ends], values[each, ends]
        logs = low[:, None] * (1 - CUTS) + high[:, None] * CUTS
    with np.errstate(all="ignore"):
        share = np.nan_to_num((losses - below) / (above - below), posinf=0, neginf=0)
    return np.where(never, np.inf, np.exp(high + share.clip(0, 1) * (low - high)))


def cheapest(frontier: Frontier, loss: float, near: float) -> tuple[float, Interval]:
    """The amount that reaches a loss, and its interval."""
    if not np.isfinite(loss):
        raise InputError(f"The loss to reach must be a number, not {loss}.")
    amount, low, high = amounts_for(frontier, np.full(3, loss), [0, 1, 2], near).tolist()
    if amount == np.inf:
        floor = frontier(near * FACTORS).value.min()
        raise InputError(
            f"No run reaches a loss of {loss:g}: under this law, and any constraints, the lowest "
            f"is {floor:.4g}."
        )
    if amount < 1.01 * near * FACTORS[0]:
        raise InputError(f"Any run reaches a loss of {loss:g}: ask for a lower one.")
    return amount, (min(low, amount), max(min(high, near * NEVER), amount))


def for_loss(best: Optimum, lowest: Optimum, highest: Optimum, space: Space) -> Optimum:
    """The cheapest run for a loss, given the optima at the ends of its cost's interval."""

    def widened(name: str, allowed: Interval) -> Interval:
        value, moved = getattr(best, name), sorted(getattr(end, name) for end in (lowest, highest))
        halves = np.hypot(*np.log(np.array([getattr(best, f"{name}_interval"), moved]) / value))
        low, high = (value * np.exp(halves * [-1, 1])).clip(*allowed).tolist()
        return low, high

    return replace(
        best,
        parameters_interval=widened("parameters", space.size_range),
        tokens_interval=widened("tokens", space.tokens),
        flops_interval=(lowest.flops, highest.flops),
        cost_interval=(lowest.cost, highest.cost),
    )


def against_free(free: Optimiser, run: Runs, amount: float, seed: int) -> Free:
    """How a constrained run compares with the best that the same amount buys freely."""
    both = Runs.join([run, free.best(amount)])
    losses, levels = free.surface.forecast(both).value, free.surface.log_loss(both)
    gaps = np.subtract(*free.surface.draws(both, np.random.default_rng(seed)).T)
    gap, rise = levels[0] - levels[1], max(float(losses[0] - losses[1]), 0.0)
    ends = np.quantile(gaps, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]) * (rise / gap if gap > 1e-6 else 0)
    rises = np.array([rise, np.clip(ends[0], 0, rise), max(ends[1], rise)])
    wastes = np.zeros(3)
    if gap > 1e-6:
        enough = amounts_for(free.losses, losses[1] + rises, [0, 0, 0], amount)
        wastes = 1 - np.minimum(enough / amount, 1)
    (rise, least, most), (waste, low, high) = rises.tolist(), wastes.tolist()
    size, tokens, loss = both.parameters.item(1), both.tokens.item(1), losses.item(1)
    return Free(size, tokens, loss, rise, (least, most), waste, (low, high))
