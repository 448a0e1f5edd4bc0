"""The plots of `scaling compare`."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scaling.model.comparing import Recipes
from scaling.model.pair import Pair
from scaling.report.plots import MOST_POINTS
from scaling.report.style import GREY, INK, PALETTE, log_axes, panel
from scaling.runs.table import Array
from scaling.units import format_flops

AXIS = "Compute (FLOPs)"


def compare_plots(recipes: Recipes) -> Iterator[tuple[str, Figure]]:
    """For `draw_plots`. With more groups than colours, those that do best at the largest target."""
    last = [each for each in recipes.comparisons if each.flops == max(recipes.targets)]
    shown = {each.group for each in sorted(last, key=lambda each: each.difference)[: len(PALETTE)]}
    pairs = [pair for group, pair in recipes.pairs.items() if group in shown]
    flops = np.geomspace(*recipes.span, 25)
    yield "recipes", _losses(recipes, pairs, flops)
    yield "difference", _differences(recipes, pairs, flops)
    yield "multiplier", _multipliers(recipes, pairs, flops[::2])


def _losses(recipes: Recipes, pairs: Sequence[Pair], flops: Array) -> Figure:
    figure, axes = panel("Runs, and each recipe's best loss", AXIS, "Loss")
    sides = [(pairs[0], 0, recipes.baseline, INK)]
    sides += [(pair, 1, pair.group, colour) for pair, colour in zip(pairs, PALETTE, strict=False)]
    for pair, side, name, colour in sides:
        runs = pair.runs[side].take(slice(None, None, 1 + len(pair.runs[side]) * 4 // MOST_POINTS))
        test = recipes.tests[name].take(slice(MOST_POINTS))
        axes.plot(runs.flops, runs.loss, ".", color=colour, ms=3, alpha=0.5)
        axes.plot(test.flops, test.loss, "x", color=colour, ms=5)
        axes.plot(flops, pair.loss(side, flops), color=colour, lw=1.2, label=_label(name))
    log_axes(axes, format_flops)
    return figure


def _differences(recipes: Recipes, pairs: Sequence[Pair], flops: Array) -> Figure:
    figure, axes = panel(f"Loss less that of {_label(recipes.baseline)}", AXIS, "Below 0 is better")
    for pair, colour in zip(pairs, PALETTE, strict=False):
        _band(axes, flops, np.array(pair.difference(flops)[0]), colour, pair.group)
        for crossing in recipes.crossings:
            if crossing.group == pair.group:
                axes.plot(crossing.flops, 0, "o", color=colour, ms=5)
    _frame(axes, recipes, 0)
    return figure


def _multipliers(recipes: Recipes, pairs: Sequence[Pair], flops: Array) -> Figure:
    title = f"Compute that {_label(recipes.baseline)} needs to match"
    figure, axes = panel(title, AXIS, "Multiplier (above 1 is better)")
    for pair, colour in zip(pairs, PALETTE, strict=False):
        band = np.array([(value, *ends) for value, ends in map(pair.multiplier, flops)]).T
        _band(axes, flops, band.clip(1e-4, 1e4), colour, pair.group)
    _frame(axes, recipes, 1)
    log_axes(axes, y=lambda value: f"{value:g}×")
    axes.set_ylim(*np.clip(axes.get_ylim(), 1.1e-4, 0.9e4))
    return figure


def _band(axes: Axes, flops: Array, band: Array, colour: str, name: str) -> None:
    axes.fill_between(flops, band[1], band[2], color=colour, alpha=0.18, lw=0)
    axes.plot(flops, band[0], color=colour, lw=1.2, label=_label(name))


def _frame(axes: Axes, recipes: Recipes, tie: float) -> None:
    axes.axhline(tie, color=INK, lw=0.8)
    largest = max(runs.flops.max() for pair in recipes.pairs.values() for runs in pair.runs)
    axes.axvline(largest, color=GREY, lw=0.8, ls=":", label="largest run")
    log_axes(axes, format_flops)


def _label(name: str) -> str:
    """A legend leaves out what starts with an underscore."""
    short = name if len(name) <= 20 else f"{name[:9]}…{name[-10:]}"
    return f" {short}" if short.startswith("_") else short
