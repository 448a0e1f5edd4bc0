"""`scaling evaluate`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from scaling.cli.common import json_option, print_json
from scaling.strategies.registry import STRATEGIES

PLOTTED_SHARES = (0.25, 0.5, 1.0)


def share(text: str) -> float:
    """The option type for 0.05 or 5%."""
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


@click.command()
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    help=f"A built-in name or module:name. May be repeated.  [default: {', '.join(STRATEGIES)}]",
)
@click.option(
    "--fitter",
    "fitters",
    multiple=True,
    help="Score this module:name beside our fits, in place of strategies. May be repeated.",
)
@click.option(
    "--world",
    "worlds",
    multiple=True,
    help="A built-in name, all, a .toml file, table:FILE, replay:FILE or module:name. May be "
    "repeated.  [default: service, unless there is a --table]",
)
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="FILE",
    help="Backtest the fitters on this table. May be repeated.",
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
@click.option("--max-waste", type=share, help="Exit with 1 if a world's mean is above this.")
@click.option(
    "--max-forecast-error",
    type=float,
    metavar="NATS",
    help="Exit with 1 if a world's mean is above this.",
)
@click.option(
    "--max-backtest-error", type=share, help="Exit with 1 if the tables' mean is above this."
)
@click.option("--min-coverage", type=share, help="Exit with 1 if intervals hold less often.")
@json_option
def evaluate(
    strategies: tuple[str, ...],
    fitters: tuple[str, ...],
    worlds: tuple[str, ...],
    tables: tuple[str, ...],
    seeds: int,
    first_seed: int,
    shares: tuple[float, ...],
    workers: int | None,
    scheduler: str | None,
    out: Path | None,
    as_json: bool,
    **thresholds: float | None,
) -> None:
    """Score strategies against simulated truths, or fitters on those and on real tables."""
    from scaling.files import check_files
    from simulator.evaluation import runner
    from simulator.evaluation.limits import Limits
    from simulator.evaluation.result import FILES

    limits = Limits(**thresholds)
    if out:
        check_files(out, FILES)
        out.mkdir(parents=True, exist_ok=True)
    with _progress() as progress:
        evaluation = runner.evaluate(
            strategies or None,
            worlds or None,
            seeds,
            fitters=fitters or None,
            tables=tables,
            first_seed=first_seed,
            budget_shares=shares or (PLOTTED_SHARES if out else (1.0,)),
            workers=workers,
            scheduler=scheduler,
            progress=progress,
        )
    breaches = list(limits.breaches(evaluation))
    if as_json:
        print_json(evaluation.to_json())
    else:
        click.echo(evaluation)
    if out:
        evaluation.save(out)
        click.echo(f"The results are in {out}.", err=True)
    if breaches:
        raise click.ClickException("\n".join(breaches))


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. It has no thread of its own, so workers can be forked."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    with click.progressbar(length=100, label="Evaluating", file=sys.stderr) as bar:
        yield lambda done, total: bar.update(100 * done // total - bar.pos)
