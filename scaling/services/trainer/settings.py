"""The trainer's TOML file."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StrictStr,
    ValidationError,
    model_validator,
)

from scaling.errors import InputError
from scaling.runs.record import FIELDS
from scaling.services.trainer.job import EXTRAS
from scaling.space import Space
from scaling.space.dimensions import MAX_CHOICES
from scaling.units import Interval, Unit, parse_quantity

MAX_BYTES = 1_000_000
ANY_HEADS = tuple(range(1, 257))
A_DAY = 86_400.0
PLACEHOLDER = re.compile(r"\{([\w.-]+)\}")
SHORT_NAMES = {"lr": "learning_rate", "batch": "batch_size"}
OWN_OPTIONS = {"output", "error", "wait", "wrap", "array", "requeue", "clusters", "test-only"}
"""Options of sbatch that would keep the study from following its job."""


def _amount(value: Any) -> float:
    return parse_quantity(str(value))


def _count(value: Any) -> int:
    if (number := _amount(value)) % 1:
        raise ValueError(f"{value} is not a whole number")
    return int(number)


def _choices(value: Any) -> tuple[int, ...]:
    """One number, a list, or { min, max, step }."""
    if isinstance(value, dict):
        if not {"min", "max"} <= value.keys() <= {"min", "max", "step"}:
            raise ValueError("write a range as { min = 64, max = 1024, step = 64 }")
        low, high, step = (_count(value.get(key, 1)) for key in ("min", "max", "step"))
        value = list(range(low, high + 1, step)[: MAX_CHOICES + 1])
    choices = tuple(sorted(set(map(_count, value if isinstance(value, list) else [value]))))
    if not 0 < len(choices) <= MAX_CHOICES:
        raise ValueError(f"it must allow from 1 to {MAX_CHOICES} values")
    return choices


def _bounds(value: Any) -> Interval:
    """One number, [low, high], or { min, max }."""
    if isinstance(value, dict) and value.keys() == {"min", "max"}:
        value = [value["min"], value["max"]]
    pair = value if isinstance(value, list | dict) else [value, value]
    if isinstance(pair, dict) or len(pair) != 2 or _amount(pair[0]) > _amount(pair[1]):
        raise ValueError("write it as [lowest, highest]")
    return _amount(pair[0]), _amount(pair[1])


def _words(value: Any) -> list[str]:
    if not isinstance(value, list) or not value or "\0" in "".join(map(str, value)):
        raise ValueError('write it as a list, such as ["python", "train.py"]; no shell reads it')
    if any(isinstance(word, list | dict | bool) for word in value):
        raise ValueError("each of its items must be a string")
    return list(map(str, value))


def _options(table: Any) -> dict[str, str | bool]:
    """sbatch's long options, under their own names."""
    if not isinstance(table, dict):
        raise ValueError("write it as a table, under a line [slurm]")
    options = {}
    for key, value in table.items():
        name = key.lstrip("-").replace("_", "-")
        if key in TrainerFile.model_fields:
            raise ValueError(f"{key} belongs above the line [slurm]")
        if name in OWN_OPTIONS:
            raise ValueError(f"{key} cannot be set, as the study must follow each job and its log")
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) or "\0" in f"{key}{item}" for item in items):
            raise ValueError(f"{key} must be a string, a number or true")
        options[name] = value if isinstance(value, bool) else ",".join(map(str, items))
    return options


Amount = Annotated[float, BeforeValidator(_amount)]
Count = Annotated[int, BeforeValidator(_count)]
Choices = Annotated[tuple[int, ...], BeforeValidator(_choices)]
Bounds = Annotated[Interval, BeforeValidator(_bounds)]


class SpaceTable(BaseModel):
    """Any other name is a setting of the user's own."""

    model_config = ConfigDict(extra="allow", frozen=True)

    d_model: Choices = ()
    num_layers: Choices = ()
    num_heads: Choices = ()
    head_dim: Count | None = None
    parameters: Bounds | None = None
    batch_size: Choices = ()
    learning_rate: Bounds | None = None
    tokens: Bounds = Space.tokens
    seq_len: Count = Space.seq_len
    vocab_size: Count | None = None
    max_seconds: Bounds = Space.max_seconds

    @model_validator(mode="before")
    @classmethod
    def _has_no_slips(cls, table: Any) -> Any:
        for name in table.keys() - cls.model_fields.keys() if isinstance(table, dict) else ():
            if name in TrainerFile.model_fields:
                raise ValueError(f"{name} belongs above the line [space]")
            if name in ("config", "json", "python"):
                raise ValueError(f"{name!r} already has a meaning, and cannot name an own setting")
            known = (*cls.model_fields, "parallel", "hang_seconds")
            if meant := SHORT_NAMES.get(name.lower()) or _misspelt(name, known):
                raise ValueError(f"{name!r} is not a setting (is {meant} meant?)")
        return table

    @model_validator(mode="after")
    def _has_one_kind_of_size(self) -> Self:
        shaped = self.d_model or self.num_layers or self.num_heads or self.head_dim
        if shaped and (self.parameters or not (self.d_model and self.num_layers)):
            raise ValueError("give either d_model and num_layers, or parameters")
        step = self.seq_len * max(self.batch_size, default=0)
        if step and self.tokens[1] // step * step < self.tokens[0]:
            raise ValueError("the range of tokens must hold a whole step of the largest batch")
        space = self.build("flops")
        if space.widths and not len(space.shapes[0]):
            raise ValueError("no d_model divides into the allowed heads")
        return self

    def build(self, unit: Unit) -> Space:
        return Space(
            unit=unit,
            widths=self.d_model,
            layers=self.num_layers,
            heads=self.num_heads or (ANY_HEADS if self.d_model else ()),
            head_dim=self.head_dim,
            parameters=self.parameters or Space.parameters,
            batch_sizes=self.batch_size,
            learning_rates=self.learning_rate,
            tokens=self.tokens,
            seq_len=self.seq_len,
            step_multiple=1 if self.batch_size else None,
            vocab_size=self.vocab_size,
            max_seconds=self.max_seconds,
            settings=self.model_extra or {},
        )


