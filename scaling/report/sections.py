"""What the report says. Every sentence is filled in from the runs."""

import shlex
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from scaling.laws.power import r_squared
from scaling.model.words import describe_held_out, describe_reading, describe_set_aside
from scaling.report import describe
from scaling.report.analysis import FLAT, SATURATED, Analysis
from scaling.report.document import Block, Bullets, Plots, Table, Text
from scaling.report.risks import risks
from scaling.runs.record import Run, Status
from scaling.units import format_cost, format_count, format_flops, transformer_parameters

MOST_ROWS = 250


def sections(analysis: Analysis) -> Iterator[Block]:
    for heading, section in (
        ("", _answer),
        ("Where the budget went", _budget),
        ("The law and how well it fits", _law),
        ("From the runs to the target", _extrapolation),
        ("How much each choice matters", _effects),
        ("What other methods would answer", _alternatives),
        ("Risks", lambda analysis: [Bullets(list(risks(analysis)))]),
        ("To reproduce this", _reproduce),
        ("The runs", _runs),
    ):
        yield from [Text(heading, "heading")] if heading else []
        yield from section(analysis)


def _answer(analysis: Analysis) -> Iterator[Block]:
    result, answer = analysis.result, analysis.answer
    doubt = ". The strategy gives no interval."
    if answer.loss_interval is not None:
        doubt = ", and with 90% confidence between {:.3f} and {:.3f}.".format(*answer.loss_interval)
    yield Text(
        f"Train {format_count(answer.config.parameters)} parameters on "
        f"{format_count(answer.config.tokens)} tokens. Expect a loss of {answer.loss:.3f}{doubt}",
        "lead",
    )
    if result.simulated:
        yield Text(
            "Simulated: no model was trained, and every loss here is the simulator's.", "notice"
        )
    yield Table(*describe.describe_answer(result))
    yield from (Text(warning, "notice") for warning in result.warnings)
    yield from map(Text, describe_held_out(result.held_out))
    yield from map(Text, [*describe.describe_truth(result), *answer.notes])


def _budget(analysis: Analysis) -> Iterator[Block]:
    state, unit, table = analysis.state, analysis.state.space.unit, analysis.state.table
    span = " to ".join(map(format_count, (table.parameters.min(), table.parameters.max())))
    count = f"{len(table):,} completed runs{describe_set_aside(table)} of {span} parameters"
    if analysis.result.terms is None:
        yield Text(f"The table holds {count}, which cost {format_cost(state.spent, unit)} in all.")
        yield from map(Text, describe_reading(table))
        return
    yield Text(
        f"The study spent {format_cost(state.spent, unit)} of {format_cost(state.budget, unit)}, "
        f"and has {count}."
    )
    reasons = {each.number: each.proposal.reason for each in analysis.result.rounds}
    rows = []
    for number in sorted({run.round for run in state.runs}):
        costs = [run.cost for run in state.runs if run.round == number]
        why = reasons.get(number, "Bought one at a time, or outside this study.")
        cost, share = format_cost(sum(costs), unit), f"{sum(costs) / state.budget:.1%}"
        rows.append([str(number or "–"), str(len(costs)), cost, share, why])
    yield Table(["Round", "Runs", "Cost", "Share", "Why"], rows, prose=True)
    yield Plots({"rounds": "Each mark is one run, at what it was charged."})


def _law(analysis: Analysis) -> Iterator[Block]:
    model, subject, answer = analysis.model, analysis.subject, analysis.answer
    if not analysis.is_own:
        constants = describe.describe_constants(answer.law) or "it gives no constants"
        textbook = ", from N = k·C^a and L = L∞ + k·C^−a through the best run of each level"
        yield Text(
            f"The answer is that of the strategy {analysis.result.strategy}"
            f"{textbook if 'size_exponent' in answer.law else ''} ({constants}). The rest of this "
            "report checks it against a joint model of the same runs."
        )
    settings = ", ".join(effect.label.lower() for effect in [*analysis.effects.values()][1:])
    yield Text(
        "Loss is modelled as E + ((A/N^α)^(1/k) + (B/D^β)^(1/k))^k in parameters N and tokens D, "
        f"with terms for short runs{', ' + settings if settings else ''}, and a smooth correction "
        "learned from the residuals. It is a Bayesian fit to log loss with heavy-tailed noise, "
        f"which trusts most the runs whose loss is nearest the target's. It uses "
        f"{len(subject.runs):,} runs{describe_set_aside(subject.runs)}, and gives "
        f"{describe.describe_constants(model.constants)} before those terms."
    )
    if SATURATED in (runs := subject.runs).set_aside:
        yield Text(
            f"Runs near the ceiling, with losses above {runs.loss.max():.2f}, have "
            "barely begun to learn."
        )
    counted = (
        runs.d_model is not None
        and runs.num_layers is not None
        and np.allclose(
            runs.parameters, transformer_parameters(runs.d_model, runs.num_layers), rtol=0.1
        )
    )
    yield Text(
        "N = 12 × layers × width² leaves out embeddings, and compute is C = 6ND."
        if counted
        else "N is as the runs report it, and compute is C = 6ND. A recommended shape has "
        "12 × layers × width² = N."
    )
    residuals = runs.loss - analysis.fitted
    yield Text(
        f"MSE is {np.mean(residuals**2):.3g} and R² is {r_squared(runs.loss, residuals):.4f}. "
        "Both are measured on the fitted runs, so the backtest says more about forecasts. "
        + describe.describe_backtest(analysis.backtest)
    )
    decades = np.floor(np.log10(subject.compute) + 1e-9)
    rows = [
        [
            subject.tick(10**decade),
            str(len(part)),
            f"{part.mean():+.4f}",
            f"{np.mean(part**2) ** 0.5:.4f}",
        ]
        for decade in np.unique(decades)
        for part in [residuals[decades == decade]]
    ]
    yield Table(
        [f"{subject.axis}, by decade", "Runs", "Mean of actual − fitted loss", "Root mean square"],
        rows,
    )
    yield Plots(
        {
            "residuals": "A trend towards the right would carry into the forecast.",
            "profiles": "Dots are runs. Curves are well-tuned models; the lowest is at the target.",
        }
    )


