"""A user's fitted law in the place of the model's own core, so that the planner can use it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from scaling.laws.expression import Expression, substitute
from scaling.laws.fitter import LawFit
from scaling.laws.law import Law, Prior
from scaling.model.inputs import Inputs, setting
from scaling.runs.table import Array, Runs
from scaling.units import training_flops


@dataclass(frozen=True, eq=False)
class Own:
    """`law` gives the loss over the best run's, and its constants are moves from the best fit."""

    law: Law
    fit: LawFit

    @classmethod
    def of(cls, fit: LawFit, inputs: Inputs) -> "Own":
        new: dict[str, Any] = {name: Expression(f"={name}") for name in fit.law.inputs}
        priors = {}
        for name, value in fit.constants.items():
            (*_, low, high), key = fit.law.priors[name], f"own.{name}"
            move: Any = Expression(key)
            if low == high:
                new[name] = value
            elif abs(value) < 1e-12:
                new[name], priors[key] = value + move, Prior(0.0, 0.1, low - value, high - value)
            else:
                # A factor far from 1 hangs on an exponent, and is known less well.
                ends = np.log(np.sort([low / value, high / value]).clip(1e-9, 1e9)).tolist()
                spread = 0.5 + abs(math.log(abs(value))) / 2
                new[name], priors[key] = value * np.exp(move), Prior(0.0, spread, *ends)
        loss: Any = substitute(fit.law.formula, new)
        loss = np.maximum((loss + inputs.shift) * math.exp(-inputs.origin["loss"]), 1e-3)
        return cls(Law(loss, priors), fit)

    def __call__(self, runs: Runs) -> dict[str, Array]:
        """The law's columns. What a run does not state is as in the best run, or unlimited."""
        best, found = self.fit.loss.argmin(), {}
        usual = {
            "unique_tokens": runs.tokens,
            "flops": training_flops(runs.parameters, runs.tokens),
        }
        for name, fitted in self.fit.columns.items():
            values = setting(runs, name)
            found[f"={name}"] = np.where(np.isnan(values), usual.get(name, fitted[best]), values)
        return found
