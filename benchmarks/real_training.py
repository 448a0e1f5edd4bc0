"""Sweep a real tiny language model, predict a run of 5× the sweep's budget, and train that run.

It takes about six minutes of one core. `--python` names an interpreter that has torch.
"""

import sys
import time
from pathlib import Path
from tempfile import mkdtemp

import click

from scaling.cli.common import number
from scaling.services.trainer.command import CommandTrainer
from scaling.services.trainer.settings import read_trainer_file
from scaling.strategies.registry import DEFAULT_STRATEGY, load_strategy
from scaling.study.loop import Study
from scaling.units import format_count, format_flops

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "tiny_lm.toml"
REACH = 5


@click.command(help=__doc__)
@click.option("--python", default=sys.executable)
@click.option("--budget", type=number, help="FLOPs of the sweep, if not the example's.")
@click.option("--strategy", default=DEFAULT_STRATEGY)
@click.option("--seed", default=0)
@click.option("--study", "folder", type=Path, help="Keep the runs here, and resume from them.")
def main(python: str, budget: float | None, strategy: str, seed: int, folder: Path | None) -> None:
    file, folder = read_trainer_file(EXAMPLE), folder or Path(mkdtemp(prefix="real-training-"))
    budget, began = budget or file.budget, time.monotonic()
    settings = {"command": [python, *file.command[1:]], "target": REACH * budget}

    def open_study(name: str, allowed: float) -> Study:
        own = file.model_copy(update=settings | {"budget": allowed})
        return Study(CommandTrainer(EXAMPLE, own, folder / name), folder / name, seed=seed)

    click.echo(f"Sweeping in {folder}", err=True)
    with open_study("sweep", budget) as study:
        answer = study.run(load_strategy(strategy))
        state = study.state()
    config, (low, high) = answer.config, answer.loss_interval
    print(
        f"sweep      {len(state.table)} of {len(state.runs)} runs completed, "
        f"{format_flops(state.spent)} FLOPs, best loss {state.table.loss.min():.4f}\n"
        f"big run    {format_flops(config.flops)} FLOPs, {format_count(config.parameters)} "
        f"parameters (width {config.d_model}, {config.num_layers} layers), "
        f"{format_count(config.tokens)} tokens, batch {config.batch_size}, "
        f"rate {config.learning_rate:.2g}\n"
        f"predicted  {answer.loss:.4f} [{low:.4f}, {high:.4f}]",
        flush=True,
    )
    with open_study("final", config.flops) as study:
        run = study.buy(config)
    if run.loss is None:
        raise click.ClickException(f"The big run failed. {run.note}")
    place = "inside" if low <= run.loss <= high else "outside"
    print(f"actual     {run.loss:.4f}, {place} the interval")
    print(f"error      {answer.loss / run.loss - 1:+.2%}")
    print(f"time       {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
