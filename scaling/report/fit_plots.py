"""The plots of `scaling fit`."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from scaling.laws.isoflop import profiles
from scaling.laws.power import FloorLaw
from scaling.model.estimates import ProfileEstimate, tokens_for
from scaling.model.fitting import Fit
from scaling.report import plots
from scaling.report.plots import MOST_POINTS, Mark, Subject
from scaling.report.style import BLUE, GREEN, INK, RAMP, VERMILION, log_axes, panel
from scaling.units import format_count, format_flops

TEXTBOOK_HORIZON = 1e24
MOST_PROFILES = 10


def fit_plots(fit: Fit, targets: Sequence[float]) -> Iterator[tuple[str, Figure]]:
    """Out to the largest target and, for `isoflop`, to at least the textbook's 1e24 FLOPs."""
    law = fit.estimate
    textbook = isinstance(law, ProfileEstimate)
    top = fit.optimum(max(targets))
    subject = Subject(
        fit.runs,
        fit.runs.flops,
        lambda sizes, flops: law.loss(sizes, tokens_for(np.full(len(sizes), flops), sizes)),
        fit.optimum,
        max(top.flops, TEXTBOOK_HORIZON if textbook else 0),
        marks=[Mark("target", top.flops, top.parameters, top.tokens, top.loss)],
        minima=fit.minima if textbook else (),
    )
    yield from plots.frontiers(subject)
    yield "residuals", plots.residuals(subject, *fit.fitted)
    if not isinstance(law, ProfileEstimate):
        yield "profiles", plots.profiles(subject)
        yield "contours", plots.contours(subject)
        return
    yield "profiles", _measured_profiles(fit)
    if isinstance(law.losses, FloorLaw):
        yield "floor", _above_floor(law.losses, subject)


def _measured_profiles(fit: Fit) -> Figure:
    figure, axes = panel("IsoFLOP profiles (★ minimum, × at an edge)", "Parameters", "Loss")
    found = zip(profiles(fit.runs), fit.minima, strict=True)
    full = [(runs, low) for (_, runs), low in found if len(np.unique(runs.parameters)) >= 3]
    full = full[:: -int(np.ceil(len(full) / MOST_PROFILES))][::-1]
    for (runs, low), colour in zip(
        full, colormaps[RAMP](np.linspace(0, 0.9, len(full))), strict=True
    ):
        runs = runs.take(np.argsort(runs.parameters)[:: 1 + len(runs) * len(full) // MOST_POINTS])
        label = format_flops(low.flops)
        axes.plot(runs.parameters, runs.loss, ".-", color=colour, lw=1, ms=4, label=label)
        shape, ink = ("x", INK) if low.at_edge else ("*", VERMILION)
        axes.plot(low.parameters, low.loss, shape, color=ink, ms=7, zorder=3)
    log_axes(axes, format_count, "{:.3g}".format)
    return figure


def _above_floor(law: FloorLaw, subject: Subject) -> Figure:
    figure, axes = panel(f"Best loss above a floor of {law.floor:.4g}", subject.axis, "L − L∞")
    axes.plot(subject.levels, law(subject.levels) - law.floor, color=BLUE, label="law")
    axes.plot(law.flops, law.values - law.floor, "o", color=GREEN, ms=4, label="profile minima")
    log_axes(axes, format_flops, format_flops)
    return figure
