"""`scaling suggest`: the planner, for people who launch their own runs."""

import sys
from pathlib import Path

import click

from scaling.cli.common import column_option, json_option, number, print_json, seed_option
from scaling.units import format_flops


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("--budget", type=number, required=True, help="FLOPs still to spend on the sweep.")
@click.option("--target", type=number, required=True, help="FLOPs of the big run.")
@click.option("--candidates", type=click.Path(path_type=Path), help="Choose among these runs only.")
@column_option
@seed_option
@json_option
def suggest(
    file: Path | None,
    budget: float,
    target: float,
    candidates: Path | None,
    columns: dict[str, str],
    seed: int,
    as_json: bool,
) -> None:
    """Write the next runs to train, as CSV. FILE holds the runs so far, and may be empty."""
    from scaling.runs.export import write_configs
    from scaling.study import advice

    proposal = advice.suggest(
        file, budget, target, candidates=candidates, columns=columns, seed=seed
    )
    cost = sum(config.flops for config in proposal.configs)
    if as_json:
        runs = [config.values() for config in proposal.configs]
        print_json({"runs": runs, "cost": cost, "left": budget - cost, "reason": proposal.reason})
        return
    write_configs(proposal.configs, sys.stdout)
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
