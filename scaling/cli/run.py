"""`scaling run`: the main job."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from scaling.cli.answer import print_answer
from scaling.cli.common import json_option, number, print_json, print_lines, print_table
from scaling.cli.report import title_options
from scaling.cli.spending import (
    consent,
    describe_quote,
    dry_run_option,
    progress,
    quote,
    study_options,
    yes_option,
)
from scaling.units import format_cost

if TYPE_CHECKING:
    from scaling.strategies.base import Strategy
    from scaling.study.loop import Study

SHOWN = 40
"""Rows of a dry run's table; `--json` has them all."""


@click.command()
@study_options
@click.option(
    "--target", type=number, help="The big run, in FLOPs or seconds.  [default: the service's]"
)
@click.option(
    "--strategy", metavar="NAME", help="adaptive (default), isoflop, grid or module:name."
)
@click.option("--report/--no-report", default=True, help="Write the report and plots at the end.")
@title_options
@dry_run_option
@yes_option
@json_option
def run(strategy: str | None, report: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Sweep, fit and recommend. Run again, it resumes."""
    from scaling.strategies.registry import load_strategy
    from scaling.study.job import choose_strategy, finish, open_study

    heading = {name: options.pop(name) for name in ("title", "author")}
    asked = load_strategy(strategy) if strategy else None
    with open_study(variant=strategy, **options) as study:
        method = choose_strategy(study, asked)
        if options["dry_run"]:
            _show_plan(study, method, as_json)
            return
        if not yes and (study.pending or study.next_round(method)):
            consent(study, study.settings.budget, yes)
        with progress(study):
            result = finish(study, method)
    if as_json:
        print_lines(*result.cautions, err=True)
    else:
        print_answer(result)
    where = f"The study is in {result.source}."
    if report:
        from scaling.report.write import write_report

        folder = write_report(result, **heading)
        where = f"The report is {folder / 'report.html'}, with report.pdf and report.typ beside it."
    click.echo(where, err=as_json)
    if as_json:
        print_json(result.to_json())


def _show_plan(study: Study, strategy: Strategy, as_json: bool) -> None:
    from scaling.report.describe import describe_config

    proposal, space = study.next_round(strategy), study.terms.space
    configs = proposal.configs if proposal else ()
    plan = quote(study, configs)
    schedule = getattr(strategy, "schedule", None)
    later = schedule(study.state())[1:] if schedule and proposal else []
    if as_json:
        reason = proposal.reason if proposal else None
        rows = [config.values() for config in configs]
        print_json(plan | {"reason": reason, "first_round": rows, "later_rounds": later})
        return
    click.echo(proposal.reason + "\n" if proposal else "This study has nothing left to buy.")
    if cells := [
        describe_config(config) | {"cost": format_cost(space.reservation(config), space.unit)}
        for config in configs[:SHOWN]
    ]:
        print_table(list(cells[0]), (list(row.values()) for row in cells))
        click.echo(f"… and {len(configs) - SHOWN} more\n" if len(configs) > SHOWN else "")
    click.echo(describe_quote(plan, space.unit))
    if later:
        amounts = ", ".join(format_cost(amount, space.unit) for amount in later)
        click.echo(
            f"The rest goes to {len(later)} more rounds, each planned from the last: {amounts}."
        )
