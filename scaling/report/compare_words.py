"""A comparison of recipes in words, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Iterator

from scaling.model.comparing import Recipes
from scaling.model.pair import MOST_MULTIPLIER, Comparison, Crossing
from scaling.units import format_flops


def comparison_table(recipes: Recipes) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each group at each compute."""
    header = [recipes.by, "FLOPs", "Loss less baseline's", "90% interval"]
    header += ["Compute multiplier", "90% interval", "Chance better"]
    return header, [
        [
            each.group,
            format_flops(each.flops),
            f"{each.difference:+.4f}",
            "{:+.4f} to {:+.4f}".format(*each.difference_interval),
            _times(each.multiplier),
            " to ".join(map(_times, each.multiplier_interval)),
            _chance(each.probability_better),
        ]
        for each in recipes.comparisons
    ]


def describe_recipes(recipes: Recipes) -> Iterator[str]:
    """Each group's verdict at the largest compute, and where the lead changes hands."""
    crossings = {each.group: each for each in recipes.crossings}
    for each in recipes.comparisons:
        if each.flops == max(recipes.targets):
            crossing = crossings.pop(each.group, None)
            yield _verdict(each, recipes.baseline) + (_crossing(crossing) if crossing else "")


def _verdict(found: Comparison, baseline: str) -> str:
    lead, (low, high) = f"At {format_flops(found.flops)} FLOPs,", found.difference_interval
    if low <= 0 <= high:
        return f"{lead} these runs cannot tell {found.group!r} from {baseline!r}."
    need = f"needs {_times(found.multiplier)} the compute to match it"
    if math.isinf(found.multiplier):
        need = "is not expected to match it with any compute"
    word = "better" if high < 0 else "worse"
    return f"{lead} {found.group!r} is {word} than {baseline!r}, which {need}."


def _crossing(found: Crossing) -> str:
    low, high = found.flops_interval
    ends = [f"above {format_flops(low)}"] * (low > 0)
    ends += [f"below {format_flops(high)}"] * (high < math.inf)
    change = "takes" if found.better_above else "loses"
    return (
        f" {found.group!r} {change} the lead near {format_flops(found.flops)} FLOPs "
        f"({' and '.join(ends) or 'or never'}{', if ever' * (len(ends) == 1)})."
    )


def _times(multiplier: float) -> str:
    if 0 < multiplier < math.inf:
        return f"{format_flops(multiplier)}×"
    limit = format_flops(MOST_MULTIPLIER if multiplier else 1 / MOST_MULTIPLIER)
    return f"{'over' if multiplier else 'under'} {limit}×"


def _chance(probability: float) -> str:
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"
