from collections import Counter

import numpy as np
import pytest

from scaling import Study, load_strategy, open_service
from scaling.errors import InputError
from scaling.services.space import FLOPS_SPACE, flops_config
from scaling.strategies.sweeps import Refinement, Sweep


def play(name, service="sim:chinchilla", **settings):
    with Study(open_service(service), **settings) as study:
        return study.run(load_strategy(name)), study.state()


def test_the_coarse_grid_has_the_textbook_order_and_cost():
    configs = Sweep().configs()
    assert len(configs) == 6 * 360
    assert sum(config.flops for config in configs) == pytest.approx(4e20, rel=1e-3)
    assert configs[:2] == tuple(flops_config(128, 2, 2, 128, rate, 1e13) for rate in (1e-4, 3e-4))


def test_sweeps_skip_widths_that_the_heads_do_not_divide_and_repeats():
    configs = Sweep([1e15, 1e15], [128], [100], [2], [2, 8], [1e-3]).configs()
    assert configs == (flops_config(100, 2, 2, 128, 1e-3, 1e15),)


def test_a_refinement_is_clamped_to_the_ranges():
    sweep = Refinement().around(flops_config(1024, 2, 2, 128, 1e-3, 1e16), FLOPS_SPACE)
    assert (sweep.widths, sweep.layers) == ([768, 1024, 1024], [2, 2, 4])
    assert sweep.learning_rates == [5e-4, 1e-3, 1e-3]


def test_grid_runs_dry_part_way_through_1e16():
    answer, state = play("grid")
    assert Counter(run.config.flops for run in state.runs) == {
        1e13: 360,
        1e14: 360,
        1e15: 360,
        1e16: 160,
    }
    top = min((run for run in state.runs if run.config.flops == 1e16), key=lambda run: run.loss)
    assert (answer.config.learning_rate, answer.config.batch_size) == (
        top.config.learning_rate,
        256,
    )


def test_isoflop_tunes_the_rate_and_then_runs_five_profiles():
    answer, state = play("isoflop")
    tuning, *profiles = (proposal.configs for proposal in state.proposals)
    assert len({config.learning_rate for config in tuning}) == 5
    plan = [(configs[0].flops, len(configs)) for configs in profiles]
    assert plan == [(3e15, 7), (1e16, 7), (3e16, 7), (1e17, 6), (3e17, 3)]
    steps = np.diff(np.log2([config.parameters for config in profiles[2]]))
    assert steps == pytest.approx(1, abs=0.15)
    assert {c.learning_rate for configs in profiles for c in configs} == {
        answer.config.learning_rate
    }
    assert answer.config.parameters == pytest.approx(answer.unconstrained_parameters, rel=0.1)


@pytest.mark.parametrize("budget", [2e16, 5e17, 1e18])
def test_isoflop_scales_its_levels_to_the_budget(budget):
    _, state = play("isoflop", budget=budget)
    assert len(state.runs) >= 33
    assert 0.7 * budget <= state.spent <= budget


def test_isoflop_tries_its_answer_where_the_budget_is_time():
    answer, state = play("isoflop", "sim:queue")
    shape = answer.config.d_model, answer.config.num_layers, answer.config.batch_size
    completed = [run.config for run in state.runs if run.loss]
    assert shape in {(c.d_model, c.num_layers, c.batch_size) for c in completed}
    assert 0.8 * state.target < answer.seconds < state.target


@pytest.mark.parametrize("name", ["nonesuch", "no.such.module:Thing", "math:pi"])
def test_a_wrong_strategy_is_named(name):
    with pytest.raises(InputError, match=name):
        load_strategy(name)
