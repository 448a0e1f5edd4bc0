"""Configurations in words, for the terminal and the report alike."""

from scaling.runs.record import Config, Run
from scaling.units import Unit, format_cost, format_count


def describe_config(config: Config) -> dict[str, str]:
    """Each setting that the configuration has, formatted, by name."""
    settings = {
        "d_model": config.d_model,
        "num_layers": config.num_layers,
        "num_heads": config.num_heads,
        "batch_size": config.batch_size,
        "learning_rate": config.learning_rate,
    }
    sizes = {"parameters": format_count(config.parameters), "tokens": format_count(config.tokens)}
    return sizes | {name: f"{value:g}" for name, value in settings.items() if value is not None}


def describe_run(run: Run, unit: Unit) -> dict[str, str]:
    """A run's settings, cost and loss; a run without a loss shows its status instead."""
    outcome = run.status.value if run.loss is None else f"{run.loss:.4f}"
    return describe_config(run.config) | {"cost": format_cost(run.cost, unit), "loss": outcome}
