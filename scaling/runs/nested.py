"""JSON, lists of records and data frames, whose nested fields get dotted names."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.runs.blocks import BLOCK, MAX_ROWS, Block, Skipped, check_rows
from scaling.runs.roles import Roles, is_secret

CUT_OFF = "line cut off"
_RECORD = re.compile(r"\s*\{\s*['\"}]")


def memory_blocks(source: Any, roles: Roles) -> Iterator[Block]:
    """Read a data frame, a structured array, a mapping of columns or a list of records."""
    if isinstance(source, list | tuple):
        check_rows(len(source))
        if not all(isinstance(row, dict) for row in source):
            raise InputError("each run must be an object with named fields.")
        yield from _records(enumerate(source, 1), "row")
        return
    if isinstance(source, Mapping):
        names = list(source)
    elif isinstance(source, np.ndarray) and source.dtype.names:
        names = list(source.dtype.names)
    elif hasattr(source, "columns"):
        names = list(getattr(source, "column_names", source.columns))
    else:
        raise InputError("give a path, a data frame, a dict of columns or a list of records.")
    arrays = {str(name): _array(source[name]) for name in names if not is_secret(str(name))}
    needed = [array for name, array in arrays.items() if roles.of(name)] or arrays.values()
    shapes = {array.shape for array in needed if array.ndim} or {(1,)}
    if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
        raise InputError("its columns must be flat, distinctly named and of one length.")
    check_rows(shape[0])
    cells: dict[str, Any] = {
        name: np.broadcast_to(a, shape) for name, a in arrays.items() if a.shape in ((), shape)
    }
    yield Block(cells, range(1, shape[0] + 1), "row")


def _array(column: Any) -> Any:
    if isinstance(column, Mapping):  # As pandas writes a frame: {column: {index: value}}.
        column = list(column.values())
    return np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)


def _parse(text: str, line: int = 1) -> tuple[Any, str]:
    """The value, or else what is wrong. The exception is dropped: its text may hold a key."""
    try:
        return json.loads(text), ""
    except json.JSONDecodeError as error:
        return None, f"{error.msg} at line {line + error.lineno - 1}, column {error.colno}"
    except (ValueError, RecursionError):
        return None, "a number is too long or the nesting too deep"


def is_object(line: str) -> bool:
    return line.startswith("{") and isinstance(_parse(line.rstrip(", \n"))[0], dict)


def line_blocks(lines: Iterable[str], skipped: Skipped) -> Iterator[Block]:
    """Read JSON Lines."""
    return _records(_json_lines(lines, skipped), "line")


def _json_lines(lines: Iterable[str], skipped: Skipped) -> Iterator[tuple[int, Any]]:
    decode = json.JSONDecoder().raw_decode
    for number, line in enumerate(lines, 1):
        try:  # The usual line, twice as fast.
            record, end = decode(line)
        except (ValueError, RecursionError):
            record = end = None
        if isinstance(record, dict) and line[end:] == "\n":
            yield number, record
            continue
        record, problem = _parse(line.rstrip(", \n"), number)
        if isinstance(record, dict):
            yield number, record
        elif line.count("{") > line.count("}"):  # The writer was killed in the middle of it.
            skipped.setdefault(CUT_OFF, []).append(number)
        elif problem and "{" in line:
            raise InputError(f"it is not valid JSON Lines ({problem}).")


def document_blocks(text: str, roles: Roles) -> Iterator[Block]:
    if not text.strip():
        return
    if text.count("{") > MAX_ROWS:
        check_rows(sum(1 for _ in islice(re.finditer(r"\}\s*,\s*\{", text), MAX_ROWS)) + 1)
    value, problem = _parse(text)
    del text
    if problem:
        raise InputError(f"it is not valid JSON ({problem}).")
    if isinstance(value, dict):
        value = _unwrap(value, roles)
    if isinstance(value, list) and value and all(isinstance(row, list) for row in value):
        value = [dict(zip(map(str, value[0]), row, strict=False)) for row in value[1:]]
    if not isinstance(value, list | dict):
        raise InputError("it holds no list of runs.")
    yield from memory_blocks(value, roles)


def _unwrap(value: dict[str, Any], roles: Roles) -> Any:
    """The table in a JSON object: one list of runs, columns, runs by name, or a single run."""
    if isinstance(value.get("columns"), list) and isinstance(value.get("data"), list):
        return [value["columns"], *value["data"]]
    lists = {
        name: rows
        for name, rows in value.items()
        if isinstance(rows, list) and all(isinstance(row, dict) for row in rows)
    }
    tables = [name for name, rows in lists.items() if rows and roles.count(rows[0]) > 1]
    if len(tables) > 1:
        raise InputError(f"it holds several lists of runs ({', '.join(tables)}); keep one.")
    if tables or (lists and roles.count(value) < 2):
        rows = lists[(tables or list(lists))[0]]
        shared = {name: field for name, field in value.items() if not isinstance(field, list)}
        if _has_size(shared, roles) and not _has_size(rows[0] if rows else {}, roles):
            return [shared | row for row in rows]  # One run's log, beside its settings.
        return rows
    nested = [name for name, field in value.items() if isinstance(field, list | dict)]
    if roles.count(nested) > 1:
        return value
    if len(nested) == len(value) and not {"query", "response"} & value.keys():
        return list(value.values())
    return [value]


def _has_size(record: dict[str, Any], roles: Roles) -> bool:
    return any("parameters" in roles.of(name) for name, _ in _flatten([record], ""))


def _records(records: Iterable[tuple[int, Any]], counted_in: str) -> Iterator[Block]:
    # A reply cache mixes in the replies of other endpoints.
    runs = (r for r in records if "endpoint" not in r[1] or str(r[1]["endpoint"]).endswith("loss"))
    while batch := list(islice(runs, BLOCK)):
        places, rows = zip(*batch, strict=True)
        yield Block(dict(_flatten(rows, "")), places, counted_in)


def _flatten(rows: Sequence[Any], prefix: str) -> Iterator[tuple[str, Sequence[Any]]]:
    """Columns of nested records, under dotted names."""
    for key in dict.fromkeys(chain.from_iterable(rows)):
        if is_secret(str(key)):
            continue
        # Weights & Biases wraps each setting as {"value": ...}.
        name = prefix[:-1] if prefix and key == "value" else f"{prefix}{key}"
        cells = [row.get(key) for row in rows]
        if not any(issubclass(kind, dict) for kind in set(map(type, cells))):
            yield name, cells
        elif prefix.count(".") < 8:
            yield from _flatten(
                [c if isinstance(c, dict) else {} for c in cells], f"{prefix}{key}."
            )


def expand_cells(block: Block, roles: Roles) -> Block:
    """Spread cells that hold whole records, such as the `summary` and `config` of W&B's API."""
    columns: dict[str, Sequence[Any]] = {}
    for name, cells in block.columns.items():
        first = islice((c for c in cells if c is not None and (type(c) is not str or c)), 3)
        if not any(isinstance(cell, dict) or _RECORD.match(str(cell)) for cell in first):
            columns[name] = cells
            continue
        records = list(map(_record, cells))
        columns |= (spread := dict(_flatten([each or {} for each in records], f"{name}.")))
        if None in records and any(map(roles.of, spread)):
            place = f"{block.counted_in} {block.places[records.index(None)]}"
            raise InputError(f"the record under {name!r} in {place} is damaged.")
    return replace(block, columns=columns)


def _record(cell: Any) -> dict[str, Any] | None:
    """The record in a cell, empty if there is none, or None if it cannot be read."""
    if not isinstance(cell, str) or "{" not in cell:
        return cell if isinstance(cell, dict) else {}
    if (record := _parse(text := " ".join(cell.split()))[0]) is None:
        text = re.sub(r"\b(?:np|numpy)\.\w+\(([^()]*)\)", r"\1", text)
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            record = ast.literal_eval(re.sub(r"(?<=[ \[])(-?inf|nan)(?=[,}\]])", r"'\1'", text))
    return record if isinstance(record, dict) else None
