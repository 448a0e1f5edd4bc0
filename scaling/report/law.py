"""The law, typeset, with all that it takes to reproduce the forecast, and how well it fits."""

from collections.abc import Iterator

import numpy as np

from scaling.laws.expression import Expression, nodes
from scaling.laws.law import Law
from scaling.laws.notation import GREEK, write_law
from scaling.laws.power import FloorLaw
from scaling.model.breakdown import CORE, CORRECTION, OTHER_PRIORS, breakdown
from scaling.model.estimates import ProfileSurface
from scaling.model.fitting import Fit
from scaling.model.model import Model
from scaling.model.summary import describe as describe_method
from scaling.model.words import describe_set_aside
from scaling.report import describe
from scaling.report.analysis import Analysis
from scaling.report.describe import format_number
from scaling.report.document import Block, Equation, Plots, Table, Text
from scaling.runs.places import listed
from scaling.runs.table import Runs
from scaling.units import format_flops, transformer_parameters

SYMBOLS = {"parameters": "N", "tokens": "D", "flops": "C", "unique_tokens": "U"}
TERMS = {
    CORE: ("Core law", "The formula above."),
    "(embedding)": ("Embeddings", "The capacity that they add, and the FLOPs that they cost."),
    "(experts)": ("Experts", "What they add to the effective size."),
    "(epochs)": ("Repeated data", "Tokens are worth less each time that they are seen."),
    "(start)": ("Head start", "What the model knew before counts as data."),
    "(brief)": ("Few tokens", "The loss that a very brief run carries."),
    "(rise)": ("Upturn", "Where more of the same begins to do harm."),
    "(steps)": ("Short run", "The loss that remains for lack of optimiser steps."),
    "(ceiling)": ("Ceiling", "No model does worse than one that has learnt nothing."),
    OTHER_PRIORS: ("Other priors", "The law is averaged over several priors, by their evidence."),
    CORRECTION: ("Learned correction", "The residuals' smooth trend, from a Gaussian process."),
}
MOST_ACROSS, MOST_BINS = 7, 8
LONG_LINE, LONG_PART = 110, 10
"""In letters of plain text, and in names and operations."""
_TEXTBOOK = {"size_coefficient", "size_exponent", "loss_coefficient", "loss_exponent", "loss_floor"}


def formula(fit: Fit) -> Iterator[Block]:
    """With its constants."""
    if isinstance(fit.surface, ProfileSurface):
        curves = {"N": fit.surface.sizes, "D": fit.surface.tokens, "L": fit.surface.losses}
        for left, curve in curves.items():
            floor, sign = (curve.floor, -1) if isinstance(curve, FloorLaw) else (0.0, 1)
            yield _power_law(left, curve.coefficient, sign * curve.exponent, floor)
        return
    if fit.core.law:
        yield from _lines(fit.core.law)
    errors = fit.standard_errors if fit.core.whole else {}
    rows = [["Constant", "Value", "Standard error"]]
    for name, value in fit.constants.items():
        error = "pinned" if name in fit.method.pins else format_number(errors.get(name, 0), 2)
        rows.append([GREEK.get(name, name), format_number(value), error])
    cells = np.array(rows)[:, : 3 if errors else 2]
    header, *rest = (cells.T if len(rows) <= MOST_ACROSS + 1 else cells).tolist()
    yield Table(header, rest)


def _power_law(left: str, *constants: float) -> Equation:
    k, a, floor, *_ = (*(float(f"{each:.6g}") for each in constants), 0.0)
    return Equation(Law(floor + k * Expression("C") ** a, {}), {}, left)


def _lines(law: Law) -> list[Equation]:
    """A formula too long for one line has its larger parts named, and written below it."""
    taken = {*law.priors, *law.inputs}
    symbols = {name: short for name, short in SYMBOLS.items() if short not in taken}
    letters = (letter for letter in "uvwxyzpqrst" if letter not in taken)
    parts: dict[str, Equation] = {}
    new: dict[Expression, tuple[Expression, int]] = {}
    for node in nodes([law.formula]):
        inner = [new[each] for each in node.arguments]
        length = 1 + sum(each[1] for each in inner)
        new[node] = Expression(node.head, *(each[0] for each in inner)), length
        longest = LONG_PART * (3 if node.head in (np.add, np.subtract) else 1)
        if length > longest and node is not law.formula:
            part = Law(new[node][0], {})
            if (key := write_law(part)) not in parts and (letter := next(letters, "")):
                parts[key] = Equation(part, symbols, letter)
            new[node] = (Expression(parts[key].left), 1) if key in parts else new[node]
    if len(write_law(law, symbols=symbols)) < LONG_LINE:
        return [Equation(law, symbols)]
    return [Equation(Law(new[law.formula][0], {}), symbols), *reversed(parts.values())]


