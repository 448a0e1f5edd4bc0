"""The best final run under the model, and the rivals that could still beat it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from scaling.model.inputs import open_settings, setting, swept_settings
from scaling.model.model import Model
from scaling.model.optimiser import SIZE, Optimiser, Wishes
from scaling.runs.table import Array, Runs
from scaling.space import Dimension
from scaling.strategies.adaptive.hazards import Hazards
from scaling.strategies.base import State
from scaling.strategies.costs import Costs, learn_costs

RIVAL_STEPS = np.array([-1.0, -0.5, -0.25, -0.12, 0.12, 0.25, 0.5, 1.0])
FIRST_SHARE = 1 / 20
"""Before any run, the priors are placed at a run of this share of the budget."""
ROUGH, FINE = 0.25, 0.004
"""The tolerance in log size, for planning a round and for the answer."""


@dataclass(frozen=True)
class Decision:
    """Memory can be tested cheaply, so plans may take less `caution` of it than the answer."""

    model: Model
    costs: Costs
    hazards: Hazards
    target: float
    caution: float = 1.0
    tolerance: float = ROUGH

    @classmethod
    def of(cls, state: State, final: bool = False, fitted: Model | None = None) -> Decision:
        """A plan considers every open setting, and the answer only those that runs have varied."""
        costs, space, table, fit = learn_costs(state), state.space, state.table, state.fit
        if fit and final:
            costs = replace(costs, cost=fit.answers.cost) if space.unit == "flops" else costs
            hazards = Hazards(fit.model, state.runs, space)
            return cls(fit.model, costs, hazards, state.target, tolerance=FINE)
        settings: Mapping[str, Dimension] = open_settings(space)
        if state.given is not None:
            settings = swept_settings(table, space) | ({} if final else dict(settings))
        elif final:
            varied = {name for name in settings if len(np.unique(setting(table, name))) > 1}
            settings = {name: allowed for name, allowed in settings.items() if name in varied}
        if fit and fit.method.inputs:
            settings = {name: each for name, each in settings.items() if name in fit.method.inputs}
        amount, own = FIRST_SHARE * state.budget, fit.own if fit else None
        flops = 1.0 if len(table) else costs.order(costs.usual_size(amount), amount).flops
        model = fitted or Model(table, space, settings, flops=flops, own=own, wary=not final)
        hazards = Hazards(model, state.runs, space)
        return cls(model, costs, hazards, state.target, tolerance=FINE if final else ROUGH)

    @cached_property
    def optimiser(self) -> Optimiser:
        risk = partial(self.hazards.price, caution=self.caution)
        return Optimiser(self.model, self.costs.space, self.costs.cost, penalty=risk)

    @cached_property
    def wish(self) -> dict[str, Array]:
        wish, space = self.optimiser.search(self.target, self.tolerance), self.costs.space
        ridged = self.hazards.limits_memory or (space.widths and self.tolerance < ROUGH)
        return self.optimiser.scattered(wish, self.target) if ridged else wish

    @cached_property
    def best(self) -> Runs:
        if self.costs.space.finals:
            return self.optimiser.best(self.target)
        return self.optimiser.runs(self.wish, self.target)

    def with_caution(self, caution: float) -> Decision:
        return replace(self, caution=caution)

    def rivals(self) -> tuple[Runs, list[str]]:
        """The best run, then others that differ from it in one thing; and what that is."""
        if self.costs.space.finals:
            options = self.costs.space.final_table
            order = np.argsort(self.optimiser.objective(options))
            rows = order[np.unique(np.geomspace(1, len(order), 60).astype(int)) - 1]
            return options.take(rows), ["choice"] * (len(rows) - 1)
        wishes, topics = self.star(RIVAL_STEPS, self.wish, sizes=True)
        runs = self.optimiser.runs(wishes, self.target)
        keys = zip(
            *(column.tolist() for column in runs.with_columns(loss=0).columns().values()),
            strict=True,
        )
        rows = np.array(sorted({key: row for row, key in reversed(list(enumerate(keys)))}.values()))
        return runs.take(rows), topics[rows[1:]].tolist()

    def star(
        self, steps: Array, centre: Wishes, sizes: bool = False
    ) -> tuple[Wishes, NDArray[np.str_]]:
        """A wish, then others that move one setting by each step; and which setting that is."""
        lines = {SIZE: centre[SIZE] + steps} if sizes else {}
        for name, axis in self.model.axes.items():
            moved = centre[name] + axis.stride * steps
            lines[name] = np.arange(float(len(axis.choices))) if len(axis.choices) else moved
        topics = np.array(["", *(name for name, line in lines.items() for _ in line)])
        wishes = {name: np.repeat(wish, len(topics)) for name, wish in centre.items()}
        for name, line in lines.items():
            wishes[name][topics == name] = line
        return wishes, topics
