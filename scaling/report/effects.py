"""What each choice of the big run is worth: the compute that another value would waste."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scaling.model.inputs import setting
from scaling.model.model import Band, Model
from scaling.model.optimiser import SIZE, Optimiser
from scaling.report.describe import called, format_number, in_words
from scaling.report.style import BLUE, GREY, INK, VERMILION, cut, log_axes, panel
from scaling.runs.places import listed
from scaling.runs.table import Array, Runs
from scaling.space import Choices, Dimension
from scaling.units import LEVEL, format_count, format_setting

FLAT = 0.05
"""Choices that waste less than this are about as good as the best."""
RISKY = 0.003
"""A value whose penalty exceeds this, and the chosen run's, is too likely to fail to be shown."""
MOVES = np.linspace(-2.2, 2.2, 45)
MOST_EFFECTS, MOST_CHOICES = 12, 8


@dataclass(frozen=True)
class Effect:
    name: str
    allowed: Dimension | None
    """None for the size and the proportions."""
    values: Any
    waste: Band
    chosen: Any
    true: Any

    @property
    def file(self) -> str:
        """A name from a user may hold anything, so it is told apart by a checksum."""
        plain = re.sub(r"[^a-z0-9_]+", "-", self.name.lower())[:40]
        return f"effect-{plain}" + (f"-{crc32(self.name.encode()):x}" * (plain != self.name))

    @property
    def discrete(self) -> bool:
        return isinstance(self.allowed, Choices) and (
            self.allowed.labelled or len(self.values) <= MOST_CHOICES
        )

    def write(self, value: Any) -> str:
        if isinstance(self.allowed, Choices) and self.discrete:
            return format_setting(self.allowed.value(value))
        if self.name == SIZE or value >= 1e5:
            return format_count(value)
        return f"{value:.0f}" if value >= 1000 else format_number(value, 3)

    @property
    def good(self) -> str:
        """The values that are about as good as the best, in words."""
        good = [self.write(value) for value in self.values[self.waste.value <= FLAT]]
        if self.discrete or len(good) == 1:
            return f"{'only ' * (len(good) == 1)}with {listed(good, MOST_CHOICES)}"
        return f"from {good[0]} to {good[-1]}"

    def plot(self) -> Figure:
        title = f"Waste against {called(self.name)}"
        figure, axes = panel(title, in_words(self.name), "Compute wasted")
        x, marks, (waste, low, high) = self.values, [self.chosen, self.true], self.waste
        axes.axhline(FLAT, color=GREY, lw=0.8, ls=":")
        if self.discrete:
            places = {value: place for place, value in enumerate(x)}
            x, marks = np.arange(len(x)), [places.get(mark) for mark in marks]
            axes.vlines(x, low, high, color=BLUE, lw=8, alpha=0.25)
            axes.plot(x, waste, "o", color=BLUE, zorder=3)
            names = [cut(self.write(value), max(50 // len(x), 4)) for value in self.values]
            axes.set_xticks(x, names, rotation=90 * (len(x) > 12))
            axes.set_xlim(-0.5, len(x) - 0.5)
        else:
            axes.plot(x, waste, color=BLUE)
            axes.fill_between(x, low, high, color=BLUE, alpha=0.18, lw=0)
            axes.locator_params("x", nbins=5)
            log_axes(axes, self.write if self.allowed is None or self.allowed.log else None)
        styles = ("recommended", VERMILION, "-"), ("true best", INK, "--")
        for mark, (name, colour, dashes) in zip(marks, styles, strict=True):
            if mark is not None and mark == mark:
                axes.axvline(mark, color=colour, lw=1.2, ls=dashes, label=name)
        top = min(max(1.15 * float(high.max()), 2 * FLAT), 1)
        axes.set_ylim(max(1.1 * float(low.min()) - 0.03 * top, -top / 2), top)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        return figure


def effects(
    optimiser: Optimiser, target: float, best: Runs, true: Runs | None, own: bool
) -> list[Effect]:
    """For the size and each setting that the runs varied, over the values that could be trained.

    `own` says that `best` is this optimiser's choice, so that the line of sizes passes through it.
    """
    optimiser = replace(optimiser, final=False)
    surface, penalty, found = optimiser.surface, optimiser.penalty, list[Effect]()
    wish = optimiser.search(target, 0.01)
    size = optimiser.runs(wish, target).parameters
    # How fast the best loss falls with compute turns a gap in loss into a share of compute.
    wishes = {name: np.repeat(value, 2) for name, value in wish.items()}
    halved = optimiser.unshaped().runs(wishes, target * np.array([0.5, 1]))
    slope = max(-float(np.diff(surface.log_loss(halved))[0]) / np.log(2), 1e-4)
    for name, runs in _lines(optimiser, target, wish):
        if own and name == SIZE and optimiser.space.widths:
            runs = Runs.join([optimiser.cost.fill(best, target), runs])
        values, rows = np.unique(setting(runs, name), return_index=True)
        runs = runs.take(rows)
        # The size must have stayed put, which it cannot at the edge of a range.
        usable = (abs(np.log(runs.parameters / size)) < 0.15) | (name == SIZE)
        if penalty:
            usable &= penalty(runs) <= max(RISKY, penalty(best)[0])
        if usable.sum() > 1 and len(found) < MOST_EFFECTS:
            runs = runs.take(usable)
            mean, draws = surface.log_loss(runs), surface.draws(runs, np.random.default_rng(0))
            gaps = draws - draws[:, [mean.argmin()]]
            ends = np.quantile(gaps, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
            waste = Band(*-np.expm1((-np.array([mean - mean.min(), *ends]) / slope).clip(max=9)))
            marks = setting(best, name)[0], None if true is None else setting(true, name)[0]
            allowed = optimiser.space.dimensions.get(name)
            found.append(Effect(name, allowed, values[usable], waste, *marks))
    return found


def _lines(
    optimiser: Optimiser, target: float, wish: dict[str, Array]
) -> Iterator[tuple[str, Runs]]:
    """Runs along each choice in turn. The other settings follow it, to stay at their best."""
    for name in wish:
        count = len(optimiser.surface.axes[name].choices) if name != SIZE else 0
        line = np.arange(count, dtype=float) if count else wish[name] + MOVES
        wishes = {other: np.repeat(value, len(line)) for other, value in wish.items()}
        if name != "head_size":
            yield name, optimiser.runs(wishes | {name: line}, target)
    centre = optimiser.runs(wish, target).take(np.zeros(len(MOVES), dtype=int))
    free = optimiser.surface.inputs.free.warps if isinstance(optimiser.surface, Model) else {}
    for name, warp in free.items():
        if name in centre:
            yield name, centre.with_columns(**{name: warp.value(MOVES / MOVES[-1])})
