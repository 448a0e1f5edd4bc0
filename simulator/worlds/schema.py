"""What a user may write in a world file, or pass as keywords. Built-in worlds skip this module."""

import difflib
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from scaling.errors import InputError
from scaling.space import Space
from scaling.units import parse_quantity
from simulator.worlds.base import OFFERS
from simulator.worlds.machine import Machine
from simulator.worlds.parametric import Powers, Shape, Start, Tuning, field_names
from simulator.worlds.replies import Noise, Steps
from simulator.worlds.spec import WorldSpec

REQUIRED = ("E", "A", "B", "alpha", "beta")
OF_SURFACE = field_names(Powers, Shape, Tuning, Start)
CONSTANTS = OF_SURFACE + field_names(Noise, Steps, Machine)
SIGNED = {
    *("cross", "alpha_shift", "beta_shift", "rate_width", "rate_batch", "rate_tokens"),
    *("batch_tokens", "steps_width", "steps_width_squared", "steps_depth", "steps_batch"),
    "onset_width",
}
POSITIVE = {
    *("A", "B", "alpha", "beta", "coupling", "size_knee", "data_knee", "aspect", "rate", "cliff"),
    *("cliff_steps", "batch", "gamma", "plateau", "sharpness", "ceiling", "tail"),
    *("steps_knee", "matrix_seconds", "memory_bytes"),
}


def _rising(values: list[float]) -> list[float]:
    if values != sorted(values):
        raise ValueError("must be in rising order, as in [lowest, highest]")
    return values


Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Ends = Field(min_length=2, max_length=2), AfterValidator(_rising)


class WorldFile(BaseModel):
    """The type of each key. Any other key is a constant."""

    model_config = ConfigDict(strict=True, extra="allow", arbitrary_types_allowed=True)
    __pydantic_extra__: dict[str, Number] = Field(init=False)

    space: Any = None
    budget: Positive = 1
    target: Positive = 1
    seq_len: Positive = 1
    parameters: Annotated[list[Positive], *Ends] = []
    learning_rates: Annotated[list[Positive], *Ends] = []
    batch_sizes: Annotated[list[Positive], Field(min_length=1), AfterValidator(_rising)] = []
    constants: dict[str, Number] = {}
    ranges: dict[str, Annotated[list[Number], *Ends]] = {}
    variants: dict[str, Annotated[list[Number], Field(min_length=1)]] = {}


def checked(spec: WorldSpec, content: Mapping[str, Any]) -> WorldSpec:
    """The specification with the content laid over it, or an InputError that names the fault."""
    table, content = content.get("space"), _plain(content)
    if isinstance(table, Mapping):
        content["space"] = _own_space(table, content.pop("unit", "flops"))
    try:
        WorldFile.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part) for part in fault["loc"] if not isinstance(part, int))
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise InputError(f"{place} {message}, got {fault['input']!r:.60}") from None
    spec = spec.updated(content)
    _check_offer(spec)
    _check_constants(spec)
    return spec


def _own_space(table: Mapping[str, Any], unit: Any) -> Space:
    """As a trainer's file writes it. For an own setting, a tuple is a range."""
    from scaling.services.trainer.settings import SpaceTable, space_of

    table = {n: _plain(v) if n in SpaceTable.model_fields else v for n, v in table.items()}
    try:
        return space_of({"unit": unit, "space": table}, "it")
    except InputError as error:
        raise InputError(str(error).removeprefix("Cannot use it: ")) from None


def _plain(value: Any) -> Any:
    """With NumPy's values, tuples and quoted amounts such as "10B" as plain numbers and lists."""
    if isinstance(value, str):
        with suppress(InputError):
            return parse_quantity(value)
    if isinstance(value, Mapping):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _check_offer(spec: WorldSpec) -> None:
    if not isinstance(spec.space, Space) and spec.space not in tuple(OFFERS):
        raise InputError(f"space must be one of {', '.join(OFFERS)}, or a table of settings")
    if isinstance(spec.space, Space) and (spec.space.pool or spec.space.finals):
        raise InputError("its space is a list of runs, which only replay:FILE can sell")
    if spec.space != "open" and (keys := sorted(spec.terms.keys() - {"budget", "target"})):
        raise InputError(f'{keys[0]} can be set only with space = "open"')


def _check_constants(spec: WorldSpec) -> None:
    stated = {name: [value] for name, value in spec.constants.items()}
    for name, values in *stated.items(), *spec.ranges.items(), *spec.variants.items():
        if name not in CONSTANTS:
            like = difflib.get_close_matches(name, [*CONSTANTS, *WorldFile.model_fields], 1)
            raise InputError(
                f"{name!r} is not a constant of a world, such as {', '.join(like or REQUIRED)}"
            )
        if name in OF_SURFACE and not spec.parametric:
            raise InputError(f"{name} cannot be set, as this world's loss has another form")
        if name in POSITIVE and min(values) <= 0:
            raise InputError(f"{name} must be above 0, got {min(values)}")
        if name not in SIGNED and min(values) < 0:
            raise InputError(f"{name} must not be negative, got {min(values)}")
    known = stated.keys() | (() if spec.variants else spec.ranges.keys())
    if spec.form is None and (missing := [name for name in REQUIRED if name not in known]):
        raise InputError(f"it lacks {', '.join(missing)}")
    if spec.constants.get("plateau", math.inf) <= spec.constants.get("E", 0):
        raise InputError("plateau must lie above E")
    if len({len(values) for values in spec.variants.values()}) > 1:
        raise InputError("the variants must be lists of one length")
