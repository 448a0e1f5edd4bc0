"""Hypothesis strategies for worlds, sweeps and tables. A shrunk case prints as code to paste."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from hypothesis import strategies as st

from scaling.errors import InputError
from scaling.runs.table import Array, Runs
from simulator.testing.designs import MIDDLE
from simulator.worlds import World, WorldSource, load_world

Values: TypeAlias = float | tuple[float, float] | st.SearchStrategy[float]
"""One value, a range (low, high) that shrinks to its low end, or a strategy."""

USUAL: dict[str, Values] = {
    "E": (1, 2.5),
    "alpha": (0.2, 0.6),
    "beta": (0.2, 0.6),
    "noise": (0, 0.01),
}
TERM = 0.3, 1.3
"""What size, and what tokens, add to the loss in the middle of the sweeps."""
KINDS = "grid", "isoflop", "ladder"
WILD_FACTORS = 2.0, 1.3, 4.0, 100.0


@dataclass(frozen=True)
class Table:
    """A sweep's runs in a world. Rows in `outliers` are multiplied; `failed` rows' loss is NaN."""

    source: WorldSource
    sweep: Mapping[str, Any]
    outliers: Mapping[int, float] = field(default_factory=dict)
    failed: Sequence[int] = ()
    seed: int | None = None

    @cached_property
    def world(self) -> Any:
        return load_world(self.source, self.seed)

    @cached_property
    def runs(self) -> Runs:
        runs: Runs = self.world.sample(**self.sweep)
        factors = np.ones(len(runs))
        factors[list(self.outliers)] = list(self.outliers.values())
        factors[list(self.failed)] = np.nan
        return runs.with_columns(loss=runs.loss * factors)

    @property
    def parameters(self) -> Array:
        return self.runs.parameters.copy()

    @property
    def tokens(self) -> Array:
        return self.runs.tokens.copy()

    @property
    def loss(self) -> Array:
        return self.runs.loss.copy()

    @property
    def truth(self) -> Array:
        """Each run's loss without noise or mishap."""
        return np.asarray(self.world.loss(self.runs))


def laws(**constants: Values) -> st.SearchStrategy[dict[str, float]]:
    """Dicts of a world's constants. Any key of a world file may be given, such as `coupling`."""
    drawn = {name: _values(values) for name, values in (USUAL | constants).items()}

    def complete(law: dict[str, float], size: float, data: float) -> dict[str, float]:
        a, b = size * MIDDLE[0] ** law["alpha"], data * MIDDLE[1] ** law["beta"]
        return {"E": law["E"], "A": _round(a), "B": _round(b)} | law

    parts = st.tuples(st.fixed_dictionaries(drawn), _values(TERM), _values(TERM))
    return parts.map(lambda each: complete(*each))


def worlds(**constants: Values) -> st.SearchStrategy[World]:
    """The worlds of `laws(**constants)`."""
    return laws(**constants).flatmap(
        lambda law: st.builds(load_world, **{name: st.just(value) for name, value in law.items()})
    )


@st.composite
def sweeps(
    draw: st.DrawFn, kinds: str | Sequence[str] = KINDS, side: tuple[int, int] = (4, 8)
) -> dict[str, Any]:
    """Keywords for `world.sample`, with between so many values on each of two axes."""
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if not kinds or set(kinds) - set(KINDS):
        raise InputError(f"The kinds of sweep are {', '.join(KINDS)}; got {list(kinds)}.")

    def axis(first: float, spans: Sequence[float]) -> list[float]:
        start, span = first * draw(st.sampled_from([1, 3, 0.3])), draw(st.sampled_from(spans))
        return list(map(_round, np.geomspace(start, start * span, draw(st.integers(*side)))))

    kind = draw(st.sampled_from(kinds))
    if kind == "isoflop":
        return {"flops": axis(1e17, [1000, 100, 10_000]), "sizes": draw(st.integers(*side))}
    sizes = {"parameters": axis(1e7, [100, 30, 1000])}
    if kind == "grid":
        return sizes | {"tokens": axis(1e9, [100, 30, 1000])}
    return sizes | {"tokens_per_parameter": axis(10, [64, 16])}


@st.composite
def tables(
    draw: st.DrawFn,
    /,
    world: WorldSource | st.SearchStrategy[Any] | None = None,
    sweep: Mapping[str, Any] | st.SearchStrategy[Any] | None = None,
    *,
    outliers: int = 0,
    failed: int = 0,
    **constants: Values,
) -> Table:
    """Tables with up to so many `outliers` and `failed` runs; by default of `laws(**constants)`."""
    if world is not None and constants:
        raise InputError(f"Give a world or its constants ({', '.join(constants)}), not both.")
    given: Any = laws(**constants) if world is None else world, sweeps() if sweep is None else sweep
    source, axes = (draw(each) if isinstance(each, st.SearchStrategy) else each for each in given)
    # A world object keeps its own seed.
    seed = None if hasattr(source, "train") else draw(st.integers(0, 999))
    if not (outliers or failed):
        return Table(source, axes, seed=seed)
    rows = st.integers(0, len(Table(source, axes, seed=seed).runs) - 1)
    wild = draw(st.dictionaries(rows, st.sampled_from(WILD_FACTORS), max_size=outliers))
    lost = draw(st.lists(rows, max_size=failed, unique=True))
    return Table(source, axes, wild, tuple(sorted(lost)), seed)


def _values(values: Values) -> st.SearchStrategy[float]:
    if isinstance(values, st.SearchStrategy):
        return values
    if not isinstance(values, tuple | list):
        return st.just(values)
    low, high = values
    return st.integers(0, 100).map(lambda step: _round(low + (high - low) * step / 100))


def _round(value: float) -> float:
    return float(f"{value:.3g}")
