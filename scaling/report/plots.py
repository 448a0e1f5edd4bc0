"""Plots of a fitted surface. `scaling fit` and the report share them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from scaling.laws import isoflop
from scaling.laws.isoflop import Minimum
from scaling.model.optimiser import Optimum
from scaling.report import style
from scaling.report.style import BLUE, GREEN, GREY, INK, VERMILION, legend, log_axes, panel
from scaling.runs.table import Array, Runs
from scaling.units import Unit, format_count, format_flops

MOST_POINTS = 3000
AXES = {"flops": "Compute (FLOPs)", "seconds": "Runtime"}
TICKS: dict[str, Callable[[float], str]] = {"flops": format_flops, "seconds": style.clock}


@dataclass(frozen=True)
class Mark:
    """A point to pick out: the recommendation, or the truth."""

    label: str
    compute: float
    parameters: float
    tokens: float
    loss: float
    true: bool = False

    def draw(self, axes: Axes, x: float, y: float) -> None:
        shape, colour, size = ("x", INK, 7) if self.true else ("*", VERMILION, 12)
        axes.plot(x, y, shape, color=colour, ms=size, label=self.label, zorder=5 + self.true)


@dataclass(frozen=True)
class Subject:
    """Runs and a model of them. Compute is in FLOPs or seconds."""

    runs: Runs
    compute: Array
    profile: Callable[[Array, float], Array]
    """The loss of well-tuned models of several sizes at one amount of compute."""
    optima: Callable[[Array], Sequence[Optimum]]
    horizon: float
    """How far to extrapolate."""
    unit: Unit = "flops"
    marks: Sequence[Mark] = ()
    minima: Sequence[Minimum] = ()

    @property
    def axis(self) -> str:
        return AXES[self.unit]

    @property
    def tick(self) -> Callable[[float], str]:
        return TICKS[self.unit]

    @cached_property
    def rows(self) -> slice:
        return slice(None, None, 1 + len(self.runs) // MOST_POINTS)

    @cached_property
    def levels(self) -> Array:
        first = max(self.compute.min(), self.compute.max() / 300)
        first = min(first, self.horizon / 10, *(point.flops for point in self.minima))
        return np.geomspace(first, max(self.horizon, self.compute.max()), 9)

    @cached_property
    def frontier(self) -> Sequence[Optimum]:
        return self.optima(self.levels)


def frontiers(subject: Subject) -> Iterator[tuple[str, Figure]]:
    for quantity in "parameters", "tokens", "loss":
        yield quantity, _frontier(subject, quantity)


def draw_plots(figures: Iterator[tuple[str, Figure]]) -> dict[str, bytes]:
    """Draw each as NAME.png. Pass a generator, so the style applies."""
    drawn = {}
    with style.styled():
        for name, figure in figures:
            legend(figure)
            drawn[f"{name}.png"] = style.png(figure)
    return drawn


def profiles(subject: Subject) -> Figure:
    figure, axes = panel("Loss against size at equal compute", "Parameters", "Loss")
    runs, compute = subject.runs.take(subject.rows), subject.compute[subject.rows]
    levels = np.array(
        [level for level, _ in isoflop.profiles(replace(runs, flops=compute, budget=None))]
    )
    if len(levels) > 6:
        levels = np.geomspace(subject.levels[0], compute.max(), 5)
    norm = LogNorm(
        compute.min() / 1.01, compute.max() * max(compute.max() / compute.min(), 1.1) ** 0.15
    )
    axes.scatter(runs.parameters, runs.loss, 9, compute, norm=norm, cmap=style.RAMP, lw=0)
    colours = [*colormaps[style.RAMP](norm(levels)), *[VERMILION] * bool(subject.marks)]
    levels = np.append(levels, subject.horizon)
    ridge = np.polyfit(np.log(subject.levels), np.log([p.parameters for p in subject.frontier]), 1)
    for level, colour in zip(levels, colours, strict=False):
        sizes = np.exp(np.polyval(ridge, np.log(level))) * np.geomspace(1 / 8, 8, 25)
        label = subject.tick(level)
        axes.plot(sizes, subject.profile(sizes, level), color=colour, lw=1, zorder=1, label=label)
    for mark in subject.marks:
        mark.draw(axes, mark.parameters, mark.loss)
    log_axes(axes, format_count, "{:.3g}".format)
    axes.set_ylim(top=1.08 * runs.loss.max())
    return figure


def contours(subject: Subject) -> Figure:
    figure, axes = panel("Lines of equal loss", subject.axis, "Parameters")
    best = np.array([point.parameters for point in subject.frontier])
    seen = subject.runs.parameters
    sizes = np.geomspace(min(best.min() / 3, seen.min()), max(best.max() * 3, seen.max()), 40)
    levels = np.geomspace(subject.levels[0] / 1.3, subject.levels[-1] * 1.3, 30)
    loss = np.column_stack([subject.profile(sizes, float(level)) for level in levels])
    heights = np.unique([float(f"{point.loss:.3g}") for point in subject.frontier[:-1]])
    log_axes(axes, subject.tick, format_count)
    lines = axes.contour(levels, sizes, loss, heights, colors=GREY, linewidths=0.8)
    axes.clabel(lines, fmt="%.3g", fontsize=7, colors=INK)
    axes.plot(
        subject.compute[subject.rows], seen[subject.rows], ".", color=GREEN, ms=3, label="runs"
    )
    axes.plot(subject.levels, best, color=BLUE, label="best size")
    for mark in subject.marks:
        mark.draw(axes, mark.compute, mark.parameters)
    axes.set_xlim(levels[0], levels[-1])
    axes.grid(False)
    return figure


def _frontier(subject: Subject, quantity: str) -> Figure:
    titles = {"parameters": "Best size", "tokens": "Best token count", "loss": "Best loss"}
    figure, axes = panel(titles[quantity], subject.axis, quantity.capitalize())
    points = subject.frontier
    middle = np.array([getattr(point, quantity) for point in points])
    band = np.array([getattr(point, f"{quantity}_interval") for point in points])
    shown = subject.compute[subject.rows] >= subject.levels[0]
    values = getattr(subject.runs, quantity)[subject.rows]
    axes.plot(
        subject.compute[subject.rows][shown], values[shown], ".", color=GREY, ms=3, label="runs"
    )
    axes.plot(subject.levels, middle, color=BLUE, label="law, with 90% band")
    axes.fill_between(subject.levels, *band.T, color=BLUE, alpha=0.18, lw=0)
    if inside := [point for point in subject.minima if not point.at_edge]:
        heights = [getattr(point, quantity) for point in inside]
        axes.plot(
            [p.flops for p in inside], heights, "o", color=GREEN, ms=4, label="profile minima"
        )
    for mark in subject.marks:
        mark.draw(axes, mark.compute, getattr(mark, quantity))
    log_axes(axes, subject.tick, "{:.3g}".format if quantity == "loss" else format_count)
    return figure


def residuals(compute: Array, actual: Array, fitted: Array) -> Figure:
    figure, axes = panel("Residuals", AXES["flops"], "Actual over fitted loss")
    errors = actual / fitted - 1
    axes.axhline(0, color=INK, lw=0.8)
    rows = slice(None, None, 1 + len(errors) // MOST_POINTS)
    axes.plot(compute[rows], errors[rows], "o", color=BLUE, ms=3, alpha=0.7)
    log_axes(axes, format_flops)
    axes.set_ylim((-1e-3, 1e-3) if np.abs(errors).max() < 1e-3 else axes.get_ylim())
    axes.locator_params("y", nbins=7, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter(
        lambda value, _: f"{round(100 * value, 6) + 0:g}%".replace("-", "−")
    )
    return figure
