"""`write_report`: the write-up, its plots and the runs, in one folder."""

import json
import logging
from collections.abc import Mapping
from io import StringIO
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from scaling.errors import ClashError
from scaling.files import write_files
from scaling.model.intake import only_path
from scaling.report.analysis import Analysis
from scaling.report.document import Document
from scaling.report.plots import draw_plots
from scaling.report.sections import figures, sections
from scaling.runs.export import write_records
from scaling.strategies.registry import STRATEGIES
from scaling.study.advice import predict, with_notes
from scaling.study.ledger import find_study
from scaling.study.result import Result

log = logging.getLogger(__name__)


def write_report(
    source: Any,
    out: Path | str | None = None,
    *,
    target: float | None = None,
    strategy: str | None = None,
    title: str | None = None,
    author: str | None = None,
    **reading: Any,
) -> Path:
    """Write up a Result, a study or a table, and return the folder. `reading` is as for `fit`.

    The folder is by default the study's own, or NAME-report for a table NAME.csv. If a user's
    file is in the way there, it is the first free one of report-1, report-2 and so on inside it.
    """
    result = (
        source if isinstance(source, Result) else result_of(source, target, strategy, **reading)
    )
    name = result.source.resolve().name if result.source else "runs"
    own = result.source if result.terms and result.source else f"{Path(name).stem}-report"
    state = result.state
    with threadpool_limits(1):
        analysis = Analysis.of(result)
        plots = draw_plots(figures(analysis))
        blocks = list(sections(analysis))
    title = title or f"The best model to train with {analysis.amount(state.target)}"
    subtitle = f"A scaling study of {len(state.table):,} runs: {name}"
    files = Document(blocks, plots, title, author or "", subtitle).files()
    files["result.json"] = json.dumps(result.to_json(), indent=2).encode()
    if state.runs:
        write_records(state.runs, table := StringIO(), "csv")
        files["runs.csv"] = table.getvalue().encode()
    if out:
        write_files(out, files)
        return Path(out)
    return _write_where_free(Path(own), files)


def _write_where_free(home: Path, files: Mapping[str, bytes]) -> Path:
    """Nobody chose this folder, and the runs are paid for: a clash must not end the job."""
    folder, attempt, theirs = home, 0, ""
    while True:
        try:
            write_files(folder, files)
            break
        except ClashError as clash:
            if not home.is_dir():
                raise
            attempt, theirs = attempt + 1, theirs or clash.files
            folder = home / f"report-{attempt}"
    if theirs:
        log.warning("To leave %s untouched, the report goes to %s.", theirs, folder)
    return folder


def result_of(source: Any, target: float | None, strategy: str | None, **reading: Any) -> Result:
    """A study answers by its own strategy, unless that would run code that a ledger names."""
    record = find_study(path) if (path := only_path(source)) else None
    own = record.settings.strategy if record else None
    if strategy or own is None or own in STRATEGIES:
        return predict(source, target, strategy=strategy or own, **reading)
    note = (
        f"This answer is that of adaptive. For that of {own}, which chose the runs, use --strategy."
    )
    return with_notes(predict(source, target, **reading), note)
