"""`scaling sweep`: the two stages of the textbook method, by hand."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from scaling.cli.common import json_option, number, print_json
from scaling.cli.spending import (
    Command,
    consent,
    describe_quote,
    dry_run_option,
    progress,
    quote,
    study_options,
    yes_option,
)
from scaling.errors import InputError
from scaling.units import format_cost

if TYPE_CHECKING:
    from scaling.strategies.sweeps import Sweep
    from scaling.study.loop import Study

_STUDY_OPTIONS = ("service", "folder", "budget", "seed", "same_trainer", "dry_run")


class _StageList(click.Option):
    """A list whose help shows the stage's default, which is imported only then."""

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        from scaling.strategies.sweeps import Refinement, Sweep

        values = getattr(Sweep if ctx.command is coarse else Refinement, str(self.name))
        listed = ",".join(f"{value:g}" for value in values)
        return f"{self.opts[0]} LIST", f"{self.help}  [default: {listed}]"


def _list_option(
    name: str, item: Callable[[str], float], text: str
) -> Callable[[Command], Command]:
    def parse(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[float] | None:
        try:
            return [item(word) for word in " ".join(given).replace(",", " ").split()] or None
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(name, cls=_StageList, multiple=True, callback=parse, help=text)


def _count(word: str) -> int:
    if (value := number(word)) % 1:
        raise ValueError(f"{word!r} is not a whole number.")
    return int(value)


def _stage_options(command: Command) -> Command:
    for option in (
        json_option,
        yes_option,
        dry_run_option,
        click.option(
            "--pause", type=click.FloatRange(0), default=0, help="Seconds between queries."
        ),
        _list_option("--heads", _count, "Head counts."),
        _list_option("--batch-sizes", _count, "Batch sizes."),
        _list_option("--flops", number, "Compute levels."),
        study_options,
    ):
        command = option(command)
    return command


@click.group()
def sweep() -> None:
    """Run the stages of the textbook sweep by hand."""


@sweep.command()
@_stage_options
@_list_option("--widths", _count, "Values of d_model.")
@_list_option("--layers", _count, "Depths.")
@_list_option("--learning-rates", number, "Learning rates.")
def coarse(**options: Any) -> None:
    """Cross the lists, cheapest level first, until the budget runs out."""
    from scaling.strategies.sweeps import Sweep

    _stage("coarse", lambda study, lists: Sweep(**lists), **options)


@sweep.command()
@_stage_options
@click.option("--d-model", type=click.IntRange(1), help="The centre's width.")
@click.option("--num-layers", type=click.IntRange(1), help="The centre's depth.")
@click.option("--learning-rate", type=number, help="The centre's rate.")
@_list_option("--width-factors", number, "Multiples of the centre's width.")
@_list_option("--layer-offsets", int, "Steps from the centre's depth.")
@_list_option("--rate-factors", number, "Multiples of the centre's rate.")
def refine(**options: Any) -> None:
    """Sweep around a given configuration, or else the best so far."""
    from dataclasses import replace

    from scaling.runs.record import Config
    from scaling.strategies.sweeps import Refinement

    given = {name: options.pop(name) for name in ("d_model", "num_layers", "learning_rate")}

    def plan(study: Study, lists: dict[str, Any]) -> Sweep:
        runs = study.state().table
        if not len(runs) and None in given.values():
            raise InputError(
                "There is no best run yet: run `scaling sweep coarse`, or give --d-model, "
                "--num-layers and --learning-rate."
            )
        best = runs.config(int(runs.loss.argmin())) if len(runs) else Config(0, 0, 0)
        centre = replace(best, **{name: value for name, value in given.items() if value})
        return Refinement(**lists).around(centre, study.terms.space)

    _stage("refine", plan, **options)


def _stage(
    name: str,
    plan: Callable[[Study, dict[str, Any]], Sweep],
    pause: float,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    from scaling.strategies.base import Proposal
    from scaling.study.job import open_study

    opening = {key: options.pop(key) for key in _STUDY_OPTIONS}
    with open_study(variant="manual", **opening) as study:
        space = study.terms.space
        if space.unit != "flops" or not space.widths:
            raise InputError("Sweeps by hand need shapes and a budget in FLOPs: use `scaling run`.")
        configs = plan(study, {key: value for key, value in options.items() if value}).configs()
        if not configs:
            raise InputError("None of those head counts divides any of those widths.")
        for config in configs:
            space.check(config)
        summary = quote(study, configs)
        click.echo(describe_quote(summary, space.unit), err=as_json)
        if not opening["dry_run"]:
            consent(study, summary["new_cost"], yes)
            with progress(study):
                proposal = Proposal(configs, f"The {name} sweep, by hand.")
                wait = (lambda: time.sleep(pause)) if pause else None
                bought = study.buy_round(proposal, f"sweep {name}", wait)
            summary |= {"bought": bought, "spent": study.spent, "study": str(study.folder)}
            used = format_cost(study.spent, space.unit)
            click.echo(
                f"Bought {bought} runs; {used} is now used. The study is {study.folder}.",
                err=as_json,
            )
    if as_json:
        print_json(summary)
