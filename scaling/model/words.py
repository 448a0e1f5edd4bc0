"""What was read and fitted, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from scaling.runs.table import Runs


def describe_set_aside(runs: Runs) -> str:
    """A clause to follow a count of runs; empty if none was set aside."""
    parts = ", ".join(f"{count:,} {reason}" for reason, count in runs.set_aside.items())
    return f" (set aside: {parts})" if parts else ""


def describe_units(runs: Runs) -> list[str]:
    """A warning, if the sizes look like millions or billions written without their unit."""
    if min(runs.parameters.max(), runs.tokens.max()) >= 20_000:
        return []
    return [
        f"The largest run has {runs.parameters.max():g} parameters and {runs.tokens.max():g} "
        "tokens. If that means millions or billions, say so in the header, as in 'params (M)'."
    ]
