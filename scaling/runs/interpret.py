"""From one sheet to its runs: finished, still to finish, or set aside."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.runs.batches import whole_batch
from scaling.runs.checkpoints import Logs, find_logs
from scaling.runs.metric import choose_loss, note_other_losses
from scaling.runs.sheet import Sheet
from scaling.runs.sizes import read_sizes, require_sizes, sizes_from_names
from scaling.runs.states import UNFINISHED, held_out, unfinished
from scaling.runs.table import FIELDS, SIZES, Array, Mask, Runs
from scaling.runs.where import Where

BLANK = "no loss"
PLAIN = ("d_model", "num_layers", "num_heads", "learning_rate", "seq_len", "seconds", "budget")
RENAMED = ("unique_tokens", "experts", "vocab_size")
"""Roles that are kept in `extra` under their own names."""


@dataclass(frozen=True)
class Request:
    """What the caller wants of a table."""

    where: Where
    checkpoints: str
    need_loss: bool
    need_sizes: bool
    inputs: Collection[str]


@dataclass(frozen=True)
class Part:
    """The runs of one sheet."""

    finished: Runs
    waiting: Runs
    logs: Logs | None = None
    rows: int = 0
    """How many rows the runs were logged in."""


def interpret(sheet: Sheet, request: Request, *, one_of_several: bool) -> Part:
    sizes_from_names(sheet)
    loss = choose_loss(sheet, needed=request.need_loss)
    faults = unfinished(sheet)
    blank = np.full(sheet.length, np.nan) if loss is None else loss
    logs = None
    if request.need_loss and request.checkpoints == "last":
        logs = find_logs(sheet, blank, one_of_several=one_of_several)
    table = _table(sheet, blank, logs, request)
    if request.need_loss and loss is None and not faults and not one_of_several:
        raise InputError(f"no column is the loss, so add --column loss=NAME; {sheet.listing()}.")

    keep, filled = request.where.keep(table, sheet.columns), sheet.filled("loss")
    rows, complete = int(keep.sum()), sized(table)
    failed = np.any([np.zeros_like(keep), *faults.values()], axis=0)
    wanted = keep & ~failed if request.need_loss else keep
    for role in SIZES:
        suspect = complete | ~np.isnan(table.loss) | (not request.need_loss)
        sheet.check_readable(sheet.used.get(role, ()), wanted & suspect)
    if not request.need_loss:
        if not complete[keep].all():
            place = sheet.place(int((keep & ~complete).argmax()))
            raise InputError(f"{place} needs two of parameters, tokens and FLOPs, all positive.")
        table = replace(table, loss=np.where(failed, np.nan, table.loss))
        return Part(table.take(keep), table.take(slice(0)))
    sheet.check_readable(sheet.used.get("loss", ()), wanted & complete)
    if logs:
        cut_short = _cut_short(sheet, logs)
        keep = logs.last(keep, table.loss, filled)
        faults[UNFINISHED] = faults.get(UNFINISHED, False) | (cut_short & ~failed)
    faults[BLANK] = np.isnan(table.loss) & ~filled
    if "loss" in sheet.used:
        note_other_losses(sheet, faults[BLANK] & keep & ~failed)
    table = replace(table, warnings=tuple(sheet.warnings))
    return replace(divide(table, keep, faults), logs=logs, rows=rows)


def divide(table: Runs, keep: Mask, faults: dict[str, Mask]) -> Part:
    """Set each faulty row aside under its first fault."""
    finished, left = table if keep.all() else table.take(keep), keep.copy()
    pending = np.zeros_like(keep)
    for reason, rows in faults.items():
        finished = finished.without(rows[left], reason)
        if reason in (UNFINISHED, BLANK):
            pending |= rows & left
        left &= ~rows
    waiting = table.take(pending & sized(table))
    return Part(finished, replace(waiting.with_columns(loss=np.nan), set_aside={}, set_aside_at={}))


def sized(table: Runs) -> Mask:
    """The rows with a positive value for each size that the table knows."""
    rows = np.ones(len(table), dtype=bool)
    for role in SIZES:
        if role in table.read or not np.isnan(table[role]).all():
            rows &= np.isfinite(table[role]) & (table[role] > 0)
    return rows


def _table(sheet: Sheet, loss: Array, logs: Logs | None, request: Request) -> Runs:
    columns: dict[str, Any] = {
        role: _positive(values)
        for role in (*PLAIN, *RENAMED[1:])
        if (values := sheet.pick(role)) is not None
    }
    if logs and "learning_rate" in columns:  # A log holds the schedule's rate at each step.
        columns["learning_rate"] = logs.peak(columns["learning_rate"])
    batch = whole_batch(sheet, columns.get("seq_len"))
    along = logs is not None or request.checkpoints == "all"
    sizes, doubt = read_sizes(sheet, columns, batch, logged=along)
    always = request.need_sizes or (logs is not None and "parameters" not in sizes)
    require_sizes(sheet, sizes, doubt, always=always and not request.inputs, inputs=request.inputs)
    columns |= sizes | {"loss": loss, "held_out": held_out(sheet)}
    if batch.size is not None:
        columns["batch_size"] = _positive(batch.size)
    if names := sheet.named("run"):
        sheet.used["run"] = names[:1]

    aliases: dict[str, str] = {}
    for role, used in reversed(sheet.used.items()):
        if role in FIELDS or role in RENAMED:
            aliases |= {c.name: role for c in used}
    if "flops" in sheet.used:  # It may be the budget too.
        aliases[sheet.name("flops")] = "flops"
    for name, column in sheet.columns.items():
        if name not in aliases:
            taken = name in FIELDS or name in columns
            columns[f"{name}_column" if taken else name] = column.values()
    aliases = {
        role: used[0].name for role, used in sheet.used.items() if role not in columns
    } | aliases
    order = [role for role in (*FIELDS, *RENAMED, "split", "status") if role in sheet.read]
    return replace(
        Runs.of(columns),
        read={role: sheet.read[role] for role in order},
        warnings=tuple(sheet.warnings),
        places=sheet.places,
        aliases=aliases,
    )


def _cut_short(sheet: Sheet, logs: Logs) -> Mask:
    """The rows of runs whose log stops well before the steps that were planned."""
    planned, done = sheet.candidates("steps"), sheet.candidates("step")
    if not planned or not done or done[0].name == "_step":
        return np.zeros(sheet.length, dtype=bool)
    return logs.peak(done[0].numbers) < 0.9 * planned[0].numbers


def _positive(values: Array) -> Array:
    usable = np.isfinite(values) & (values > 0)
    return values if usable.all() else np.where(usable, values, np.nan)
