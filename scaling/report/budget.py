"""Where a study's budget went, and the runs themselves."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from scaling.model.words import describe_reading, describe_set_aside
from scaling.report import describe
from scaling.report.analysis import Analysis
from scaling.report.document import Block, Plots, Table, Text
from scaling.report.plots import AXES, TICKS
from scaling.report.style import PALETTE, log_axes, panel
from scaling.runs.table import Runs
from scaling.strategies.base import State
from scaling.units import format_count, format_flops

MARKERS = "osD^vP<>X"
MOST_BOUGHT, MOST_GIVEN, MOST_COLUMNS = 250, 50, 13
"""A reader who gave a table has it already."""


def budget(analysis: Analysis) -> Iterator[Block]:
    result, table = analysis.result, analysis.fit.table
    count = f"{len(table):,} completed runs{describe_set_aside(table)}"
    if sized := analysis.fit.answers.sized:
        sizes, tokens = (
            " to ".join(map(format_count, (column.min(), column.max())))
            for column in (table.parameters, table.tokens)
        )
        count += f", with {sizes} parameters and {tokens} tokens"
    if result is None or result.terms is None:
        cost = f" They cost {format_flops(table.flops.sum())} FLOPs in all." * sized
        yield Text(" ".join([f"The table holds {count}.{cost}", *reading(table)]))
        return
    state, amount = result.state, partial(describe.describe_amount, result=result)
    yield Text(
        f"The sweep spent {amount(state.spent)} of a budget of {amount(state.budget)} on "
        f"{count}. They were chosen in rounds, each after seeing the results of the last."
    )
    reasons = {each.number: each.proposal.reason for each in result.rounds}
    rows, outside = [], "Bought one at a time, or outside this study."
    ordered = sorted(state.runs, key=lambda run: run.round)
    for why, group in groupby(ordered, lambda run: reasons.get(run.round, outside)):
        runs = list(group)
        numbers = "–".join(map(str, dict.fromkeys([runs[0].round or "–", runs[-1].round or "–"])))
        spent = sum(run.cost for run in runs)
        share = f"{spent / state.budget:.1%}"
        rows.append([numbers, str(len(runs)), amount(spent), share, why])
    yield Table(["Round", "Runs", "Cost", "Share", "Why"], rows, prose=True)
    yield Plots({"rounds": "Each run, at what it was charged."})


def reading(table: Runs) -> list[str]:
    return [line.replace("Read:", "The columns used are:", 1) for line in describe_reading(table)]


def rounds_plot(state: State) -> Figure:
    runs, unit = state.runs, state.space.unit
    figure, axes = panel("The runs of each round", AXES[unit], "Parameters")
    numbers = sorted({run.round for run in runs if run.cost})
    for index, number in enumerate(numbers):
        own = [(r.cost, r.config.parameters) for r in runs if r.round == number and r.cost]
        label = (f"round {number}" if number else "elsewhere") if len(numbers) <= 12 else None
        marker, colour = MARKERS[index % len(MARKERS)], PALETTE[index % len(PALETTE)]
        axes.plot(*zip(*own, strict=True), marker, color=colour, ms=3.5, label=label)
    log_axes(axes, TICKS[unit], format_count)
    return figure


def listing(analysis: Analysis) -> Iterator[Block]:
    table, runs, sized = analysis.fit.table, list(analysis.bought), analysis.fit.answers.sized
    unit = analysis.fit.space.unit
    most = MOST_BOUGHT if runs else MOST_GIVEN
    if (total := len(runs) or len(table)) > most:
        which = "largest" if sized else "best"
        rest = "runs.csv has them all" if runs else "the table has the rest"
        yield Text(f"These are the {most} {which} of {total:,}; {rest}.")
        runs = sorted(runs, key=lambda run: run.cost)[-most:]
    rows = [{"round": str(run.round or "–")} | describe.describe_run(run, unit) for run in runs]
    order = np.argsort(table.flops if sized else -table.loss, kind="stable")
    for row in [] if runs else order[-most:]:
        cells = {name: table[name].item(row) for name in analysis.fit.inputs if name in table}
        rows.append(
            {name: describe.format_value(cell) for name, cell in cells.items() if cell == cell}
        )
        if sized:
            config = table.config(int(row))
            rows[-1] |= describe.describe_config(config) | {"flops": format_flops(config.flops)}
        rows[-1]["loss"] = f"{table.loss[row]:.4f}"
    names = [*dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row)]
    names = [*names[:-2][: MOST_COLUMNS - 2], *names[-2:]]
    grid = [[row.get(name, "") for name in names] for row in rows]
    yield Table([describe.in_words(name) for name in names], grid)
