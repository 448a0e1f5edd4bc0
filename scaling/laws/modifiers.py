"""Terms that change what a run's size and tokens are worth."""

from collections.abc import Callable, Mapping
from math import log
from typing import Any

import numpy as np

Constants = Callable[[str, float, float], Any]
"""Declares a constant with its prior's mean and spread, and gives it for use in a formula."""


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


MODIFIERS = {"embedding": _embedding, "experts": _experts, "epochs": _repeats}
"""By the input that each needs."""
