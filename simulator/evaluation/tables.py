"""An evaluation as rows of text, for the terminal and for Markdown."""

from collections.abc import Iterator

from scaling.report.describe import format_table
from simulator.evaluation.summary import Estimate, Scoreboard, Summary

Table = tuple[list[str], list[list[str]]]

COLUMNS = {
    "waste": ("Waste", ".1%"),
    "forecast_error": ("Forecast error", ".3f"),
    "size_error": ("Size error", ".2f"),
    "coverage": ("Coverage", ".0%"),
    "spend": ("Spend", ".0%"),
    "r_squared": ("R²", ".3f"),
    "timeouts": ("Timeouts", ".1%"),
    "fits": ("Fits", ".0%"),
    "cpu_seconds": ("CPU s", ".2f"),
}
PLAIN = ("timeouts", "fits", "cpu_seconds")
"""Shown without their intervals, to keep the table narrow; the JSON has them."""
PAIRED = ("waste", "forecast_error", "size_error")


def scores_table(evaluation: Scoreboard) -> Table:
    """Leaves out R², timeouts and fits where they say nothing."""
    rows = evaluation.summaries
    shown = [name for name in COLUMNS if any(_informs(row, name) for row in rows)]
    shown = [name for name in shown if (name, evaluation.kind) != ("spend", "fitter")]
    return [
        "World",
        evaluation.kind.title(),
        "Budget",
        "Failed",
        *(COLUMNS[name][0] for name in shown),
    ], [
        [
            *_names(row),
            f"{row.failures}/{row.studies}",
            *(cell(row.measures.get(n), COLUMNS[n][1], plain=n in PLAIN) for n in shown),
        ]
        for row in rows
    ]


def paired_table(evaluation: Scoreboard) -> Table:
    """Each measure as the mean difference from the baseline, and as a ratio to it."""
    header = ["World", evaluation.kind.title(), "Budget", "Wins"]
    header += [title for name in PAIRED for title in (f"Δ {COLUMNS[name][0].lower()}", "Ratio")]
    rows = []
    for row in evaluation.summaries:
        if versus := row.versus_baseline:
            rows.append([*_names(row), f"{versus['waste'].lower:.0%}"])
            for name in PAIRED:
                paired = versus.get(name)
                difference = cell(paired.difference if paired else None, "+" + COLUMNS[name][1])
                ratio = "-" if paired is None or paired.ratio is None else f"{paired.ratio:.2f}"
                rows[-1] += [difference, ratio]
    return header, rows


def backtest_table(evaluation: Scoreboard) -> Table:
    return ["Table", "Fitter", "Failed", "Error", "Coverage", "Half-width"], [
        [
            *(row.table, row.fitter, f"{row.failures}/{row.splits}"),
            *(
                "-" if value is None else format(value, style)
                for value, style in (
                    (row.error, ".2%"),
                    (row.coverage, ".0%"),
                    (row.half_width, ".1%"),
                )
            ),
        ]
        for row in evaluation.backtests
    ]


def as_text(evaluation: Scoreboard) -> str:
    return "\n\n".join(f"{text}\n\n{format_table(*table)}" for text, table in tables(evaluation))


def tables(evaluation: Scoreboard) -> Iterator[tuple[str, Table]]:
    """Each table that has rows, after the sentence that introduces it."""
    if evaluation.scores:
        yield "Simulated results: means over seeds, with 90% intervals.", scores_table(evaluation)
    if (paired := paired_table(evaluation))[1]:
        yield f"Against {evaluation.baseline} on the same seeds; wins are less waste.", paired
    if evaluation.tables:
        text = "Real tables: forecasts of runs at least 10× beyond those fitted."
        yield text, backtest_table(evaluation)


def cell(estimate: Estimate | None, style: str, *, plain: bool = False) -> str:
    if estimate is None:
        return "-"
    if plain or estimate.interval is None:
        return format(estimate.mean, style)
    low, high = (format(end, style).removesuffix("%") for end in estimate.interval)
    return f"{estimate.mean:{style}} [{low}, {high}]"


def _names(row: Summary) -> list[str]:
    return [row.world, row.strategy, f"{row.budget_share * 100:g}%"]


def _informs(row: Summary, name: str) -> bool:
    dull = {"timeouts": 0.0, "fits": (row.studies - row.failures) / row.studies}
    return name in row.measures and row.measures[name].mean != dull.get(name)
