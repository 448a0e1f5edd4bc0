"""`scaling report`: the write-up."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from scaling.cli.common import (
    Command,
    json_option,
    law_options,
    number,
    print_json,
    print_lines,
    question_options,
    signed,
    space_option,
    table_options,
)
from scaling.model.words import describe_reading, reading_json


def title_options(command: Command) -> Command:
    command = click.option("--author", metavar="TEXT", help="The report's author.")(command)
    return click.option("--title", metavar="TEXT", help="The report's title.")(command)


@click.command()
@table_options()
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: the study, or NAME-report]",
)
@title_options
@click.option("--target", "--at", "target", type=number, help="The budget of the big run.")
@click.option(
    "--for-loss", type=signed, metavar="L", help="Or find the cheapest run that reaches this loss."
)
@question_options
@law_options
@space_option
@click.option("--score", metavar="NAME", help="Also forecast this accuracy or error rate.")
@click.option("--by", metavar="NAME", help="Compare the recipes that this column names.")
@click.option("--baseline", metavar="VALUE", help="The recipe to beat.")
@click.option("--strategy", metavar="NAME", help="Whose answer to give.  [default: the study's]")
@json_option
def report(
    sources: Any,
    out: Path | None,
    title: str | None,
    author: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Write report.html, report.pdf and its source."""
    from scaling.report.write import Report

    origin = click.get_current_context().get_parameter_source
    asked = {name: v for name, v in options.items() if origin(name) != ParameterSource.DEFAULT}
    made = Report(sources, **asked)
    print_lines(*describe_reading(made.table), *made.warnings, err=True)
    folder = made.write(out, title, author)
    paths = {kind: str(folder / f"report.{kind}") for kind in ("html", "pdf")}
    if as_json:
        print_json(paths | reading_json(made.table, made.warnings))
    else:
        click.echo("\n".join(paths.values()))