class SpaceFile(BaseModel):
    unit: Annotated[Unit, BeforeValidator(lambda unit: str(unit).strip().lower())] = "flops"
    space: SpaceTable


class TrainerFile(SpaceFile):
    model_config = ConfigDict(extra="forbid", frozen=True)

    command: Annotated[list[str], BeforeValidator(_words)]
    budget: Amount
    target: Amount
    parallel: Count = 1
    hang_seconds: Amount = A_DAY
    loss: StrictStr | None = None
    slurm: Annotated[dict[str, str | bool] | None, BeforeValidator(_options)] = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        table, own = self.space, self.space.model_extra or {}
        if not (table.parameters or table.d_model):
            raise ValueError("in space, give either d_model and num_layers, or parameters")
        offered = dict.fromkeys((*FIELDS, *own, *EXTRAS, "config", "json", "python"), True)
        offered |= dict.fromkeys(("d_model", "num_layers", "num_heads"), bool(table.d_model))
        offered |= dict.fromkeys(("batch_size", "steps"), bool(table.batch_size))
        offered |= {"learning_rate": bool(table.learning_rate), "max_seconds": self.unit != "flops"}
        words = " ".join(map(str, [*self.command, *(self.slurm or {}).values()]))
        for name in PLACEHOLDER.findall(words.replace("${", "")):
            if not offered.get(name, True):
                raise ValueError(f"the command uses {{{name}}}, which this space does not set")
            if name not in offered and (meant := _misspelt(name, own)):
                raise ValueError(f"the command uses {{{name}}} (is {{{meant}}} meant?)")
        return self


Model = TypeVar("Model", bound=BaseModel)


def read_trainer_file(path: Path) -> TrainerFile:
    return _validate(TrainerFile, _read(path), path)


def read_space(path: Path | str) -> Space:
    """The `[space]` of a TOML file, in the file's `unit`. Whatever else it holds is ignored."""
    return space_of(_read(Path(path)), path)


def space_of(values: Mapping[str, Any], source: Path | str) -> Space:
    """The same, from what a file holds. `source` names it in errors."""
    file = _validate(SpaceFile, values, source)
    return file.space.build(file.unit)


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"Cannot use {path}: a trainer's file is at most 1 MB.")
        return tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"Cannot use {path}: it is not valid TOML in UTF-8: {error}.") from None


def _validate(model: type[Model], values: Mapping[str, Any], source: Path | str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise InputError(f"Cannot use {source}: {_explain(error)}.") from None


def _misspelt(name: str, known: Iterable[str]) -> str | None:
    """The known name that this is a slip for. `patch_size` and `num_kv_heads` are no slips."""
    plain = re.sub(r"[-. ]", "_", name.lower())
    rivals = [k for k in known if k[0] == plain[:1] and k.count("_") >= plain.count("_")]
    return next(iter(difflib.get_close_matches(plain, rivals, 1, cutoff=0.85)), None)


def _explain(error: ValidationError) -> str:
    # A misspelt name is also a missing one, and the misspelling is the cause.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        homes = dict.fromkeys(TrainerFile.model_fields, "above")
        homes |= dict.fromkeys(SpaceTable.model_fields, "under")
        if (name := str(fault["loc"][-1])) in homes:
            return f"{name} belongs {homes[name]} the line [space]"
        near = difflib.get_close_matches(name.lower(), homes, 1)
        return f"{place!r} is not a setting" + (f" (is {near[0]} meant?)" if near else "")
    if fault["type"] == "missing":
        return f"{place} is missing"
    if fault["type"] == "model_type":
        return f"{place} must be a table, under a line [{place}]"
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return (f"in {place}, " if place else "") + message.rstrip(".")
