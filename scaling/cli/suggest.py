"""`scaling suggest`: the planner, for people who launch their own runs."""

import sys
from pathlib import Path
from typing import Any

import click

from scaling.cli.common import (
    json_option,
    law_options,
    number,
    print_json,
    print_lines,
    seed_option,
    space_option,
    table_options,
)
from scaling.model.words import describe_reading, reading_json
from scaling.units import format_flops


@click.command()
@table_options(required=False)
@click.option("--budget", type=number, required=True, help="FLOPs still to spend on the sweep.")
@click.option("--target", type=number, required=True, help="FLOPs of the big run.")
@click.option("--candidates", type=click.Path(path_type=Path), help="Choose among these runs only.")
@space_option
@law_options
@seed_option
@json_option
def suggest(sources: Any, budget: float, as_json: bool, **options: Any) -> None:
    """Write the next runs to train, as CSV. FILE holds the runs so far, and may be empty."""
    from scaling.runs.export import write_configs
    from scaling.study import advice

    proposal = advice.suggest(sources, budget, **options)
    cost, table = sum(config.flops for config in proposal.configs), proposal.table
    print_lines(*([] if as_json else describe_reading(table)), *table.warnings, err=True)
    if as_json:
        found = {"runs": proposal.rows, "cost": cost, "left": budget - cost}
        print_json({**found, "reason": proposal.reason, **reading_json(table, table.warnings)})
        return
    write_configs(proposal.rows, sys.stdout)
    if not proposal.configs:
        click.echo(f"{proposal.reason} Next, run `scaling predict`.", err=True)
        return
    following = (
        f"`scaling suggest` again with --budget {budget - cost:.6g}"
        if cost < 0.95 * budget
        else "`scaling predict`"
    )
    click.echo(
        f"{proposal.reason}\nThese {len(proposal.configs)} runs cost {format_flops(cost)} FLOPs. "
        f"Add them to your table with their losses, then run {following}.",
        err=True,
    )
