"""What the numbers of a whole table give away: a missing unit, or a metric that is no loss."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from scaling.errors import InputError
from scaling.runs.roles import Roles, words
from scaling.runs.sheet import option
from scaling.runs.table import SIZES, Array, Runs, distinct
from scaling.units import format_count, format_flops, training_flops

SAMPLE = 5000
"""The checks look at about this many rows, evenly spread over the sizes."""
OFF_6ND = 1.5
"""Logged FLOPs, which count attention and embeddings in their own ways, stay within this of 6ND."""
MOST_NATS = 15.0
"""A cross-entropy is below the logarithm of the vocabulary's size."""
_SCORES = r"\b(?:acc\w*|score|f1|auc|bleu|rouge\w*|reward|pass|em|precision|recall|top ?\d)\b"


def check_units(runs: Runs, roles: Roles) -> None:
    """Refuse sizes that make sense only in millions or billions. Small models pass."""
    given = [role for role in SIZES if role in runs.aliases.values()]
    for role, unit in _lacking_units(runs, given):
        name = next((name for name, own in runs.aliases.items() if own == role), None)
        if name is None:
            raise InputError(
                f"its {role} ({runs.read[role]}) come to only {_span(runs[role])}, so a column "
                "lacks its unit; put it in the header, as in 'tokens (B)'."
            )
        if "1e0" not in words(f"{name} {roles.chosen.get(role, '')}"):
            raise InputError(
                f"{name!r} is {_span(runs[role])}, too few {role} unless a unit is missing. Put "
                f"the unit in the header or add {option(role, f'{name} ({unit})')}; (1e0) says "
                "that there is none."
            )
    for role in given if len(runs) > 3 else ():
        values = distinct(runs[role])
        if role != "flops" and values[0] < 1e4 and (values[1:] > 1e4 * values[:-1]).any():
            raise InputError(
                f"its {role} are in mixed units, {_span(values)}: see "
                f"{runs.locate(runs[role] <= values[np.argmax(values[1:] / values[:-1])])}."
            )


def _lacking_units(runs: Runs, given: list[str]) -> Iterator[tuple[str, str]]:
    n, d, c = (float(np.median(runs[role])) for role in SIZES)
    # The smallest honest experiments have hundreds of parameters and thousands of tokens, and
    # stay within a factor of 10,000 or so of twenty tokens a parameter.
    few_parameters = n < 50 or (n < 1e5 and d / n > 1e5)
    few_tokens = d < 1000 or (d < 3e5 and d / n < 1e-3 and not {"flops", "parameters"} <= {*given})
    both = runs.parameters.min() < 500 and runs.tokens.min() < 1e4 and n < 5000
    if np.isnan(n) or np.isnan(d):
        if c < 1e6:
            yield "flops", "1e18"
        return
    if "flops" in given and len(given) < 3 and (c < 1e6 or (few_tokens != few_parameters)):
        small = "tokens" if few_tokens else "parameters"
        if small not in given:
            yield "flops", "1e18"
            return
    if few_parameters or both:
        yield "parameters", "B" if n < 10 else "M"
    if few_tokens or both:
        yield "tokens", "B" if d < 1000 else "M"


def check_direction(runs: Runs) -> None:
    """Refuse a metric that rises with scale."""
    name = runs.read.get("loss", "loss")
    scale = next((runs[role] for role in SIZES[::-1] if not np.isnan(runs[role]).any()), None)
    if scale is None or len(runs) < 4 or scale.max() < 2 * scale.min():
        return
    rows = np.argsort(scale)[:: len(runs) // SAMPLE + 1] if len(runs) > SAMPLE else slice(None)
    rise = _correlation(scale[rows], runs.loss[rows])
    if "loss" in Roles().of(name):  # Diverged runs and overfitting can make a real loss rise a bit.
        limit = 0.8 if len(runs) >= 8 else 1
    else:
        limit = 0 if re.search(_SCORES, words(name)) else 0.5
    if rise > limit:
        raise InputError(
            f"{name!r} rises with scale, and a loss must fall. Choose a loss with "
            "--column loss=NAME; `fit --score` forecasts a score by way of one."
        )


def doubts(runs: Runs) -> Iterator[str]:
    """Warnings about the numbers."""
    ratios = runs.flops / training_flops(runs.parameters, runs.tokens)
    low, high = ratios.min(), ratios.max()
    if high > OFF_6ND * min(low * 1.05, 1) or low < 1 / OFF_6ND:
        odd = np.abs(np.log(ratios / np.median(ratios))) > np.log(OFF_6ND) / 2
        amount = f"{low:.2g} to {high:.2g}" if odd.any() else f"{np.median(ratios):.2g}"
        rows = f" from row to row ({runs.locate(odd)})" if odd.any() else ""
        yield (
            f"The FLOPs are {amount} times 6ND{rows}, so they count something else, or the "
            "parameters or tokens do; --column flops= takes 6ND instead."
        )
    ratio = np.median(runs.tokens / runs.parameters)
    if "flops" not in runs.aliases.values() and (ratio < 0.03 or ratio > 1e4):
        yield f"The typical run has {format_count(ratio)} tokens a parameter: check the units."
    if runs.loss.min() > 1 and np.median(runs.loss) > MOST_NATS:
        yield (
            f"The loss is {_span(runs.loss)}, too high for a cross-entropy. If it is a perplexity, "
            "name its column `ppl`, and its logarithm will be fitted."
        )


def _span(values: Array) -> str:
    low, high = (f"{v:,.6g}" if v < 1e6 else format_flops(v) for v in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _correlation(first: Array, second: Array) -> float:
    """Spearman's."""
    ranks = [
        np.searchsorted(ordered, v) + np.searchsorted(ordered, v, "right")
        for v, ordered in ((first, np.sort(first)), (second, np.sort(second)))
    ]
    return min(float(np.corrcoef(ranks)[0, 1]), 1) if all(map(np.ptp, ranks)) else 0.0
