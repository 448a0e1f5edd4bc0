"""Printing a recommendation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from scaling.cli.common import print_table
from scaling.units import format_cost, format_count

if TYPE_CHECKING:
    from scaling.study.result import Result


def print_answer(result: Result) -> None:
    from scaling.report.describe import describe_config

    answer, state, truth = result.recommendation, result.state, result.truth
    unit = state.space.unit
    aside = "".join(f", {count} set aside ({why})" for why, count in state.table.set_aside.items())
    click.echo(
        f"The run for {format_cost(state.target, unit)}, from {len(state.table)} "
        f"{'simulated ' if result.simulated else ''}runs that cost "
        f"{format_cost(state.spent, unit)}{aside}:\n"
    )
    cells = describe_config(answer.config) | {"loss": f"{answer.loss:.4f}"}
    if answer.seconds is not None:
        cells["runtime"] = format_cost(answer.seconds, "seconds")
    intervals = {
        "parameters": " to ".join(map(format_count, answer.parameters_interval)),
        "loss": "{:.4f} to {:.4f}".format(*answer.loss_interval),
    }
    header, columns = ["", "Recommended", "90% interval"], [cells, intervals]
    if truth:
        header.append("True best")
        columns.append(describe_config(truth.best) | {"loss": f"{truth.best_loss:.4f}"})
    print_table(header, ([name, *(column.get(name, "") for column in columns)] for name in cells))
    click.echo()
    if truth:
        late = "" if truth.fits else " It does not finish in time."
        click.echo(
            f"Simulated truth: this run reaches {truth.loss:.4f} and wastes {truth.waste:.1%} "
            f"of its compute.{late}"
        )
    for note in answer.notes:
        click.echo(note)
