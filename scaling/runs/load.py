"""Runs from a file, a study, a data frame or arrays."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.runs.roles import Roles
from scaling.runs.sheet import STATUSES, UNFINISHED, Sheet
from scaling.runs.sources import CUT_OFF, Block, check_rows, file_blocks, memory_blocks
from scaling.runs.table import SETTINGS, Array, Mask, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, transformer_parameters

SIZES = ("parameters", "tokens", "flops")
OPTIONAL = (*SETTINGS, "seq_len", "seconds", "budget")
BLANK = "no loss"
UNIT_SLIP = 300.0
"""Attention and sparsity move C from 6ND by less than this factor; a missing unit, by more."""


def load_runs(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    where: Iterable[str] = (),
    checkpoints: str = "last",
    need_loss: bool = True,
    need_sizes: bool = True,
    allow_empty: bool = False,
) -> Runs:
    """Read runs from a path, a study's folder, a data frame, a dict of arrays or a Runs.

    `columns` maps a role to its column's name, or to "" to ignore the role. Rows without a usable
    loss are counted in `set_aside`. With `need_loss=False` every row is kept, in order, and one
    without a size is an error. `allow_empty` accepts a source that has no usable row.
    """
    with _naming(source):
        rows = _read(source, columns, need_loss)
        runs = rows.finished() if need_loss else rows.table
        if not len(runs) and not allow_empty:
            reasons = ", ".join(f"{count} {reason}" for reason, count in runs.set_aside.items())
            raise InputError(
                f"it has no usable runs (set aside: {reasons})." if reasons else "it has no runs."
            )
        return runs


def load_progress(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    where: Iterable[str] = (),
    checkpoints: str = "last",
    need_sizes: bool = True,
) -> tuple[Runs, Runs]:
    """The finished runs, and those still to finish or with a blank loss. Either may be empty."""
    with _naming(source):
        rows = _read(source, columns, need_loss=True)
    waiting = rows.table.take(rows.pending)
    return rows.finished(), replace(waiting, loss=np.full(len(waiting), np.nan), set_aside={})


@dataclass(frozen=True)
class _Rows:
    table: Runs
    usable: Mask
    pending: Mask

    def finished(self) -> Runs:
        return self.table if self.usable.all() else self.table.take(self.usable)


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Begin every message with what was being read."""
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    name = source if isinstance(source, str | os.PathLike) else "the table"
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {name}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


def _read(source: Any, columns: Mapping[str, str] | None, need_loss: bool) -> _Rows:
    roles, skipped = Roles(columns), Counter[str]()
    if isinstance(source, Runs):
        return _from_table(source, need_loss)
    if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        parts = [_read(path, columns, need_loss) for path in source]
        return _Rows(
            Runs.join([part.table for part in parts]),
            np.concatenate([part.usable for part in parts]),
            np.concatenate([part.pending for part in parts]),
        )
    blocks: Iterable[Block]
    if not isinstance(source, str | os.PathLike):
        blocks = memory_blocks(source, roles)
    elif (path := Path(os.path.expanduser(source))).is_dir():  # noqa: PTH111 (it never raises)
        return _from_study(path, need_loss)
    else:
        blocks = file_blocks(path, roles, skipped)
    sheets = [Sheet(part, roles) for _, part in groupby(blocks, lambda block: block.table)]
    first, *appended = sheets or [Sheet((), roles)]
    for role, name in roles.chosen.items():
        if name and not first.is_nameless and not any(s.has_choice(role) for s in sheets):
            raise InputError(f"there is no column {name!r} for {role}; {first.listing()}.")
    if not need_loss and skipped[CUT_OFF]:
        raise InputError("one of its lines is cut off.")
    rows = _from_sheet(first, skipped, need_loss)
    return _appended(rows, first, appended, need_loss) if appended else rows


def _appended(rows: _Rows, first: Sheet, others: list[Sheet], need_loss: bool) -> _Rows:
    """Tables that follow the first, under their own column names."""
    parts = [rows, *(_from_sheet(sheet, Counter(), need_loss) for sheet in others)]
    check_rows(sum(len(part.table) for part in parts))
    losses = {s.name("loss") for s in (first, *others) if s.has("loss") and s.length} - {"loss"}
    if need_loss and len(losses) > 1:
        names = ", ".join(map(repr, sorted(losses)))
        raise InputError(f"its tables have different losses ({names}); give them one name.")
    counts = sum((Counter(part.table.set_aside) for part in parts), Counter[str]())
    return _Rows(
        replace(Runs.join([part.table for part in parts]), set_aside=dict(counts)),
        np.concatenate([part.usable for part in parts]),
        np.concatenate([part.pending for part in parts]),
    )


def _from_study(folder: Path, need_loss: bool) -> _Rows:
    from scaling.study.ledger import read_study

    records = read_study(folder).runs
    done = Runs.from_records(records)
    waiting = Runs.from_configs([run.config for run in records if run.status.pending])
    table = Runs.join([done, waiting]) if need_loss and len(waiting) else done
    pending = np.isnan(table.loss)
    return _Rows(replace(table, set_aside=done.set_aside), ~pending, pending)


def _from_table(table: Runs, need_loss: bool) -> _Rows:
    sized = _positive(table.parameters) & _positive(table.tokens) & _positive(table.flops)
    if not need_loss and not sized.all():
        raise InputError(f"row {sized.argmin() + 1} has no positive size.")
    faults = {BLANK: np.isnan(table.loss)}
    return _sort(table, sized, faults if need_loss else None, Counter(table.set_aside))


