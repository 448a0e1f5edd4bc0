"""Delimited text and Markdown tables, with the titles, remarks and totals that people add."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from scaling.errors import InputError
from scaling.runs.blocks import BLOCK, Block, Skipped
from scaling.runs.cells import MISSING
from scaling.runs.roles import Roles, is_secret

DELIMITERS = ",;\t| "
_SUMMARY = r"[ \t]*(?:(?:grand )?totals?|sum|average|mean|median)[ \t]*:?[ \t]*"
SUMMARY = re.compile(_SUMMARY, re.IGNORECASE)
DATA = re.compile(r"\s*(?:[-+'~≈$]?[.,]?\d|\{['\"])")
"""The start of a number, or of a record in a cell."""
ODD_START = re.compile(rf"\n(?:#|{_SUMMARY}\n)", re.IGNORECASE)
NOT_DATA = re.compile(r"\n(?!-?\d)")
EMPHASIS = re.compile(r"(?<=\|) *(\*{1,3}|_{1,3}|[`$])([^|]+?)\1(?= |\||$)")
LATEX = re.compile(r"\s*\\(?:times|cdot)\s*10\^\{?([-+]?\d+)\}?")
FOOTNOTE = re.compile(r"(?<=[\dKMBT])(?:[*†‡]+|\[\^\w+\])(?= *(?:\||$))")


def delimited_blocks(
    head: list[str], rest: Iterable[str], roles: Roles, skipped: Skipped
) -> Iterator[Block]:
    """The rows under the header, which is looked for in `head`."""
    start, delimiter, header = find_header(head, roles)
    lines: Iterable[str] = chain(head[start + 1 :], rest)
    if delimiter == "|":
        lines = (_plain(line) if "|" in line else "\n" for line in lines)
    rows: list[list[str]] = []
    places: list[int] = []
    fresh, table = True, 0

    def block(columns: Sequence[Sequence[str]], places: Sequence[int]) -> Block:
        named = zip(header, columns or [()] * len(header), strict=True)
        return Block(
            {n: cells for n, cells in named if n and not is_secret(n)}, places, table=table
        )

    for batch, numbers in _batches(lines, delimiter, start + 1):
        if set(map(len, batch)) == {len(header)} and _all_runs(columns := _columns(batch)):
            fresh = False
            yield block(columns, numbers)
            continue
        for line, row in zip(numbers, batch, strict=True):
            if not any(map(DATA.match, row)):
                words = [cell.strip() for cell in row if cell.strip(" \t-:")]
                if roles.count(words) >= max(2, min(roles.count(header) / 2, 3)) and not fresh:
                    yield block(_columns(rows), places)  # Another table was appended.
                    table += set(_distinct(row)) != set(header)
                    header, rows, places = _distinct(row), [], []
                    continue
                if fresh and len(words) > 0 and (units := _with_units(header, row, roles)):
                    header = units
                    continue
                if len(words) < 2 or words[0][0] == "#" or _distinct(row) == header:
                    continue
            if re.match(r"#(?!\d)", row[0]) and not MISSING.fullmatch(row[0]):
                continue
            if SUMMARY.fullmatch(row[0]):
                skipped.setdefault("summary row", []).append(line)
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
        if rows:
            yield block(_columns(rows), places)
            rows, places = [], []
    yield block((), ())


def _batches(
    lines: Iterable[str], delimiter: str, above: int
) -> Iterator[tuple[list[list[str]], Sequence[int]]]:
    """Rows, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line, rows, problem = above + reader.line_num, list[list[str]](), None
        try:
            rows.extend(islice(reader, BLOCK))
        except csv.Error as error:
            problem = str(error)
        numbers: Sequence[int] = range(line + 1, line + len(rows) + 1)
        if above + reader.line_num != line + len(rows):
            numbers = [line := line + 1 + "".join(row).count("\n") for row in rows]
        if problem:
            last = numbers[-1] if rows else line
            raise InputError(f"the row after line {last} has a stray quote ({problem}).")
        if not rows:
            return
        yield rows, numbers


def _columns(rows: list[list[str]]) -> list[tuple[str, ...]]:
    return list(zip(*rows, strict=True))


def _all_runs(columns: list[tuple[str, ...]]) -> bool:
    """Whether no row needs a closer look: none is a remark or a total, and each has a number."""
    if not columns or ODD_START.search("\n".join(("", *columns[0], ""))):
        return False
    return not all(NOT_DATA.search("\n".join(("", *cells))) for cells in columns)


def _plain(line: str) -> str:
    """A line of a Markdown table without its marks of emphasis, code and footnotes."""
    line = FOOTNOTE.sub("", LATEX.sub(r"e\1", EMPHASIS.sub(r"\2", f"|{line}")[1:]))
    return line.replace("\\|", "¦").replace("\\_", "_")


def find_header(head: list[str], roles: Roles) -> tuple[int, str, list[str]]:
    """The line and delimiter that give the most known names, above the first row of numbers."""
    best, found = (-1, False), (0, ",", list[str]())
    for number, line in enumerate(head):
        line = re.sub(r"^# +(?=\w)", "", line[:100_000])  # As numpy.savetxt writes a header.
        for delimiter in DELIMITERS:
            text = _plain(line) if delimiter == "|" else line
            row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in row if not DATA.match(cell)]
            if best[1] and delimiter == found[1] and _is_run(row, best[0]):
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


def _is_run(row: list[str], known: int) -> bool:
    """Whether a row ends the search for a header that has this many known names."""
    data = [cell for cell in row if DATA.match(cell)]
    return any("{" in cell for cell in data) or (known > 1 and len(data) > 1)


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
