"""`scaling export`: a study's runs as CSV or JSON."""

import sys
from pathlib import Path

import click

from scaling.cli.common import json_option


@click.command()
@click.argument("study", type=click.Path(path_type=Path))
@json_option
def export(study: Path, as_json: bool) -> None:
    """Print a study's runs as CSV or JSON."""
    from scaling.runs.export import write_records
    from scaling.study.ledger import read_study

    write_records(read_study(study).runs, sys.stdout, "json" if as_json else "csv")
