"""Options and printing that several commands share."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import click

from scaling.errors import InputError
from scaling.report.describe import format_table
from scaling.units import parse_number, parse_quantity

Command = Callable[..., Any]


def number(text: object) -> float:
    """The option type for amounts such as 2e18 or 70B."""
    try:
        return parse_quantity(str(text))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def signed(text: object) -> float:
    """The same for a number that may be zero or negative."""
    if (value := parse_number(str(text))) is None:
        raise click.BadParameter(f"{text!r} is not a number.")
    return number(text) if value > 0 else value


def _value(text: str) -> float | str:
    return text if parse_number(text) is None else signed(text)


def _ends(text: str) -> tuple[float | None, ...]:
    if text.count(":") != 1:
        raise click.BadParameter("write it as NAME=LOW:HIGH, such as alpha=0:1 or E=0: .")
    return tuple(signed(end) if end.strip() else None for end in text.split(":"))


def _pairs(*names: str, form: str = "NAME=VALUE", read: Command = str, help: str) -> Command:
    """A repeatable option that gives a dict."""

    def parse(ctx: click.Context, param: click.Parameter, pairs: Sequence[str]) -> dict[str, Any]:
        if any("=" not in pair for pair in pairs):
            raise click.BadParameter(f"write it as {form}. {help}")
        return {name.strip(): read(text) for name, text in (pair.split("=", 1) for pair in pairs)}

    return click.option(*names, multiple=True, metavar=form, callback=parse, help=help)


def _together(*options: Command) -> Command:
    return lambda command: reduce(lambda f, add: add(f), options[::-1], command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
column_option = _pairs(
    "--column",
    "columns",
    form="ROLE=NAME",
    help="Say which column holds a role, such as loss=val_loss.",
)
law_options = _together(
    click.option(
        "--law",
        default="auto",
        metavar="NAME|FORMULA|module:name",
        help="auto, chinchilla, isoflop, repeated, or your own, as 'E + A / parameters**alpha'.",
    ),
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME",
        help="A column for auto to use, in place of those it would choose. May be repeated.",
    ),
    _pairs("--pin", "pins", read=signed, help="Hold a constant, such as E=1.69."),
    _pairs("--bound", "bounds", form="NAME=LOW:HIGH", read=_ends, help="Bound a constant."),
)
question_options = _together(
    _pairs("--max", read=signed, help="Cap a column of the big run, such as parameters=8B."),
    _pairs("--min", read=signed, help="Give a column of the big run a floor."),
    _pairs("--set", read=_value, help="Fix a column of the big run, such as unique_tokens=25B."),
    click.option(
        "--inference-tokens",
        type=signed,
        default=0,
        metavar="T",
        help="Count the cost of serving T tokens in the budget.",
    ),
    click.option(
        "--unit",
        type=click.Choice(["flops", "gpu-hours", "money"]),
        default="flops",
        callback=lambda ctx, param, unit: unit.replace("-", "_"),
        help="The unit of the big run's budget.",
    ),
    click.option(
        "--throughput", type=number, help="FLOP/s of one GPU.  [default: by the table's runtimes]"
    ),
    click.option("--price", type=number, help="The price of one GPU hour, for --unit money."),
)
space_option = click.option(
    "--space",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A TOML file whose [space] says what may be trained.",
)
_TABLE_OPTIONS = (
    column_option,
    click.option(
        "--where",
        multiple=True,
        metavar="NAME=VALUE",
        help="Keep these rows. Also != < <= > >=. May be repeated.",
    ),
    click.option(
        "--checkpoints",
        type=click.Choice(["last", "all"]),
        default="last",
        help="Which of the rows along one run count.  [default: last]",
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
    return _together(files, *_TABLE_OPTIONS)


def print_lines(*lines: str, err: bool = False) -> None:
    for line in lines:
        click.echo(line, err=err)


def print_json(payload: Mapping[str, Any]) -> None:
    """Print strict JSON: the payload must hold None in place of NaN or infinity."""
    click.echo(json.dumps(payload, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(format_table(header, rows))
