"""What a run costs, and how many tokens an amount buys."""

from dataclasses import dataclass, replace

import numpy as np

from scaling.runs.table import Array, Runs
from scaling.units import tokens_for, training_flops

INFERENCE_SHARE = 1 / 3
"""Serving a token is a forward pass: 2N FLOPs, against 6N to train on it."""


@dataclass(frozen=True)
class Cost:
    """6ND to train and 2NT to serve T tokens, in the budget's unit."""

    inference_tokens: float = 0.0
    flops_per_unit: float = 1.0

    def of(self, runs: Runs) -> Array:
        """The cost of each run."""
        tokens = runs.tokens + INFERENCE_SHARE * self.inference_tokens
        return training_flops(runs.parameters, tokens) / self.flops_per_unit

    def tokens(self, runs: Runs, amount: Array | float, final: bool = False) -> Array:
        """The tokens that an amount buys each model; one, if serving it alone costs more.

        `final` is for the big run, which an uncertain cost must keep safely within the amount.
        """
        bought = tokens_for(amount * self.flops_per_unit, runs.parameters)
        return np.maximum(bought - INFERENCE_SHARE * self.inference_tokens, 1.0)

    def fill(self, runs: Runs, amount: Array | float, final: bool = False) -> Runs:
        """The same models, with the tokens that the amount buys and the FLOPs to train on them."""
        tokens = self.tokens(runs, amount, final)
        flops = training_flops(runs.parameters, tokens)
        # Rounding must not turn 1e19 into 1.0000000000000002e19, which is over budget.
        whole = amount * self.flops_per_unit
        flops = np.where(np.abs(flops - whole) < 1e-12 * flops, whole, flops)
        return replace(runs, tokens=tokens, flops=flops)
