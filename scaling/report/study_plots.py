"""The plots that only a report has: where the budget went, and what each setting does."""

from collections.abc import Iterator

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from scaling.report import plots
from scaling.report.analysis import FLAT, Analysis, Effect
from scaling.report.style import BLUE, GREY, INK, PALETTE, VERMILION, log_axes, panel
from scaling.units import format_count, format_flops

MARKERS = "osD^vP<>X"


def report_plots(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    if analysis.state.runs:
        yield "rounds", _rounds(analysis)
    subject = analysis.subject
    yield "residuals", plots.residuals(subject, subject.compute, subject.runs.loss, analysis.fitted)
    yield "profiles", plots.profiles(subject)
    yield "contours", plots.contours(subject)
    yield from plots.frontiers(subject)
    for name, effect in analysis.effects.items():
        yield f"effect-{name}", _effect(name, effect)


def _rounds(analysis: Analysis) -> Figure:
    subject, runs = analysis.subject, analysis.state.runs
    figure, axes = panel("The runs of each round", subject.axis, "Parameters")
    numbers = sorted({run.round for run in runs})
    for index, number in enumerate(numbers):
        own = [
            (run.cost, run.config.parameters) for run in runs if run.round == number and run.cost
        ]
        label = (f"round {number}" if number else "elsewhere") if len(numbers) <= 12 else None
        marker, colour = MARKERS[index % len(MARKERS)], PALETTE[index % len(PALETTE)]
        axes.plot(*zip(*own, strict=True), marker if own else [], color=colour, ms=3.5, label=label)
    log_axes(axes, subject.tick, format_count)
    return figure


def _effect(name: str, effect: Effect) -> Figure:
    figure, axes = panel(
        f"The cost of another {effect.label.lower()}", effect.label, "Share of the big run wasted"
    )
    axes.axhline(FLAT, color=GREY, lw=0.8, ls=":")
    if name == "batch_size":
        spread = [effect.waste - effect.band[0], effect.band[1] - effect.waste]
        axes.errorbar(effect.values, effect.waste, spread, fmt="o", color=BLUE, capsize=3)
    else:
        axes.plot(effect.values, effect.waste, color=BLUE)
        axes.fill_between(effect.values, *effect.band, color=BLUE, alpha=0.18, lw=0)
    axes.axvline(effect.chosen, color=VERMILION, lw=1.5, label="recommended")
    if effect.true:
        axes.axvline(effect.true, color=INK, lw=1, ls="--", label="true best")
    log_axes(axes, format_flops if effect.chosen < 1 else format_count)
    if name == "batch_size" and len(effect.values) <= 8:
        axes.set_xticks(effect.values, [f"{value:g}" for value in effect.values])
    top = min(max(1.15 * float(effect.band[1].max()), 2 * FLAT), 1)
    axes.set_ylim(max(1.1 * float(effect.band[0].min()) - 0.03 * top, -top / 2), top)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
