"""Bounds and fixed values on one dimension."""

import math
from collections.abc import Mapping
from typing import Any

from scaling.errors import InputError
from scaling.space.dimensions import Choices, Dimension, Range


def narrow(
    name: str,
    allowed: Dimension | None,
    highest: Mapping[str, float],
    lowest: Mapping[str, float],
    fixed: Mapping[str, Any],
    widen: bool,
) -> Dimension:
    """What is left of one dimension. With `widen`, a demand beyond it is met, not refused."""
    bounded = name in lowest or name in highest
    try:
        low, high = float(lowest.get(name, -math.inf)), float(highest.get(name, math.inf))
    except (TypeError, ValueError):
        raise InputError(f"A bound on {name} must be a number.") from None
    if not low <= high:
        raise InputError(f"{name} cannot be at least {low:g} and at most {high:g}.")
    if name in fixed:
        value = fixed[name]
        if isinstance(allowed, Choices) and isinstance(value, str):
            # A command line gives text, whatever the choices are.
            spelled = {str(choice).lower(): choice for choice in allowed.values}
            value = value if value in allowed.values else spelled.get(value.lower(), value)
        if allowed and (not widen or allowed.labelled or isinstance(value, str)):
            allowed.check(name, value)
        if bounded and (isinstance(value, str) or not low <= value <= high):
            raise InputError(f"{name} is set to {value}, outside the bounds given for it.")
        return Choices([allowed.value(value) if allowed and allowed.allows(value) else value])
    assert allowed is not None
    if allowed.labelled:
        raise InputError(f"{name} is one of {allowed}, so it can be set but not bounded.")
    if left := allowed.within(low, high):
        return left
    if widen and math.isfinite(edge := low if low > allowed.high else high):
        return Range(edge, edge, log=False)
    asked = [f"at least {low:g}"] * (name in lowest) + [f"at most {high:g}"] * (name in highest)
    raise InputError(f"{name} cannot be {' and '.join(asked)}: the space allows {allowed}.")
