"""Results in words, for the terminal and the report alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from scaling.model.words import describe_held_out
from scaling.units import Interval, Unit, format_cost, format_count, format_setting

if TYPE_CHECKING:
    from scaling.model.backtest import Backtest
    from scaling.model.optimiser import Optimum
    from scaling.runs.record import Config, Run, Value
    from scaling.study.result import Result

GREEK = {"alpha": "α", "beta": "β"}
NAMES = {
    "parameters": "Parameters",
    "tokens": "Tokens",
    "flops": "FLOPs",
    "d_model": "Width",
    "num_layers": "Layers",
    "num_heads": "Heads",
    "aspect": "Width over depth",
    "head_size": "Head size",
    "batch_size": "Batch size",
    "learning_rate": "Learning rate",
    "unique_tokens": "Unique tokens",
    "experts": "Experts",
    "loss": "Loss",
    "runtime": "Runtime",
    "seconds": "Seconds",
    "round": "Round",
}
_TIMES = (3600, "hour"), (60, "minute"), (1, "second")
OPTIMUM_HEADER = ("Parameters", "90% interval", "Tokens", "Loss", "90% interval")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Plain text in aligned columns."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = ["   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([text[0], "─" * max(map(len, text)), *text[1:]])


def format_number(value: float, digits: int = 6) -> str:
    """`440.478`, `1300`, `2.75e-5`."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{float(f'{value:.{digits}g}'):z.6g}")


def format_value(value: Value) -> str:
    """A cell of a table of runs."""
    if not isinstance(value, float):
        return format_setting(value)
    return format_count(value) if value >= 1e5 else format_number(value, 4)


def in_words(name: str) -> str:
    """A field's name for a reader. A user's own column keeps its spelling."""
    return NAMES.get(name, name)


def called(name: str) -> str:
    """The same, within a sentence."""
    return "size" if name == "parameters" else NAMES[name].lower() if name in NAMES else name


def describe_amount(value: float, result: Result) -> str:
    """In the unit of a result's budget: `1e19 FLOPs`, `48 GPU hours`, `2.5 minutes`."""
    if result.state.space.unit == "flops":
        return format_cost(value, "flops")
    length, name = next((each for each in _TIMES if value >= each[0]), _TIMES[-1])
    count = f"{float(f'{value / length:.3g}'):,g}"
    # A user's own trainer may run on anything.
    gpu = result.simulated or (result.terms is not None and "://" in result.terms.name)
    return f"{count} {'GPU ' * gpu}{name}{'s' * (count != '1')}"


def describe_config(config: Config) -> dict[str, str]:
    """Each setting that the configuration has, formatted, by name."""
    sizes = {"parameters": format_count(config.parameters), "tokens": format_count(config.tokens)}
    return sizes | {
        name: (format_value if name == "unique_tokens" else format_setting)(value)
        for name, value in config.values().items()
        if value is not None and name not in (*sizes, "flops", "max_seconds")
    }


def describe_run(run: Run, unit: Unit) -> dict[str, str]:
    """A run's settings, cost and loss; a run without a loss shows its status instead."""
    outcome = run.status.value if run.loss is None else f"{run.loss:.4f}"
    return describe_config(run.config) | {
        unit: format_cost(run.cost, unit).split()[0],
        "loss": outcome,
    }


def describe_answer(result: Result) -> tuple[list[str], list[list[str]]]:
    """The header and rows of the recommendation, with the truth beside it where it is known."""
    answer, truth = result.recommendation, result.truth
    cells = describe_config(answer.config) | {"loss": f"{answer.loss:.4f}"}
    if answer.seconds is not None:
        cells["runtime"] = describe_amount(answer.seconds, result)
    intervals = {
        "parameters": _sizes(answer.parameters_interval),
        "loss": _losses(answer.loss_interval),
    }
    header, columns = ["", "Recommended"], [cells]
    if any(intervals.values()):
        header.append("90% interval")
        columns.append(intervals)
    if truth:
        header.append("True best")
        columns.append(describe_config(truth.best) | {"loss": f"{truth.best_loss:.4f}"})
    return header, [[name, *(column.get(name, "") for column in columns)] for name in cells]


def describe_checks(result: Result) -> list[str]:
    """How the answer's model did where it could be checked, and the strategy's own notes."""
    tested = describe_passed(result.backtest) if result.basis else []
    notes = result.recommendation.notes
    return [*tested, *describe_held_out(result.held_out), *_truth(result), *notes]


def describe_passed(test: Backtest | None) -> list[str]:
    """A backtest that failed is among the warnings instead."""
    return [] if test and test.failed else [describe_backtest(test)]


def _truth(result: Result) -> list[str]:
    if (truth := result.truth) is None:
        return []
    if not truth.fits:
        return ["Simulated truth: this run would not finish in time, so all of it is wasted."]
    return [
        f"Simulated truth: this run reaches {truth.loss:.4f} and wastes {truth.waste:.1%} of its "
        "compute."
    ]


def describe_optimum(best: Optimum) -> list[str]:
    size, tokens = format_count(best.parameters), format_count(best.tokens)
    return [
        size,
        _sizes(best.parameters_interval),
        tokens,
        f"{best.loss:.4f}",
        _losses(best.loss_interval),
    ]


def describe_constants(constants: Mapping[str, float]) -> str:
    return ", ".join(f"{GREEK.get(name, name)} = {value:.5g}" for name, value in constants.items())


def describe_backtest(test: Backtest | None) -> str:
    if test is None:
        return "The runs span too small a range for a backtest."
    record = f"the largest by {test.error:.2%}, {'in' if test.coverage else 'out'}side its interval"
    if test.forecast_runs > 1:
        record = (
            f"the {test.forecast_runs:,} largest by {test.error:.2%} on average, with "
            f"{test.coverage:.0%} inside their intervals"
        )
    return f"Backtest: from the {test.fitted_runs:,} runs 10× smaller, the law missed {record}."


def _sizes(interval: Interval | None) -> str:
    return "" if interval is None else " to ".join(map(format_count, interval))


def _losses(interval: Interval | None) -> str:
    return "" if interval is None else "{:.4f} to {:.4f}".format(*interval)
