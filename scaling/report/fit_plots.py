"""The plots of a fit. Each function returns a Figure."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scaling.laws.estimates import ProfileEstimate, tokens_for
from scaling.laws.fitting import Fit
from scaling.laws.isoflop import profiles
from scaling.laws.power import FloorLaw
from scaling.report.style import BLUE, GREY, RAMP, RED, canvas, legend, log_axis, shown
from scaling.units import format_flops

HORIZON = 1e24
"""Frontiers are drawn at least this far."""
MOST_PROFILES = 12
TITLES = {"parameters": "Best model size", "tokens": "Best token count", "loss": "Best loss"}


def all_plots(fit: Fit, targets: Sequence[float] = ()) -> dict[str, Figure]:
    """Every plot that this fit supports, by name."""
    figures = {
        "parameters": frontier_plot(fit, "parameters", targets),
        "tokens": frontier_plot(fit, "tokens", targets),
        "loss": frontier_plot(fit, "loss", targets),
        "residuals": residual_plot(fit),
        "profiles": profile_plot(fit),
        "contours": contour_plot(fit),
        "floor": floor_plot(fit),
    }
    return {name: figure for name, figure in figures.items() if figure}


def frontier_plot(
    fit: Fit,
    quantity: Literal["parameters", "tokens", "loss"],
    targets: Sequence[float] = (),
    horizon: float = HORIZON,
) -> Figure:
    """The optimum against compute, with its band, the runs and the profiles' minima."""
    figure, axes = canvas(f"{TITLES[quantity]} by compute ({fit.law})")
    runs = fit.runs.take(shown(len(fit.runs)))
    ends = [runs.flops.min(), runs.flops.max(), horizon, *targets]
    flops = np.geomspace(min(ends), max(ends), 60)
    value, low, high = getattr(fit.frontier(flops), quantity)
    axes.plot(runs.flops, getattr(runs, quantity), ".", color=GREY, alpha=0.4, label="Runs")
    axes.plot(flops, value, color=BLUE, label="Law")
    axes.fill_between(flops, low, high, color=BLUE, alpha=0.15, lw=0, label="90% interval")
    if fit.law == "isoflop":
        minima = [(m.flops, getattr(m, quantity)) for m in fit.minima if not m.at_edge]
        axes.plot(*np.transpose(minima), "o", color=BLUE, label="Profile minima")
    if len(targets):
        at = getattr(fit.frontier(targets), quantity).value
        axes.plot(targets, at, "*", color=RED, markersize=12, label="Target")
    log_axis(axes, "x", "flops")
    log_axis(axes, "y", quantity)
    legend(axes, "upper right" if quantity == "loss" else "upper left")
    return figure


def profile_plot(fit: Fit) -> Figure | None:
    """Loss against size at each level of compute. None if no level has three sizes."""
    found = zip(profiles(fit.runs), fit.minima, strict=True)
    full = [(runs, low) for (_, runs), low in found if len(np.unique(runs.parameters)) >= 3]
    if not full:
        return None
    full = full[:: -int(np.ceil(len(full) / MOST_PROFILES))][::-1]
    figure, axes = canvas("IsoFLOP profiles (★ minimum, × lowest at an edge)")
    axes.set_position((0.11, 0.13, 0.72, 0.78))
    colours = colormaps[RAMP](np.linspace(0, 0.9, len(full)))
    for (runs, low), colour in zip(full, colours, strict=True):
        runs = runs.take(np.argsort(runs.parameters)[shown(len(runs) * len(full))])
        axes.plot(
            runs.parameters, runs.loss, ".-", color=colour, lw=1, label=format_flops(low.flops)
        )
        axes.plot(low.parameters, low.loss, "x" if low.at_edge else "*", color=RED, markersize=9)
    log_axis(axes, "x", "parameters")
    log_axis(axes, "y", "loss")
    axes.legend(title="FLOPs", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return figure


def floor_plot(fit: Fit) -> Figure | None:
    """L − L∞ against compute, which the floor law makes a line. None for other laws."""
    if not isinstance(fit.estimate, ProfileEstimate):
        return None
    law = fit.estimate.losses
    if not isinstance(law, FloorLaw):
        return None
    figure, axes = canvas(f"Best loss above a floor of {law.floor:.4g}")
    axes.plot(law.flops, law(law.flops) - law.floor, color=BLUE, label="Law")
    axes.plot(law.flops, law.values - law.floor, "o", color=RED, label="Profile minima")
    log_axis(axes, "x", "flops")
    log_axis(axes, "y", "reducible")
    legend(axes, "upper right")
    return figure


def contour_plot(fit: Fit) -> Figure | None:
    """The fitted loss over compute and size. None for `isoflop`, which has no surface."""
    if fit.law == "isoflop":
        return None
    figure, axes = canvas(f"Fitted loss ({fit.law})")
    runs = fit.runs.take(shown(len(fit.runs)))
    flops = np.geomspace(runs.flops.min() / 2, runs.flops.max() * 10, 50)
    best = fit.estimate.size(flops)
    seen = np.append(runs.parameters, best)
    across, up = np.meshgrid(flops, np.geomspace(seen.min() / 2, seen.max() * 2, 50))
    loss = fit.estimate.loss(up.ravel(), tokens_for(across, up).ravel()).reshape(up.shape)
    axes.plot(runs.flops, runs.parameters, ".", color=GREY, alpha=0.5, label="Runs")
    axes.plot(flops, best, color=RED, label="Best size")
    levels = np.unique(np.quantile(loss, np.linspace(0.03, 0.9, 9)))
    lines = axes.contour(across, up, loss, levels, colors=BLUE, linewidths=0.8)
    log_axis(axes, "x", "flops")
    log_axis(axes, "y", "parameters")
    axes.clabel(lines, fmt="%.3g", fontsize=8)
    legend(axes, "upper left")
    return figure


def residual_plot(fit: Fit) -> Figure:
    figure, axes = canvas(f"Actual loss relative to the fit ({fit.law})")
    flops, actual, fitted = (column[shown(len(column))] for column in fit.fitted)
    axes.axhline(0, color=GREY, lw=1)
    axes.plot(flops, actual / fitted - 1, ".", color=BLUE)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    log_axis(axes, "x", "flops")
    return figure
