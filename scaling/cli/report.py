"""`scaling report`: the write-up."""

from pathlib import Path
from typing import Any

import click

from scaling.cli.common import Command, json_option, number, print_json, print_lines, table_options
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
@click.option("--target", "--at", "target", type=number, help="The size of the big run.")
@click.option("--strategy", metavar="NAME", help="Whose answer to give.  [default: the study's]")
@title_options
@json_option
def report(sources: Any, out: Path | None, as_json: bool, **options: Any) -> None:
    """Write report.html and report.pdf."""
    from scaling.report.write import result_of, write_report

    heading = {name: options.pop(name) for name in ("title", "author")}
    result = result_of(sources, **options)
    print_lines(*describe_reading(result.state.table), *result.cautions, err=True)
    folder = write_report(result, out, **heading)
    paths = {kind: str(folder / f"report.{kind}") for kind in ("html", "pdf")}
    if as_json:
        print_json(paths | reading_json(result.state.table, result.cautions))
    else:
        click.echo("\n".join(paths.values()))
