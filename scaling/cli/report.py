"""`scaling report`: the write-up."""

from pathlib import Path

import click

from scaling.cli.common import column_option, json_option, number, print_json


@click.command()
@click.argument("source", metavar="STUDY|FILE", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: the study, or NAME-report]",
)
@click.option("--target", "--at", "target", type=number, help="The size of the big run.")
@click.option("--strategy", metavar="NAME", help="Whose answer to give.  [default: the study's]")
@column_option
@json_option
def report(
    source: Path,
    out: Path | None,
    target: float | None,
    strategy: str | None,
    columns: dict[str, str],
    as_json: bool,
) -> None:
    """Write report.html and report.pdf."""
    from scaling.report.write import write_report

    folder = write_report(source, out, target=target, strategy=strategy, columns=columns)
    paths = {kind: str(folder / f"report.{kind}") for kind in ("html", "pdf")}
    if as_json:
        print_json(paths)
    else:
        click.echo("\n".join(paths.values()))
