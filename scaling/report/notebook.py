"""A fit, a result or a comparison in a notebook: its table, with a plot."""

from collections.abc import Iterator
from itertools import islice

from matplotlib.figure import Figure

from scaling.model.comparing import Recipes
from scaling.model.fitting import Fit
from scaling.model.summary import Targets
from scaling.report import describe, plots
from scaling.report.analysis import Analysis
from scaling.report.compare_plots import compare_plots
from scaling.report.comparison import verdict
from scaling.report.document import Block, Document, Plots, Table, Text
from scaling.report.fit_plots import fit_plots
from scaling.report.law import formula
from scaling.report.sections import figures, recommendation
from scaling.study.result import Result


def as_html(found: Fit | Result | Recipes) -> str:
    if isinstance(found, Recipes):
        return _shown([*verdict(found)], compare_plots(found), "difference")
    if isinstance(found, Result):
        return _shown([*recommendation(found)], figures(Analysis.of(found)), "loss")
    optima, question = Targets().or_usual(found).optima(found, priced=False), found.question
    blocks: list[Block] = [*formula(found)]
    if not found.core.whole:
        blocks.append(Text("Forecasts add further terms and a learned correction to this core."))
    if optima:
        shown = slice(0 if found.answers.sized else 3, None)
        rows = [[question.format(at.cost), *describe.describe_optimum(at)[shown]] for at in optima]
        blocks.append(Table([question.heading, *describe.OPTIMUM_HEADER[shown]], rows))
    notes = (
        *question.describe(),
        *found.warnings(*optima),
        *describe.describe_passed(found.backtest),
    )
    return _shown([*blocks, *map(Text, notes)], fit_plots(found, optima), "loss")


def _shown(blocks: list[Block], each: Iterator[tuple[str, Figure]], name: str) -> str:
    drawn = plots.draw_plots(islice((pair for pair in each if pair[0] == name), 1))
    return Document([*blocks, Plots({name: ""})], drawn).html()
