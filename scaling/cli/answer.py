"""Printing a recommendation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from scaling.cli.common import print_lines, print_table
from scaling.model.words import describe_asked, describe_reading, describe_set_aside
from scaling.report.describe import describe_amount, describe_answer, describe_checks

if TYPE_CHECKING:
    from scaling.study.result import Result


def print_answer(result: Result) -> None:
    state = result.state
    print_lines(*describe_reading(state.table))
    click.echo(
        f"The run for {describe_amount(state.target, result)}, from {len(state.table):,} "
        f"{'simulated ' if result.simulated else ''}runs{describe_set_aside(state.table)} that "
        f"cost {describe_amount(state.spent, result)}:\n"
    )
    print_table(*describe_answer(result))
    click.echo()
    if result.fit and result.optimum:
        print_lines(*describe_asked(result.fit.question, result.optimum))
    print_lines(*result.cautions, *describe_checks(result))
