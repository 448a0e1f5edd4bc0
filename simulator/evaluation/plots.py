"""An evaluation's plots: each measure by world, and against the budget."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scaling.report.style import png, styled
from simulator.evaluation.summary import Estimate, Scoreboard, Summary

PANELS = {
    "waste": "Waste",
    "forecast_error": "Forecast error (nats)",
    "size_error": "Size error (log)",
    "coverage": "Coverage of the 90% interval",
}
PERCENTAGES = ("waste", "coverage")
LONGEST_LABEL = 30


@styled()
def draw_plots(evaluation: Scoreboard) -> tuple[bytes, bytes]:
    """The scores at the largest budget, and the scores against the budget over all the worlds."""
    rows = evaluation.summaries
    worlds = list(dict.fromkeys(row.world for row in rows))
    strategies = list(dict.fromkeys(row.strategy for row in rows))
    shares = sorted({row.budget_share for row in rows})

    scores = _figure(f"Simulated scores at {shares[-1]:.0%} of the budget")
    budget = _figure(f"Simulated scores against budget (world: {_label(worlds[-1])})")
    for name, by_world, by_budget in zip(PANELS, scores.axes, budget.axes, strict=True):
        for number, strategy in enumerate(strategies):
            places = np.arange(len(worlds)) + 0.6 * ((number + 0.5) / len(strategies) - 0.5)
            across = [evaluation.summary(world, strategy, shares[-1]) for world in worlds]
            _draw(by_world, places.tolist(), across, name, "o")
            along = [evaluation.summary(worlds[-1], strategy, share) for share in shares]
            _draw(by_budget, [share + 0.012 * number for share in shares], along, name, "o-")
        by_world.set_xticks(range(len(worlds)), map(_label, worlds), rotation=30, ha="right")
        by_world.set_xlim(-0.5, len(worlds) - 0.5)
        by_budget.set_xlabel("Share of the budget")
        by_budget.set_xticks(shares)
        by_budget.xaxis.set_major_formatter(PercentFormatter(1))
    for figure in scores, budget:
        handles, _ = figure.axes[0].get_legend_handles_labels()
        figure.legend(handles, map(_label, strategies), loc="outside lower center", ncols=4)
    return png(scores), png(budget)


def _figure(title: str) -> Figure:
    figure = Figure(figsize=(8, 5.6))
    figure.suptitle(title)
    for index, (name, label) in enumerate(PANELS.items(), 1):
        axes = figure.add_subplot(2, 2, index, ylabel=label)
        if name in PERCENTAGES:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _draw(axes: Axes, x: Sequence[float], rows: Sequence[Summary], name: str, style: str) -> None:
    estimates = [row.measures.get(name, Estimate(np.nan, None)) for row in rows]
    means = np.array([estimate.mean for estimate in estimates])
    ends = np.array([estimate.interval or (np.nan, np.nan) for estimate in estimates])
    axes.errorbar(x, means, np.abs(ends.T - means), fmt=style, capsize=2, markersize=4, label=name)


def _label(text: str) -> str:
    """The end of a long name."""
    return text if len(text) <= LONGEST_LABEL else "…" + text[1 - LONGEST_LABEL :]
