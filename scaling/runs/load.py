"""Runs from files, folders, a study, a data frame or arrays."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.runs.blocks import Block, Skipped, check_rows
from scaling.runs.checks import check_direction, check_units, doubts
from scaling.runs.database import FILE_NAME, read_runs
from scaling.runs.interpret import BLANK, Part, Request, divide, interpret, sized
from scaling.runs.metric import NAMED_VALIDATION, standing
from scaling.runs.nested import CUT_OFF, expand_cells, memory_blocks
from scaling.runs.places import Places, listed
from scaling.runs.roles import Roles
from scaling.runs.sheet import Sheet
from scaling.runs.sources import file_blocks, files_in
from scaling.runs.table import SIZES, Mask, Runs
from scaling.runs.where import Conditions, Where
from scaling.units import format_count, training_flops


def load_runs(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    where: Conditions = (),
    checkpoints: str = "last",
    need_loss: bool = True,
    need_sizes: bool = True,
    inputs: Collection[str] = (),
) -> Runs:
    """Read runs from a file, a folder, a study, a data frame, arrays, a Runs, or a list of those.

    `columns` maps a role to its column's name, or to "" to ignore the role. `where` holds
    conditions such as "corpus=c4". Rows along one run count as its last, unless `checkpoints` is
    "all". Rows without a usable loss are counted in `set_aside`.

    With `need_loss=False` every row is kept, in order, and one without a size is an error. With
    `need_sizes=False`, sizes that the table does not have are NaN; `inputs` names columns that the
    caller will use in their place.
    """
    request = Request(Where(where), checkpoints, need_loss, need_sizes, inputs)
    runs = _load(source, Roles(columns), request)[0]
    if not len(runs):
        reasons = listed([f"{count} {reason}" for reason, count in runs.set_aside.items()])
        with _naming(source):
            raise InputError(
                f"it has no usable runs (set aside: {reasons})." if reasons else "it has no runs."
            )
    return runs


def load_progress(
    source: Any,
    columns: Mapping[str, str] | None = None,
    *,
    where: Conditions = (),
    checkpoints: str = "last",
    need_sizes: bool = True,
    inputs: Collection[str] = (),
) -> tuple[Runs, Runs]:
    """The finished runs, and those still to finish or with a blank loss. Either may be empty."""
    request = Request(Where(where), checkpoints, True, need_sizes, inputs)
    return _load(source, Roles(columns), request)


@dataclass
class _Seen:
    """What is known of the sheets so far, for the checks that span them."""

    listing: str = ""
    chosen: set[str] = field(default_factory=set)
    losses: dict[Any, str] = field(default_factory=dict)
    has_loss: bool = False
    passed_over: bool = False

    def add(self, sheet: Sheet) -> None:
        self.listing = self.listing or sheet.listing()
        for column in sheet.columns.values():
            self.chosen |= {role for role, match in column.matches.items() if match.chosen}
        self.has_loss |= bool(sheet.named("loss") or "status" in sheet.used or not sheet.length)
        if "loss" in sheet.used and (used := sheet.used["loss"][0]).has_numbers:
            rank = standing(used.name)
            # `val_loss` and `eval/loss` are one thing, but `val_bpb` and `val_bpc` are not.
            self.losses[rank if rank < (NAMED_VALIDATION, 0) and not rank[1] else used.name] = (
                used.name
            )
            self.passed_over |= any(c.name == "loss" != used.name for c in sheet.candidates("loss"))

    def check(self, roles: Roles, need_loss: bool) -> None:
        for role, name in roles.chosen.items():
            if name and role not in self.chosen:
                raise InputError(f"there is no column {name!r} for {role}; {self.listing}.")
        if need_loss and not self.has_loss:
            raise InputError(f"no column is the loss, so add --column loss=NAME; {self.listing}.")
        # `suggest` calls the loss `loss`, whatever the table that it is appended to calls it.
        names = sorted(name for name in self.losses.values() if name != "loss" or self.passed_over)
        if need_loss and len(names) > 1:
            raise InputError(
                f"its tables have different losses ({listed(list(map(repr, names)))}); give them "
                "one name, or choose one with --column loss=NAME."
            )


def _load(source: Any, roles: Roles, request: Request) -> tuple[Runs, Runs]:
    if request.checkpoints not in ("last", "all"):
        raise InputError(f"checkpoints must be 'last' or 'all', not {request.checkpoints!r}.")
    sources, seen, parts, rows = _sources(source), _Seen(), list[Part](), 0
    with np.errstate(all="ignore"):
        for label, each in sources:
            with _naming(each):
                for part in _parts(each, label, roles, request, seen):
                    check_rows(rows := rows + len(part.finished))
                    parts.append(part)
        with _naming(source):
            if seen.listing:
                seen.check(roles, request.need_loss)
            request.where.check()
            runs = Runs.join([part.finished for part in parts]) if parts[1:] else parts[0].finished
            waiting = Runs.join([part.waiting for part in parts])
            runs = _with_logs(runs, [part for part in parts if part.logs])
            del parts
            if request.need_loss:
                runs = runs.without(~np.isfinite(runs.loss), "NaN or infinite loss")
                runs = runs.without(_strays(runs), "loss not positive")
                runs = runs.without(~sized(runs), "no size")
            if request.where:
                runs = replace(runs, read={**runs.read, "where": str(request.where)})
            if seen.listing and len(runs):
                check_units(runs, roles)
                if request.need_loss:
                    check_direction(runs)
                runs = replace(runs, warnings=(*runs.warnings, *doubts(runs)))
            elif seen.listing and len(waiting):
                check_units(waiting, roles)
    return runs, waiting


def _sources(source: Any) -> list[tuple[str, Any]]:
    """Each table or study, with the name that tells it from the others if there are any."""
    several = isinstance(source, list | tuple) and source and not _is_record(source[0])
    found: list[Any] = []
    for each in source if several else [source]:
        if not _is_path(each):
            found.append(each)
            continue
        path = Path(os.path.expanduser(each))  # noqa: PTH111 (it never raises)
        if os.path.isdir(path) and not _is_study(path):  # noqa: PTH112 (nor does this)
            found += files_in(path)
        else:
            found.append(path)
    # A file that is named twice is read once.
    found = list(
        {os.path.realpath(e) if _is_path(e) else n: e for n, e in enumerate(found)}.values()
    )
    if len(found) == 1 and (several or not _is_path(source) or not os.path.isdir(source)):  # noqa: PTH112
        return [("", found[0])]
    names = [each.name if _is_path(each) else f"table {n}" for n, each in enumerate(found, 1)]
    if len(set(names)) < len(names):
        names = [str(e) if _is_path(e) else name for name, e in zip(names, found, strict=True)]
    return list(zip(names if names[1:] else [""], found, strict=True))


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_study(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()


def _is_record(item: Any) -> bool:
    """Whether an item of a list is one run, as opposed to a table of them."""
    if isinstance(item, Mapping):
        return not all(isinstance(cell, list | tuple | np.ndarray) for cell in item.values())
    return not (_is_path(item) or isinstance(item, Runs) or hasattr(item, "columns"))


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Begin every message with what was being read."""
    items = source if isinstance(source, list | tuple) else [source]
    name = listed(items, 2) if items and all(map(_is_path, items)) else "the table"
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use {name}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or 'it is damaged'}.") from None


