"""What a fitter is, and ours in that form."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import scaling
from scaling.errors import InputError
from scaling.model.model import Band
from scaling.plugins import load_object

Predict: TypeAlias = Callable[[Any, Any], Any]
"""From parameters and tokens to losses, or to (loss, low, high) with a 90% interval.

It may instead have a method `interval(parameters, tokens)` that gives (low, high).
"""
Fitter: TypeAlias = Callable[[Any, Any, Any], Predict]
"""From the arrays parameters, tokens and loss to a Predict."""

OURS = "auto", "chinchilla"


def load_fitter(choice: str | Fitter) -> Fitter:
    """One of our laws by name, `module:name`, or the function itself."""
    if choice in OURS:
        return partial(_ours, choice)
    if isinstance(choice, str) and ":" not in choice:
        raise InputError(f"There is no fitter {choice!r}: use {', '.join(OURS)} or module:name.")
    fitter: Fitter = load_object(choice) if isinstance(choice, str) else choice
    if not callable(fitter):
        raise InputError(f"{choice} is no function (parameters, tokens, loss) -> predict.")
    return fitter


def forecast(predict: Predict, parameters: Any, tokens: Any) -> Band:
    """Whichever form `predict` answers in. The ends are NaN if it gives no interval."""
    if not callable(predict):
        kind = type(predict).__name__
        raise InputError(f"A fitter must return a function of parameters and tokens, not {kind}.")
    count = len(parameters)
    answer = np.array(predict(parameters.copy(), tokens.copy()), dtype=float)
    if answer.shape[:2] != (3, count):
        ends = np.full((2, count), np.nan)
        if interval := getattr(predict, "interval", None):
            ends = np.array(interval(parameters.copy(), tokens.copy()), dtype=float)
        if answer.shape not in ((count,), (count, 1)) or ends.shape != (2, count):
            raise InputError(
                f"For {count} runs, predict gave the shape {answer.shape}. It must give one loss "
                "for each run, and any interval as an array of lows and an array of highs."
            )
        answer = np.vstack([answer.ravel(), ends])
    return Band(*answer.reshape(3, count))


def _ours(law: Any, parameters: Any, tokens: Any, loss: Any) -> Predict:
    fitted = scaling.fit({"parameters": parameters, "tokens": tokens, "loss": loss}, law=law)
    return lambda parameters, tokens: fitted.forecast({"parameters": parameters, "tokens": tokens})
