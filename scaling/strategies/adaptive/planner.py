"""The strategy itself: how the budget is divided into rounds, and what the answer says."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from scaling.laws.screen import cells, require_surface
from scaling.runs.table import Array, Runs
from scaling.space import Space
from scaling.strategies.adaptive.decision import Decision, decide
from scaling.strategies.adaptive.design import design_round
from scaling.strategies.adaptive.joint import DIVERGED, FAR_OFF, JointModel
from scaling.strategies.adaptive.outlook import Outlook
from scaling.strategies.adaptive.rehearsal import CAUTIONS, RESERVE, rehearsal_round, rehearse
from scaling.strategies.base import Proposal, Recommendation, State, require_completed
from scaling.strategies.costs import learn_costs
from scaling.strategies.notes import edge_notes, size_notes
from scaling.strategies.timing import main_rounds, timing_round
from scaling.units import format_count

MILESTONES = (0.015, 0.06, 0.2, 0.48, 1.0)
"""The share of the budget that is spent by the end of each round."""
LEFTOVER = 0.02
"""Less than this share of the budget is not worth another round."""
HOPELESS_ROUNDS = 2
"""If no run has completed after this many rounds, the rest of the budget is kept."""


class Adaptive:
    """The default strategy."""

    def propose(self, state: State) -> Proposal | None:
        if timing := timing_round(state):
            return timing
        if len(main_rounds(state)) >= HOPELESS_ROUNDS and not len(state.table):
            return None
        rounds = self.schedule(state)
        if not rounds:
            return rehearsal_round(state)
        costs = learn_costs(state)
        decision = decide(JointModel(state, costs), costs, state.target, CAUTIONS[0])
        # A round whose share buys nothing takes the next one's too.
        designs = (design_round(state, decision, allowance) for allowance in accumulate(rounds))
        design = next((design for design in designs if design.configs), None)
        if design is None:
            return rehearsal_round(state)
        configs = design.configs
        if state.space.unit == "seconds" and len(rounds) < len(MILESTONES):
            configs += rehearse(state, [decision])
        return Proposal(configs, _reason(decision, design.aim))

    def schedule(self, state: State) -> list[float]:
        """What each remaining round may spend."""
        budget = state.budget * (1 - RESERVE if state.space.unit == "seconds" else 1)
        if budget - state.spent <= (LEFTOVER * budget if main_rounds(state) else 0):
            return []
        # Others' runs count as early rounds, but only so far: they may say little about the target.
        others = 0.0 if state.given is not None else state.spent - state.own_cost
        ours = budget - others
        done = max(state.spent - others, min(others, MILESTONES[1] * ours))
        ends = [others + m * ours for m in MILESTONES if m == 1 or m * ours > 1.5 * done]
        return [float(step) for step in np.diff([state.spent, *ends])]

    def recommend(self, state: State) -> Recommendation:
        require_completed(state)
        require_surface(cells(state.table)[0])
        state = replace(state, space=_as_tried(state))
        costs = learn_costs(state)
        model = JointModel(state, costs)
        decision = decide(model, costs, state.target)
        config = state.space.config(decision.options, decision.row, final=True)
        loss, low, high = (float(v[0]) for v in model.forecast(Runs.from_configs([config])))
        ideal = Outlook(model, costs, decision.best, state.target).optimum(state.target)
        size, allowed = (
            ideal.parameters,
            np.clip(ideal.parameters_interval, *state.space.size_range),
        )
        sizes = min(float(allowed[0]), config.parameters), max(float(allowed[1]), config.parameters)
        notes = *size_notes(size, state.space), *edge_notes(config, state.space), *_left_out(model)
        return Recommendation(
            config,
            loss,
            (low, high),
            sizes,
            size,
            notes,
            costs.seconds(config),
            model.constants,
            model,
        )


def _as_tried(state: State) -> Space:
    """A rate or batch that no run has varied stays as it was, since only priors would move it."""

    def only(tried: Array | None, allowed: Sequence[float] | None) -> float | None:
        values = np.empty(0) if tried is None else np.unique(tried[tried > 0])
        return float(values[0]) if len(values) == 1 and len(set(allowed or ())) > 1 else None

    space, table = state.space, state.table
    batch = only(table.batch_size, space.batch_sizes)
    fixed = {"learning_rate": only(table.learning_rate, space.learning_rates), "batch_size": batch}
    return space if space.finals else space.constrained(set=fixed, widen=True)


def _left_out(model: JointModel) -> list[str]:
    count = sum(model.used.set_aside.get(reason, 0) for reason in (FAR_OFF, DIVERGED))
    return [f"Runs left out as diverged or too far off the law: {count}."] if count else []


def _reason(decision: Decision, aim: str) -> str:
    if not len(decision.model.used):
        return "Cheap runs spread over the settings, to find which matter before more is risked."
    loss, low, high = (float(value[0]) for value in decision.model.forecast(decision.best))
    return (
        f"The best guess was {format_count(decision.best.parameters[0])} parameters at loss "
        f"{loss:.3f} ± {(high - low) / 2:.3f}, so these runs aim to settle the {aim}."
    )
