"""Simulated against real, for runs that the fit did not see."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from scaling.report.style import GREY, RAMP, log_axes, log_ticks, png, styled
from scaling.runs.table import Array
from scaling.units import format_count, format_flops
from simulator.calibration.calibrate import Calibration

MOST_POINTS = 5000


@styled()
def draw_plot(fitted: Calibration) -> bytes:
    runs = fitted.runs
    panels: list[tuple[str, Array, Array, Callable[[float], str] | None]] = [
        ("loss (nats)", runs.loss, fitted.predicted, None)
    ]
    if fitted.predicted_seconds is not None and runs.seconds is not None:
        panels.append(("runtime (s)", runs.seconds, fitted.predicted_seconds, format_count))
    # An even sample by compute, with the largest runs drawn last.
    rows = np.argsort(-runs.flops)[:: 1 + len(runs) // MOST_POINTS][::-1]
    figure = Figure(figsize=(3.8 * len(panels) + 0.8, 3.6))
    for index, (name, real, simulated, ticks) in enumerate(panels, 1):
        axes = figure.add_subplot(1, len(panels), index)
        log_axes(axes, ticks, ticks)
        axes.set(xlabel=f"Real {name}", ylabel=f"Simulated {name}")
        ends = real.min(), real.max()
        axes.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
        dots = axes.scatter(
            real[rows], simulated[rows], s=12, c=runs.flops[rows], norm="log", cmap=RAMP
        )
    log_ticks(figure.colorbar(dots, label="FLOPs").ax.yaxis, format_flops)
    figure.suptitle("Simulated against real, cross-validated")
    return png(figure)
