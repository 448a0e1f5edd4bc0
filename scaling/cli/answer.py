"""Printing a recommendation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from scaling.cli.common import print_lines, print_table
from scaling.model.words import describe_held_out, describe_reading, describe_set_aside
from scaling.report.describe import describe_answer, describe_truth
from scaling.units import format_cost

if TYPE_CHECKING:
    from scaling.study.result import Result


def print_answer(result: Result) -> None:
    state, unit = result.state, result.state.space.unit
    print_lines(*describe_reading(state.table))
    click.echo(
        f"The run for {format_cost(state.target, unit)}, from {len(state.table):,} "
        f"{'simulated ' if result.simulated else ''}runs{describe_set_aside(state.table)} that "
        f"cost {format_cost(state.spent, unit)}:\n"
    )
    print_table(*describe_answer(result))
    click.echo()
    print_lines(*result.warnings, *describe_held_out(result.held_out))
    print_lines(*describe_truth(result), *result.recommendation.notes)
