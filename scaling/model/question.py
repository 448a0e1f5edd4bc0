"""What is asked about the big run: its constraints, and how its cost is counted."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from scaling.errors import InputError
from scaling.model.columns import own_name
from scaling.runs.table import SIZES, Runs
from scaling.space import Cost, Space
from scaling.units import format_count, format_flops, format_setting

Unit = Literal["flops", "gpu_hours", "money"]

HOUR = 3600.0
THROUGHPUTS = 1e8, 1e18
"""FLOP/s of one device. A figure outside these was given in another unit."""
SUPPLY = "unique_tokens"


@dataclass(frozen=True)
class Question:
    """`max`, `min` and `set` bound or fix columns of the big run. Budgets are in `unit`."""

    max: Mapping[str, float] = field(default_factory=dict)
    min: Mapping[str, float] = field(default_factory=dict)
    set: Mapping[str, Any] = field(default_factory=dict)
    inference_tokens: float = 0.0
    unit: Unit = "flops"
    throughput: float | None = None
    """FLOP/s that one GPU achieves. Without it, hours come from the table's runtimes."""
    price: float | None = None
    """Of one GPU hour."""

    def __post_init__(self) -> None:
        if self.unit not in get_args(Unit):
            raise InputError(f"{self.unit!r} is not one of {', '.join(get_args(Unit))}.")
        if not 0 <= self.inference_tokens < 1e24:
            raise InputError("The tokens to serve must be a number from 0 to 1e24.")
        if self.throughput is not None and not THROUGHPUTS[0] < self.throughput < THROUGHPUTS[1]:
            raise InputError("Give the throughput in FLOP/s for one GPU, in full, such as 4e14.")
        if (self.unit == "money") != (self.price is not None):
            raise InputError("A budget in money goes with the price of a GPU hour: give both.")
        if self.price is not None and not 0 < self.price < math.inf:
            raise InputError("The price of a GPU hour must be a positive number.")
        if self.throughput and self.unit == "flops":
            raise InputError("A throughput needs a budget in GPU hours or money.")

    @property
    def columns(self) -> list[str]:
        """Those that are constrained."""
        return list({**self.max, **self.min, **self.set})

    def about(self, table: Runs, known: Collection[str] = ()) -> Question:
        """The same under the table's own names. At most so much data is that much."""

        def own(name: str) -> str:
            return name if name in known else own_name(table, name)

        highest, lowest, fixed = (
            {own(name): value for name, value in part.items() if value is not None}
            for part in (self.max, self.min, self.set)
        )
        if SUPPLY in highest:
            fixed.setdefault(SUPPLY, highest.pop(SUPPLY))
        for name in {SUPPLY, "experts"} & fixed.keys():
            if isinstance(fixed[name], str) or not fixed[name] >= 1:
                raise InputError(f"{name} must be a count, not {fixed[name]!r}.")
        for name, value in (*highest.items(), *lowest.items(), *fixed.items()):
            counts = table.parameters if name == "parameters" else table.tokens
            small = name in (*SIZES[:2], SUPPLY) and not isinstance(value, str) and len(table)
            if small and 0 < value < min(counts.min() / 300, 1e5):
                raise InputError(f"{name}={value:g} lacks its unit: write it as in 8B.")
        return replace(self, max=highest, min=lowest, set=fixed)

    def within(self, space: Space, widen: bool) -> Space:
        return space.constrained(self.max, self.min, self.set, widen=widen)

    def cost(self, table: Runs, space: Space) -> Cost:
        if self.unit == "flops":
            return Cost(self.inference_tokens)
        seconds = HOUR / (self.price or 1.0)
        if self.throughput:
            return Cost(self.inference_tokens, self.throughput * seconds)
        from scaling.model.runtime import Timed

        return Timed.of_table(table, space, self.inference_tokens, seconds)

    def format(self, amount: float) -> str:
        """An amount of budget, without its unit."""
        plain = self.unit != "flops" and 100 <= amount < 1e12
        return f"{amount:,.0f}" if plain else format_flops(amount)

    @property
    def heading(self) -> str:
        return {"flops": "FLOPs", "gpu_hours": "GPU hours", "money": "Money"}[self.unit]

    def describe(self) -> list[str]:
        """What was asked beyond the usual, in sentences."""
        parts = [
            f"{name} {words} {_shown(value)}"
            for words, part in (("at most", self.max), ("at least", self.min), ("at", self.set))
            for name, value in part.items()
        ]
        found = [f"The run keeps {', '.join(parts)}."] * bool(parts)
        if self.inference_tokens:
            found.append(f"Its cost includes serving {format_count(self.inference_tokens)} tokens.")
        if self.unit != "flops":
            speed = f"{format_flops(self.throughput)} FLOP/s" if self.throughput else ""
            price = f", at {self.price:g} an hour" if self.price else ""
            found.append(f"GPU hours follow from {speed or 'the runtimes in the table'}{price}.")
        return found


def _shown(value: Any) -> str:
    large = not isinstance(value, str) and value >= 1e5
    return format_count(value) if large else format_setting(value)
