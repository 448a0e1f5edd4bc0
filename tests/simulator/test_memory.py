import math
import pickle

import numpy as np
import pandas as pd
import pytest
import requests

import scaling
from scaling.errors import InputError
from scaling.runs.record import Config
from simulator import load_world, simulate
from simulator.server import serving

CONSTANTS = {"E": 1.8, "A": 480, "B": 2100, "alpha": 0.35, "beta": 0.375}
SIZES, LENGTHS = np.geomspace(1e6, 1e10, 5), np.geomspace(1e8, 1e13, 5)
TABLE = {"parameters": SIZES, "tokens": LENGTHS}


def formula(parameters, tokens):
    return 1.8 + 480 / parameters**0.35 + 2100 / tokens**0.375


def scalar_formula(parameters, tokens):
    return formula(math.exp(math.log(parameters)), tokens)


def with_rate(parameters, tokens, learning_rate):
    return formula(parameters, tokens) + 0.03 * np.log(learning_rate / 4e-4) ** 2


def best_size(flops):
    return (0.35 * 480 / (0.375 * 2100)) ** (1 / 0.725) * (flops / 6) ** (0.375 / 0.725)


@pytest.mark.parametrize("space", ["open", "flops"])
@pytest.mark.parametrize("source", [CONSTANTS, formula, scalar_formula, "file"])
def test_a_stated_world_is_exactly_its_formula(source, space, tmp_path):
    if source == "file":
        source = tmp_path / "mine.toml"
        source.write_text("".join(f"{name} = {value}\n" for name, value in CONSTANTS.items()))
    world = load_world(source, 3, noise=0, space=space)
    assert world.loss(TABLE) == pytest.approx(formula(SIZES, LENGTHS), rel=1e-12)
    runs = world.sample(flops=[1e18, 1e20], sizes=5)
    assert runs.loss == pytest.approx(formula(runs.parameters, runs.tokens), rel=1e-12)
    assert runs.parameters[[2, 7]] == pytest.approx(best_size(np.array([1e18, 1e20])), rel=0.005)


@pytest.mark.parametrize("source", [CONSTANTS, formula])
def test_in_memory_the_optimum_is_the_formulas(source):
    assert load_world(source).optimum(1e23)[0].parameters == pytest.approx(best_size(1e23), 0.003)


@pytest.mark.parametrize(
    "table",
    [
        {"parameters": 10**10, "tokens": 10**12},
        {"parameters": [1e10], "flops": 6e22, "batch_size": [math.nan], "corpus": ["c4"]},
        pd.DataFrame({"tokens": [10**12], "flops": [6e22]}),
        [{"parameters": 1e10, "tokens": 1e12}],
        Config(1e10, 1e12, 6e22),
    ],
)
def test_the_loss_of_any_table(table):
    assert load_world(**CONSTANTS).loss(table) == pytest.approx([formula(1e10, 1e12)])


def test_samples_of_each_design_carry_the_worlds_noise():
    world = load_world(CONSTANTS, noise=0.01)
    grid = world.sample(parameters=np.geomspace(1e6, 1e9, 20), tokens=np.geomspace(1e8, 1e11, 20))
    assert np.log(grid.loss / world.loss(grid)).std() == pytest.approx(0.01, rel=0.15)
    ladder = world.sample(parameters=SIZES, tokens_per_parameter=[20, 40])
    assert (ladder.tokens / ladder.parameters).tolist() == pytest.approx([20, 40] * 5)
    swept = world.sample(flops=1e18, parameters=SIZES, learning_rate=[1e-4, 1e-3])
    assert set(swept.budget) == {1e18}
    assert len(swept) == 10
    with pytest.raises(InputError, match="no lerning_rate"):
        world.sample(flops=1e18, lerning_rate=[1e-3])
    with pytest.raises(InputError, match="for a grid"):
        world.sample(tokens=[1e9])
    with pytest.raises(InputError, match="parameters must be above 0"):
        world.sample(parameters=[-1], tokens=[1e9])


def test_a_function_answers_for_the_settings_that_it_names():
    world = load_world(with_rate)
    assert world.optimum(world.target)[0].learning_rate == pytest.approx(4e-4, rel=0.002)
    assert world.loss(TABLE) == pytest.approx(formula(SIZES, LENGTHS))
    assert world.loss(TABLE | {"learning_rate": 1e-3}) == pytest.approx(
        with_rate(SIZES, LENGTHS, 1e-3)
    )
    with pytest.raises(InputError, match="takes dropout, which is no setting"):
        load_world(lambda parameters, tokens, dropout: 1.0)
    with pytest.raises(InputError, match="above 0"):
        load_world(lambda parameters, tokens: -1.0)


@pytest.mark.parametrize("source", [CONSTANTS, formula, scalar_formula, "cliff", "queue"])
def test_a_world_pickles_and_is_drawn_again_for_another_seed(source):
    world = load_world(source, 2)
    assert load_world(world) is load_world(world, 2) is world
    copy = pickle.loads(pickle.dumps(world))
    assert (copy.identity, copy.optimum(copy.target)) == (
        world.identity,
        world.optimum(copy.target),
    )
    other = load_world(copy, 5)
    assert (other.name, other.identity) == (world.name, load_world(source, 5).identity)


def test_every_call_takes_a_world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world = load_world(CONSTANTS, 4)
    assert simulate(world).terms.identity == simulate(CONSTANTS, 4).terms.identity
    first, again = (scaling.run(world, "isoflop") for _ in range(2))
    assert first.terms.identity == world.identity
    assert first.truth == again.truth
    assert scaling.run(formula, "isoflop").truth.waste < 0.2
    with serving(world) as server:
        assert requests.get(f"{server.url}/previous_runs?api_key=k", timeout=5).ok
