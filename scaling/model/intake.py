"""The one way from a user's table to runs that a law may be fitted to."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from scaling.errors import InputError, NotIdentifiedError
from scaling.model.checks import check_sizes, examine
from scaling.model.columns import choose, own_name
from scaling.model.method import Method
from scaling.model.words import describe_set_aside
from scaling.runs.load import load_progress, load_runs
from scaling.runs.table import SIZES, Runs, as_labels, is_label
from scaling.runs.where import Conditions, spelled
from scaling.space import Choices, Space
from scaling.units import format_setting


class Intake(NamedTuple):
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
    method: Method | None = None,
    space: Space | None = None,
    need_sizes: bool = True,
) -> Intake:
    """Read runs, hold the test rows out, and refuse the rest if no one law describes them.

    `pool` names the columns that are known to matter, as do those of `method` and `space`. With
    `unfinished`, the table may be empty.
    """
    options: dict[str, Any] = {"where": where, "checkpoints": checkpoints}
    general = method and method.name in ("auto", "custom")
    if method and general and not need_sizes:
        options |= {"need_sizes": False, "inputs": method.words}
    if unfinished:
        runs, waiting = load_progress(data, columns, **options)
    else:
        runs = load_runs(data, columns, **options)
        waiting = runs.take(slice(0))
    runs, waiting = conformed(runs, space), conformed(waiting, space)
    negative = runs.loss <= 0
    if negative.any() and not general:
        raise InputError(
            f"The loss is not positive at {runs.locate(negative)}, and this law fits its "
            "logarithm: use --law auto or a formula, or choose another --column loss=NAME."
        )
    test = runs.take(slice(0))
    # A table of test rows alone was chosen to be fitted.
    if runs.held_out is not None and not (held := runs.held_out > 0).all():
        test, runs = runs.take(held), runs.take(~held)
    if len(runs) and not is_study(data):  # That is one experiment, settings and all.
        exempt = [*([pool] if isinstance(pool, str) else pool), *_used(runs, method, space)]
        warnings = examine(_comparable(runs, exempt), exempt)
        runs = replace(runs, warnings=tuple(dict.fromkeys([*runs.warnings, *warnings])))
    return Intake(runs, test, waiting)


def conformed(runs: Runs, space: Space | None) -> Runs:
    """With each declared setting's column as the space holds it. A file spells `true` as text."""
    for name, allowed in (space.settings if space else {}).items():
        if name not in runs or not (allowed.labelled or is_label(runs[name])):
            continue
        cells, places = np.unique(as_labels(runs[name]), return_inverse=True)
        known: dict[str, Any] = {"": "" if allowed.labelled else np.nan}
        if isinstance(allowed, Choices):
            spellings = (format_setting(value).lower() for value in allowed.values)
            known |= zip(spellings, allowed.column.tolist(), strict=True)
        if not allowed.labelled and (odd := [c for c in cells if c.lower() not in known]):
            raise InputError(f"{name} must be in {allowed}, and the table has {odd[0]!r}.")
        values = np.array([known.get(cell.lower(), cell) for cell in cells])
        runs = runs.with_columns(**{name: values[places]})
    return runs


def _used(runs: Runs, method: Method | None, space: Space | None) -> list[str]:
    """The columns beyond the usual that vary, and that the law will account for."""
    names = list(space.settings if space else ())
    if method and (law := method.formula(runs)):
        names += law.inputs
    elif method and method.inputs:
        names += [own_name(runs, name) for name in method.inputs]
    elif method and method.name == "auto":
        chosen = choose(runs)
        names += [*chosen.scales.values(), *chosen.modified, *chosen.free]
    return [n for n in names if n in runs.extra and (runs[n] != runs[n][0]).any()]


def _comparable(runs: Runs, used: Sequence[str]) -> Runs:
    """As the checks want them: positive losses, and two amounts in the place of missing sizes."""
    if runs.loss.min() <= 0:
        runs = runs.with_columns(loss=runs.loss - runs.loss.min() + (np.ptp(runs.loss) or 1))
    if (runs.parameters * runs.tokens > 0).all():
        return runs
    known = (runs[name] for name in (*SIZES, *used) if name in runs)
    amounts = [column for column in known if not is_label(column) and (column > 0).all()]
    if not amounts:
        return runs.take(slice(0))
    size, tokens = (amounts * 2)[:2]
    return runs.with_columns(parameters=size, tokens=tokens, flops=size * tokens)


def read_planned(source: Any, needs: Sequence[str], names: Mapping[str, str] | None = None) -> Runs:
    """Runs with no need of a loss, which must state these columns."""
    sized = len({*SIZES} & {*needs}) > 1
    runs = load_runs(
        source, names, need_loss=False, need_sizes=sized, inputs=() if sized else needs
    )
    for name in needs:
        if name not in runs or is_label(runs[name]) or np.isnan(runs[name]).any():
            raise InputError(f"The law needs a number {name!r} for every run to forecast.")
    return runs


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
    needs: Sequence[str] = SIZES,
) -> Runs:
    """Runs to forecast or to choose among. They may use the table's column names or the usual."""
    named = dict(columns or {})
    unscored = {"loss": ""} if named.get("loss") else {}  # Another column is another metric.
    sizes = {role: name for role, name in named.items() if role in SIZES}
    for names in (named, sizes | unscored, {"loss": named.get("loss", "")}) if named else ():
        with suppress(InputError):
            runs = read_planned(source, needs, names)
            break
    else:
        runs = read_planned(source, needs, unscored)
    if own := [
        test for test in spelled(where) if re.split("[!<=>]", test)[0].strip() in runs.extra
    ]:
        runs = load_runs(runs, where=own, need_loss=False, need_sizes=False)
    check_sizes(table, runs, what)
    return runs


def is_study(data: Any) -> bool:
    return bool((path := only_path(data)) and any(path.glob("*.sqlite")))


def only_path(data: Any) -> Path | None:
    """The file or folder that `data` names, if it names exactly one."""
    if isinstance(data, list | tuple) and len(data) == 1:
        data = data[0]
    return Path(data) if isinstance(data, str | Path) else None
