from dataclasses import replace

import numpy as np
import pytest

import scaling
from scaling import FunctionTrainer, Space, State, Status, Study, load_strategy, open_service
from scaling.errors import NotIdentifiedError
from scaling.runs.record import Run
from scaling.runs.table import Runs
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE, flops_config
from scaling.strategies.adaptive import Adaptive
from scaling.strategies.adaptive.hazards import Memory
from scaling.strategies.costs import learn_costs
from scaling.strategies.timing import timing_round
from simulator import evaluate, load_world


def play(service, **settings):
    with Study(service, **settings) as study:
        return study.run(Adaptive()), study.state()


@pytest.fixture(scope="module")
def finished():
    return play(open_service("sim:service"))


def test_adaptive_beats_isoflop():
    worlds = "service", "chinchilla", "bending", "cliff"
    scores = evaluate(("adaptive", "isoflop"), worlds, 4, first_seed=5000, workers=1).scores

    def mean(strategy, measure):
        return np.mean([getattr(s, measure) for s in scores if s.strategy == strategy])

    assert mean("adaptive", "waste") < 0.5 * mean("isoflop", "waste")
    assert mean("adaptive", "forecast_error") < 0.5 * mean("isoflop", "forecast_error")
    assert mean("adaptive", "coverage") >= 0.75


def test_it_spends_the_budget_in_a_few_explained_rounds(finished):
    _, state = finished
    assert 4 <= state.round <= 6
    assert 0.97 * state.budget <= state.spent <= state.budget
    assert all("best guess" in proposal.reason for proposal in state.proposals[1:])


def test_it_keeps_off_the_ceiling_and_grows_by_steps(finished):
    _, state = finished
    assert sum(run.cost for run in state.runs if run.loss > 9) < 0.01 * state.budget
    dearest = [max(c.flops for c in proposal.configs) for proposal in state.proposals]
    assert (dearest[1:] <= 20 * np.maximum.accumulate(dearest)[:-1]).all()


def test_the_answer_is_buildable_and_says_where_it_is_at_an_edge(finished):
    answer, _ = finished
    FLOPS_SPACE.check(replace(answer.config, flops=1e18))
    assert answer.config.d_model % answer.config.num_heads == 0
    assert answer.loss_interval[0] < answer.loss < answer.loss_interval[1]
    edges = {"width (highest)": answer.config.d_model == 1024}
    edges["learning rate (highest)"] = answer.config.learning_rate == 1e-3
    assert "batch size (lowest)" in answer.notes[-1]
    assert {words: words in answer.notes[-1] for words in edges} == edges


def test_an_optimum_beyond_the_ranges_is_reported_with_its_size(finished):
    answer = Adaptive().recommend(replace(finished[1], target=1e22))
    assert (
        answer.config.parameters <= FLOPS_SPACE.size_range[1] < answer.unconstrained_parameters / 3
    )
    assert "lies beyond the allowed" in answer.notes[0]


def test_pending_runs_are_not_proposed_again_and_change_the_plan(finished):
    _, state = finished
    early = tuple(run for run in state.runs if run.round <= 2)
    before = replace(
        state, runs=early, spent=sum(r.cost for r in early), proposals=state.proposals[:2]
    )
    plan = Adaptive().propose(before).configs
    waiting = tuple(Run(config, Status.RUNNING, 0.0) for config in plan)
    assert not set(Adaptive().propose(replace(before, runs=early + waiting)).configs) & set(plan)


def test_it_builds_on_runs_bought_elsewhere():
    service = open_service("sim:chinchilla")
    with Study(service, budget=1e18) as study:
        study.run(load_strategy("isoflop"))
    answer, state = play(service)
    assert 2 <= state.round <= 4
    assert "best guess" in state.proposals[0].reason
    assert service.truth(answer.config, 1e19).waste < 0.06


def test_it_finds_the_optimum_from_size_and_tokens_alone():
    def train(config):
        return 1.8 + 480 / config.parameters**0.35 + 2100 / config.tokens**0.37

    answer, _ = play(FunctionTrainer(train, Space(), 1e21, 2e22))
    sizes = np.geomspace(1e8, 1e12, 2000)
    losses = train(Runs.of_sizes(sizes, 2e22))
    assert answer.config.parameters == pytest.approx(sizes[losses.argmin()], rel=0.15)
    assert answer.loss == pytest.approx(losses.min(), rel=0.005)


