"""Files and folders: which container holds a table, told by its content."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from scaling.errors import InputError
from scaling.runs.blocks import BLOCK, MAX_BYTES, MAX_ROWS, Block, Skipped, check_bytes, check_rows
from scaling.runs.cells import to_texts
from scaling.runs.delimited import delimited_blocks, find_header
from scaling.runs.nested import document_blocks, is_object, line_blocks
from scaling.runs.roles import Roles, is_secret

HEAD = 100
"""The header is looked for in this many lines."""
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_32", "cp1252", "latin_1"]
TABLES = r"(?i)\.(?:[ct]sv|jsonl?|ndjson|parquet|xlsx?|ods)(?:\.gz)?$"
TEXTS = r"(?i)(?<!readme)\.(?:txt|md|dat|log)(?:\.gz)?$"


def files_in(folder: Path) -> list[Path]:
    """The tables in a folder, or failing that in the folders under it."""
    for pattern in "*", "*/*", "*/*/*":
        paths = [p for p in sorted(folder.glob(pattern)) if p.name[0] not in ".~" and p.is_file()]
        for endings in TABLES, TEXTS:
            if found := [path for path in paths if re.search(endings, path.name)]:
                return found
    raise InputError(f"{folder} holds no study and no tables.")


def file_blocks(path: Path, roles: Roles, skipped: Skipped) -> Iterator[Block]:
    """Read a workbook, Parquet, or text in any of its layouts. Any of them may be gzipped."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(path.open("rb"))
        if not file.seekable():  # A pipe.
            file = io.BytesIO(file.read(MAX_BYTES + 1))
        check_bytes(size := file.seek(0, io.SEEK_END))
        if _start(file, 2) == b"\x1f\x8b":
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
            try:
                check_bytes(size := file.seek(MAX_BYTES + 1))
            except (OSError, EOFError, zlib.error):
                raise InputError("it is a gzip file that is damaged or cut off.") from None
        magic = _start(file, 4)
        if magic == b"PAR1":
            yield from _parquet(file)
        elif magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            yield from _workbook(file, roles, skipped)
        else:
            text = stack.enter_context(io.TextIOWrapper(file, _encoding(file), errors="replace"))
            lines = 0
            if size > 2 * MAX_ROWS:  # Counting lines is ten times quicker than reading them.
                beyond = next(islice(filter(str.strip, text), MAX_ROWS + HEAD, None), None)
                lines = MAX_ROWS + 1 if beyond else 0
                text.seek(0)
            yield from _text(text, lines, ".json" in path.suffix.lower(), roles, skipped)


def _start(file: Any, count: int) -> bytes:
    file.seek(0)
    start: bytes = file.read(count)
    file.seek(0)
    return start


def _encoding(file: Any) -> str:
    sample = _start(file, 1 << 16)
    while len(sample) > 1 << 15 and sample[-1] > 127:  # Do not end inside a character.
        sample = sample[:-4]
    match = from_bytes(sample, cp_isolation=ENCODINGS, threshold=1).best()
    return match.encoding if match else "utf_8"


def _text(
    file: io.TextIOBase, lines: int, named_json: bool, roles: Roles, skipped: Skipped
) -> Iterator[Block]:
    head = [line.lstrip("\ufeff") for line in islice(file, HEAD)]
    if head and "\0" in head[0]:
        raise InputError("it is not a table; save it as CSV, JSON, Excel or Parquet.")
    head = ["\n" if line.startswith(("```", "//")) else line for line in head]
    first = next((line.strip() for line in head if line.strip()), "")
    objects = [line for line in head if line.strip()][:3]
    if first[:1] != "[" and len(objects) > 1 and any(map(is_object, objects)):
        check_rows(lines)
        yield from line_blocks(chain(head, file), skipped)
    elif named_json or re.match(r'\{|\[\s*(?:[\[\]{"]|$)', first):
        yield from document_blocks(("".join(head) + file.read()).rstrip("`\n "), roles)
    elif first:
        check_rows(lines)
        yield from delimited_blocks(head, file, roles, skipped)


def _workbook(file: Any, roles: Roles, skipped: Skipped) -> Iterator[Block]:
    """The worksheets that have a loss, or else the one with the most known columns."""
    from python_calamine import CalamineError, load_workbook

    sheets: dict[str, list[str]] = {}
    merges = False
    try:
        if _start(file, 2) == b"PK":
            with zipfile.ZipFile(file) as archive:
                check_bytes(sum(member.file_size for member in archive.infolist()))
                merges = "xl/workbook.xml" in archive.namelist()
            file.seek(0)
        book = load_workbook(file)
        for name in book.sheet_names:
            sheets[name] = _lines(book.get_sheet_by_name(name, load_merged_cells=merges), merges)
    except (CalamineError, zipfile.BadZipFile):
        raise InputError("it is an archive or a damaged workbook; save the table as CSV.") from None
    headers = {name: find_header(lines[:HEAD], roles)[2] for name, lines in sheets.items()}
    names = [
        name
        for name, header in headers.items()
        if roles.count(header) > 1 and any("loss" in roles.of(cell) for cell in header)
    ] or sorted(headers, key=lambda name: -roles.count(headers[name]))[:1]
    for number, name in enumerate(names):
        for block in delimited_blocks(sheets[name][:HEAD], sheets[name][HEAD:], roles, skipped):
            if len(names) > 1:
                columns = {"sheet": [name] * len(block.places), **block.columns}
                yield Block(columns, block.places, f"{name} row", block.table * len(names) + number)
            else:
                yield replace(block, counted_in="row")


def _lines(sheet: Any, merges: bool) -> list[str]:
    """A worksheet as CSV. A cell that is merged downwards counts in each of its rows."""
    check_rows(sheet.total_height - HEAD)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(to_texts, rows))
    return list(io.StringIO(text.getvalue()))


def _parquet(file: Any) -> Iterator[Block]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError("Parquet needs an extra: pip install 'scaling-lab[parquet]'.") from None
    try:
        facts = (table := parquet.ParquetFile(file)).metadata
        check_rows(facts.num_rows)
        check_bytes(sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups)))
        names = [n for n in table.schema_arrow.names if not (is_secret(n) or "__index_" in n)]
        first = 1
        for batch in table.iter_batches(BLOCK, columns=names):
            yield Block(batch.to_pydict(), range(first, first := first + len(batch)), "row")
    except ArrowException:
        raise InputError("it is a Parquet file that is damaged or cut off.") from None