def _from_sheet(sheet: Sheet, skipped: Counter[str], need_loss: bool) -> _Rows:
    if not sheet.length and (sheet.is_nameless or any(map(sheet.has, (*SIZES, "d_model")))):
        return _from_table(replace(Runs.from_configs([]), set_aside=skipped), need_loss)
    optional: dict[str, Any] = {
        role: np.where(_positive(values), values, np.nan)
        for role in (*OPTIONAL, "steps")
        if (values := sheet.pick(role)) is not None
    }
    parameters, tokens, flops = _sizes(sheet, optional)
    optional.pop("steps", None)
    loss = sheet.pick("loss", needed=need_loss)
    status = sheet.pick("status")
    if need_loss and not sheet.has("loss") and status is None:
        raise InputError(f"no column is the loss, so add --column loss=NAME; {sheet.listing()}.")
    loss = np.full(sheet.length, np.nan) if loss is None else loss
    table = Runs(parameters, tokens, flops, loss, held_out=sheet.pick("split"), **optional)
    sized = _positive(parameters) & _positive(tokens) & _positive(flops)
    faults = {} if status is None else {name: status == n for n, name in enumerate(STATUSES)}
    wanted = ~np.any(list(faults.values()), axis=0) | np.full(sheet.length, not need_loss)
    for role in filter(sheet.has_numbers, SIZES):
        sheet.check_readable(role, wanted & (sized | ~np.isnan(loss) | (not need_loss)))
    if not need_loss:
        if not sized.all():
            place = sheet.place(int(sized.argmin()))
            raise InputError(f"{place} needs two of parameters, tokens and FLOPs, all positive.")
        return _sort(table, sized, None, skipped)
    sheet.check_readable("loss", wanted & sized)
    faults[BLANK] = np.isnan(loss) & ~sheet.filled("loss")
    return _sort(table, sized, faults, skipped)


def _sort(table: Runs, sized: Mask, faults: dict[str, Mask] | None, counts: Counter[str]) -> _Rows:
    """Count each unusable row under its first fault. Without faults, every row is usable."""
    usable, pending = np.ones(len(table), dtype=bool), np.zeros(len(table), dtype=bool)
    if faults is not None:
        faults = faults | {
            "NaN or infinite loss": ~np.isfinite(table.loss),
            "loss not positive": table.loss <= 0,
            "no size": ~sized,
        }
        for reason, rows in faults.items():
            counts[reason] += int((rows & usable).sum())
            if reason in (UNFINISHED, BLANK):
                pending |= rows & usable & sized
            usable &= ~rows
    return _Rows(replace(table, set_aside=dict(+counts)), usable, pending)


def _sizes(sheet: Sheet, optional: Mapping[str, Array]) -> tuple[Array, Array, Array]:
    """N, D and C of each row: as given, else from C = 6ND, else from the shape or the steps."""
    blank = np.full(sheet.length, np.nan)
    n, d = (sheet.pick(role, needed=True) for role in SIZES[:2])
    c = sheet.pick("flops", needed=n is None or d is None)
    if n is not None and d is not None and c is not None and sheet.is_last_resort("flops"):
        c = None  # A bare `budget` is only the nominal level, and the real compute is known.
    width, depth, steps, batch, length = (
        optional.get(role, blank)
        for role in ("d_model", "num_layers", "steps", "batch_size", "seq_len")
    )
    with np.errstate(all="ignore"):
        from_shape, from_steps = transformer_parameters(width, depth), steps * batch * length
        known = [
            role
            for role, given, implied in zip(
                SIZES, (n, d, c), (from_shape, from_steps, blank), strict=True
            )
            if given is not None or not np.isnan(implied).all()
        ]
        n, d, c = (blank if column is None else column for column in (n, d, c))
        if len(known) < 2:
            for role in SIZES:
                sheet.check_readable(role, np.ones(sheet.length, dtype=bool))
            missing = next(role for role in SIZES if role not in known)
            raise InputError(
                f"it needs numbers for two of parameters, tokens and FLOPs, and has "
                f"{f'only {known[0]}' if known else 'none'}, so add --column {missing}=NAME; "
                f"{sheet.listing()}."
            )
        _check_units(sheet, c / (FLOPS_PER_PARAMETER_TOKEN * n * d))
        n = _fill(n, c / (FLOPS_PER_PARAMETER_TOKEN * d), from_shape)
        d = _fill(d, c / (FLOPS_PER_PARAMETER_TOKEN * n), from_steps)
        n = _fill(n, c / (FLOPS_PER_PARAMETER_TOKEN * d))
        return n, d, _fill(c, FLOPS_PER_PARAMETER_TOKEN * n * d)


def _check_units(sheet: Sheet, ratios: Array) -> None:
    ratios = np.sort(ratios[_positive(ratios)])
    if len(ratios) and not 1 / UNIT_SLIP < (ratio := ratios[len(ratios) // 2]) < UNIT_SLIP:
        n, d, c = map(sheet.name, SIZES)
        raise InputError(
            f"{c!r} is {ratio:.2g} times 6 × {n!r} × {d!r}, so put the missing unit in the header, "
            "as in 'params (M)', or ignore the compute with --column flops=."
        )


def _fill(values: Array, *fallbacks: Array) -> Array:
    for fallback in fallbacks:
        values = np.where(np.isnan(values), fallback, values)
    return values


def _positive(values: Array) -> Mask:
    return np.isfinite(values) & (values > 0)
