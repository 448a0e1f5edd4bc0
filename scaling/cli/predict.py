"""`scaling predict`: a recommendation from runs that already exist."""

from pathlib import Path

import click

from scaling.cli.answer import print_answer
from scaling.cli.common import column_option, json_option, number, print_json


@click.command()
@click.argument("source", metavar="FILE|STUDY", type=click.Path(path_type=Path))
@click.option("--target", "--at", "target", type=number, help="The size of the big run.")
@click.option("--strategy", metavar="NAME", help="adaptive (default), or grid for the textbook.")
@click.option("--learning-rate", type=number, help="Use this rate.")
@click.option("--batch-size", type=click.IntRange(min=1), help="Use this batch size.")
@column_option
@json_option
def predict(
    source: Path,
    target: float | None,
    strategy: str | None,
    learning_rate: float | None,
    batch_size: int | None,
    columns: dict[str, str],
    as_json: bool,
) -> None:
    """Recommend a configuration from existing runs."""
    from scaling.study import advice

    result = advice.predict(
        source,
        target,
        strategy=strategy,
        learning_rate=learning_rate,
        batch_size=batch_size,
        columns=columns,
    )
    if as_json:
        print_json(result.to_json())
    else:
        print_answer(result)
        answer = result.recommendation
        miss = answer.config.parameters / answer.unconstrained_parameters - 1
        click.echo(f"This size is within {abs(miss):.1%} of the best under the fitted law.")
