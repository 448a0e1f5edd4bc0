"""Terms that change what a run's size and tokens are worth."""

from collections.abc import Callable, Mapping, Sequence
from math import log
from typing import Any

import numpy as np

from scaling.laws.expression import Expression

Constants = Callable[[str, float, float], Any]
"""Declares a constant with its prior's mean and spread, and gives it for use in a formula."""


def coordinate(setting: str, choice: int | None = None) -> str:
    """A setting's name among a law's inputs, which no constant can share."""
    return f"[{setting}]" if choice is None else f"[{setting}]{choice}"


def _embedding(c: Constants, x: Mapping[str, Any], size: Any, tokens: Any) -> tuple[Any, Any]:
    """Embeddings may add capacity, and may cost FLOPs."""
    worth, cost = c("log_embedding_worth", -3.5, 1.5), c("log_embedding_cost", -2.5, 2.0)
    share = x["embedding"]
    return size + np.log1p(np.exp(worth) * share), tokens - np.log1p(np.exp(cost) * share)


def _experts(c: Constants, x: Mapping[str, Any], size: Any, tokens: Any) -> tuple[Any, Any]:
    """What experts add to the effective size. As in Clark et al. 2022, their worth saturates."""
    most = c("experts.log_most", log(300), 1.5)
    worth = np.logaddexp(0.0, -most) - np.logaddexp(-x["experts"], -most)
    return size + (
        c("experts.worth", 0.35, 0.2) + c("experts.size", 0.0, 0.05) * x["size"]
    ) * worth, tokens


def _repeats(c: Constants, x: Mapping[str, Any], size: Any, tokens: Any) -> tuple[Any, Any]:
    """Effective size and tokens, as in Muennighoff et al. 2023: repeats decay in worth."""
    patience, epochs = np.exp(c("epochs.log_patience", log(15), 1.0)), x["epochs"]
    worth = np.log1p(-patience * np.expm1(-np.expm1(epochs) / patience))
    # A model that is large for its unique tokens starts to learn them by heart.
    excess = np.logaddexp(0.0, x["size"] - x["tokens"] + epochs - c("epochs.onset", 1.0, 1.5))
    size = size - np.exp(c("epochs.log_harm", -1.0, 1.0)) * excess * np.tanh(epochs / 2)
    return size, tokens - epochs + worth


def _flat_start(c: Constants, x: Mapping[str, Any], size: Any, tokens: Any) -> tuple[Any, Any]:
    """What a model knew before counts as data, as in the rectified law of Lin et al. 2024."""
    known, sharpness = c("start.known", 0.7, 0.5) * x["start"], np.exp(c("start.log_turn", 0, 0.6))
    both = np.logaddexp(sharpness * tokens, sharpness * known)
    return size, (both - np.logaddexp(0.0, sharpness * known)) / sharpness


MODIFIERS = {"embedding": _embedding, "experts": _experts, "epochs": _repeats, "start": _flat_start}
"""By the input that each needs."""


def shifted(
    c: Constants, free: Sequence[str], scales: Sequence[str], size: Any, tokens: Any
) -> tuple[Any, Any]:
    """An input of unknown meaning may multiply what either scale is worth."""
    for name in free:
        place = Expression(coordinate(name))
        if "size" in scales:
            size = size + c(f"{name}.as_size", 0.0, 0.5) * place
        if {"tokens", "compute"}.intersection(scales):
            tokens = tokens + c(f"{name}.as_tokens", 0.0, 0.5) * place
    return size, tokens


def direct_effect(c: Constants, free: Sequence[str], x: Mapping[str, Any], fall: Any) -> Any:
    """It may also tilt or bend log loss, by amounts that change with scale."""
    total: Any = 0.0
    for name in free:
        place = Expression(coordinate(name))
        tilt = c(f"{name}.tilt", 0.0, 0.5) + c(f"{name}.tilt.fall", 0.0, 0.2) * fall
        total = total + (tilt + c(f"{name}.bend", 0.0, 0.3) * place) * place
    return total * Expression("spread") if free else total
