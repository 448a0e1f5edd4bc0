"""The field's two formulas, and numbers written the way the field writes them."""

from __future__ import annotations

import math
import re
import unicodedata
from functools import cache
from typing import TYPE_CHECKING, Literal, TypeVar

from scaling.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Number = TypeVar("Number", float, "NDArray[np.float64]")
Unit = Literal["flops", "seconds"]
Interval = tuple[float, float]

LEVEL = 0.9
"""The probability that every reported interval is meant to hold."""
Z = 1.6448536269514722
"""Half the width of such an interval, in standard deviations of a normal distribution."""
MAD_TO_SD = 1.4826
"""A normal distribution's standard deviation over its median absolute deviation."""

FLOPS_PER_PARAMETER_TOKEN = 6.0
"""C = 6ND. A float, because 6ND overflows int64 just below 1e19."""

MAGNITUDES = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12, "mn": 1e6, "bn": 1e9}
MAGNITUDES |= {"thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_GROUP_MARKS = str.maketrans("", "", ",._ '’")


def training_flops(parameters: Number, tokens: Number | float) -> Number:
    """C = 6ND."""
    return FLOPS_PER_PARAMETER_TOKEN * parameters * tokens


def tokens_for(flops: Number | float, parameters: Number) -> Number:
    """D = C / 6N. With tokens in place of parameters, it gives N."""
    return flops / (FLOPS_PER_PARAMETER_TOKEN * parameters)


def transformer_parameters(d_model: Number, num_layers: Number) -> Number:
    """Non-embedding parameters, N = 12 × layers × d²."""
    return 12.0 * num_layers * d_model * d_model


def transformer_width(parameters: Number, aspect: Number) -> Number:
    """The width of the model of a given size and width/depth."""
    width: Number = (parameters * aspect / 12.0) ** (1 / 3)
    return width


@cache
def _number(mark: str) -> re.Pattern[str]:
    group = f"[{',' if mark == '.' else '.'}_ '’]"
    return re.compile(
        rf"['~≈]? ?([+-]?(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}))"
        rf"(?:[{mark}](\d*))?"
        rf"(?:(?:e| ?[x×*·] ?10(?:\^|\*\*)?)([+-]?\d+))? ?({'|'.join(MAGNITUDES)})?"
        r"(?: ?(?:tokens|params|parameters|flops?|nats))?(?: ?(?:±|\+/?-) ?[\d.,]+)?"
    )


def parse_number(text: str, mark: str = ".", scale: float = 1.0) -> float | None:
    """A number as people type it: `70B`, `1,250,000`, `6×10^18`, or `3,25` with that decimal mark.

    `scale` applies unless the number has a suffix of its own.
    """
    if not text.isascii():
        text = re.sub(r"(?<=10)(?=[⁰¹²³⁴-⁹⁻])", "^", text)
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    text = text.strip().lower()
    match = _number(mark).fullmatch(f"1e{text[3:]}" if text.startswith("10^") else text)
    if match is None:
        return None
    whole, fraction, exponent, suffix = match.groups("")
    if not whole.isdigit():
        whole = whole.translate(_GROUP_MARKS)
    try:
        return float(f"{whole}.{fraction}e{exponent or 0}") * MAGNITUDES.get(suffix, scale)
    except ValueError:
        return None


def parse_quantity(text: str) -> float:
    """Read a positive number such as `2e18`, `70B` or `1.2M`."""
    value = parse_number(text)
    # `1,250B` could be 1.25B.
    if value is None or not 0 < value < math.inf or re.fullmatch(r"\s*\d+,\d+ ?[a-zA-Z].*", text):
        raise InputError(f"{text!r} is not a positive number such as 2e18 or 70B.")
    return value


def format_count(value: float) -> str:
    """Parameters or tokens to three digits: `70B`, `1.25M`."""
    value = float(f"{value:.3g}")
    for suffix in "tbmk":
        if MAGNITUDES[suffix] <= value < 1e15:
            return f"{value / MAGNITUDES[suffix]:.3g}{suffix.upper()}"
    return format_flops(value)


def format_flops(value: float) -> str:
    """A number to three digits with a bare exponent: `1e19`, `2.5e17`."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.3g}")


def format_setting(value: float | str | bool) -> str:
    """A setting as TOML would write it: `0.00125`, `512`, `true`, `gelu`."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def format_cost(value: float, unit: Unit) -> str:
    """An amount of budget with its unit: `2e18 FLOPs`, `43,200 s`."""
    return f"{format_flops(value)} FLOPs" if unit == "flops" else f"{value:,.0f} s"