def test_it_stays_below_a_cliff_where_runs_diverge():
    def train(config):
        miss = np.log(config.learning_rate / 4e-3)
        loss = (1.8 + 480 / config.parameters**0.35 + 2100 / config.tokens**0.37) * (
            1 + 0.01 * miss**2
        )
        return loss if config.learning_rate < 3e-3 else float("nan")

    answer, state = play(FunctionTrainer(train, Space(learning_rates=(1e-4, 3e-2)), 1e19, 1e20))
    assert 1e-3 < answer.config.learning_rate < 3e-3
    assert 0 < sum(run.cost for run in state.runs if run.loss is None) < 0.2 * state.budget


def test_it_keeps_the_budget_when_nothing_completes():
    service = FunctionTrainer(lambda config: float("nan"), Space(), 1e19, 1e20)
    with pytest.raises(NotIdentifiedError, match=r"None of the .* diverged"):
        play(service)
    assert service.used() <= 0.06e19


def test_one_size_is_refused_with_what_to_add():
    runs = tuple(
        Run(
            flops_config(256, 4, 4, 128, 1e-3, flops), Status.COMPLETED, flops, 40 / np.log10(flops)
        )
        for flops in FLOPS_SPACE.flops_levels[:9]
    )
    with pytest.raises(NotIdentifiedError, match="add runs"):
        Adaptive().recommend(State(FLOPS_SPACE, runs, 2e18, 0, 1e19))


def test_on_the_queue_it_fits_the_time_and_loses_little_to_timeouts():
    service = open_service("sim:queue", seed=3)
    answer, state = play(service)
    assert service.truth(answer.config, state.target).fits
    assert sum(run.cost for run in state.runs if run.status is Status.TIMEOUT) < 0.03 * state.budget


def queued(size, batch, status, seconds=None, progress=None):
    config = QUEUE_SPACE.build(size, 1e16, batch_size=batch)
    return Run(config, status, seconds or 1.0, 4.0, seconds, progress)


def test_a_timeout_teaches_the_runtime_model():
    quick = [queued(size, 64, Status.COMPLETED, 100.0) for size in (1e6, 2e6, 4e6)]
    slow = queued(3e8, 64, Status.TIMEOUT, 1500.0, progress=0.5)
    before, after = (
        learn_costs(State(QUEUE_SPACE, r, 1e4, 0, 1e5)) for r in (quick, [*quick, slow])
    )
    assert before.seconds(slow.config) < 1500
    assert after.limited(slow.config).max_seconds > 3000


def test_memory_is_certain_at_what_has_been_seen_and_graded_between():
    runs = [queued(1e8, 64, Status.COMPLETED), queued(1e9, 256, Status.CRASHED)]
    asked = [queued(*wish, Status.QUEUED).config for wish in ((5e7, 32), (3e8, 128), (2e9, 256))]
    below, between, above = Memory(runs, QUEUE_SPACE).chance(Runs.from_configs(asked))
    assert (below, above) == pytest.approx((0, 1))
    assert 0.2 < between < 0.8


def test_a_slow_first_run_does_not_end_the_timing():
    space = Space(unit="seconds", parameters=(1e4, 1e8))
    state = State(space, (), 20.0, 0.0, 100.0)
    while proposal := timing_round(state):
        times = [(c, c.flops / 1e13 + (1e-4 if state.round else 0.3)) for c in proposal.configs]
        runs = tuple(Run(c, Status.COMPLETED, seconds, 5.0, seconds) for c, seconds in times)
        state = replace(state, runs=state.runs + runs, proposals=(*state.proposals, proposal))
    assert learn_costs(state).order(runs[0].config.parameters, 2.0).flops == pytest.approx(
        2e13, rel=0.5
    )


def test_a_setting_that_no_run_varied_stays_as_it_was():
    with Study(open_service("sim:chinchilla")) as study:
        study.run(load_strategy("examples.ladder:Ladder"))
        config = Adaptive().recommend(study.state()).config
    assert (config.learning_rate, config.batch_size) == (6e-4, 128)


def test_a_space_of_two_sizes_gets_an_answer_and_a_report(tmp_path):
    space = Space(widths=(512, 1024), layers=(12,), heads=(8,), learning_rates=(1e-5, 1e-1))
    world = load_world(E=1.8, A=480, B=2100, alpha=0.35, beta=0.37, space=space)
    result = scaling.run(world, study=tmp_path)
    assert result.to_json()["recommendation"]["d_model"] == result.truth.best.d_model
    assert (scaling.write_report(result) / "report.pdf").is_file()
