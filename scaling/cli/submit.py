"""`scaling submit`: post the final answer to the queue API."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scaling.cli.answer import print_answer
from scaling.cli.common import json_option, print_json
from scaling.cli.spending import ask, yes_option

if TYPE_CHECKING:
    from scaling.study.result import Result


@click.command()
@click.argument("study", type=click.Path(path_type=Path))
@click.option("--strategy", metavar="NAME", help="Whose answer to post.  [default: the study's]")
@yes_option
@json_option
def submit(study: Path, strategy: str | None, yes: bool, as_json: bool) -> None:
    """Show the final answer, ask, and post it to the queue API."""
    from scaling.study import submission

    def confirm(result: Result, body: dict[str, Any], earlier: dict[str, Any] | None) -> None:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            print_answer(result)
            click.echo(
                f"To post, with max_runtime_seconds at the server's cap:\n{json.dumps(body)}"
            )
            if earlier:
                click.echo(f"It replaces the answer posted at {earlier['submitted_at']}.")
        ask("Post it?", yes, "Nothing was posted.")

    posted = submission.submit(study, strategy=strategy, confirm=confirm)
    if as_json:
        print_json(posted)
    else:
        click.echo(f"Posted at {posted['submitted_at']}.")
