"""Which law to fit, and to which columns."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args

from scaling.errors import InputError
from scaling.laws.fitter import Objective
from scaling.laws.formula import LawSpec, parse_law
from scaling.laws.isoflop import Method as Minimum
from scaling.laws.law import Law
from scaling.laws.published import LAWS
from scaling.runs.table import Runs

USUAL = "auto", "chinchilla", "isoflop"
"""The laws whose answers are set side by side."""
RESAMPLES, MOST_RESAMPLES = 200, 100_000


@dataclass(frozen=True, eq=False)
class Method:
    """`law` is a name, a formula, `module:name` or a function. `inputs` are for `auto`."""

    law: LawSpec = "auto"
    inputs: Sequence[str] = ()
    pins: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    minimum: Minimum = "akima"
    objective: Objective = "huber"
    resamples: int = RESAMPLES
    seed: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str):
            object.__setattr__(self, "inputs", (self.inputs,))
        for value, kind in (self.minimum, Minimum), (self.objective, Objective):
            if value not in get_args(kind):
                raise InputError(f"{value!r} is not one of {', '.join(get_args(kind))}.")
        if not 0 <= self.resamples <= MOST_RESAMPLES:
            raise InputError(f"Resamples must lie between 0 and {MOST_RESAMPLES:,}.")
        if self.inputs and self.name != "auto":
            raise InputError("--input chooses the columns of `auto`. Any other law names its own.")
        if (self.pins or self.bounds) and self.name in ("auto", "isoflop"):
            raise InputError(f"`{self.name}` has no constants to pin or bound: use another --law.")

    @property
    def name(self) -> str:
        """That of a law that has one, and otherwise "custom"."""
        name = self.law.strip().lower() if isinstance(self.law, str) else ""
        return name if name in (*USUAL, *LAWS) else "custom"

    @property
    def words(self) -> Sequence[str]:
        """What may name a column that stands in for the sizes. The reader asks before any parse."""
        if self.name != "custom":
            return self.inputs
        if isinstance(self.law, str):
            return re.findall(r"\w+", self.law)
        if isinstance(self.law, Law):
            return self.law.inputs
        return list(inspect.signature(self.law).parameters) if callable(self.law) else ()

    def formula(self, table: Runs) -> Law | None:
        """The law for this table's columns. None for `auto` and `isoflop`, which have no one."""
        if self.name in ("auto", "isoflop"):
            return None
        return parse_law(self.law, table, self.pins, self.bounds)
