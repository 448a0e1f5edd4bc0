"""What the report of a study or a fit says. Every sentence is filled in from the runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from scaling.model.fitting import Fit
from scaling.model.optimiser import Optimum
from scaling.model.words import describe_asked, describe_held_out, describe_score
from scaling.report import describe
from scaling.report.analysis import Analysis, budget_in_words
from scaling.report.budget import budget, listing, rounds_plot
from scaling.report.document import Block, Bullets, Plots, Table, Text
from scaling.report.effects import FLAT
from scaling.report.fit_plots import law_plots
from scaling.report.law import law, quality
from scaling.report.risks import risks
from scaling.report.score_plot import score_plots
from scaling.study.result import Result
from scaling.units import Interval, format_count

METHODS = {
    "auto": "Core law, terms and correction",
    "chinchilla": "Additive law (Hoffmann et al.)",
    "isoflop": "IsoFLOP minima (Hoffmann et al.)",
}
_EXTRAPOLATIONS = {
    "parameters": "The best size at each budget.",
    "tokens": "The tokens that such a model sees.",
    "loss": "The best loss. Runs above the line are of another size, or less well tuned.",
}


def sections(analysis: Analysis, reproduction: list[Block]) -> Iterator[Block]:
    if analysis.result:
        yield from recommendation(analysis.result, _second_opinion(analysis))
    else:
        yield from _optimum(analysis)
    for heading, section in (
        ("Where the budget went" if analysis.bought else "The data", budget(analysis)),
        ("The law", law(analysis)),
        ("How well it fits", quality(analysis)),
        ("From the runs to the target", _extrapolation(analysis)),
        ("From the loss to the score", _score(analysis)),
        ("How much each choice matters", _effects(analysis)),
        ("What other methods would answer", _alternatives(analysis)),
        ("Risks", [Bullets(found)] if (found := list(risks(analysis))) else []),
        ("To reproduce this", reproduction),
        ("The runs", listing(analysis)),
    ):
        if blocks := list(section):
            yield from [Text(heading, "heading"), *blocks]


def figures(analysis: Analysis) -> Iterator[tuple[str, Figure]]:
    optima = [analysis.optimum] if analysis.optimum else []
    if analysis.result and analysis.bought:
        yield "rounds", rounds_plot(analysis.result.state)
    yield from law_plots(analysis.fit, optima, analysis.subject)
    yield from score_plots(analysis.fit, optima)
    for effect in analysis.effects:
        yield effect.file, effect.plot()


def recommendation(result: Result, doubts: Sequence[str] = ()) -> Iterator[Block]:
    """The answer, and beside it whatever should lower a reader's trust."""
    found, fit, best = result.recommendation, result.fit, result.optimum
    run = found.config.parameters, found.config.tokens, found.loss, found.loss_interval
    yield Text(_lead(*run) + (_cost(fit, best) if fit and best else ""), "lead")
    simulated = ["Simulated: no model was trained, and every loss here is the simulator's."]
    for text in *simulated * result.simulated, *result.cautions, *doubts:
        yield Text(text, "notice")
    header, rows = describe.describe_answer(result)
    yield Table(header, [[describe.in_words(name), *cells] for name, *cells in rows])
    yield from _notes(fit, best, describe.describe_checks(result))


def _second_opinion(analysis: Analysis) -> list[str]:
    """On the answer of a strategy whose own law has no backtest."""
    if analysis.is_own:
        return []
    loss, low, high = np.concatenate(analysis.fit.surface.forecast(analysis.best))
    text = (
        f"One law fitted to all the runs expects {loss:.3f} of this run ({low:.3f} to {high:.3f})."
    )
    return [] if low <= analysis.best.loss[0] <= high else [text]


