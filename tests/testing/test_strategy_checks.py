import json
import random
import sys
from dataclasses import replace

import pytest

from examples.ladder import Ladder
from scaling import Proposal, Recommendation
from simulator import evaluate
from simulator.testing import check_strategy, strategy_checks


class Plain:
    """Sound, and gives no intervals."""

    def sizes(self, state):
        return 3e6, 1e7, 3e7, 1e8

    def propose(self, state):
        if state.round < 3:
            flops = state.budget / 200 * 3**state.round
            return Proposal([state.space.build(n, flops) for n in self.sizes(state)], "A level.")
        return None

    def recommend(self, state):
        config = state.space.build(2e8, state.target, final=True)
        return Recommendation(config, float(state.table.loss.min()))


class OffSale(Plain):
    def propose(self, state):
        return Proposal([replace(state.space.build(1e7, 1e15), d_model=5000)], "Wide.")


class Unbuildable(Plain):
    def recommend(self, state):
        return Recommendation(replace(super().recommend(state).config, num_layers=500), 3)


class PastTheTarget(Plain):
    def recommend(self, state):
        return Recommendation(state.space.build(2e8, 2 * state.target, final=True), 3)


class Overspends(Plain):
    def propose(self, state):
        return super().propose(replace(state, budget=20 * state.budget))


class NeverStops(Plain):
    def propose(self, state):
        return super().propose(replace(state, proposals=()))


class Unseeded(Plain):
    def sizes(self, state):
        return [10 ** random.uniform(6, 8) for _ in range(4)]


class Remembers(Plain):
    size = 1e6

    def sizes(self, state):
        self.size *= 3
        return [self.size]


class Trusting(Plain):
    def recommend(self, state):
        return replace(super().recommend(state), loss=min(run.loss for run in state.runs))


@pytest.mark.parametrize("strategy", ["adaptive", "isoflop", "grid", Ladder, Plain])
def test_sound_strategies_pass(strategy):
    check_strategy(strategy)


def test_a_budget_in_seconds_can_be_checked():
    check_strategy("isoflop", "queue")


@pytest.mark.parametrize(
    ("strategy", "name"),
    [
        (OffSale, "stays_in_the_space"),
        (Unbuildable, "stays_in_the_space"),
        (PastTheTarget, "stays_in_the_space"),
        (Overspends, "stays_in_the_budget"),
        (NeverStops, "stays_in_the_budget"),
        (Unseeded, "is_deterministic"),
        (Remembers, "resumes"),
        (Trusting, "survives_failed_runs"),
    ],
)
def test_a_fault_fails_its_own_check_first(strategy, name):
    assert name in [check.name for check in strategy_checks(strategy)]
    with pytest.raises(AssertionError, match=f"^{name}: "):
        check_strategy(strategy)


def test_an_answer_needs_no_intervals(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plain", sys.modules[__name__])
    words = "run", "--strategy", "plain:Plain", "--study", "study"
    printed = cli(*words).stdout
    assert "Recommended" in printed
    assert "interval" not in printed
    (page,) = tmp_path.rglob("report.html")
    assert "gives no interval" in page.read_text("utf-8")
    answer = json.loads(cli(*words, "--json", "--no-report").stdout)["recommendation"]
    assert (answer["loss_interval"], answer["size_error"]) == (None, 0)
    scores = evaluate([Plain, "isoflop"], seeds=2, workers=1)
    assert "coverage" not in scores.summary("service", "Plain").measures
    scores.save(tmp_path / "scores")
