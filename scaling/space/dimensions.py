"""The values that one setting may take: a range of numbers, or a list of choices."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from scaling.errors import InputError, InvalidConfigError
from scaling.runs.record import Value
from scaling.runs.table import Array, Mask
from scaling.units import format_flops, parse_quantity

MAX_CHOICES = 1024
WIDE = 10.0
"""A positive range that spans this factor is searched in logarithms, unless it says otherwise."""


@dataclass(frozen=True)
class Range:
    """Any number from `low` to `high`, searched in logarithms if `log`."""

    low: float
    high: float
    log: bool = True
    integer: bool = False

    labelled = False

    def __post_init__(self) -> None:
        if not (_is_number(self.low) and _is_number(self.high) and self.low <= self.high):
            raise InputError(f"a range runs from low to high, not {self.low!r} to {self.high!r}")
        if self.log and self.low <= 0:
            raise InputError(f"a range with log = true must start above 0, not at {self.low:g}")
        if self.integer and (self.low % 1 or self.high % 1):
            raise InputError("a range of integers must have integers for its ends")

    @property
    def varies(self) -> bool:
        return self.low < self.high

    @cached_property
    def middle(self) -> float:
        low, high = self.low, self.high
        return self.rounded(math.sqrt(low * high) if self.log else (low + high) / 2)

    def snap(self, values: ArrayLike) -> Array:
        """The nearest allowed values. NaN becomes the middle."""
        column = np.clip(_filled(values, self.middle), self.low, self.high)
        return column.round() if self.integer else column

    def value(self, cell: Any) -> float:
        """The nearest allowed value to one cell, as a configuration holds it."""
        value = float(cell)
        value = float(self.middle if math.isnan(value) else min(max(value, self.low), self.high))
        return round(value) if self.integer else value

    def rounded(self, cell: Any) -> float:
        """The same, to three digits of the value or of the range's width, whichever is finer."""
        scale = min(abs(cell), self.high - self.low)
        value = round(float(cell), 2 - math.floor(math.log10(scale))) if scale > 0 else float(cell)
        value = float(min(max(value, self.low), self.high))
        return round(value) if self.integer else value

    def allows(self, values: ArrayLike) -> Mask:
        column = np.asarray(values, dtype=float)
        inside = (self.low <= column) & (column <= self.high)
        return inside & (column == column.round()) if self.integer else inside

    def check(self, name: str, value: Any) -> None:
        """Raise InvalidConfigError unless the value is allowed."""
        if not (_is_number(value) and self.low <= value <= self.high):
            raise InvalidConfigError(f"{name} must be in range {self}, got {value}")
        if self.integer and value % 1:
            raise InvalidConfigError(f"{name} must be a whole number, got {value}")

    def within(self, low: float, high: float) -> Range | None:
        """The part between two bounds, if there is any."""
        low, high = max(low, self.low), min(high, self.high)
        if self.integer and low <= high:
            low, high = math.ceil(low), math.floor(high)
        return replace(self, low=low, high=high) if low <= high else None

    def to_json(self) -> dict[str, Any]:
        """What `dimension` reads back."""
        return {"min": self.low, "max": self.high, "log": self.log, "integer": self.integer}

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"


