"""`write_report`: the write-up, its source and plots, and the runs, in one folder."""

import json
import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from scaling.errors import ClashError, InputError
from scaling.files import write_files
from scaling.model.comparing import Recipes, compare
from scaling.model.fitting import Fit, fit
from scaling.model.grouped import Fits
from scaling.model.intake import only_path
from scaling.model.summary import Targets, summarise
from scaling.model.threads import one_thread
from scaling.report import comparison
from scaling.report.analysis import Analysis
from scaling.report.compare_plots import compare_plots
from scaling.report.document import Block, Document
from scaling.report.plots import draw_plots
from scaling.report.reproduce import flag, reproduction
from scaling.report.sections import figures, sections
from scaling.runs.export import write_records
from scaling.runs.places import listed
from scaling.strategies.registry import STRATEGIES
from scaling.study.advice import USUAL_REACH, predict, with_notes
from scaling.study.ledger import find_study
from scaling.study.result import Result

log = logging.getLogger(__name__)

Answer = Result | Fit | Recipes
_TARGETS = "target", "for_loss"
_READING = "columns", "where", "checkpoints", "pool"
_FIT_ONLY = {"score", "minimum", "objective", "resamples", "seed"}


def write_report(
    source: Any,
    out: Path | str | None = None,
    *,
    title: str | None = None,
    author: str | None = None,
    **asked: Any,
) -> Path:
    """Write up a study, a table, or a result, fit or comparison in hand. Returns the folder.

    `asked` is as for `predict` or `fit` or, with `by`, for `compare`. The folder is by default the
    study's own, or NAME-report for a table NAME.csv. If a user's file is in the way there, it is
    the first free one of report-1, report-2 and so on inside it.
    """
    return Report(source, **asked).write(out, title, author)


class Report:
    """An answer, and all that its write-up needs to know of where it came from."""

    @one_thread
    def __init__(self, source: Any, **asked: Any) -> None:
        self.asked = {name: value for name, value in asked.items() if value is not None}
        self.found = found = _answer(source, self.asked)
        given = source if isinstance(source, list | tuple) else [source]
        self.paths = [Path(path) for path in given if isinstance(path, str | Path)]
        self.result = found if isinstance(found, Result) else None
        if isinstance(found, Result):
            self.table, self.warnings = found.state.table, found.cautions
        elif isinstance(found, Recipes):
            self.table, self.warnings = found.table, found.warnings
        else:
            self.targets = _targets(found, self.asked)
            self.optima = self.targets.optima(found)
            self.table, self.warnings = found.table, found.warnings(*self.optima)

    @one_thread
    def write(self, out: Path | str | None, title: str | None, author: str | None) -> Path:
        result = self.result
        study = result if result and result.terms else None
        named = [result.source] if result and result.source else self.paths
        usual, blocks, plots, data = self._contents(reproduction(self.paths, self.asked, study))
        simulated = "simulated " if study and study.simulated else ""
        subtitle = f"A scaling study of {len(self.table):,} {simulated}runs"
        if named and not study:
            subtitle += f" from {listed([path.resolve().name for path in named])}"
        files = Document(
            [*blocks], draw_plots(plots), title or usual, author or "", subtitle
        ).files()
        files |= {name: json.dumps(content, indent=2).encode() for name, content in data.items()}
        if result and result.state.runs:
            write_records(result.state.runs, table := StringIO(), "csv")
            files["runs.csv"] = table.getvalue().encode()
        if out:
            write_files(out, files)
            return Path(out)
        stem = named[0].resolve().stem if named else "runs"
        return _write_where_free(named[0] if study and named else Path(f"{stem}-report"), files)

    def _contents(
        self, again: list[Block]
    ) -> tuple[str, Iterator[Block], Iterator[tuple[str, Figure]], dict[str, Any]]:
        if isinstance(found := self.found, Recipes):
            title = f"How each {found.by} compares with {found.baseline}"
            data = {"compare.json": found.to_json()}
            return title, comparison.sections(found, again), compare_plots(found), data
        if isinstance(found, Result):
            analysis, data = Analysis.of(found), {"result.json": found.to_json()}
        else:
            analysis = Analysis(found, found.answers.optimiser, None, *self.optima)
            data = {"fit.json": summarise(found, self.targets)}
        return analysis.title, sections(analysis, again), figures(analysis), data


def _answer(source: Any, asked: dict[str, Any]) -> Answer:
    """A study answers by its own strategy, unless that would run code that a ledger names."""
    rest = {name: value for name, value in asked.items() if name not in _TARGETS}
    if isinstance(source, Answer):
        if unused := [*(rest if isinstance(source, Fit) else asked)]:
            raise InputError(f"This answer is made already, so it cannot take {listed(unused)}.")
        return source
    if isinstance(source, Fits):
        raise InputError("Write up one of these fits, or pass the table with `by` to compare them.")
    if "by" in asked:
        _only(asked, {"by", "baseline", "target", *_READING}, "A comparison")
        return compare(source, at=asked.get("target", ()), **rest)
    if "baseline" in asked:
        raise InputError("A baseline is one of the values of a column: name that with --by.")
    if asked.keys() & _FIT_ONLY:
        _only(asked, asked.keys() - {"strategy"}, "A report with those options")
        return fit(source, **rest)
    record = find_study(path) if (path := only_path(source)) else None
    own = record.settings.strategy if record else None
    asks_more = asked.keys() - {"target", *_READING}
    if own and own not in STRATEGIES and "strategy" not in asked:
        note = f"This answer is that of adaptive. For that of {own}, which chose the runs, use "
        return with_notes(predict(source, **asked), f"{note}--strategy.")
    try:
        return predict(source, **(asked if asks_more else {**asked, "strategy": own}))
    except InputError:
        with suppress(InputError):  # A law in other columns has a fit, but no run to recommend.
            if "strategy" not in asked and not (found := fit(source, **rest)).answers.sized:
                return found
        raise


def _only(asked: Collection[str], allowed: Collection[str], what: str) -> None:
    if others := [flag(name) for name in asked if name not in allowed]:
        raise InputError(f"{what} does not take {listed(others)}.")


def _targets(found: Fit, asked: Mapping[str, Any]) -> Targets:
    amounts, losses = ([asked[name]] if name in asked else [] for name in _TARGETS)
    if amounts and losses:
        raise InputError("Give either the budget of the big run, or the loss to reach.")
    if found.answers.budgeted and not (amounts or losses):
        amounts = [USUAL_REACH * found.answers.top]
    return Targets(amounts, losses)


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
