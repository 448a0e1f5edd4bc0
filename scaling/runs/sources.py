"""Files and data frames, as blocks of named columns of raw cells."""

from __future__ import annotations

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from scaling.errors import InputError
from scaling.runs.roles import Roles, is_secret

MAX_ROWS = 1_000_000
MAX_BYTES = 500_000_000
HEAD = 100
"""The header is looked for in this many lines."""
BLOCK = 2048
"""Rows held as text at one time."""
CUT_OFF = "line cut off"
DELIMITERS = ",;\t| "
SUMMARY = re.compile(r"\s*(?:(?:grand )?totals?|sum|average|mean|median)\s*:?\s*", re.IGNORECASE)
NUMERIC = re.compile(r"\s*[-+']?[.,]?\d")


@dataclass(frozen=True)
class Block:
    """Consecutive rows. Only columns that could play a role have their cells filled in."""

    columns: Mapping[str, Sequence[Any]]
    places: Sequence[int]
    counted_in: str = "line"
    table: int = 0
    """Rises with each appended table that has other columns."""


def check_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"it has more than {MAX_ROWS:,} rows, which is the limit.")


def file_blocks(path: Path, roles: Roles, skipped: Counter[str]) -> Iterator[Block]:
    """Read delimited text, JSON or JSON Lines, told apart by content."""
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES // 10**6} MB, which is the limit.")
    with _open(path) as file:
        head = list(islice(file, HEAD))
        if head and ("\0" in head[0] or head[0].startswith(("PK\3\4", "PAR1"))):
            raise InputError("it is not UTF-8 text; save it as CSV (UTF-8) or JSON.")
        head = ["\n" if line.startswith(("```", "//")) else line for line in head]
        first = next((line.strip() for line in head if line.strip()), "")
        is_json = re.match(r'\{|\[\s*(?:[\[\]{"]|$)', first) or ".json" in path.suffix.lower()
        objects = [line for line in head if line.strip()][:3]
        is_lines = first[:1] != "[" and len(objects) > 1 and any(map(_is_object, objects))
        if is_json and not is_lines:
            yield from _document(("".join(head) + file.read()).rstrip("`\n "), roles)
            return
        if size > 2 * MAX_ROWS:  # Counting lines is ten times quicker than reading them.
            with _open(path) as again:
                filled = islice(filter(str.strip, again), MAX_ROWS + HEAD + 1)
                check_rows(sum(1 for _ in filled) - HEAD)
        if is_lines:
            yield from _records(_json_lines(chain(head, file), skipped), roles, "line")
        elif first:
            yield from _delimited(head, file, roles, skipped)


def memory_blocks(source: Any, roles: Roles) -> Iterator[Block]:
    """Read a data frame, a structured array, a mapping of columns or a list of records."""
    if isinstance(source, list | tuple):
        check_rows(len(source))
        if not all(isinstance(row, dict) for row in source):
            raise InputError("each run must be an object with named fields.")
        yield from _records(enumerate(source, 1), roles, "row")
        return
    if isinstance(source, Mapping):
        names = list(source)
    elif isinstance(source, np.ndarray) and source.dtype.names:
        names = list(source.dtype.names)
    elif hasattr(source, "columns"):
        names = list(getattr(source, "column_names", source.columns))
    else:
        raise InputError("give a path, a data frame, a dict of columns or a list of records.")
    columns = {str(name): () for name in names if not is_secret(str(name))}
    arrays = {str(n): _array(source[n]) for n in names if str(n) in columns and roles.of(str(n))}
    lengths = {len(array) for array in arrays.values() if array.ndim}
    if len(lengths) > 1 or any(array.ndim > 1 for array in arrays.values()):
        raise InputError("its columns must be flat, distinctly named and of one length.")
    check_rows(count := max(lengths, default=1))
    cells: dict[str, Any] = {name: np.broadcast_to(a, count) for name, a in arrays.items()}
    yield Block(columns | cells, range(1, count + 1), "row")


def _array(column: Any) -> Any:
    if isinstance(column, Mapping):  # As pandas writes a frame: {column: {index: value}}.
        column = list(column.values())
    return np.asarray(column, dtype=object if isinstance(column, list | tuple) else None)


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _delimited(
    head: list[str], rest: TextIO, roles: Roles, skipped: Counter[str]
) -> Iterator[Block]:
    start, delimiter, header = _find_header(head, roles)
    lines = chain(head[start + 1 :], rest)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    places: list[int] = []
    line, fresh, table = start + 1, True, 0

    def block() -> Block:
        columns = dict(zip(header, zip(*rows, strict=True), strict=False))
        named = {name: columns.get(name, ()) for name in header if name and not is_secret(name)}
        return Block(named, places, table=table)

    try:
        for row in reader:
            line = start + 1 + reader.line_num
            if not any(map(NUMERIC.match, row)):
                words = [cell.strip() for cell in row if cell.strip(" \t-:")]
                if roles.count(words) >= max(2, min(roles.count(header) / 2, 3)) and not fresh:
                    yield block()  # Another table was appended, perhaps in another order.
                    table += set(_distinct(row)) != set(header)
                    header, rows, places = _distinct(row), [], []
                    continue
                if fresh and len(words) > 0 and (units := _with_units(header, row, roles)):
                    header = units
                    continue
                if len(words) < 2 or words[0][0] == "#" or _distinct(row) == header:
                    continue
            if row[0][:1] == "#" and not row[0][1:2].isdigit():
                continue
            if SUMMARY.fullmatch(row[0]):
                skipped["summary row"] += 1
                continue
            if len(row) != len(header):
                if any(cell.strip() for cell in row[len(header) :]):
                    raise InputError(
                        f"line {line} has {len(row)} cells and the header has {len(header)}; put "
                        f"quotes around any value that holds {delimiter!r}."
                    )
                row = (row + [""] * len(header))[: len(header)]
            rows.append(row)
            places.append(line)
            fresh = False
            if len(rows) == BLOCK:
                yield block()
                rows, places = [], []
    except csv.Error as error:
        raise InputError(f"the row after line {line} has a stray quote ({error}).") from None
    yield block()


