"""Many allowed runs at once, from wishes that need not be allowed."""

from dataclasses import replace

import numpy as np

from scaling.runs.table import Array, Runs
from scaling.strategies.costs import Costs
from scaling.strategies.features import Feature
from scaling.units import tokens_for, training_flops

WISHED = {
    "parameters": Feature.SIZE,
    "learning_rate": Feature.RATE,
    "batch_size": Feature.BATCH,
    "aspect": Feature.ASPECT,
    "head_size": Feature.HEAD,
}


def realise(wishes: Array, cost: Array | float, costs: Costs, *, final: bool = False) -> Runs:
    """The allowed run nearest each row of features; tokens follow from the cost."""
    runs = costs.space.snap({name: np.exp(wishes[:, f]) for name, f in WISHED.items()})
    bounds = (training_flops(runs.parameters, tokens) for tokens in costs.space.tokens)
    flops = np.clip(costs.flops(runs, cost, final=final), *bounds)
    return replace(runs, flops=flops, tokens=tokens_for(flops, runs.parameters))
