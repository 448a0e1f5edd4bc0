"""What makes a trainer the same trainer, so that the runs of two are never mixed."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from scaling.errors import LedgerError
from scaling.space import Space

Marks = dict[str, str]
"""Each thing by which a trainer is known, under the words that name it, with its value or hash."""

RECORD = "command.json"
NAME, SURE = "its first name", "a whole run has left its files as they were"
PATH, PLACE, COMMAND, KEY = "its path", "its place", "its command", "the key of its loss"
SCRIPT, DATA = "the script ", "the file "
SCRIPTS = (".py", ".sh", ".bash", ".sbatch", ".slurm", ".jl", ".r", ".yaml", ".yml", ".gin")
"""No run writes these. Any other file that a command names may be its output."""
SAMPLE_BYTES = 1 << 22
"""A data set is known by its size and this much of each end."""
WORD = re.compile(r"[\w./+~@-]+")
IMPORT = re.compile(
    r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|[\w., \t]+)", re.MULTILINE
)


def identity_of(name: str, space: Space) -> str:
    """Budgets, ranges and parallelism are left out: changing them leaves runs comparable."""
    return hashlib.sha256(repr((name, space.unit, space.seq_len)).encode()).hexdigest()


def read_marks(runs: Path) -> Marks:
    """The marks of the trainer whose runs are in a folder, if any are known."""
    try:
        marks = json.loads((runs / RECORD).read_bytes())
        # Studies of ledger format 1 kept only the command.
        return {COMMAND: json.dumps(marks), KEY: ""} if isinstance(marks, list) else dict(marks)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError):
        raise LedgerError(
            f"{runs / RECORD} is damaged; delete it if the trainer has not changed."
        ) from None


def differences(old: Marks, new: Marks) -> list[str]:
    """What has changed. A file that has appeared since is output, or shows in another mark."""
    changed = [
        name for name in old if name not in (NAME, PLACE, SURE) and old[name] != new.get(name)
    ]
    moved_together = PLACE in old and old[PLACE] == new.get(PLACE)
    return [name for name in changed if not (name == PATH and moved_together)]


def file_marks(command: Sequence[str], toml: Path) -> Marks:
    """The files that a command names, and the local code that those run or import."""
    marks: Marks = {}
    home, seen = toml.parent, {toml}
    waiting = [path for word in command for path in _named(word, home)]
    while waiting:
        if (path := Path(os.path.normpath(waiting.pop()))) in seen:
            continue
        seen.add(path)
        with suppress(OSError, ValueError):
            if path.is_file():
                stat = path.stat()
                kind, digest, more = _read(path, home, stat.st_size, stat.st_ctime_ns)
                name = path.relative_to(home) if path.is_relative_to(home) else path
                marks[f"{kind}{name}"] = digest
                waiting += more
    return marks


def _named(text: str, home: Path) -> Iterator[Path]:
    """Every file that some text may mean: as a whole, after `=`, word by word, or as a module."""
    for word in {text[:4096], text.partition("=")[2][:4096], *WORD.findall(text)}:
        yield home / word
        if re.fullmatch(r"\w+(\.\w+)*", word):
            yield from _modules(word, home, "__main__")


def _modules(name: str, home: Path, entry: str = "__init__") -> Iterator[Path]:
    path = home.joinpath(*name.split("."))
    yield from (Path(f"{path}.py"), path / f"{entry}.py")


@functools.lru_cache(maxsize=1024)
def _read(path: Path, home: Path, size: int, changed: int) -> tuple[str, str, list[Path]]:
    """A file's kind, its hash, and the files that it may bring in."""
    with path.open("rb") as file:
        content = file.read(SAMPLE_BYTES)
        file.seek(max(size - SAMPLE_BYTES, file.tell()))
        content += file.read()
    digest = _digest(size, hashlib.sha256(content).digest())
    if path.suffix.lower() not in SCRIPTS and not content.startswith(b"#!"):
        return DATA, digest, []
    text = content.decode(errors="replace")
    if path.suffix != ".py" and not re.match("#!.*python", text):
        return SCRIPT, digest, [each for each in _named(text, home) if each.suffix in SCRIPTS]
    names = [
        name
        for module, members in IMPORT.findall(text)
        for name in (module, *(f"{module}.{member}" for member in WORD.findall(members)))
    ]
    roots = {path.parent, home}
    return SCRIPT, digest, [each for n in names for root in roots for each in _modules(n, root)]


def function_marks(function: Callable[..., Any], name: str) -> Marks:
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    return {
        "the function's name": name,
        "the function's module": str(getattr(inner, "__module__", "")),
        "the function's code": _digest(_describe(function, set())),
    }


def _describe(value: Any, seen: set[int]) -> Any:
    """Code and constants, wherever they are written. What may change as it runs is left out."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, tuple | frozenset):
        items = [repr(_describe(item, seen)) for item in value]
        return items if isinstance(value, tuple) else sorted(items)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _describe(value.co_consts, seen)
    if isinstance(value, Enum):
        return value.name
    if is_dataclass(value) and isinstance(value, Hashable) and not isinstance(value, type):
        return _describe(tuple(getattr(value, each.name) for each in fields(value)), seen)
    if not callable(value) or id(value) in seen:
        return "..."
    seen.add(id(value))
    if isinstance(value, type):
        return _describe((value.__qualname__, *_methods(value)), seen)
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, *sorted(value.keywords.items())), seen)
    if isinstance(value, FunctionType):
        return _describe((value.__code__, value.__defaults__, *_surroundings(value)), seen)
    owner = getattr(value, "__self__", value)
    method = getattr(value, "__func__", getattr(value, "__wrapped__", type(value).__call__))
    if not isinstance(method, FunctionType):
        return getattr(value, "__name__", type(value).__name__)
    methods = [each for each in (method, *_methods(type(owner))) if each.__name__ != "__init__"]
    varying = {name for each in methods for name in _names(each.__code__, "STORE_ATTR")}
    fixed = [item for item in getattr(owner, "__dict__", {}).items() if item[0] not in varying]
    return _describe((*methods, *fixed), seen)


def _methods(kind: type) -> list[FunctionType]:
    return [each for each in vars(kind).values() if isinstance(each, FunctionType)]


def _surroundings(function: FunctionType) -> Iterator[Any]:
    """What a function has closed over, and the helpers and literals of its module that it uses."""
    code = function.__code__
    yield from sorted((function.__kwdefaults__ or {}).items())
    varying = set(_names(code, "STORE_DEREF", "STORE_GLOBAL"))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell may be empty.
            yield None if name in varying else cell.cell_contents
    source = ""
    with suppress(OSError, TypeError):
        source = "".join(inspect.findsource(code)[0])
    for name in dict.fromkeys(_names(code, "LOAD_GLOBAL")):
        value = function.__globals__.get(name)
        if getattr(value, "__module__", None) == function.__module__:
            yield value
        else:  # As written, and not as it stands: the program may have changed it.
            yield tuple(re.findall(rf"^{name}\b[^=\n]*=(.*)", source, re.MULTILINE))


def _names(code: CodeType, *operations: str) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant, *operations)


def _digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
