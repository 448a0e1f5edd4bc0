"""Options and printing that several commands share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from scaling.report.describe import format_table
from scaling.units import parse_quantity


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
seed_option = click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Random seed."
)


def print_json(payload: Mapping[str, Any]) -> None:
    """Print strict JSON: the payload must hold None in place of NaN or infinity."""
    click.echo(json.dumps(payload, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(format_table(header, rows))
