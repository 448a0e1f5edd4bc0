"""The commands that make a report again."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from scaling.report.document import Block, Text
from scaling.services.open import is_trainer
from scaling.study.ledger import find_study
from scaling.study.result import Result
from scaling.units import format_flops

_SETTINGS = "budget", "seed", "strategy", "target"
_FLAGS = {"columns": "column", "inputs": "input", "pins": "pin", "bounds": "bound"}


def reproduction(
    files: Sequence[Path], asked: Mapping[str, Any], study: Result | None
) -> list[Block]:
    """No command is given for what only Python can ask, such as a data frame or a function."""
    commands, made = [], f"Made with scaling-lab {version('scaling-lab')}"
    if study and study.terms and study.source and (record := find_study(study.source)):
        service, state = study.terms.name, study.state
        given = {"service": Path(service) if is_trainer(service) else service}
        given |= {name: getattr(record.settings, name) for name in _SETTINGS}
        if asked:
            given["study"] = study.source.resolve()
        if not service.startswith("python:"):
            commands.append(["run", *_flags({n: v for n, v in given.items() if v is not None})])
        if not all(run.round for run in state.runs) or any(
            each.strategy != record.settings.strategy for each in study.rounds
        ):
            made = f"Some runs were bought by other means, so this needs the same study. {made}"
    if files and (asked or not commands):
        try:
            commands.append(["report", *(path.resolve().name for path in files), *_flags(asked)])
        except TypeError:
            commands = []
    lines = [Text(shlex.join(["scaling", *words]), "code") for words in commands]
    return [*lines, Text(f"{made}{'' if commands else ', from Python'}.")]


def flag(name: str) -> str:
    """The option that stands for a keyword."""
    return "--" + _FLAGS.get(name, name).replace("_", "-")


def _flags(asked: Mapping[str, Any]) -> Iterator[str]:
    for name, value in asked.items():
        values = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, Mapping):
            values = [f"{key}={_word(each)}" for key, each in value.items()]
        for each in values:
            word = _word(each).replace("_", "-") if name == "unit" else _word(each)
            yield from (flag(name), word)


def _word(value: Any) -> str:
    if isinstance(value, tuple):
        return ":".join("" if end is None else _word(end) for end in value)
    if isinstance(value, float):
        short = format_flops(value) if value > 1e6 else f"{value:g}"
        return short if float(short) == value else repr(float(value))
    if isinstance(value, str | int | Path):
        return value.name if isinstance(value, Path) else str(value)
    raise TypeError(value)
