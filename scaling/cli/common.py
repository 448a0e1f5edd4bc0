"""Options and printing that several commands share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import click

from scaling.report.describe import format_table
from scaling.units import parse_quantity

Command = Callable[..., Any]


def number(text: object) -> float:
    """The option type for amounts such as 2e18 or 70B."""
    return parse_quantity(str(text))


def _columns(ctx: click.Context, param: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("write it as ROLE=NAME, such as loss=val_loss.")
    return dict(pair.split("=", 1) for pair in pairs)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
column_option = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_columns,
    help="Say which column holds a role, such as loss=val_loss.",
)
_TABLE_OPTIONS = (
    column_option,
    click.option(
        "--where", multiple=True, metavar="NAME=VALUE", help="Keep these rows. Also != < <= > >=."
    ),
    click.option(
        "--checkpoints",
        type=click.Choice(["last", "all"]),
        default="last",
        help="Which of the rows along one run count.",
    ),
    click.option(
        "--pool", multiple=True, metavar="NAME", help="Fit this column's groups as one anyway."
    ),
)
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Random seed."
)


def table_options(required: bool = True) -> Callable[[Command], Command]:
    """The files, as `sources`, and the options of every command that reads a table."""
    files = click.argument(
        "sources",
        metavar="FILE...|STUDY" if required else "[FILE...]",
        nargs=-1,
        required=required,
        type=click.Path(path_type=Path),
        callback=lambda ctx, param, paths: paths[0] if len(paths) == 1 else list(paths) or None,
    )
    return lambda command: reduce(lambda f, add: add(f), (*_TABLE_OPTIONS[::-1], files), command)


def print_lines(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(line, err=err)


def print_json(payload: Mapping[str, Any]) -> None:
    """Print strict JSON: the payload must hold None in place of NaN or infinity."""
    click.echo(json.dumps(payload, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(format_table(header, rows))
