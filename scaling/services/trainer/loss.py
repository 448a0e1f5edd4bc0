"""Which number in a run's output is its loss. Where that is not plain, nothing is guessed."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from scaling.runs.record import Run

LAST_LINE = "last line"
"""As the key, it says that the loss is a bare number on the last line."""
NUMBER = (
    r"(?:(?:tensor|array|np\.float\d+)\()?"
    r"(?P<value>[-+]?(?>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)|null|none)(?!\w|,\d)"
)
THEN_NUMBER = rf"""(?P<quote>["']?)\s{{0,20}}(?:[:=]|is|was|of)?\s{{0,20}}["']?{NUMBER}"""
MENTION = re.compile(
    rf"(?<![\w./@-])(?P<name>[\w./@-]{{0,40}}?loss[\w./@-]{{0,40}}?)(?!\w){THEN_NUMBER}", re.I
)
BARE = re.compile(rf"(?:\[?\w{{1,12}}\]:|\d+:)?\s*{NUMBER}\)?", re.I)
"""Launchers put a rank before each line."""
STEP = re.compile(r"""(step|iter|iteration|epoch)["']?\s*[:=]?\s*(\d+)""", re.I)
HELD_OUT = re.compile(r"val|test|dev|held|final", re.I)
MOST_LINES, LONGEST_LINE = 200, 4000
SHORT = 0.9
"""A log that ends before this share of the run's steps does not hold its final loss."""
RISING_SHARE, FEWEST_PAIRS, FEWEST_RUNS = 0.9, 8, 5


@dataclass(frozen=True)
class Reading:
    loss: float | None = None
    rivals: tuple[str, ...] = ()
    """Lines that leave it unclear which number is meant."""
    interim: bool = False
    """It comes from a log of steps, and so may not be the last that was meant to be printed."""
    bare: bool = False


@dataclass(frozen=True)
class _Figure:
    line: int
    name: str
    """Empty for a bare number."""
    text: str
    keyed: bool
    """It is an entry of a JSON object or a Python dict."""

    @property
    def value(self) -> float:
        return math.nan if self.text.lower() in ("null", "none") else float(self.text)

    def repeats(self, other: _Figure) -> bool:
        """Whether the two may be one number, rounded differently."""
        a, b = self.value, other.value
        return abs(a - b) <= 0.0051 or not (math.isfinite(a) or math.isfinite(b))


def read_loss(lines: Sequence[str], key: str | None, steps: int | None = None) -> Reading:
    """The loss under `key`, or else the one number that can be meant."""
    if key and key != LAST_LINE:
        return _named(lines, key)
    figures = _figures(lines)
    bare = [f for f in figures if not f.name]
    closing = bare[-1] if bare and bare[-1].line == len(lines) - 1 else None
    if key:
        return Reading(closing.value if closing else None)
    keyed = [f for f in figures if f.keyed]
    plain = [f for f in keyed if f.name == "loss"]
    last = (plain or keyed)[-1] if keyed else closing
    if last is None:
        return Reading(rivals=_lines(lines, figures[-3:]) if len(figures) > len(bare) else ())
    others = [f for f in figures if f is not last and not f.repeats(last)]
    step = STEP.search(lines[last.line])
    if last is closing:  # It may as well be seconds, or a job's number.
        confirmed = len(figures) > 1 and figures[-2].name and figures[-2].repeats(last)
        rivals = [] if confirmed else [last] if last.text.isdigit() else others
    elif not math.isfinite(last.value) and last is figures[-1]:
        rivals = []
    elif not plain:
        rivals = [f for f in others if f.name != last.name or f.line >= last.line]
    else:
        alone = len(plain) == 1 and not step
        rivals = [
            f
            for f in others
            if (f.line > last.line and (f.name or not alone))
            or (f.line == last.line and f.name == "loss")
            or (HELD_OUT.search(f.name) and (step or f.line == last.line))
        ]
    logged = int(step[2]) if step and len(keyed) > 1 and step[1].lower() != "epoch" else math.inf
    if logged + 1 < SHORT * (steps or 0) and math.isfinite(last.value):
        rivals = rivals or [last]
    if rivals:
        return Reading(rivals=_lines(lines, [last, *rivals[-2:]]), interim=bool(step))
    return Reading(last.value, interim=bool(step), bare=last is closing)


def not_losses(runs: Sequence[Run]) -> str | None:
    """Why the numbers that these runs gave cannot be losses, if they cannot."""
    found = sorted((r.config.flops, r.config.tokens, r.loss) for r in runs if r.loss is not None)
    if len(found) < FEWEST_RUNS:
        return None
    (least, _, first), (most, _, last) = found[0], found[-1]
    if len({loss for _, _, loss in found}) == 1 and found[0] != found[-1]:
        return f"All {len(found)} runs gave a loss of {first:g}"
    # With more compute but fewer tokens, a true loss may well be higher.
    rises = [b[2] >= a[2] for a, b in combinations(found, 2) if b[0] > 2 * a[0] and b[1] >= a[1]]
    if len(rises) >= FEWEST_PAIRS and sum(rises) >= RISING_SHARE * len(rises):
        return (
            f"The losses rise with scale, from {first:g} at {least:.2g} FLOPs to {last:g} at "
            f"{most:.2g}"
        )
    return None


def _named(lines: Sequence[str], key: str) -> Reading:
    """A dot in the key may also step into a nested object."""
    name = r"""(?:\.|["']\s*:\s*\{[^{}]*?["'])""".join(map(re.escape, key.split(".")))
    pattern = re.compile(rf"(?<![\w./@-]){name}(?!\w){THEN_NUMBER}", re.I)
    found = [*pattern.finditer("\n".join(lines))]
    if not found:
        return Reading()
    return Reading(_Figure(0, key, found[-1]["value"], True).value)


def _figures(lines: Sequence[str]) -> list[_Figure]:
    """The numbers near the end that are called a loss, or stand alone, in order."""
    found: list[_Figure] = []
    for index in reversed(range(len(lines))):
        line = lines[index][-LONGEST_LINE:]
        if "loss" in line.lower():
            found += [
                _Figure(index, each["name"], each["value"], bool(each["quote"]))
                for each in reversed([*MENTION.finditer(line)])
                if "scale" not in each["name"]
            ]
        elif (bare := BARE.fullmatch(line)) and bare["value"].lower() != "none":
            found.append(_Figure(index, "", bare["value"], False))
        if len(found) >= MOST_LINES:
            break
    return found[::-1]


def _lines(lines: Sequence[str], figures: Sequence[_Figure]) -> tuple[str, ...]:
    return tuple(lines[index][-300:] for index in sorted({figure.line for figure in figures}))
