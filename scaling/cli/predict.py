"""`scaling predict`: a recommendation from runs that already exist."""

from typing import Any

import click

from scaling.cli.answer import print_answer
from scaling.cli.common import (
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


@click.command()
@table_options()
@click.option("--target", "--at", "target", type=number, help="The budget of the big run.")
@click.option(
    "--for-loss", type=signed, metavar="L", help="Or find the cheapest run that reaches this loss."
)
@question_options
@law_options
@space_option
@click.option("--strategy", metavar="NAME", help="adaptive (default), or grid for the textbook.")
@click.option("--learning-rate", type=number, help="Use this rate.")
@click.option("--batch-size", type=click.IntRange(min=1), help="Use this batch size.")
@json_option
def predict(sources: Any, as_json: bool, **options: Any) -> None:
    """Recommend a configuration from existing runs."""
    from scaling.study import advice

    result = advice.predict(sources, **options)
    if as_json:
        print_lines(*result.warnings, err=True)
        print_json(result.to_json())
    else:
        print_answer(result)
        answer = result.recommendation
        miss = answer.config.parameters / answer.unconstrained_parameters - 1
        click.echo(f"This size is within {abs(miss):.1%} of the best under the fitted law.")
