"""`scaling evaluate`."""

from pathlib import Path

import click

from scaling.cli.common import json_option, print_json
from scaling.strategies.registry import STRATEGIES

PLOTTED_SHARES = (0.25, 0.5, 1.0)


@click.command()
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    default=tuple(STRATEGIES),
    show_default=True,
    help="A built-in name or module:name. May be repeated.",
)
@click.option(
    "--world",
    "worlds",
    multiple=True,
    default=("service",),
    show_default=True,
    help="A built-in name, all, a .toml file, replay:FILE or module:name. May be repeated.",
)
@click.option(
    "--seeds", type=click.IntRange(min=1), default=20, show_default=True, help="Truths per world."
)
@click.option("--first-seed", type=click.IntRange(min=0), default=0, help="Start from this seed.")
@click.option(
    "--budget-share",
    "shares",
    multiple=True,
    type=click.FloatRange(0, 1, min_open=True),
    help="Of each world's budget. May be repeated.  [default: 1; with --out 0.25, 0.5 and 1]",
)
@click.option("--workers", type=click.IntRange(min=1), help="Processes.  [default: every core]")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the JSON and the plots into this folder.",
)
@json_option
def evaluate(
    strategies: tuple[str, ...],
    worlds: tuple[str, ...],
    seeds: int,
    first_seed: int,
    shares: tuple[float, ...],
    workers: int | None,
    scheduler: str | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Score strategies against simulated truths, at equal budget on shared seeds."""
    from rich.console import Console
    from rich.progress import Progress

    from scaling.files import check_files
    from simulator.evaluation import runner
    from simulator.evaluation.result import FILES

    if out:
        check_files(out, FILES)
        out.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Studies", total=None)
        evaluation = runner.evaluate(
            strategies,
            worlds,
            seeds,
            first_seed=first_seed,
            budget_shares=shares or (PLOTTED_SHARES if out else (1.0,)),
            workers=workers,
            scheduler=scheduler,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    if as_json:
        print_json(evaluation.to_json())
    else:
        click.echo(evaluation)
    if out:
        evaluation.save(out)
        click.echo(f"The JSON and the plots are in {out}.", err=True)
