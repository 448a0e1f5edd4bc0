"""The plots of `scaling fit`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from scaling.laws.isoflop import profiles
from scaling.laws.power import FloorLaw
from scaling.model.estimates import ProfileSurface
from scaling.model.fitting import Fit
from scaling.model.optimiser import Optimiser, Optimum
from scaling.model.question import Question
from scaling.report import plots
from scaling.report.describe import in_words
from scaling.report.plots import MOST_POINTS, Mark, Subject
from scaling.report.style import BLUE, GREEN, INK, RAMP, VERMILION, log_axes, panel
from scaling.runs.table import Array
from scaling.units import format_count, format_flops

TEXTBOOK_HORIZON = 1e24
MOST_PROFILES = 10


def has_frontier(fit: Fit) -> bool:
    return fit.answers.sized and bool((fit.runs.loss > 0).all())


def subject_of(fit: Fit, marks: Sequence[Mark], timed: Optimiser | None = None) -> Subject:
    """The curves are of training alone, with no constraint, in FLOPs or by a `timed` cost."""
    plain = replace(fit.asking(**vars(Question())), buildable=False).answers
    runs, horizon = fit.runs, marks[0].compute

    def profile(sizes: Array, amount: float) -> Array:
        return np.exp((timed or plain.free).profile(sizes, amount))

    if timed and runs.seconds is not None:
        return Subject(runs, runs.seconds, profile, timed.optima, horizon, "seconds", marks)
    minima = fit.minima if fit.law == "isoflop" else ()
    return Subject(
        runs,
        runs.flops,
        profile,
        lambda at: plain.optima(at.tolist()),
        horizon,
        "flops",
        marks,
        minima,
    )


def fit_plots(fit: Fit, optima: Sequence[Optimum]) -> Iterator[tuple[str, Figure]]:
    """Out to the largest optimum and, for `isoflop`, to at least the textbook's 1e24 FLOPs."""
    subject = None
    if has_frontier(fit):
        top = max(optima, key=lambda best: best.flops)
        mark = Mark("target", top.training_flops, top.parameters, top.tokens, top.loss)
        subject = subject_of(fit, [mark])
        if fit.law == "isoflop":
            subject = replace(subject, horizon=max(subject.horizon, TEXTBOOK_HORIZON))
    return law_plots(fit, optima, subject)


def law_plots(
    fit: Fit, optima: Sequence[Optimum], subject: Subject | None
) -> Iterator[tuple[str, Figure]]:
    if subject is None:
        yield from _along_one_scale(fit, optima)
        return
    law = fit.surface
    yield from plots.frontiers(subject)
    yield "residuals", plots.residuals(*fit.fitted)
    if not isinstance(law, ProfileSurface):
        yield "profiles", plots.profiles(subject)
        yield "contours", plots.contours(subject)
        return
    yield "profiles", _measured_profiles(fit)
    if isinstance(law.losses, FloorLaw):
        yield "floor", _above_floor(law.losses, subject)


def _along_one_scale(fit: Fit, optima: Sequence[Optimum]) -> Iterator[tuple[str, Figure]]:
    """For a law with no best size: its loss beside the runs', and on to any budget."""
    along, actual, fitted = (part[:: 1 + len(part) // MOST_POINTS] for part in fit.fitted)
    figure, axes = panel("Loss", in_words(fit.scale), "Loss")
    axes.plot(along, actual, "o", color=GREEN, ms=4, label="runs")
    axes.plot(along, fitted, "x", color=BLUE, ms=4, label="law")
    if optima:
        flops = np.geomspace(along.min(), max(best.flops for best in optima), 20)
        loss, low, high = fit.frontier(flops, **vars(Question())).loss
        axes.plot(flops, loss, color=BLUE, label="best loss, with 90% band")
        axes.fill_between(flops, low, high, color=BLUE, alpha=0.18, lw=0)
    log_axes(axes, format_flops)
    yield "loss", figure
    figure, axes = panel("Residuals", in_words(fit.scale), "Actual less fitted loss")
    axes.axhline(0, color=INK, lw=0.8)
    axes.plot(along, actual - fitted, "o", color=BLUE, ms=3, alpha=0.7)
    log_axes(axes, format_flops)
    yield "residuals", figure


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
