"""The one look of every plot: colours that colour-blind readers can tell apart, and plain ticks."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, Locator, MaxNLocator, NullLocator
from PIL import Image

# From the palette of Okabe and Ito.
BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
)
INK, GREY = "#222222", "#9A9A9A"
RAMP = "viridis"
TIMES = 0.01, 0.1, 1, 10, 60, 600, *(3600 * 10**power for power in range(7))
_CLOCK = (3600, "h"), (60, "min"), (1, "s")
LEGEND_LETTERS = 72
"""About as many fit across a figure."""

_SETTINGS: Any = {
    "figure.figsize": (4.4, 3.3),
    "figure.constrained_layout.use": True,
    "figure.dpi": 190,
    "font.size": 9,
    "text.parse_math": False,  # A dollar sign in a user's name is a dollar sign.
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.5,
}


@contextmanager
def styled() -> Iterator[None]:
    """Make and save figures inside this."""
    with matplotlib.rc_context(_SETTINGS):
        yield


def png(figure: Figure) -> bytes:
    """In 256 colours, which makes the file a third of the size, and quicker to write."""
    (canvas := FigureCanvasAgg(figure)).draw()  # type: ignore[no-untyped-call]
    picture = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])  # type: ignore[no-untyped-call]
    picture = picture.quantize(method=Image.Quantize.FASTOCTREE)
    picture.putpalette([255 if level > 252 else level for level in picture.getpalette() or ()])
    picture.save(buffer := BytesIO(), "png")
    return buffer.getvalue()


def panel(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    """With fixed margins, since measuring the labels would double the time to draw it."""
    (figure := Figure()).set_layout_engine("none")
    axes = figure.add_axes((0.18, 0.135, 0.78, 0.785))
    axes.set_title(cut(title, 46))
    axes.set_xlabel(cut(x, 50))
    axes.set_ylabel(cut(y, 36))
    axes.yaxis.set_label_coords(-0.175, 0.5)
    return figure, axes


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def legend(figure: Figure) -> None:
    """Below the plot, where it covers no data."""
    axes = figure.axes[0]
    if not (labels := axes.get_legend_handles_labels()[1]):
        return
    if figure.get_constrained_layout():
        figure.legend(loc="outside lower center", ncols=min(len(labels), 4))
        return
    one_row = sum(len(label) + 6 for label in labels) <= LEGEND_LETTERS
    columns = len(labels) if one_row else max(LEGEND_LETTERS // (max(map(len, labels)) + 6), 1)
    figure.legend(loc="lower center", ncols=columns, borderaxespad=0.1)
    lift = min(0.02 + 0.05 * math.ceil(len(labels) / columns), 0.4)
    for each in figure.axes:
        left, bottom, width, height = each.get_position().bounds
        each.set_position((left, bottom + lift, width, height - lift))


def log_axes(
    axes: Axes, x: Callable[[float], str] | None = None, y: Callable[[float], str] | None = None
) -> None:
    """Make logarithmic each axis that is given a formatter."""
    for scale, axis, formatter in (
        (axes.set_xscale, axes.xaxis, x),
        (axes.set_yscale, axes.yaxis, y),
    ):
        if formatter:
            scale("log")
            log_ticks(axis, formatter)


def clock(seconds: float) -> str:
    """A time on an axis."""
    length, name = next((each for each in _CLOCK if seconds >= each[0]), _CLOCK[-1])
    return f"{float(f'{seconds / length:.2g}'):,g} {name}"


def log_ticks(axis: Axis, formatter: Callable[[float], str]) -> None:
    axis.set_major_locator(_FewTicks(TIMES if formatter is clock else ()))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: formatter(value)))


class _FewTicks(Locator):
    """Three to six round numbers, however many decades are in view; `usual` ones if possible."""

    def __init__(self, usual: Sequence[float]) -> None:
        self.usual = usual

    def __call__(self) -> Any:
        return self.tick_values(*self.axis.get_view_interval()) if self.axis else []

    def tick_values(self, vmin: float, vmax: float) -> Any:
        low, high = sorted((max(vmin, 1e-300), max(vmax, 1e-300)))
        if len(ticks := [tick for tick in self.usual if low <= tick <= high]) >= 3:
            return ticks
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for steps in (1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 4, 6):
            ticks = [t for d in decades for s in steps if low <= (t := s * 10.0**d) <= high]
            if len(ticks) >= 3 and high > 3 * low:
                return ticks[:: math.ceil(len(ticks) / 6)]
        return MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
