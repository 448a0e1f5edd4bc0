"""Runs as CSV or JSON that `load_runs` reads back."""

import csv
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TextIO

from scaling.runs.record import FIELDS, Config, Run

RESULT_COLUMNS = ("loss", "status", "cost", "seconds", "progress", "round", "ticket", "note")
FORMULA_STARTS = ("=", "+", "-", "@")


def record_row(run: Run) -> dict[str, Any]:
    """A run as one flat record of strict JSON values."""
    row = run.config.values() | {name: getattr(run, name) for name in RESULT_COLUMNS}
    row["status"] = run.status.value
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }


def write_records(runs: Sequence[Run], file: TextIO, format: Literal["csv", "json"]) -> None:
    """Write every run, failed and pending ones included. JSON is one object, {"runs": [...]}."""
    rows = [record_row(run) for run in runs]
    if format == "json":
        file.write(json.dumps({"runs": rows}, indent=2, allow_nan=False) + "\n")
    else:
        own = sorted({name for run in runs for name in run.config.settings})
        write_csv((*FIELDS, *own, *RESULT_COLUMNS), rows, file)


def write_configs(configs: Sequence[Config | Mapping[str, Any]], file: TextIO) -> None:
    """Write runs to train as CSV, with the columns that they use and a loss to fill in."""
    rows = [each.values() if isinstance(each, Config) else each for each in configs]
    own = [name for name in FIELDS[3:] if any(row.get(name) is not None for row in rows)]
    others = dict.fromkeys(name for row in rows for name in row if name not in (*FIELDS, "loss"))
    write_csv([*FIELDS[:3], *own, *others, "loss"], rows, file)


def write_csv(names: Sequence[str], rows: Iterable[Mapping[str, Any]], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        text = " ".join(value.split())
        # A spreadsheet shows a cell that begins with an apostrophe as text, and never runs it.
        return f"'{text}" if text.startswith(FORMULA_STARTS) else text
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return value
