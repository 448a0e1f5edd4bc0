"""The term of a label, such as a corpus or an optimiser: how its choices may differ.

Most changes of recipe are worth a constant factor of size or of tokens. Some also move the loss,
its slopes or the best settings. One spread scales them all, so a label whose choices lie 30%
apart is allowed other slopes too, while one whose choices lie 1% apart shares the law's shape.
Each best setting has a spread of its own: optimisers of like loss may want rates 20 times apart.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from scaling.laws.expression import Expression
from scaling.laws.modifiers import Constants, coordinate

Labels = Sequence[tuple[str, int]]
"""Each with its number of choices."""

WORTH = {"size": 0.15, "tokens": 0.15}
"""For each choice, in logs. Two choices then differ by about 1.35 times in compute."""
SHAPE = {"offset": 0.006, "slope": 0.035, "size_slope": 0.04, "tokens_slope": 0.04}
"""As shares of the best loss, of the slope in compute, and of the two exponents."""
BEST = 0.25
"""Of a setting's best value, along its axis."""
LOG_SPREAD = 1.0


def effect(c: Constants, labels: Labels, part: str, x: Callable[[str], Any] = Expression) -> Any:
    """What a run's labels add to one part of the law: of WORTH or SHAPE, or a setting's best."""
    total: Any = 0.0
    for name, count in labels:
        own = sum(
            c(constant(name, choice, part), 0.0, (WORTH | SHAPE).get(part, BEST))
            * x(coordinate(name, choice))
            for choice in range(count)
        )
        of = name if part in WORTH | SHAPE else f"{name}.{part}"
        spread = c(f"{of}.log_spread", 0.0, LOG_SPREAD)
        # Corpora that differ twenty times as much as a tweak do not differ so in their slopes.
        total = total + own * np.exp(spread / 2 if part.endswith("slope") else spread)
    return total


def labelled(c: Constants, labels: Labels, size: Any, tokens: Any) -> tuple[Any, ...]:
    """What a run's size and tokens are worth under its labels."""
    if not labels:
        return size, tokens
    both = effect(c, labels, "slope") * (size + tokens) / 2
    return tuple(
        value * (1 + effect(c, labels, f"{name}_slope")) + effect(c, labels, name) + both
        for name, value in (("size", size), ("tokens", tokens))
    )


def constant(name: str, choice: int, part: str) -> str:
    return f"{coordinate(name, choice)}/{part}"


def constants(labels: Labels, parts: Iterable[str]) -> list[str]:
    return [constant(n, choice, p) for p in parts for n, count in labels for choice in range(count)]