def _find_header(head: list[str], roles: Roles) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most known names, above the first row of numbers."""
    best, found = (-1, False), (0, ",", list[str]())
    for number, line in enumerate(head):
        line = re.sub(r"^# +(?=\w)", "", line[:100_000])  # As numpy.savetxt writes a header.
        for delimiter in DELIMITERS:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in row if not NUMERIC.match(cell)]
            if best[0] > 1 and delimiter == found[1] and len(row) - len(names) > 1:
                return found
            known = roles.count(names)
            if delimiter == " " and known < 0.7 * len(row):  # A sentence.
                continue
            # Of two equal lines the later wins, as a remark stands above the header.
            if (merit := (known, len(row) > 1)) > best or (
                merit == best and known > 1 and number > found[0]
            ):
                best, found = merit, (number, delimiter, _distinct(row))
    return found


def _distinct(row: list[str]) -> list[str]:
    """Column names; a repeated one gets its number, so that it can be chosen."""
    seen, names = Counter[str](), []
    for name in map(str.strip, row):
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return names


def _with_units(header: list[str], row: list[str], roles: Roles) -> list[str] | None:
    """The header with a row of units folded in, if that is what the row holds."""
    if len(row) != len(header) or _distinct(row) == header:
        return None
    joined = [f"{name} ({unit.strip(' ()[]')})" for name, unit in zip(header, row, strict=True)]

    def scales(name: str) -> set[float]:
        return {match.scale for match in roles.of(name).values()} - {1.0}

    return [new if scales(new) else old for old, new in zip(header, joined, strict=True)]


def _parse(text: str, line: int = 1) -> tuple[Any, str]:
    """The value, or else what is wrong. The exception is dropped: its text may hold a key."""
    try:
        return json.loads(text), ""
    except json.JSONDecodeError as error:
        return None, f"{error.msg} at line {line + error.lineno - 1}, column {error.colno}"
    except (ValueError, RecursionError):
        return None, "a number is too long or the nesting too deep"


def _is_object(line: str) -> bool:
    return line.startswith("{") and isinstance(_parse(line.rstrip(", \n"))[0], dict)


def _json_lines(lines: Iterable[str], skipped: Counter[str]) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        record, problem = _parse(line.rstrip(", \n"), number)
        if isinstance(record, dict):
            yield number, record
        elif line.count("{") > line.count("}"):  # The writer was killed in the middle of it.
            skipped[CUT_OFF] += 1
        elif problem and "{" in line:
            raise InputError(f"it is not valid JSON Lines ({problem}).")


def _document(text: str, roles: Roles) -> Iterator[Block]:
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
        return lists[(tables or list(lists))[0]]
    nested = [name for name, field in value.items() if isinstance(field, list | dict)]
    if roles.count(nested) > 1:
        return value
    if len(nested) == len(value) and not {"query", "response"} & value.keys():
        return list(value.values())
    return [value]


def _records(records: Iterable[tuple[int, Any]], roles: Roles, counted_in: str) -> Iterator[Block]:
    # A reply cache mixes in the replies of other endpoints.
    runs = (r for r in records if str(r[1].get("endpoint", "loss")).endswith("loss"))
    while batch := list(islice(runs, BLOCK)):
        places, rows = zip(*batch, strict=True)
        yield Block(dict(_flatten(rows, "", roles)), places, counted_in)


def _flatten(rows: Sequence[Any], prefix: str, roles: Roles) -> Iterator[tuple[str, Sequence[Any]]]:
    """Columns of nested records, under dotted names."""
    nested = {key for row in rows for key, cell in row.items() if isinstance(cell, dict)}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        name = f"{prefix}{key}"
        if is_secret(str(key)):
            continue
        if key not in nested:
            yield name, [row.get(key) for row in rows] if roles.of(name) else ()
        elif name.count(".") < 8:
            inner = [cell if isinstance(cell := row.get(key), dict) else {} for row in rows]
            yield from _flatten(inner, f"{name}.", roles)
