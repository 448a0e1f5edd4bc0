"""Strategies by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scaling.errors import InputError
from scaling.plugins import load_object

if TYPE_CHECKING:
    from scaling.strategies.base import Strategy

STRATEGIES = {
    "adaptive": "scaling.strategies.adaptive.planner:Adaptive",
    "isoflop": "scaling.strategies.isoflop:IsoFlop",
    "grid": "scaling.strategies.grid:Grid",
}
DEFAULT_STRATEGY = "adaptive"


def load_strategy(choice: str | Strategy | type[Strategy]) -> Strategy:
    """A built-in name, `module:name`, a class or an instance, as an instance."""
    found = choice
    if isinstance(choice, str):
        if choice not in STRATEGIES and ":" not in choice:
            known = ", ".join(STRATEGIES)
            raise InputError(f"There is no strategy {choice!r}: use {known} or module:name.")
        found = load_object(STRATEGIES.get(choice, choice))
    strategy = found() if isinstance(found, type) else found
    if isinstance(strategy, str) or not (
        hasattr(strategy, "propose") and hasattr(strategy, "recommend")
    ):
        raise InputError(f"{choice} is no strategy: it needs `propose` and `recommend` methods.")
    return strategy


def strategy_name(strategy: Strategy) -> str:
    """The name under which a study keeps a strategy's rounds."""
    path = f"{type(strategy).__module__}:{type(strategy).__qualname__}"
    return next((name for name, known in STRATEGIES.items() if known == path), path)
