"""The plot of `scaling fit --score`."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from scaling.model.fitting import Fit
from scaling.model.optimiser import Optimum
from scaling.report.plots import MOST_POINTS
from scaling.report.style import BLUE, GREEN, INK, VERMILION, panel


def score_plots(fit: Fit, optima: Sequence[Optimum]) -> Iterator[tuple[str, Figure]]:
    """For `draw_plots`. There is none if the fit has no score."""
    if not (score := fit.score):
        return
    figure, axes = panel("Score against loss", "Loss", score.name[:40])
    runs = score.runs.take(slice(None, None, 1 + len(score.runs) // MOST_POINTS))
    test = fit.test.take(slice(MOST_POINTS))
    lowest = min(runs.loss.min(), *test.loss, *(best.loss_interval[0] for best in optima), np.inf)
    losses = np.linspace(lowest, min(runs.loss.max(), 2 * np.median(runs.loss)), 80)
    curve = score.at(losses)
    axes.fill_between(losses, curve.low, curve.high, color=BLUE, alpha=0.18, lw=0)
    axes.plot(losses, curve.value, color=BLUE, label="law")
    axes.plot(runs.loss, score.values(runs), ".", color=GREEN, ms=4, label="runs")
    if len(test):
        axes.plot(test.loss, score.values(test), "x", color=INK, label="held out")
    if optima:
        value, low, high = np.hstack([score.at(best) for best in optima])
        at, ends = [best.loss for best in optima], [value - low, high - value]
        axes.errorbar(at, value, ends, fmt="*", color=VERMILION, ms=9, lw=1, label="target")
    margin = 0.04 * np.ptp(losses)
    axes.set_xlim(losses[-1] + margin, losses[0] - margin)
    yield "score", figure
