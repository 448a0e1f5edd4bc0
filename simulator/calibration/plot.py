"""Simulated against real, for runs that the fit did not see."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from scaling.report.style import GREY, RAMP
from simulator.calibration.calibrate import Calibration

MOST_POINTS = 5000


def write_plot(fitted: Calibration, path: Path) -> None:
    runs = fitted.runs
    panels = [("loss (nats)", runs.loss, fitted.predicted, "linear")]
    if fitted.predicted_seconds is not None and runs.seconds is not None:
        panels.append(("runtime (s)", runs.seconds, fitted.predicted_seconds, "log"))
    # An even sample by compute, with the largest runs drawn last.
    rows = np.argsort(-runs.flops)[:: 1 + len(runs) // MOST_POINTS][::-1]
    figure = Figure(figsize=(5 * len(panels) + 1, 4.6), layout="constrained")
    for index, (name, real, simulated, scale) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), index, xscale=scale, yscale=scale)
        axes.set(xlabel=f"Real {name}", ylabel=f"Simulated {name}")
        ends = real.min(), real.max()
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
        dots = axes.scatter(
            real[rows], simulated[rows], s=12, c=runs.flops[rows], norm="log", cmap=RAMP
        )
    figure.colorbar(dots, label="FLOPs")
    figure.suptitle("Simulated against real, cross-validated")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
