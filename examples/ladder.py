"""A strategy of your own: one round of runs on a ladder of budgets, then the default fit."""

import scaling
from scaling import Proposal, Recommendation, State


class Ladder:
    def propose(self, state: State) -> Proposal | None:
        if state.round:
            return None
        configs = [
            state.space.build((flops / 120) ** 0.5 * factor, flops, learning_rate=6e-4)
            for flops in (share * state.budget for share in (0.005, 0.015, 0.05, 0.15))
            for factor in (0.25, 0.6, 1.5, 4)
        ]
        return Proposal(tuple(configs), "Four sizes at each of four budgets.")

    def recommend(self, state: State) -> Recommendation:
        best = scaling.fit(state.table).optimum(state.target)
        config = state.space.build(best.parameters, state.target, learning_rate=6e-4, final=True)
        return Recommendation(
            config, best.loss, best.loss_interval, best.parameters_interval, best.parameters
        )
