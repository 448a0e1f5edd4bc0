"""Whether each run finished, and whether it is held out, from the words in its row."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from scaling.runs.places import listed
from scaling.runs.roles import words
from scaling.runs.sheet import Column, Sheet
from scaling.runs.table import Array, Mask, as_labels, distinct

UNFINISHED = "unfinished"
FINISHED = (
    r"(?:(?:run|job|training) )?(?:finish(?:ed)?|completed?|cd|done|ok(?:ay)?|success(?:ful)?|"
    r"succeeded|converged|pass(?:ed)?|final|good|valid|true|yes|✓|✔|✅)(?: ok| successfully)?"
)
STATES = {
    UNFINISHED: r"queued|running|pending|submitted|in progress|todo|sched|waiting|planned|pd$|r$",
    "timeout": r"time ?out|timed out",
    "diverged": r"diverg|nan",
    "crashed": r"crash|oom|out of memory",
    "failed": r"fail|error|kill|cancel|abort|preempt|false|no$",
}
"""States that leave no final loss. Any other is counted under its own name."""
_STOPPED = r"fail|interrupt|incomplete|stop|partial|suspend|requeue|deadline|prune|paus|^(?:not|un)"
_TRUE, _FALSE = r"1|true|yes|y|x|✓|✔|✅", r"0|false|no|n"
MOST_STATES = 8


def unfinished(sheet: Sheet) -> dict[str, Mask]:
    """The rows whose state is not one of finishing, by reason."""
    faults: dict[str, Mask] = {}
    for column in sheet.named("status"):
        if not column.is_label and len(distinct(column.numbers)) > MOST_STATES:
            continue  # It measures something, as a rate of `success` does.
        labels = as_labels(column.values())
        reasons = _reasons(column, set(labels.tolist()) - {""}, sheet.warnings.append)
        sheet.used.setdefault("status", []).append(column)
        sheet.read["status"] = ", ".join(c.name for c in sheet.used["status"])
        for reason in sorted(set(reasons.values())):
            rows = np.isin(labels, [label for label in reasons if reasons[label] == reason])
            faults[reason] = faults.get(reason, False) | rows
    return faults


def _reasons(column: Column, labels: set[str], warn: Callable[[str], None]) -> dict[str, str]:
    texts = {label: words(label) or label.strip("\ufe0f") for label in sorted(labels)}
    name = words(column.name)
    if re.search(r"code$|^exit status$", name) and any(t[:1].isdigit() for t in texts.values()):
        return {label: "failed" for label, text in texts.items() if text.strip("0 ")}
    if flag := re.search(r"(diverged|failed|crashed)$", name):
        return {label: flag[1] for label, text in texts.items() if re.fullmatch(_TRUE, text)}
    if column.matches["status"].rank[0] == 1:  # `finished` may also hold a date.
        return {label: "failed" for label, text in texts.items() if re.fullmatch(_FALSE, text)}
    others = {label: text for label, text in texts.items() if not re.fullmatch(FINISHED, text)}
    reasons, unknown = {}, []
    for label, text in others.items():
        if reason := next((r for r, pattern in STATES.items() if re.match(pattern, text)), None):
            reasons[label] = reason
        elif len(others) < len(texts) or re.search(_STOPPED, text):
            reasons[label] = label[:30] if len(others) <= MOST_STATES else "not finished"
        else:
            unknown.append(repr(label[:30]))
    if unknown:
        warn(
            f"No state in {column.name!r} is a known word for finished, so {listed(unknown)} "
            "were taken to mean that; --where keeps only some."
        )
    return reasons


def held_out(sheet: Sheet) -> Array | None:
    """1 for the rows that are marked as test rows."""
    if not (columns := sheet.named("split")):
        return None
    sheet.use("split", columns[:1])
    labels = as_labels(columns[0].values())
    marks = r"test(?:ing| set)?|(?:held|hold) ?out"
    if re.search("held|hold", columns[0].name.lower()):
        marks += f"|{_TRUE}"
    held = [label for label in set(labels.tolist()) if re.fullmatch(marks, words(label) or label)]
    return np.isin(labels, held).astype(float)