def _optimum(analysis: Analysis) -> Iterator[Block]:
    """The same for a fit, which has no shape to recommend and may have no best run at all."""
    fit, best, question = analysis.fit, analysis.optimum, analysis.fit.question
    lead = (
        f"The law explains {max(fit.r2, 0):.1%} of the variance in the loss of "
        f"{len(fit.runs):,} runs."
    )
    rows = []
    if best:
        lead = _lead(best.parameters, best.tokens, best.loss, best.loss_interval) + _cost(fit, best)
        rows.append(_row(question.heading, best.cost, best.cost_interval, question.format))
        if fit.answers.sized:
            rows.append(_row("Parameters", best.parameters, best.parameters_interval, format_count))
            rows.append(_row("Tokens", best.tokens, best.tokens_interval, format_count))
        for name, value in best.settings.items():
            if not name.endswith("_interval"):
                ends = best.settings.get(f"{name}_interval")
                rows.append(_row(describe.in_words(name), value, ends, describe.format_value))
        rows.append(_row("Loss", best.loss, best.loss_interval, "{:.4f}".format))
        if fit.score:
            value, low, high = np.concatenate(fit.score.at(best)).tolist()
            rows.append(_row(fit.score.name, value, (low, high), "{:#.3g}".format))
            lead += " For {}, expect {} ({}).".format(*rows[-1])
    yield Text(lead, "lead")
    yield from (Text(text, "notice") for text in fit.warnings(*[best] if best else []))
    yield from [Table(["", "Recommended", "90% interval"], rows)] if rows else []
    checks = *describe.describe_passed(fit.backtest), *describe_held_out(fit.held_out)
    yield from _notes(fit, best, checks)


def _lead(size: float, tokens: float, loss: float, interval: Interval | None) -> str:
    doubt = ". The strategy gives no interval."
    if interval is not None:
        doubt = ", with a 90% interval of {:.3f} to {:.3f}.".format(*interval)
    run = f"Train {format_count(size)} parameters on {format_count(tokens)} tokens. "
    return f"{run * (size > 0)}Expect a loss of {loss:.3f}{doubt}"


def _cost(fit: Fit, best: Optimum) -> str:
    return f" That takes {budget_in_words(fit.question, best.cost)}." * bool(best.cost_interval)


def _notes(fit: Fit | None, best: Optimum | None, checks: Sequence[str]) -> list[Block]:
    asked = fit.question.describe() if fit else []
    asked = describe_asked(fit.question, best) if fit and best else asked
    return [Text(" ".join(asked))] * bool(asked) + [Bullets(checks)] * bool(checks)


def _row(name: str, value: Any, ends: Interval | None, write: Callable[[Any], str]) -> list[str]:
    return [name, write(value), " to ".join(map(write, ends or ()))]


def _extrapolation(analysis: Analysis) -> Iterator[Block]:
    if not (subject := analysis.subject):
        return
    asked = bool(analysis.optimum and analysis.fit.question.describe())
    first, *_, last = subject.frontier
    span, best = np.log(subject.levels[-1] / subject.levels[0]), analysis.best
    yield Text(
        f"From {subject.tick(subject.levels[0])} to {subject.tick(subject.levels[-1])}"
        f"{' FLOPs' * (subject.unit == 'flops')}, the best size grows as the budget to the power "
        f"{np.log(last.parameters / first.parameters) / span:.2f}, and the best loss falls from "
        f"{first.loss:.3f} to {last.loss:.3f}. The recommended run sees "
        f"{best.tokens[0] / best.parameters[0]:,.1f} tokens per parameter."
        + " The curves are for training alone, with no constraint."
        * asked
    )
    surface = {"contours": "The fitted surface. The best size is where each line is furthest left."}
    yield Plots(_EXTRAPOLATIONS | ({} if analysis.fit.law == "isoflop" else surface))


def _score(analysis: Analysis) -> Iterator[Block]:
    if score := analysis.fit.score:
        method = "The score is a sigmoid in the loss, and its interval includes the loss's own."
        yield Text(" ".join([method, *describe_score(score.to_json(analysis.fit.unseen()))]))
        yield Plots({"score": "Each run's score against its loss, and the fitted curve."})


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
            effect.file: f"{describe.in_words(effect.name)}: the expected waste is under "
            f"{FLAT:.0%} {effect.good}."
            for effect in analysis.effects
        }
    )


def _alternatives(analysis: Analysis) -> Iterator[Block]:
    refused = ["not determined", "", "", "", ""]
    rows = [
        [METHODS[name], *(describe.describe_optimum(best) if best else refused)]
        for name, best in analysis.alternatives.items()
    ]
    if rows:
        yield Text(
            "These are fitted to the same runs and given the same compute. The published methods "
            "see only size and tokens, and take the best run of each."
        )
        yield Table(["Method", *describe.OPTIMUM_HEADER], rows)
