"""Priors and misfits for tables with other inputs than parameters, tokens and settings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import log

from scaling.laws.modifiers import coordinate
from scaling.model.inputs import Inputs
from scaling.model.posterior import Columns, Member, Misfit
from scaling.runs.table import Array

OPEN = {
    "log_slope": (log(0.08), 1.0),
    "log_bend": (log(0.15), 0.8),
    "best_size": (0.0, 2.0),
    "share": (0.0, 0.7),
}
"""Any falling curve."""


def widened(members: list[Member], inputs: Inputs, y: Array) -> list[Member]:
    """The members that suit these inputs, where the table's levels are `y`."""
    if inputs.sized and not inputs.shift:
        return members
    wide = replace(members[0], name="open", constants=OPEN)
    return [*members, wide] if "compute" in inputs.scales and not inputs.shift else [wide]


def further_misfits(inputs: Inputs, x: Columns, trend: Array, far: Sequence[Array]) -> list[Misfit]:
    """How the terms beyond size, tokens and settings may be wrong."""
    found = [
        Misfit(name, trend * x[name], [*far, x[name]])
        for name in sorted(inputs.extras & {"epochs", "experts"})
    ]
    if places := [x[coordinate(name)] for name in inputs.free.warps]:
        found.append(Misfit("joint", 40 * x["spread"], [*far, *places]))
    return found
