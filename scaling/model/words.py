"""What was read and fitted, in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scaling.model.held_out import HeldOut
    from scaling.runs.table import Runs


def describe_set_aside(runs: Runs) -> str:
    """A clause to follow a count of runs; empty if none was set aside."""
    parts = ", ".join(f"{count:,} {reason}" for reason, count in runs.set_aside.items())
    return f" (set aside: {parts})" if parts else ""


def describe_reading(runs: Runs) -> list[str]:
    """The column behind each role, and where the rows that were set aside are."""
    parts = [role if role == how else f"{role} = {how}" for role, how in runs.read.items()]
    aside = [f"{reason} at {place}" for reason, place in runs.set_aside_at.items()]
    lines = {"Read": parts, "Set aside": aside}
    return [f"{lead}: {'; '.join(items)}." for lead, items in lines.items() if items]


def describe_held_out(score: HeldOut | None) -> list[str]:
    if score is None:
        return []
    r2 = "" if score.r2 is None else f", R² {score.r2:.3f}"
    return [
        f"Held out {score.runs:,} run{'s' * (score.runs > 1)}: mean error {score.error:.2%}{r2}, "
        f"and {score.coverage:.0%} inside their intervals."
    ]


def reading_json(runs: Runs, warnings: Iterable[str]) -> dict[str, Any]:
    """The keys that every command that reads a table prints."""
    return {
        "read": dict(runs.read),
        "set_aside": dict(runs.set_aside),
        "set_aside_at": dict(runs.set_aside_at),
        "warnings": list(warnings),
    }
