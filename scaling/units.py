"""The field's two formulas, and numbers written the way the field writes them."""

from __future__ import annotations

import math
import re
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

FLOPS_PER_PARAMETER_TOKEN = 6.0
"""C = 6ND. A float, because 6ND overflows int64 just below 1e19."""

SUFFIXES = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9, "t": 1e12}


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


def parse_quantity(text: str) -> float:
    """Read a positive number such as `2e18`, `70B` or `1.2M`."""
    match = re.fullmatch(r"(.*?)\s*([kmbgt]?)", re.sub(r"^10\^", "1e", text.strip().lower()))
    try:
        value = float(match[1]) * SUFFIXES.get(match[2], 1.0) if match else math.nan
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(f"{text!r} is not a positive number such as 2e18 or 70B.")
    return value


def format_count(value: float) -> str:
    """Parameters or tokens to three digits: `70B`, `1.25M`."""
    value = float(f"{value:.3g}")
    for suffix in "tbmk":
        if SUFFIXES[suffix] <= value < 1e15:
            return f"{value / SUFFIXES[suffix]:.3g}{suffix.upper()}"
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