def law(analysis: Analysis) -> Iterator[Block]:
    fit, result, run = analysis.fit, analysis.result, analysis.best
    if result and not analysis.is_own:
        own = result.recommendation.law
        lead = f"The answer is that of the strategy {result.strategy}"
        if {*own} >= _TEXTBOOK:
            yield Text(f"{lead}, which draws power laws through the best run at each compute:")
            yield _power_law("N", own["size_coefficient"], own["size_exponent"])
            yield _power_law("L", own["loss_coefficient"], -own["loss_exponent"], own["loss_floor"])
        else:
            yield Text(f"{lead} ({describe.describe_constants(own) or 'it gives no constants'}).")
        yield Text("The rest of this report checks it against one law fitted to all the runs.")
    model = fit.surface if isinstance(fit.surface, Model) else None
    yield Text(f"{_METHODS.get(fit.law) or describe_method(fit)} {_symbols(fit)}")
    yield from formula(fit)
    if fit.at_bounds:
        stuck = listed(fit.at_bounds, 12)
        yield Text(f"These runs do not determine {stuck}, which stopped at a bound.", "notice")
    names = model.inputs.scales.values() if model and analysis.target else fit.inputs
    values = [f"{SYMBOLS.get(n, n)} = {_full(run[n][0])}" for n in names if n in run]
    which = f"the {'recommended' if analysis.target else 'best'} run"
    which += f", with {listed(values, 24)}" * bool(values)
    if model is None:
        if fit.core.law:
            yield Text(
                f"The constants minimise the {_OBJECTIVES[fit.method.objective]} of the residuals. "
                f"For {which}, the formula gives {run.loss[0]:.4f}. Its intervals add the spread "
                "of refits, the runs' scatter, and the distance from a more flexible law."
            )
        return
    yield Text(
        "With k = 1 this is the law of Hoffmann et al. (2022). "
        * ("k" in fit.constants)
        + "All the terms were fitted together, by Bayesian regression on log loss with "
        f"heavy-tailed noise, which trusts most the runs of lowest loss. For {which}, they add up "
        "to the forecast:"
    )
    rows: list[list[str]] = []
    parts = breakdown(model, run)
    totals = np.cumsum([*parts.values()]).round(4)  # So that the rounded figures add up too.
    for name, step in zip(parts, np.diff(totals, prepend=0), strict=True):
        usual = (describe.in_words(name), _CHOSEN) if name in fit.inputs else (name.strip("()"), "")
        label, meaning = TERMS.get(name, usual)
        if step or name in (*fit.inputs, CORRECTION):
            rows.append([label, format(step, "+z.4f" if rows else ".4f"), meaning])
    rows.append(["Forecast", f"{totals[-1]:.4f}", ""])
    yield Table(["Term", "Loss", "What it is"], rows, prose=True)


def quality(analysis: Analysis) -> Iterator[Block]:
    fit = analysis.fit
    along, residuals, total = fit.fitted[0], fit.residuals, len(fit.runs)
    points = f"{total:,} runs{describe_set_aside(fit.runs)}"
    if len(along) < total:
        points = f"{len(along):,} {'minima' if fit.law == 'isoflop' else 'sampled'} of the {points}"
    if isinstance(model := fit.surface, Model) and (fit.runs.loss > 0).all():
        early = int(model.saturated(np.log(fit.runs.loss)).sum())
        points += f", of which {early:,} had barely begun to learn" * (early > 0)
    yield Text(
        f"Over {points}, the mean squared error is {format_number(fit.mse, 3)} and R² is "
        f"{fit.r2:.4f}. The law has seen these runs, so a backtest says more about forecasts. "
        + describe.describe_backtest(fit.backtest)
    )
    decades = np.floor(np.log10(along) + 1e-9)
    width = np.ptp(decades) // MOST_BINS + 1
    decades -= (decades - decades.min()) % width
    rows = [
        [
            f"{format_flops(10**decade)} to {format_flops(10 ** (decade + width))}",
            f"{len(part):,}",
            f"{part.mean():+z.4f}",
            f"{np.mean(part**2) ** 0.5:.4f}",
        ]
        for decade in np.unique(decades)
        for part in [residuals[decades == decade]]
    ]
    if len(rows) > 1:
        header = describe.in_words(fit.scale), "Runs", "Mean of actual − fitted", "Root mean square"
        yield Table(header, rows)
    captions = {"residuals": "The misses. A trend towards the right would carry into a forecast."}
    if analysis.subject:
        captions["profiles"] = "Runs (dots) and loss against size (curves), coloured by compute."
    else:
        captions["loss"] = "The runs, and what the law gives for each."
    yield Plots(captions)


_CHOSEN = "What this run's choice of it adds."
_METHODS = {
    "auto": "The loss L follows a core law, and further terms for whatever else varies.",
    "custom": "The loss L is fitted by the formula below.",
    "chinchilla": "The loss L is fitted by the additive law of Hoffmann et al. (2022).",
    "repeated": "The loss L is fitted by the repeated-data law of Muennighoff et al. (2023).",
}
_OBJECTIVES = {"huber": "Huber loss", "squares": "sum of squares"}


def _symbols(fit: Fit) -> str:
    counted = "12 × layers × width², without embeddings" if _is_counted(fit.runs) else "as reported"
    words = {"parameters": f"parameters ({counted})", "flops": "FLOPs"}
    law = fit.core.law
    used = [
        f"{short} for {words.get(name, name.replace('_', ' '))}"
        for name, short in SYMBOLS.items()
        if not law or (name in law.inputs and short not in law.priors)
        if name in fit.inputs
    ]
    compute = " Compute is C = 6ND." * (fit.answers.sized and not (law and "C" in law.priors))
    return f"It writes {listed(used)}.{compute}" if used else ""


def _is_counted(runs: Runs) -> bool:
    if runs.d_model is None or runs.num_layers is None:
        return False
    return np.allclose(runs.parameters, transformer_parameters(runs.d_model, runs.num_layers), 0.1)


def _full(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if 1e5 < value < 1e15 else format_number(value)
