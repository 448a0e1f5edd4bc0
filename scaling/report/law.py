"""The law, typeset, with all that it takes to reproduce the forecast, and how well it fits."""

from collections.abc import Iterator

import numpy as np

from scaling.laws.law import Law
from scaling.laws.notation import GREEK
from scaling.laws.power import r_squared
from scaling.model.breakdown import CORE, CORRECTION, OTHER_PRIORS, breakdown
from scaling.model.words import describe_set_aside
from scaling.report import describe
from scaling.report.analysis import SATURATED, Analysis
from scaling.report.document import Block, Formula, Plots, Table, Text
from scaling.report.style import TIMES
from scaling.units import transformer_parameters

CORE_LAW = Law.of(
    lambda E, A, alpha, B, beta, k, N, D: (
        E + ((A / N**alpha) ** (1 / k) + (B / D**beta) ** (1 / k)) ** k
    )
)
TERMS = {
    CORE: ("Core law", "The formula above, at this run's N and D."),
    "(embedding)": ("Embeddings", "The capacity that they add, and the FLOPs that they cost."),
    "(experts)": ("Experts", "What they add to the effective size."),
    "(epochs)": ("Repeated data", "Tokens are worth less each time that they are seen."),
    "(steps)": ("Short run", "The loss that remains for lack of optimiser steps."),
    "(ceiling)": ("Ceiling", "No model does worse than one that has learnt nothing."),
    OTHER_PRIORS: ("Other priors", "The law is averaged over several priors, by their evidence."),
    CORRECTION: ("Learned correction", "The residuals' smooth trend, from a Gaussian process."),
}


def law(analysis: Analysis) -> Iterator[Block]:
    model, answer, runs = analysis.model, analysis.result.recommendation, analysis.subject.runs
    if not analysis.is_own:
        constants = describe.describe_constants(answer.law) or "it gives no constants"
        textbook = ", from N = k·C^a and L = L∞ + k·C^−a through the best run of each level"
        yield Text(
            f"The answer is that of the strategy {analysis.result.strategy}"
            f"{textbook if 'size_exponent' in answer.law else ''} ({constants}). The rest of this "
            "report checks it against one law fitted to all the runs."
        )
    yield Text("The core of the law gives the loss L of a model of N parameters after D tokens:")
    yield Formula(CORE_LAW, {})
    names = [GREEK.get(name, name) for name in model.constants]
    yield Table(names, [[f"{value:.6g}" for value in model.constants.values()]])
    counted = (
        runs.d_model is not None
        and runs.num_layers is not None
        and np.allclose(
            runs.parameters, transformer_parameters(runs.d_model, runs.num_layers), rtol=0.1
        )
    )
    yield Text(
        "With k = 1 this is the law of Hoffmann et al. (2022). Compute is C = 6ND, and N is "
        + ("12 × layers × width², without embeddings" if counted else "as the runs report it")
        + ". The core and the further terms were fitted together, by Bayesian regression on log "
        "loss with heavy-tailed noise, which trusts most the runs of lowest loss. For the "
        f"recommended run, with N = {analysis.best.parameters[0]:,.0f} and D = "
        f"{analysis.best.tokens[0]:,.0f}, they add up to the forecast:"
    )
    rows, parts = [], breakdown(model, analysis.best)
    totals = np.cumsum([*parts.values()]).round(4)  # So that the rounded figures add up too.
    for name, step in zip(parts, np.diff(totals, prepend=0), strict=True):
        usual = "What this setting does, against its best value at this scale."
        label, meaning = TERMS.get(name, (describe.in_words(name), usual))
        rows.append([label, format(step, "+.4f" if rows else ".4f"), meaning])
    rows.append(["Forecast", f"{totals[-1]:.4f}", ""])
    yield Table(["Term", "Loss", "What it is"], rows, prose=True)


def quality(analysis: Analysis) -> Iterator[Block]:
    subject = analysis.subject
    runs, residuals = subject.runs, subject.runs.loss - analysis.fitted
    ceiling = f" Runs with a loss above {runs.loss.max():.2f} had barely begun to learn."
    yield Text(
        f"Over {len(runs):,} runs{describe_set_aside(runs)}, the mean squared error is "
        f"{np.mean(residuals**2):.3g} and R² is {r_squared(runs.loss, residuals):.4f}."
        f"{ceiling * (SATURATED in runs.set_aside)} The law has seen these runs, so a backtest "
        f"says more about its forecasts. {describe.describe_backtest(analysis.backtest)}"
    )
    edges = np.array([0, *TIMES]) if subject.unit == "seconds" else 10.0 ** np.arange(-9, 61)
    places = np.searchsorted(edges[:-1], subject.compute * (1 + 1e-9)) - 1
    rows = [
        [
            " to ".join(map(subject.tick, edges[place : place + 2])),
            f"{len(part):,}",
            f"{part.mean():+.4f}",
            f"{np.mean(part**2) ** 0.5:.4f}",
        ]
        for place in np.unique(places)
        for part in [residuals[places == place]]
    ]
    yield Table([subject.axis, "Runs", "Mean of actual − fitted loss", "Root mean square"], rows)
    yield Plots(
        {
            "residuals": "The misses. A trend towards the right would carry into the forecast.",
            "profiles": "Runs (dots) and well-tuned models (curves), coloured by compute.",
        }
    )