def _parts(source: Any, label: str, roles: Roles, request: Request, seen: _Seen) -> Iterator[Part]:
    if _is_path(source) and source.is_dir():
        source = _study(source, request.need_loss)
    if isinstance(source, Runs):
        yield _from_table(source.with_columns(file=label) if label else source, request)
        return
    skipped: Skipped = {}
    blocks = (
        file_blocks(source, roles, skipped) if _is_path(source) else memory_blocks(source, roles)
    )
    sheets = [
        Sheet(_labelled(part, label), roles, label)
        for _, part in groupby((expand_cells(b, roles) for b in blocks), lambda block: block.table)
    ]
    if not request.need_loss and CUT_OFF in skipped:
        raise InputError(f"line {skipped[CUT_OFF][0]} is cut off.")
    for sheet in filter(lambda sheet: sheet.columns, sheets):
        if sheet.length or not any(map(sheet.named, (*SIZES, "d_model"))):
            yield interpret(sheet, request, one_of_several=bool(label or "sheet" in sheet.columns))
        seen.add(sheet)
    if skipped or not any(sheet.length and sheet.columns for sheet in sheets):
        lead = (f"{label} line".strip(),)
        empty = Runs.from_configs([])
        at = {reason: str(Places(lead, np.array(lines))) for reason, lines in skipped.items()}
        counts = {reason: len(lines) for reason, lines in skipped.items()}
        yield Part(replace(empty, set_aside=counts, set_aside_at=at), empty)


