"""Which kind of service a table of runs came from, and what a world fitted to it sells."""

from dataclasses import replace
from typing import Any

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.runs.table import SETTINGS, Runs
from scaling.services.space import (
    QUEUE_SPACE,
)
from scaling.space.infer import from_flops_api
from scaling.units import training_flops
from simulator.worlds.base import REACH
from simulator.worlds.replay import sequence_length
from simulator.worlds.table import is_swept, require_positive, swept_terms

FEWEST_RUNS, FEWEST_SIZES = 8, 3
SIZE_REACH = 4.0
"""An open world sells sizes this far beyond those on record."""


def prepare(runs: Runs) -> tuple[Runs, str]:
    """The name of the space that suits the runs, and the runs without what it does not model."""
    require_positive(runs)
    sizes, lengths = len(np.unique(runs.parameters)), len(np.unique(runs.tokens))
    if len(runs) < FEWEST_RUNS or min(sizes, lengths) < FEWEST_SIZES:
        raise NotIdentifiedError(
            f"A world needs at least {FEWEST_RUNS} runs over {FEWEST_SIZES} sizes and "
            f"{FEWEST_SIZES} token counts; this table has {len(runs)} runs over {sizes} sizes and "
            f"{lengths} token counts."
        )
    columns = runs.columns()
    complete = {n for n in (*SETTINGS, "seconds") if n in columns and np.isfinite(columns[n]).all()}
    if complete.issuperset(SETTINGS):
        if from_flops_api(runs):
            return runs, "flops"
        sold = np.isin(columns["d_model"], QUEUE_SPACE.widths)
        sold &= np.isin(columns["num_layers"], QUEUE_SPACE.layers)
        if "seconds" in complete and sold.all() and sequence_length(runs) == QUEUE_SPACE.seq_len:
            return runs, "queue"
    unused: dict[str, Any] = dict.fromkeys(SETTINGS)
    unused |= {
        n: columns[n]
        for n in ("batch_size", "learning_rate")
        if n in complete and is_swept(runs, columns[n])
    }
    flops = training_flops(runs.parameters, runs.tokens)
    return replace(runs, flops=flops, **unused), "open"


def open_terms(runs: Runs) -> dict[str, Any]:
    """The budget buys the largest run twice, and the target is as far beyond it as the API's."""
    budget = 2 * float(runs.flops.max())
    terms: dict[str, Any] = {
        "budget": budget,
        "target": budget * REACH,
        "parameters": [
            float(runs.parameters.min()) / SIZE_REACH,
            float(runs.parameters.max()) * SIZE_REACH,
        ],
    }
    return terms | swept_terms(runs)
