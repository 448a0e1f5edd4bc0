"""What the commands that spend have in common: options, consent and the progress bar."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from scaling.cli.common import number
from scaling.errors import ScalingError
from scaling.units import Unit, format_cost

if TYPE_CHECKING:
    from scaling.runs.record import Config
    from scaling.study.loop import Study

Command = TypeVar("Command", bound=Callable[..., Any])

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan, and spend nothing.")


def study_options(command: Command) -> Command:
    """The options that `open_study` takes."""
    for option in (
        click.option(
            "--same-trainer", is_flag=True, help="The trainer has changed, but trains alike."
        ),
        click.option("--seed", type=click.IntRange(min=0), help="Random seed.  [default: 0]"),
        click.option(
            "--study",
            "folder",
            type=click.Path(file_okay=False, path_type=Path),
            help="The study's folder, whose settings are kept.  [default: under studies/]",
        ),
        click.option("--budget", type=number, help="The most to spend.  [default: the service's]"),
        click.option(
            "--service", metavar="NAME", help="sim[:WORLD], a URL, or a trainer's .toml file."
        ),
    ):
        command = option(command)
    return command


def quote(study: Study, configs: Sequence[Config]) -> dict[str, Any]:
    """What buying these in order would cost, and how many fit in the budget."""
    owned = {run.config for run in study.record().runs}
    costs = [study.terms.space.reservation(c) for c in configs if c not in owned]
    affordable, total = 0, study.spent
    for cost in costs:
        total += cost
        affordable += total <= study.settings.budget
    return {
        "queries": len(configs),
        "already_paid": len(configs) - len(costs),
        "new_cost": float(sum(costs)),
        "affordable": affordable,
        "spent": study.spent,
        "budget": study.settings.budget,
    }


def describe_quote(plan: dict[str, Any], unit: Unit) -> str:
    new = plan["queries"] - plan["already_paid"]
    short = (
        f" Only the first {plan['affordable']} new ones fit." if plan["affordable"] < new else ""
    )
    return (
        f"{plan['queries']} queries, {plan['already_paid']} already paid for. New cost "
        f"{format_cost(plan['new_cost'], unit)}; used {format_cost(plan['spent'], unit)}; "
        f"limit {format_cost(plan['budget'], unit)}.{short}"
    )


def consent(study: Study, cost: float, yes: bool) -> None:
    """Before spending on anything but the simulator or one's own trainer, show the cost and ask."""
    from scaling.services.base import own_trainer
    from scaling.services.open import is_url

    cost = min(cost, study.settings.budget - study.spent)
    free = study.terms.simulated and not is_url(study.terms.name)
    if cost <= 0 or free or own_trainer(study.service):
        return
    unit = study.terms.space.unit
    click.echo(
        f"This spends up to {format_cost(cost, unit)} at {study.terms.name}, where "
        f"{format_cost(study.spent, unit)} of {format_cost(study.settings.budget, unit)} is used.",
        err=True,
    )
    ask("Go ahead?", yes, "Nothing was spent.")


def ask(question: str, yes: bool, otherwise: str) -> None:
    try:
        agreed = yes or click.confirm(question, err=True)
    except click.Abort:
        agreed = False
    if not agreed:
        raise ScalingError(f"{otherwise} Answer y, or pass --yes, to go ahead.")


@contextmanager
def progress(study: Study) -> Iterator[None]:
    """Each round's reason, and on a terminal a bar of the budget spent, on stderr."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    unit, budget, shown = study.terms.space.unit, study.settings.budget, len(study.rounds)
    text = TextColumn("{task.description}", markup=False)
    with Progress(BarColumn(), text, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("", total=budget)

        def watch(study: Study) -> None:
            nonlocal shown
            for each in study.rounds[shown:]:
                count = len(each.proposal.configs)
                console.print(
                    f"Round {each.number}, {count} run{'s' * (count != 1)}. {each.proposal.reason}"
                )
            shown = len(study.rounds)
            waiting = Counter(run.status.value for run in study.pending)
            parts = [f"{format_cost(study.spent, unit)} spent of {format_cost(budget, unit)}"]
            parts += [f"{count} {status}" for status, count in sorted(waiting.items())]
            bar.update(task, completed=study.spent, description=", ".join(parts))

        study.watch = watch
        try:
            yield
        except KeyboardInterrupt:
            console.print("Interrupted. Every paid run is safe: the same command resumes.")
            raise click.exceptions.Exit(130) from None
        watch(study)