@dataclass(frozen=True, init=False)
class Choices:
    """Numbers, kept in order of size; or labels or booleans, of which the first is the default.

    In a table's column, booleans are 0 and 1, and numbers among labels are text.
    """

    values: tuple[Any, ...]

    def __init__(self, values: Iterable[Value]) -> None:
        given = [v.item() if isinstance(v, np.generic) else v for v in values]
        if not given or not all(
            _is_number(v) or (isinstance(v, str | bool) and v != "") for v in given
        ):
            raise InputError("choices are one or more finite numbers, labels or booleans")
        distinct = dict.fromkeys(given)
        ordered = sorted(distinct) if all(map(_is_number, distinct)) else distinct
        object.__setattr__(self, "values", tuple(ordered))

    @cached_property
    def labelled(self) -> bool:
        """Whether its column holds text."""
        return any(isinstance(value, str) for value in self.values)

    @cached_property
    def column(self) -> NDArray[Any]:
        """The choices as a table holds them."""
        if self.labelled:
            return np.array([str(value) for value in self.values])
        return np.array(self.values, dtype=float)

    @property
    def low(self) -> float:
        return math.nan if self.labelled else float(self.column.min())

    @property
    def high(self) -> float:
        return math.nan if self.labelled else float(self.column.max())

    @property
    def log(self) -> bool:
        return self.low > 0

    @property
    def varies(self) -> bool:
        return len(self.values) > 1

    @cached_property
    def middle(self) -> Any:
        if not all(map(_is_number, self.values)):
            return self.values[0]
        centre = Range(self.low, self.high, self.log).middle
        return self.values[self.column.tolist().index(nearest(centre, self.column))]

    def snap(self, values: ArrayLike) -> NDArray[Any]:
        """The nearest choices. NaN, or a label that is not on the list, becomes the middle."""
        if not self.labelled:
            return nearest(_filled(values, self.middle), self.column)
        text = np.asarray(values).astype(str)
        return np.where(np.isin(text, self.column), text, self.column[0])

    def value(self, cell: Any) -> Any:
        """The nearest choice to one cell, as a configuration holds it."""
        if cell in self.values:
            return self.values[self.values.index(cell)]
        return self.values[self.column.tolist().index(self.snap(cell).item())]

    rounded = value

    def allows(self, values: ArrayLike) -> Mask:
        return np.isin(np.asarray(values).astype(str if self.labelled else float), self.column)

    def check(self, name: str, value: Any) -> None:
        """Raise InvalidConfigError unless the value is allowed."""
        if value in self._set:
            return
        if self._is_range:
            Range(self.low, self.high, False, True).check(name, value)
        shown = f"{value:g}" if _is_number(value) else value
        raise InvalidConfigError(f"{name} must be one of {self}, got {shown}")

    def within(self, low: float, high: float) -> Choices | None:
        """The choices between two bounds, if there are any."""
        kept = [value for value in self.values if low <= value <= high]
        return Choices(kept) if kept else None

    def to_json(self) -> list[Value]:
        """What `dimension` reads back."""
        return list(self.values)

    def __str__(self) -> str:
        if self._is_range:
            return f"[{self.low:g}, {self.high:g}]"
        cells = [format_flops(v) if _is_number(v) and v > 1e6 else str(v) for v in self.values]
        return ", ".join(cells if len(cells) <= 40 else [*cells[:6], "…", cells[-1]])

    @cached_property
    def _set(self) -> frozenset[Any]:
        return frozenset(self.values)

    @property
    def _is_range(self) -> bool:
        whole = all(type(value) is int for value in self.values)
        return whole and 2 < len(self.values) == self.high - self.low + 1


Dimension = Range | Choices


def dimension(spec: Any) -> Dimension:
    """A dimension as TOML or Python writes it.

    A list is choices, and one value is the only choice. `(low, high)` and `{min, max}` are ranges,
    the second with optional `log`, `integer` or `step`. Ends that are both written as integers,
    more than 1 apart, give integers.
    """
    if isinstance(spec, Range | Choices):
        return spec
    if isinstance(spec, tuple) and len(spec) == 2 and all(map(_is_number, spec)):
        spec = {"min": spec[0], "max": spec[1]}
    if isinstance(spec, Mapping):
        return _range(spec)
    choices = Choices(spec if isinstance(spec, list | tuple | range | np.ndarray) else [spec])
    if len(choices.values) > MAX_CHOICES:
        raise InputError(f"it must allow from 1 to {MAX_CHOICES} values")
    return choices


def nearest(values: ArrayLike, choices: ArrayLike) -> Array:
    """The nearest choice to each value: in ratio, if all choices are positive."""
    ordered = np.sort(np.asarray(choices, dtype=float))
    below, above = ordered[:-1], ordered[1:]
    edges = np.sqrt(below * above) if ordered[0] > 0 else (below + above) / 2
    return np.asarray(ordered[edges.searchsorted(np.asarray(values, dtype=float))])


def _range(spec: Mapping[str, Any]) -> Dimension:
    if not {"min", "max"} <= spec.keys() <= {"min", "max", "log", "integer", "step"}:
        raise InputError("write a range as { min = 0.01, max = 1.0, log = true }")
    if not all(isinstance(spec.get(key, True), bool) for key in ("log", "integer")):
        raise InputError("log and integer are true or false, without quotes")
    low, high, step = map(_amount, (spec["min"], spec["max"], spec.get("step")))
    linear = Range(low, high, log=False)
    if step is not None:
        if not (_is_number(step) and step > 0 and (high - low) / step < MAX_CHOICES):
            raise InputError(f"its step must be positive and allow at most {MAX_CHOICES} values")
        count = int((high - low) / step + 1e-9) + 1
        return Choices(round(low + step * index, 12) for index in range(count))
    whole = isinstance(low, int) and isinstance(high, int) and high - low > 1
    log = spec.get("log", low > 0 and high >= WIDE * low)
    return replace(linear, log=log, integer=spec.get("integer", whole))


def _amount(value: Any) -> Any:
    return parse_quantity(value) if isinstance(value, str) else value


def _is_number(value: Any) -> bool:
    real = isinstance(value, (float, int, np.number)) and not isinstance(value, bool)
    return real and abs(value) < 1e300


def _filled(values: ArrayLike, default: float) -> Array:
    column = np.asarray(values, dtype=float)
    return np.where(np.isnan(column), default, column)
