"""The trainer's TOML file."""

from __future__ import annotations

import difflib
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from scaling.errors import InputError
from scaling.space import Space
from scaling.units import Interval, Unit, parse_quantity

MAX_BYTES = 1_000_000
MAX_CHOICES = 1024
"""For each setting: the planner weighs every pairing of a width with a depth."""
ANY_HEADS = tuple(range(1, 257))
A_DAY = 86_400.0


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


Amount = Annotated[float, BeforeValidator(_amount)]
Count = Annotated[int, BeforeValidator(_count)]
Choices = Annotated[tuple[int, ...], BeforeValidator(_choices)]
Bounds = Annotated[Interval, BeforeValidator(_bounds)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class SpaceTable(_Table):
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

    @model_validator(mode="after")
    def _has_one_kind_of_size(self) -> Self:
        shaped = self.d_model or self.num_layers or self.num_heads or self.head_dim
        if shaped if self.parameters else not (self.d_model and self.num_layers):
            raise ValueError("give either d_model and num_layers, or parameters")
        step = self.seq_len * max(self.batch_size, default=0)
        if step and self.tokens[1] // step * step < self.tokens[0]:
            raise ValueError("the range of tokens must hold a whole step of the largest batch")
        return self


class TrainerFile(_Table):
    command: Annotated[list[str], BeforeValidator(_words)]
    budget: Amount
    target: Amount
    unit: Annotated[Unit, BeforeValidator(lambda unit: str(unit).strip().lower())] = "flops"
    parallel: Count = 1
    hang_seconds: Amount = A_DAY
    space: SpaceTable

    def build_space(self) -> Space:
        table = self.space
        heads = table.num_heads or (ANY_HEADS if table.d_model else ())
        return Space(
            unit=self.unit,
            widths=table.d_model,
            layers=table.num_layers,
            heads=heads,
            head_dim=table.head_dim,
            parameters=table.parameters or Space.parameters,
            batch_sizes=table.batch_size,
            learning_rates=table.learning_rate,
            tokens=table.tokens,
            seq_len=table.seq_len,
            step_multiple=1 if table.batch_size else None,
            vocab_size=table.vocab_size,
            max_seconds=table.max_seconds,
        )

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        space = self.build_space()
        if space.widths and not len(space.shapes[0]):
            raise ValueError("no d_model divides into the allowed heads")
        used = {name for word in self.command for name in re.findall(r"\{(\w+)\}", word)}
        offered = {
            "d_model": space.widths,
            "num_layers": space.widths,
            "num_heads": space.widths,
            "batch_size": space.batch_sizes,
            "steps": space.batch_sizes,
            "learning_rate": space.learning_rates,
            "max_seconds": self.unit == "seconds",
        }
        if absent := sorted(name for name in used if not offered.get(name, True)):
            raise ValueError(f"the command uses {{{absent[0]}}}, which this space does not set")
        return self


def read_trainer_file(path: Path) -> TrainerFile:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"Cannot use {path}: a trainer's file is at most 1 MB.")
        values = tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
        return TrainerFile.model_validate(values)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"Cannot use {path}: it is not valid TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        raise InputError(f"Cannot use {path}: {_explain(error)}.") from None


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
