"""Priors and misfits for tables with other inputs than parameters, tokens and a few settings.

The numbers were chosen on the training rows and the invented tables of `benchmarks.wide`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import log

import numpy as np

from scaling.laws.modifiers import coordinate
from scaling.model.inputs import Inputs
from scaling.model.posterior import Columns, Member, Misfit
from scaling.model.priors import OF_THE_LAW
from scaling.runs.table import Array

OPEN = {
    "log_slope": (log(0.08), 1.0),
    "log_bend": (log(0.09), 0.7),
    "best_size": (0.0, 2.0),
    "share": (0.0, 0.7),
}
"""Any falling curve."""
LEVELLING = OPEN | {"log_bend": (log(0.24), 0.25)}
"""Loss levels off in parameters or tokens alone about twice as fast as in compute."""
STRAIGHT = OPEN | {"log_bend": (log(0.01), 1.0)}
TURNING = OPEN | {"rise.log_height": (-2.0, 1.0)}
AMPLITUDES = {
    "epochs": (-6.0, 1.0),
    "experts": (-5.5, 1.0),
    "settings": (-4.5, 1.0),
    # These multiply the spread of the table's log loss.
    "joint": (-2.5, 1.2),
    "even": (-2.5, 1.2),
    "local": (-4.0, 1.2),
    "scatter": (-4.5, 1.5),
    "beyond": (-1.5, 0.0),
}
WAVY = {"joint": (0.0, 0.7), "local": (0.0, 0.7), "scatter": (-2.0, 1.0)}
"""A curve with humps, of which a falling law explains little."""
OF_THE_FORM = (*OF_THE_LAW, "joint", "even", "local")
NUMBERS = {"rough_growth": 5.4, "trend_growth": 4.9, "patch_growth": 6.9, "log_temper": 0.4}
NUMBERS |= {"log_compute_length": 1.8, "log_ratio_length": 0.8, "log_patch_length": 0.85}
"""In place of those that tables of parameters and tokens teach, which suit no others."""
DENSE = 200
"""A sweep of more runs than this shows how its settings act together."""
USUAL_SPREAD = 0.1
"""Of log loss, in the tables that taught how misfit grows with it."""


def widened(members: list[Member], inputs: Inputs) -> list[Member]:
    """The members that suit these inputs."""

    usual = {**members[0].amplitudes, **AMPLITUDES}
    close = {n: (mean - (n in OF_THE_FORM), spread) for n, (mean, spread) in usual.items()}
    shipped = [replace(each, amplitudes={**each.amplitudes, **AMPLITUDES}) for each in members]
    scales = set() if inputs.shift else set(inputs.scales.values())
    if inputs.sized and scales:
        return shipped
    found = [Member("open", OPEN, usual, -1.5)]
    if "flops" in scales:
        found += shipped
    elif inputs.scales:
        found.append(Member("floorless", STRAIGHT, close, -2.0))
    if scales & {"parameters", "tokens"}:
        found.append(Member("levelling", LEVELLING, usual))
    if inputs.scales and len(inputs.columns) == 1:
        found.append(Member("wavy", STRAIGHT, usual | WAVY, -4.0))
    if "rise" in inputs.extras:
        found.append(Member("turning", TURNING, usual, -4.0))
    return found


def growth(inputs: Inputs) -> float:
    """Tempers the growth of misfit with loss, where losses span more than they usually do."""
    return 1.0 if inputs.usual else min(1.0, USUAL_SPREAD / inputs.fixed["spread"])


def sampling(inputs: Inputs) -> tuple[float, float]:
    """For a long table: a multiple of the rows to keep, and how much to favour low losses."""
    return (1.0, 1.0) if inputs.usual else (min(1 + len(inputs.free.warps) / 8, 2.5), 0.2)


def further_misfits(inputs: Inputs, x: Columns, trend: Array, far: Sequence[Array]) -> list[Misfit]:
    """How the further terms may be wrong, alone and together."""
    found = []
    if "experts" in inputs.extras:
        found.append(Misfit("experts", trend * x["experts"], [*far, x["experts"] / 3]))
    if "epochs" in inputs.extras:
        found.append(Misfit("epochs", x["epochs"], [*far, x["epochs"] / 4]))
    if inputs.rows > DENSE and len(numbers := inputs.layout.numbers) > 1:
        places = [x[coordinate(name)] / 2 for name in numbers]
        found.append(Misfit("settings", np.ones(len(trend)), [*far, *places]))
    if inputs.usual:
        return found
    spread, along, free = x["spread"], inputs.along(x), inputs.free.warps
    beyond = sum(np.maximum(np.abs(x[coordinate(name)]) - 1, 0) for name in free)
    beyond += 0 if inputs.sized else np.maximum(sum(along), 0) / 5
    # Two runs are about as far apart however many inputs there are.
    places, evens = ([x[coordinate(n, k)] / len(free) ** 0.5 for n in free] for k in (None, 0))
    found += [
        Misfit("joint", spread, [*far, *places]),
        Misfit("local", spread, [*(each / 2 for each in along), *(each / 0.4 for each in places)]),
        Misfit("beyond", spread * beyond, []),
        Misfit("scatter", spread),
    ]
    return [*found, Misfit("even", spread, [*far, *evens])] if free else found
