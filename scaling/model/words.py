"""What was read and fitted, in words."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from scaling.units import format_count

if TYPE_CHECKING:
    from scaling.model.held_out import HeldOut
    from scaling.model.optimiser import Optimum
    from scaling.model.question import Question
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


def describe_asked(question: Question, best: Optimum) -> list[str]:
    """The constraints and the cost behind an optimum, and what came of them."""
    lines = question.describe()
    if best.cost_interval:
        low, high = map(question.format, best.cost_interval)
        lines.append(
            f"{question.heading} to reach that loss: {question.format(best.cost)} "
            f"({low} to {high})."
        )
    elif question.unit != "flops":
        lines.append(f"{question.heading} for this run: {question.format(best.cost)}.")
    return lines + ([describe_free(vars(best.free), question, best.cost)] if best.free else [])


def describe_free(free: Mapping[str, Any], question: Question, cost: float) -> str:
    """What the constraints cost, from the fields of a `Free`."""
    at = f"For {question.format(cost)} {question.heading.replace('Money', 'in money')},"
    if free["waste"] < 5e-4:
        return f"{at} the constraints cost nothing."
    return (
        f"{at} the constraints add {free['loss_increase']:.4f} to the loss "
        + "({:.4f} to {:.4f}), ".format(*free["loss_increase_interval"])
        + f"which is {free['waste']:.1%} of the budget "
        + "({:.1%} to {:.1%}). ".format(*free["waste_interval"])
        + f"Without them, {format_count(free['parameters'])} parameters on "
        f"{format_count(free['tokens'])} tokens reach {free['loss']:.4f}."
    )


def describe_score(score: dict[str, Any] | None) -> list[str]:
    """From what `ScoreFit.to_json` gives."""
    if not score:
        return []
    text = "{name!r} goes from about {chance:.3g} to {ceiling:.3g}, fitted to {runs:,} runs."
    record = (
        " On {runs:,} held out, it missed by {error:.3g}, with {coverage:.0%} in their intervals."
    )
    return [text.format(**score) + (record.format(**own) if (own := score["held_out"]) else "")]


def reading_json(runs: Runs, warnings: Iterable[str]) -> dict[str, Any]:
    """The keys that every command that reads a table prints."""
    return {
        "read": dict(runs.read),
        "set_aside": dict(runs.set_aside),
        "set_aside_at": dict(runs.set_aside_at),
        "warnings": list(warnings),
    }
