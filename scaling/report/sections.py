"""What the report says. Every sentence is filled in from the runs."""

import shlex
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
from matplotlib.figure import Figure

from scaling.report import describe, plots
from scaling.report.analysis import Analysis
from scaling.report.budget import budget, listing, rounds_plot
from scaling.report.document import Block, Bullets, Plots, Table, Text
from scaling.report.effects import FLAT
from scaling.report.law import law, quality
from scaling.report.risks import risks
from scaling.study.result import Result
from scaling.units import format_cost, format_count, format_flops


def sections(analysis: Analysis) -> Iterator[Block]:
    yield from answer(analysis.result)
    for heading, section in (
        ("Where the budget went" if analysis.bought else "The data", budget),
        ("The law", law),
        ("How well it fits", quality),
        ("From the runs to the target", _extrapolation),
        ("How much each choice matters", _effects),
        ("What other methods would answer", _alternatives),
        ("Risks", lambda analysis: [Bullets(list(risks(analysis)))]),
        ("To reproduce this", _reproduce),
        ("The runs", listing),
    ):
        if blocks := list(section(analysis)):
            yield from [Text(heading, "heading"), *blocks]


def figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    if analysis.bought:
        yield "rounds", rounds_plot(analysis)
    subject = analysis.subject
    yield "residuals", plots.residuals(subject, subject.compute, subject.runs.loss, analysis.fitted)
    yield "profiles", plots.profiles(subject)
    yield "contours", plots.contours(subject)
    yield from plots.frontiers(subject)
    for effect in analysis.effects:
        yield effect.file, effect.plot()


def answer(result: Result) -> Iterator[Block]:
    """The recommendation, and beside it whatever should lower a reader's trust."""
    found = result.recommendation
    doubt = ". The strategy gives no interval."
    if found.loss_interval is not None:
        doubt = ", with a 90% interval of {:.3f} to {:.3f}.".format(*found.loss_interval)
    yield Text(
        f"Train {format_count(found.config.parameters)} parameters on "
        f"{format_count(found.config.tokens)} tokens. Expect a loss of {found.loss:.3f}{doubt}",
        "lead",
    )
    if result.simulated:
        yield Text(
            "Simulated: no model was trained, and every loss here is the simulator's.", "notice"
        )
    yield from (Text(caution, "notice") for caution in result.cautions)
    header, rows = describe.describe_answer(result)
    yield Table(header, [[describe.in_words(name), *cells] for name, *cells in rows])
    if sentences := " ".join(describe.describe_checks(result)):
        yield Text(sentences)


def _extrapolation(analysis: Analysis) -> Iterator[Block]:
    subject, config = analysis.subject, analysis.result.recommendation.config
    first, last = subject.optima(subject.horizon * np.array([0.01, 1]))
    yield Text(
        f"The target is {subject.horizon / subject.compute.max():.3g} times the largest run. Over "
        "the last hundredfold of compute, the best size grows as compute to the power "
        f"{np.log(last.parameters / first.parameters) / np.log(100):.2f} and the best loss falls "
        f"from {first.loss:.3f} to {last.loss:.3f}. The recommended run sees "
        f"{config.tokens / config.parameters:,.1f} tokens per parameter."
    )
    yield Plots(
        {
            "parameters": "The best size at each budget, with no limit on size.",
            "tokens": "The tokens that such a model sees.",
            "loss": "The best loss. Runs above the line are of another size, or less well tuned.",
            "contours": "The fitted surface. The best size is where each line is furthest left.",
        }
    )


def _effects(analysis: Analysis) -> Iterator[Block]:
    if not analysis.effects:
        return
    yield Text(
        "Waste is the share of the big run's compute that the best choice could do without and "
        "still reach the same loss. Each plot moves one choice that the runs varied, with a 90% "
        "band, over the values that are allowed and unlikely to diverge or run out of memory."
    )
    yield Plots(
        {
            effect.file: f"The {describe.called(effect.name)}. Expected to waste under {FLAT:.0%}: "
            f"{effect.good}."
            for effect in analysis.effects
        }
    )


def _alternatives(analysis: Analysis) -> Iterator[Block]:
    refused = ["not determined", "", "", "", ""]
    rows = [
        [name, *(describe.describe_optimum(best) if best else refused)]
        for name, best in analysis.alternatives.items()
    ]
    if rows:
        yield Text(
            f"These are for the same runs and {format_cost(analysis.best.flops[0], 'flops')}. The "
            "published methods see only size and tokens."
        )
        yield Table(["Method", *describe.OPTIMUM_HEADER], rows)


def _reproduce(analysis: Analysis) -> Iterator[Block]:
    result, state = analysis.result, analysis.result.state
    words = ["scaling", "report", result.source.name if result.source else "runs.csv"]
    if result.terms:
        service = result.terms.name
        words = ["scaling", "run", "--service", service, "--budget", _exact(state.budget)]
        words += ["--seed", str(state.seed), "--strategy", result.strategy]
    words += ["--target", _exact(state.target)]
    words += [word for pair in result.columns.items() for word in ("--column", "=".join(pair))]
    yield Text(shlex.join(words), "code")
    by_hand = any(not run.round for run in state.runs) or any(
        each.strategy != result.strategy for each in result.rounds
    )
    yield Text(
        f"Made with scaling-lab {version('scaling-lab')} and seed {state.seed}."
        + (
            " Some runs were bought by other means, so this needs the same study."
            if by_hand
            else ""
        )
    )


def _exact(amount: float) -> str:
    short = format_flops(amount) if amount > 1e6 else f"{amount:g}"
    return short if float(short) == amount else repr(amount)
