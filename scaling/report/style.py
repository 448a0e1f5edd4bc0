"""One look for every plot. Fixed margins and plain-text ticks keep drawing quick."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from scaling.units import format_count, format_flops

BLUE, ORANGE, GREEN, RED, PURPLE, GREY = COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#777777",
)
"""From Okabe and Ito's palette, which colour-blind readers can tell apart."""
RAMP = "viridis"
MOST_POINTS = 3000

QUANTITIES: dict[str, tuple[str, Callable[[float], str]]] = {
    "flops": ("Compute (FLOPs)", format_flops),
    "parameters": ("Parameters", format_count),
    "tokens": ("Tokens", format_count),
    "loss": ("Loss", "{:.3g}".format),
    "reducible": ("Loss above the floor", "{:.3g}".format),
}


def canvas(title: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 4.4), dpi=120)
    axes = figure.add_axes((0.11, 0.13, 0.85, 0.78))
    axes.set_title(title, loc="left", y=1.01, fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#E8E8E8")
    axes.set_axisbelow(True)
    return figure, axes


def log_axis(axes: Axes, side: str, quantity: str) -> None:
    """Make the `x` or `y` axis logarithmic in one of QUANTITIES. Call it after plotting."""
    label, formatter = QUANTITIES[quantity]
    axes.set(**{f"{side}scale": "log", f"{side}label": label})
    axis: Axis = getattr(axes, f"{side}axis")
    low, high = axis.get_view_interval()
    decades = math.log10(high / low)
    steps = (1.0, 2.0, 5.0) if decades < 2.5 else (1.0,)
    axis.set_major_locator(MaxNLocator(6) if decades < 1 else LogLocator(subs=steps, numticks=9))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: formatter(value)))


def legend(axes: Axes, where: str) -> None:
    axes.legend(loc=where, frameon=False, fontsize=9)  # type: ignore[call-overload,unused-ignore]


def shown(count: int) -> slice:
    """The rows to draw of a table too long to draw whole."""
    return slice(None, None, int(np.ceil(max(count, 1) / MOST_POINTS)))
