"""`scaling query`: one call to a service, through the ledger."""

from typing import Any

import click

from scaling.cli.common import json_option, number, print_json, print_table
from scaling.cli.spending import consent, quote, study_options, yes_option
from scaling.errors import ServiceError
from scaling.units import format_cost


@click.group()
def query() -> None:
    """Make one call to a service, through the ledger."""


@query.command()
@click.option("--d-model", type=int, required=True)
@click.option("--num-layers", type=int, required=True)
@click.option("--num-heads", type=int, required=True)
@click.option("--batch-size", type=int, default=128, show_default=True)
@click.option("--learning-rate", type=number, required=True)
@click.option("--train-flops", "--flops", type=number, required=True)
@click.option("--max-seconds", type=number, help="The time limit, where the budget is time.")
@study_options
@yes_option
@json_option
def loss(max_seconds: float | None, yes: bool, as_json: bool, **options: Any) -> None:
    """Buy one run, unless it is already paid for, and print its loss."""
    from dataclasses import replace

    from scaling.services.space import flops_config
    from scaling.study.job import open_study

    opening = {
        key: options.pop(key) for key in ("service", "folder", "budget", "seed", "same_trainer")
    }
    config = flops_config(**options)
    with open_study(variant="manual", **opening) as study:
        space = study.terms.space
        if space.step_multiple and config.parameters > 0 < options["batch_size"]:
            shape = options["d_model"], options["num_layers"], options["num_heads"]
            rounded = space.configure(shape, config.flops, 1.0, options["batch_size"])
            config = replace(config, tokens=rounded.tokens, flops=rounded.flops)
        if space.unit == "seconds":
            config = replace(config, max_seconds=max_seconds)
        space.check(config)
        price = quote(study, [config])
        consent(study, price["new_cost"] * price["affordable"], yes)
        run, spent = study.buy(config), study.spent
    if run.loss is None:
        cost = format_cost(run.cost, space.unit)
        raise ServiceError(f"The run ended as {run.status} and cost {cost}. {run.note}")
    if as_json:
        print_json({"loss": run.loss, "spent": spent})
    else:
        click.echo(run.loss)


@query.command()
@study_options
@json_option
def used(as_json: bool, **options: Any) -> None:
    """Print how much of the budget is used. It costs nothing."""
    from scaling.study.job import open_study

    with open_study(variant="manual", **options) as study:
        spent, budget, unit = study.spent, study.settings.budget, study.terms.space.unit
    if as_json:
        print_json({"spent": spent, "budget": budget, "unit": unit})
    else:
        click.echo(f"{format_cost(spent, unit)} of {format_cost(budget, unit)}")


@query.command()
@study_options
@json_option
def history(as_json: bool, **options: Any) -> None:
    """List every run, whoever bought it. It costs nothing."""
    from scaling.report.describe import describe_run
    from scaling.runs.export import record_row
    from scaling.services.base import left_out
    from scaling.study.job import open_study

    with open_study(variant="manual", **options) as study:
        runs, others = study.record().runs, left_out(study.service)
    unit = study.terms.space.unit
    if as_json:
        unused = [record_row(run) | {"reason": why} for run, why in others]
        print_json({"runs": [record_row(run) for run in runs], "left_out": unused})
        return
    if runs:
        _print_rows([describe_run(run, unit) for run in runs])
    if others:
        cost = format_cost(sum(run.cost for run, _ in others), unit)
        click.echo("\n" * bool(runs) + f"{len(others):,} left out of the fit, which cost {cost}:\n")
        _print_rows([{"id": r.ticket, **describe_run(r, unit), "why": why} for r, why in others])
    if not runs and not others:
        click.echo("No runs yet.")


def _print_rows(rows: list[dict[str, str]]) -> None:
    names = list(dict.fromkeys(name for row in sorted(rows, key=len)[::-1] for name in row))
    print_table(names, ([row.get(name, "") for name in names] for row in rows))
