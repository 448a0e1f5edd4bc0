"""`write_report`: the write-up, its plots and the runs, in one folder."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from scaling.report.analysis import Analysis
from scaling.report.document import render
from scaling.report.plots import save_plots
from scaling.report.sections import sections
from scaling.report.study_plots import report_plots
from scaling.runs.export import write_records
from scaling.strategies.registry import STRATEGIES
from scaling.study.advice import predict, with_notes
from scaling.study.ledger import find_study
from scaling.study.result import Result
from scaling.units import format_cost


def write_report(
    source: Any,
    out: Path | str | None = None,
    *,
    target: float | None = None,
    strategy: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Path:
    """Write up a Result, a study or a table, and return the folder.

    The folder is by default the study's own, or NAME-report for a table NAME.csv.
    """
    result = source if isinstance(source, Result) else _result(source, target, strategy, columns)
    name = result.source.resolve().name if result.source else "runs"
    own = result.source if result.terms and result.source else f"{Path(name).stem}-report"
    folder, state = Path(out or own), result.state
    with threadpool_limits(1):
        analysis = Analysis(result)
        save_plots(report_plots(analysis), folder / "plots")
        blocks = list(sections(analysis))
    title = f"The best run for {format_cost(state.target, state.space.unit)}: {name}"
    render(title, blocks, folder / "plots", folder)
    (folder / "result.json").write_text(json.dumps(result.to_json(), indent=2), encoding="utf-8")
    if state.runs:
        with (folder / "runs.csv").open("w", newline="", encoding="utf-8") as file:
            write_records(state.runs, file, "csv")
    return folder


def _result(
    source: Any, target: float | None, strategy: str | None, columns: Mapping[str, str] | None
) -> Result:
    """A study answers by its own strategy, unless that would run code that a ledger names."""
    record = find_study(source) if isinstance(source, str | Path) else None
    own = record.settings.strategy if record else None
    if strategy or own is None or own in STRATEGIES:
        return predict(source, target, strategy=strategy or own, columns=columns)
    note = (
        f"This answer is that of adaptive. For that of {own}, which chose the runs, use --strategy."
    )
    return with_notes(predict(source, target), note)
