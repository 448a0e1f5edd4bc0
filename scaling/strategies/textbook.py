"""The textbook answer: power laws through the best run of each level, read off at the target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.laws.isoflop import Minimum
from scaling.laws.power import fit_floor_law, fit_power_law
from scaling.strategies.base import Recommendation, State
from scaling.strategies.costs import Costs
from scaling.strategies.notes import size_notes

PLAUSIBLE = (0.2, 0.95)
"""Published exponents of the best size run from 0.45 to 0.85."""
ENOUGH_MINIMA = 3
"""The loss law has three constants."""


@dataclass(frozen=True)
class Tuning:
    """The settings that the laws do not decide."""

    learning_rate: float
    batch_size: int


def extrapolate(
    minima: Sequence[Minimum], state: State, costs: Costs, tuning: Tuning
) -> Recommendation:
    """Fit N = k·C^a and L = L∞ + k·C^−a, with C in the budget's unit, and build the model."""
    notes = []
    points = [minimum for minimum in minima if not minimum.at_edge]
    if len(points) < ENOUGH_MINIMA:
        notes.append(
            f"Only {len(points)} of {len(minima)} profiles bracket their best size, so bounds "
            "stand in for minima: add sizes on both sides of the best before trusting this."
        )
        points = list(minima)
    levels = np.array([point.flops for point in points])
    size_law = fit_power_law(levels, np.array([point.parameters for point in points]))
    loss_law = fit_floor_law(levels, np.array([point.loss for point in points]))
    if not PLAUSIBLE[0] < size_law.exponent < PLAUSIBLE[1]:
        notes.append(
            f"Do not trust this: the best size goes as C^{size_law.exponent:.2f}, where real "
            "exponents lie near 0.5. Add more sizes, at larger levels of compute."
        )
    size = float(size_law(state.target))
    config = costs.final(
        size, state.target, learning_rate=tuning.learning_rate, batch_size=tuning.batch_size
    )
    low, high = map(float, loss_law.interval(state.target))
    smallest, largest = map(float, size_law.interval(state.target))
    return Recommendation(
        config,
        float(loss_law(state.target)),
        (low, high),
        (smallest, largest),
        size,
        (*notes, *size_notes(size, state.space)),
        costs.seconds(config),
        {
            "size_coefficient": size_law.coefficient,
            "size_exponent": size_law.exponent,
            "size_r2": size_law.r2,
            "loss_floor": loss_law.floor,
            "loss_coefficient": loss_law.coefficient,
            "loss_exponent": loss_law.exponent,
            "loss_mse": loss_law.mse,
            "loss_r2": loss_law.r2,
        },
    )