def _extrapolation(analysis: Analysis) -> Iterator[Block]:
    subject, config = analysis.subject, analysis.answer.config
    first, last = (
        analysis.optimum(subject.horizon / 100),
        analysis.optimum(subject.horizon),
    )
    yield Text(
        f"The target is {subject.horizon / subject.compute.max():.3g} times the largest run. Over "
        "the last hundredfold of compute, the best size grows as "
        f"C^{np.log(last.parameters / first.parameters) / np.log(100):.2f} and the best loss falls "
        f"from {first.loss:.3f} to {last.loss:.3f}. The recommended run sees "
        f"{config.tokens / config.parameters:,.1f} tokens per parameter."
    )
    yield Plots(
        {
            "parameters": "The best size at each budget, with no limit on size.",
            "tokens": "The tokens that such a model sees.",
            "loss": "Runs above the line are of another size, or less well tuned.",
            "contours": "The best size passes through the leftmost point of each line.",
        }
    )


def _effects(analysis: Analysis) -> Iterator[Block]:
    captions = {}
    for name, effect in analysis.effects.items():
        low, high = map(format_flops if effect.chosen < 1 else format_count, effect.flat)
        good = f"only {low}" if low == high else f"{low} to {high}"
        captions[f"effect-{name}"] = (
            f"{effect.label} with an expected waste under {FLAT:.0%}: {good}."
        )
    if size := analysis.effects.get("parameters"):
        low, high = map(format_count, size.flat)
        yield Text(f"Sizes from {low} to {high} parameters are expected to waste under {FLAT:.0%}.")
    yield Text(
        "Waste is the share of the big run's compute that the best choice could do without and "
        "still reach the same loss. Each plot moves one setting that the runs varied, with a 90% "
        "band, over the values that are allowed and unlikely to diverge or run out of memory."
    )
    yield Plots(captions)


def _alternatives(analysis: Analysis) -> Iterator[Block]:
    yield Text(
        f"These are for the same runs and {format_cost(analysis.answer.config.flops, 'flops')}. "
        "The laws of scaling fit see only size and tokens."
    )
    refused = ["not determined", "", "", "", ""]
    rows = [
        [name, *(describe.describe_optimum(best) if best else refused)]
        for name, best in analysis.alternatives.items()
    ]
    yield Table(["Method", *describe.OPTIMUM_HEADER], rows)


def _reproduce(analysis: Analysis) -> Iterator[Block]:
    result, state = analysis.result, analysis.state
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


def _runs(analysis: Analysis) -> Iterator[Block]:
    state, table = analysis.state, analysis.state.table
    runs, total = list(state.runs), len(state.runs) or len(table)
    for row in [] if runs else np.argsort(table.flops)[-MOST_ROWS:]:
        config = table.config(int(row))
        runs.append(Run(config, Status.COMPLETED, config.flops, float(table.loss[row])))
    if total > MOST_ROWS:
        runs = sorted(runs, key=lambda run: run.cost)[-MOST_ROWS:]
        rest = "runs.csv has them all" if state.runs else "the table has the rest"
        yield Text(f"These are the {MOST_ROWS} dearest of {total:,}; {rest}.")
    rows = [
        ({"round": str(run.round or "–")} if state.runs else {})
        | describe.describe_run(run, state.space.unit)
        for run in runs
    ]
    header = list(
        dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)
    )
    yield Table(header, [[row.get(name, "") for name in header] for row in rows])


def _exact(amount: float) -> str:
    short = format_flops(amount) if amount > 1e6 else f"{amount:g}"
    return short if float(short) == amount else repr(amount)
