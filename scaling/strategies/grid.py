"""`grid`: the coarse sweep, the refinement with what is left, then the textbook answer."""

from dataclasses import replace

import numpy as np

from scaling.laws.isoflop import profile_minima
from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.services.space import FLOPS_BUDGET
from scaling.strategies.base import Proposal, Recommendation, State, require_completed
from scaling.strategies.costs import learn_costs
from scaling.strategies.sweeps import Refinement, Sweep
from scaling.strategies.textbook import Tuning, extrapolate
from scaling.strategies.timing import main_rounds, timing_round

BATCH_SIZE = 256


class Grid:
    """Its answer needs only runs at a few levels of compute, however they were chosen."""

    def propose(self, state: State) -> Proposal | None:
        if timing := timing_round(state):
            return timing
        stage, space = len(main_rounds(state)), state.space
        if stage == 0:
            return _round(Sweep(), state, "The coarse grid, cheapest level first.")
        if stage > 1 or not (len(state.table) and space.widths and space.learning_rates):
            return None
        best = state.table.config(int(state.table.loss.argmin()))
        sweep = Refinement().around(best, space)
        return _round(sweep, state, "A finer grid around the best run so far.")

    def recommend(self, state: State) -> Recommendation:
        require_completed(state)
        runs = _by_level(state)
        levels = runs.flops if runs.budget is None else np.nan_to_num(runs.budget)
        top = runs.take(levels == levels.max())
        rate = top.config(int(top.loss.argmin())).learning_rate
        tuning = Tuning(rate or 1e-3, BATCH_SIZE)
        return extrapolate(profile_minima(runs, "argmin"), state, learn_costs(state), tuning)


def _round(sweep: Sweep, state: State, reason: str) -> Proposal | None:
    """The sweep, up to where the budget runs dry. In seconds, only the refunds will tell that."""
    configs = _on_sale(sweep, state)
    if state.space.unit == "flops":
        owned = {run.config for run in state.runs}
        costs = [0 if config in owned else config.flops for config in configs]
        configs = configs[: int((np.cumsum(costs) <= state.remaining).sum())]
    return Proposal(configs, reason) if configs else None


def _on_sale(sweep: Sweep, state: State) -> tuple[Config, ...]:
    """The grid was written for the FLOPs API. Elsewhere its levels are shares of the budget."""
    if state.space.flops_levels:
        defaults = {name: each.middle for name, each in state.space.settings.items()}
        configs = sweep.configs()
        return tuple(replace(c, settings=defaults) for c in configs) if defaults else configs
    costs, found, total = learn_costs(state), dict[Config, None](), 0.0
    for wish in replace(sweep, heads=(1,)).configs():
        config = costs.order(
            wish.parameters,
            wish.flops * state.budget / FLOPS_BUDGET,
            learning_rate=wish.learning_rate or 1e-3,
            batch_size=wish.batch_size or 128,
            aspect=(wish.d_model or 1) / (wish.num_layers or 1),
        )
        if config not in found:
            found[config] = None
            total += state.space.reservation(config)
        if total > 2 * state.remaining:
            break
    return tuple(found)


def _by_level(state: State) -> Runs:
    """Where the budget is time, a level is a runtime, to the nearest half decade."""
    runs = state.table
    if state.space.unit == "flops" or runs.seconds is None:
        return runs
    levels = 10 ** (np.round(2 * np.log10(runs.seconds)) / 2)
    return replace(runs, budget=levels, flops=levels)
