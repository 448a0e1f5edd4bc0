"""The best final run under the joint model, and the rivals that could still beat it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scaling.runs.table import Array, Runs
from scaling.strategies.adaptive.joint import JointModel
from scaling.strategies.adaptive.options import realise
from scaling.strategies.costs import Costs
from scaling.strategies.features import Feature, features

SPREAD = np.array([1.0, 0.0, 0.8, 1.0, 0.0, 0.8, 0.7])
"""How far the search first ranges over each feature."""
SEARCH = ((300, 1.0), (160, 0.6), (120, 0.3), (80, 0.15), (60, 0.06))
"""Samples at each step of the search, and their spread."""
FAILURE = 0.06
"""The log loss that stands for a failed big run: roughly that of wasting all of its compute."""
RIVAL_STEPS = (-1.0, -0.5, -0.25, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Decision:
    """`options` are final runs, of which `row` is the best."""

    model: JointModel
    costs: Costs
    target: float
    options: Runs
    row: int

    @cached_property
    def best(self) -> Runs:
        return self.options.take(np.array([self.row]))

    def rivals(self) -> Runs:
        """The best run, then others that differ from it in one setting."""
        if self.model.space.finals:
            order = np.argsort(self.model.log_loss(self.options))
            spread = order[np.unique(np.geomspace(1, len(order), 60).astype(int)) - 1]
            return self.options.take(np.append(self.row, spread))
        settings = sorted({Feature.SIZE} | self.model.anchor.tuned)
        moves = [np.eye(len(Feature))[f] * SPREAD[f] * s for f in settings for s in RIVAL_STEPS]
        wishes = features(self.best) + np.array([np.zeros(len(Feature)), *moves])
        return realise(wishes, self.target, self.costs, final=True)


def decide(model: JointModel, costs: Costs, target: float, caution: float = 1.0) -> Decision:
    """Minimise expected loss. Memory can be tested cheaply, so plans may use less `caution`."""

    def expected(runs: Runs) -> Array:
        return model.log_loss(runs) + FAILURE * model.risk(runs, caution)

    if model.space.finals:
        options = model.space.final_table
        return Decision(model, costs, target, options, int(expected(options).argmin()))
    centre, rng = model.anchor.centre.copy(), np.random.default_rng(0)
    centre[Feature.SIZE] += model.anchor.reach / 2
    for count, spread in SEARCH:
        wishes = centre + spread * SPREAD * rng.normal(size=(count, len(Feature)))
        wishes[0] = centre
        options = realise(wishes, target, costs, final=True)
        if spread == 1.0 and model.space.learning_rates:
            wishes[:, Feature.RATE] = np.log(model.best_rate(options)) + 0.3 * (
                wishes[:, Feature.RATE] - centre[Feature.RATE]
            )
            options = realise(wishes, target, costs, final=True)
        row = int(expected(options).argmin())
        centre = np.nan_to_num(features(options)[row])
    return Decision(model, costs, target, options, row)
