"""What every fitted law offers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from scaling.errors import NotIdentifiedError
from scaling.runs.table import Array, Runs
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, Interval, Z, format_count

FEWEST_RUNS, FEWEST_VALUES = 6, 3
DISTINCT = 0.05
"""Logs nearer than this count as one value."""


@dataclass(frozen=True)
class Optimum:
    """The best model for an amount of compute."""

    flops: float
    parameters: float
    tokens: float
    loss: float
    parameters_interval: Interval
    loss_interval: Interval


class Law(Protocol):
    @property
    def description(self) -> str:
        """What was fitted, in a sentence."""

    @property
    def constants(self) -> Mapping[str, float]: ...

    @property
    def exponent(self) -> float:
        """Of the best size in compute."""

    @property
    def objective(self) -> float:
        """What the fit minimised."""

    def loss(self, runs: Runs) -> Array: ...

    def forecast(self, runs: Runs) -> tuple[Array, Array, Array]:
        """The loss of each run, and the ends of its interval."""

    def optimum(self, flops: float) -> Optimum: ...


def optimum_at(law: Law, flops: float, size: float, sizes: Interval) -> Optimum:
    run = Runs.of_sizes(np.array([size]), flops)
    loss, low, high = (float(column[0]) for column in law.forecast(run))
    return Optimum(
        flops, size, flops / (FLOPS_PER_PARAMETER_TOKEN * size), loss, sizes, (low, high)
    )


def with_interval(log_loss: Array, deviation: Array) -> tuple[Array, Array, Array]:
    half = np.minimum(Z * deviation, 30)
    return np.exp(log_loss), np.exp(log_loss - half), np.exp(log_loss + half)


def logs(runs: Runs) -> Array:
    """Log size and log tokens, a row for each run."""
    return np.log(np.column_stack([runs.parameters, runs.tokens]))


def reach(x: Array, seen: Array) -> Array:
    """How far, in log compute, each row of `logs` lies outside the rows that were seen."""

    def axes(rows: Array) -> Array:
        return np.column_stack([rows, rows.sum(1)])

    new, old = axes(x), axes(seen)
    return np.asarray(np.maximum(new - old.max(0), old.min(0) - new).clip(0).max(1))


def require_surface(runs: Runs) -> None:
    """Refuse runs from which the effects of size and of tokens cannot be told apart."""
    x = logs(runs)
    if (count := len(np.unique(x, axis=0))) < FEWEST_RUNS:
        raise NotIdentifiedError(
            f"A law needs at least {FEWEST_RUNS} runs that differ in size or tokens, and there are "
            f"{count}: add runs until there are three sizes, each at two or three token counts."
        )
    for column, what in (runs.parameters, "model size"), (runs.tokens, "token count"):
        steps = np.unique((np.log(column / column.min()) + 1e-9) // DISTINCT)
        if (count := 1 + int((np.diff(steps) > 1).sum())) < FEWEST_VALUES > len(steps) // 3:
            raise NotIdentifiedError(
                f"The runs have {count} {what}{'s' * (count > 1)} and a law needs {FEWEST_VALUES}: "
                f"add runs with a {what} near {format_count(column.min() / 3)} and "
                f"{format_count(column.max() * 3)}."
            )
    slope = np.polyfit(x[:, 0] - x[:, 0].mean(), x[:, 1], 1)[0]
    if np.ptp(x[:, 1] - slope * x[:, 0]) < 4 * DISTINCT:
        size, tokens = (format_count(math.exp(np.median(column))) for column in x.T)
        raise NotIdentifiedError(
            "Size and tokens move together in these runs, so their effects cannot be told apart: "
            f"add runs of one size, such as {size}, on a quarter of and four times {tokens} tokens."
        )
