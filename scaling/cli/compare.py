"""`scaling compare`: recipes against a baseline, at scale."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from scaling.cli.common import (
    json_option,
    number,
    print_json,
    print_lines,
    print_table,
    table_options,
)
from scaling.model.words import describe_held_out, describe_reading


@click.command()
@table_options()
@click.option("--by", required=True, metavar="NAME", help="The column that names the recipe.")
@click.option(
    "--baseline",
    metavar="VALUE",
    help="The recipe to beat.  [default: baseline or control, or else the first]",
)
@click.option(
    "--at",
    "--target",
    "at",
    type=number,
    multiple=True,
    metavar="FLOPS",
    help="Compare at this compute. May be repeated.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write JSON and plots to this folder.",
)
@json_option
def compare(
    sources: Any, by: str, at: Sequence[float], out: Path | None, as_json: bool, **options: Any
) -> None:
    """Say whether recipes beat a baseline at scale, and by how much."""
    from scaling.model import comparing
    from scaling.report.compare_words import comparison_table, describe_recipes

    recipes = comparing.compare(sources, by, at=at, **options)
    if out:
        from scaling.files import write_files
        from scaling.report.compare_plots import compare_plots
        from scaling.report.plots import draw_plots

        text = json.dumps(recipes.to_json(), indent=2) + "\n"
        write_files(out, {"compare.json": text, **draw_plots(compare_plots(recipes))})
        click.echo(f"Wrote the comparison and its plots to {out}.", err=True)
    if as_json:
        print_lines(*recipes.warnings, err=True)
        print_json(recipes.to_json())
        return
    counts = ", ".join(f"{count:,} of {group!r}" for group, count in recipes.runs.items())
    print_lines(*describe_reading(recipes.table), f"Fitted runs: {counts}.", "")
    print_table(*comparison_table(recipes))
    notes = *describe_held_out(recipes.held_out), *recipes.warnings
    print_lines("", *describe_recipes(recipes), *notes)