def _labelled(blocks: Iterable[Block], label: str) -> Iterator[Block]:
    """Add the file's name, and give each run of a W&B chart its own rows."""
    for block in blocks:
        columns = dict(block.columns)
        if label:
            columns.setdefault("file", [label] * len(block.places))
        runs: dict[str, dict[str, Sequence[Any]]] = {}
        if any(re.search(r" - .*__MIN$", name) for name in columns):
            for name in [name for name in columns if " - " in name]:
                run, _, metric = name.rpartition(" - ")
                cells = columns.pop(name)
                if not metric.endswith(("__MIN", "__MAX")):
                    runs.setdefault(run, {"run": [run] * len(cells)})[metric] = cells
        for own in runs.values() or [{}]:
            yield replace(block, columns=columns | own)


def _study(folder: Path, need_loss: bool) -> Runs:
    records = read_runs(folder)
    done = Runs.from_records(records)
    waiting = Runs.from_configs([run.config for run in records if run.status.pending])
    return Runs.join([done, waiting]) if need_loss and len(waiting) else done


def _from_table(table: Runs, request: Request) -> Part:
    if np.isnan(table.flops).all():
        table = replace(table, flops=training_flops(table.parameters, table.tokens))
    if request.need_sizes and len(table) and any(np.isnan(table[r]).all() for r in SIZES):
        raise InputError("it needs parameters and tokens.")
    if not request.need_loss and not (complete := sized(table)).all():
        raise InputError(f"row {complete.argmin() + 1} has no positive size.")
    faults = {BLANK: np.isnan(table.loss)} if request.need_loss else {}
    return divide(table, request.where.keep(table, {}), faults)


def _with_logs(runs: Runs, parts: list[Part]) -> Runs:
    """Say which rows were taken for checkpoints."""
    if not parts:
        return runs
    logs = [part.logs for part in parts if part.logs]
    rows, count = sum(part.rows for part in parts), sum(len(part.finished) for part in parts)
    evidence = listed(list(dict.fromkeys(each.evidence for each in logs)), 2)
    read = {**runs.read, "checkpoints": f"the last of {count:,} runs in {rows:,} rows, {evidence}"}
    if all(each.named for each in logs):
        return replace(runs, read=read)
    guess = f"rows look like checkpoints along {count:,} runs ({evidence})"
    if len(runs) and np.ptp(runs.tokens) < 0.05 * runs.tokens[0]:
        raise InputError(
            f"its {rows:,} {guess}, which all end at {format_count(runs.tokens[0])} tokens and so "
            "cannot show what more tokens give. Add runs of other lengths, or --checkpoints all "
            "if each row had its own full learning-rate schedule."
        )
    warning = f"The {rows:,} {guess}, so only each run's last counts; --checkpoints all keeps all."
    return replace(runs, read=read, warnings=(*runs.warnings, warning))


def _strays(runs: Runs) -> Mask:
    """Losses that mark a failure, as 0 and -1 do, unless negative losses are the table's scale."""
    negative = np.unique(runs.loss[runs.loss < 0])
    return runs.loss == 0 if (negative % 1 != 0).sum() >= 3 else runs.loss <= 0
