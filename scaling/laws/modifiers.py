"""Terms for further inputs. Each changes what size and tokens are worth, or adds to log loss.

Priors are published values, or were chosen on the training rows of `benchmarks.wide`.
"""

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
    patience = np.exp(c("epochs.log_patience", log(15), 0.5))
    return size, fresh_tokens(tokens, x["epochs"], patience)


def fresh_tokens(tokens: Any, epochs: Any, patience: Any) -> Any:
    """What repeated tokens are worth, in logs, if they decay as in Muennighoff et al. 2023."""
    return tokens - epochs + np.log1p(-patience * np.expm1(-np.expm1(epochs) / patience))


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
    """A free input, of unknown meaning, may multiply what either scale is worth."""
    for name in free:
        place = Expression(coordinate(name))
        if "size" in scales:
            size = size + c(f"{name}.as_size", 0.0, 0.5) * place
        if {"tokens", "compute"}.intersection(scales):
            tokens = tokens + c(f"{name}.as_tokens", 0.0, 0.5) * place
    return size, tokens


def direct_effect(c: Constants, free: Sequence[str], x: Mapping[str, Any], fall: Any) -> Any:
    """All that the further inputs add to log loss."""
    effects = [_any_curve(c, name, fall) for name in free]
    return sum((term(c, x) for name, term in _ADDED.items() if name in x), sum(effects, 0.0))


def _any_curve(c: Constants, name: str, fall: Any) -> Any:
    """A slope that moves with scale, a line in the raw value, and a bend with straight ends."""
    place, even = Expression(coordinate(name)), Expression(coordinate(name, 0))
    tilt = c(f"{name}.tilt", 0.0, 0.5) + c(f"{name}.tilt.fall", 0.0, 0.2) * fall
    bend = np.sqrt(1 + 4 * np.square(place - c(f"{name}.knee", 0.0, 0.5))) - 1.3
    curve = tilt * place + c(f"{name}.line", 0.0, 0.25) * even + c(f"{name}.bend", 0.0, 0.4) * bend
    return Expression("spread") * np.exp(c(f"{name}.fade", 0.0, 0.7) * fall) * curve


def _learnt_by_heart(c: Constants, x: Mapping[str, Any]) -> Any:
    """The harm of repeats grows with the parameters for each unique token, and levels off."""
    crowding, repeats = x["size"] - x["tokens"] + x["epochs"], np.expm1(x["epochs"])
    exposure = repeats / (repeats + np.exp(c("epochs.log_onset", 3.5, 1.0)))
    harm = np.exp(c("epochs.log_harm", -4.3, 1.0) + c("epochs.crowding", 1.1, 0.3) * crowding)
    return np.log1p(harm * exposure ** np.exp(c("epochs.log_delay", 0.0, 0.25)))


def _too_brief(c: Constants, x: Mapping[str, Any]) -> Any:
    """Short runs gain from any further steps, which must not pass for the worth of repeats."""
    lack = c("brief.size", 0.0, 0.3) * x["size"] - c("brief.decay", 1.0, 0.4) * x["tokens"]
    height = c("brief.log_height", -5.0, 2.0)
    return np.exp(c("brief.log_most", -1.0, 0.7)) / (1 + np.exp(-height - lack))


def _turning(c: Constants, x: Mapping[str, Any]) -> Any:
    """A loss may rise again with scale. Only a member that frees the height has this term."""
    rate = np.exp(c("rise.log_rate", -1.2, 0.5))
    return np.logaddexp(0.0, c("rise.log_height", -30.0, 0.0) + rate * x["rise"])


_ADDED = {"epochs": _learnt_by_heart, "brief": _too_brief, "rise": _turning}
