"""The one way from a user's table to runs that a law may be fitted to."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from scaling.errors import InputError, NotIdentifiedError
from scaling.model.checks import check_sizes, examine
from scaling.model.words import describe_set_aside
from scaling.runs.load import load_progress, load_runs
from scaling.runs.table import SIZES, Runs
from scaling.runs.where import Conditions, spelled


class Table(NamedTuple):
    runs: Runs
    """Those to fit, with all that was read and doubted."""
    test: Runs
    """Those with `split=test`."""
    waiting: Runs
    """Those still to finish, if they were asked for."""


def read_table(
    data: Any,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
    *,
    unfinished: bool = False,
) -> Table:
    """Read runs, hold the test rows out, and refuse the rest if no one law describes them.

    `pool` names the columns that are known to matter. With `unfinished`, the table may be empty.
    """
    if unfinished:
        runs, waiting = load_progress(data, columns, where=where, checkpoints=checkpoints)
    else:
        runs = load_runs(data, columns, where=where, checkpoints=checkpoints)
        waiting = runs.take(slice(0))
    if (negative := runs.loss <= 0).any():
        raise InputError(
            f"The loss is not positive at {runs.locate(negative)}, and this law fits its "
            "logarithm: choose another column with --column loss=NAME."
        )
    test = runs.take(slice(0))
    # A table of test rows alone was chosen to be fitted.
    if runs.held_out is not None and not (held := runs.held_out > 0).all():
        test, runs = runs.take(held), runs.take(~held)
    path = only_path(data)
    if not (path and any(path.glob("*.sqlite"))):  # A study is one experiment, settings and all.
        warnings = examine(runs, [pool] if isinstance(pool, str) else pool)
        runs = replace(runs, warnings=tuple(dict.fromkeys([*runs.warnings, *warnings])))
    return Table(runs, test, waiting)


@contextmanager
def explaining(runs: Runs) -> Iterator[None]:
    """Add to a refusal what became of the rows, which may be why so few runs are left."""
    try:
        yield
    except NotIdentifiedError as error:
        kept = [
            f"{role} = {runs.read[role]}" for role in ("where", "checkpoints") if role in runs.read
        ]
        if not kept and not runs.set_aside:
            raise
        count = (
            f"The table gave {len(runs):,} run{'s' * (len(runs) != 1)}{describe_set_aside(runs)}"
        )
        raise NotIdentifiedError(f"{error} {'; '.join([count, *kept])}.") from None


def read_beside(
    source: Any,
    table: Runs,
    what: str,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
) -> Runs:
    """Runs to forecast or to choose among. They may use the table's column names or the usual."""
    named = dict(columns or {})
    unscored = {"loss": ""} if named.get("loss") else {}  # Another column is another metric.
    sizes = {role: name for role, name in named.items() if role in SIZES}
    for names in (named, sizes | unscored, {"loss": named.get("loss", "")}) if named else ():
        with suppress(InputError):
            runs = load_runs(source, names, need_loss=False)
            break
    else:
        runs = load_runs(source, unscored, need_loss=False)
    if own := [
        test for test in spelled(where) if re.split("[!<=>]", test)[0].strip() in runs.extra
    ]:
        runs = load_runs(runs, where=own, need_loss=False)
    check_sizes(table, runs, what)
    return runs


def only_path(data: Any) -> Path | None:
    """The file or folder that `data` names, if it names exactly one."""
    if isinstance(data, list | tuple) and len(data) == 1:
        data = data[0]
    return Path(data) if isinstance(data, str | Path) else None
