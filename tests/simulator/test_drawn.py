"""Worlds of random form, worlds through a table, and the user's own settings."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import scaling
from scaling.errors import NotIdentifiedError, ScalingError
from scaling.runs.load import load_runs
from scaling.runs.table import Runs
from scaling.space import Space
from simulator import evaluate, load_world
from simulator.server import serving

CONSTANTS = {"E": 1.8, "A": 480, "B": 2100, "alpha": 0.35, "beta": 0.375}
EXAMPLES = Path(__file__).parents[2] / "examples"


def assert_sound(world):
    """More compute helps, nothing beats the optimum, and waste reads back what was not spent."""
    best, best_loss = world.optimum(world.target)
    size, tokens = np.meshgrid(np.geomspace(1e5, 3e8, 25), np.geomspace(1e4, 1e11, 60))
    losses = world.loss({"parameters": size.ravel(), "tokens": tokens.ravel()}).reshape(size.shape)
    assert np.all(np.isfinite(losses))
    assert np.all((np.diff(losses, axis=0) < 0.005 * best_loss) | (losses[1:] > 2 * best_loss))
    assert np.all(np.diff([world.optimum(c)[1] for c in np.geomspace(1e16, 1e19, 7)]) < 0)
    width, depth, heads = world.space.shapes
    shapes = {"d_model": width, "num_layers": depth, "num_heads": heads, "flops": world.target}
    for batch in world.space.batch_sizes:
        tuning = {"batch_size": batch, "learning_rate": best.learning_rate}
        assert world.loss(shapes | tuning).min() >= best_loss - 1e-9
    assert world.truth(world.optimum(world.target / 4)[0], world.target).waste == pytest.approx(
        0.75, abs=0.002
    )


@pytest.mark.parametrize("name", ["random:tune", "random:report"])
def test_every_random_world_is_sound_and_like_a_language_model(name):
    exponents = []
    for seed in range(30):
        world = load_world(name, seed)
        assert_sound(world)
        (big, loss), (small, worse) = (world.optimum(flops) for flops in (1e19, 1e17))
        assert 1e7 < big.parameters < world.space.size_range[1]
        assert 0.02 < np.log(worse / loss) / np.log(100) < 0.16
        exponents.append(np.log(big.parameters / small.parameters) / np.log(100))
    assert 0.4 < np.median(exponents) < 0.7
    assert np.ptp(exponents) > 0.3


def test_the_reporting_forms_are_never_drawn_for_tuning():
    def reports(name):
        return [b"reporting" in pickle.dumps(load_world(name, s).surface) for s in range(40)]

    assert not any(reports("random:tune"))
    assert all(reports("random:report"))
    assert 10 < sum(reports("random")) < 30


def test_the_moved_service_keeps_no_exponent():
    for seed in range(5):
        usual, moved = (load_world(name, seed).constants for name in ("service", "service:moved"))
        assert all(
            0.1 <= abs(moved[n] / usual[n] - 1) <= 0.3 for n in ("E", "alpha", "beta", "rate")
        )


@pytest.fixture
def bumpy(tmp_path):
    """Profiles with a misfit that no law of powers follows, at three rates each."""

    def tuned(parameters, tokens):
        bump = 0.02 * np.exp(-(np.log(6 * parameters * tokens / 1e20) ** 2) / 4)
        return (1.8 + 480 / parameters**0.35 + 2100 / tokens**0.375) * (1 - bump)

    def loss(parameters, tokens, learning_rate):
        miss = np.log(learning_rate / 2e-3 * (parameters / 1e9) ** 0.3)
        return tuned(parameters, tokens) * np.exp(0.01 * miss**2)

    rates = np.geomspace(1e-3, 2e-2, 9)
    runs = load_world(loss, space="open").sample(
        flops=np.geomspace(1e18, 1e21, 7), span=20, learning_rate=rates
    )
    names = ["parameters", "tokens", "learning_rate", "loss"]
    rows = np.column_stack([runs[name] for name in names])
    np.savetxt(tmp_path / "runs.csv", rows, delimiter=",", header=",".join(names), comments="")
    return f"table:{tmp_path / 'runs.csv'}", runs


def test_a_table_world_follows_the_tables_misfit_and_its_response_to_rate(bumpy):
    name, runs = bumpy
    world = load_world(name, space="open")
    assert (world.target, world.budget) == pytest.approx((1e21, 2e20))
    assert np.abs(world.loss(runs) / runs.loss - 1).mean() < 0.0015  # The bump is 2%.
    best = world.optimum(world.target)[0]
    assert best.learning_rate == pytest.approx(2e-3 * (best.parameters / 1e9) ** -0.3, rel=0.1)


def test_a_table_world_is_placed_in_the_flops_api_and_can_be_served(bumpy, monkeypatch, tmp_path):
    monkeypatch.setenv("SCALING_API_KEY", "simulated")
    world, native = load_world(bumpy[0], 1), load_world(bumpy[0], space="open")
    assert (world.budget, world.target) == (2e18, 1e19)
    assert world.optimum(1e19)[1] == pytest.approx(native.optimum(1e21)[1], rel=0.003)
    assert pickle.loads(pickle.dumps(world)).identity == world.identity
    with serving(world) as server:
        result = scaling.run(server.url, "isoflop", study=tmp_path / "study")
    assert world.truth(result.recommendation.config, world.target).waste < 0.5


def test_every_real_table_makes_a_sound_world_with_its_best_run_among_its_own(data):
    for path in sorted((data / "tables").glob("*.csv")):
        assert_sound(load_world(f"table:{path}", 1))
        world, runs = load_world(f"table:{path}", space="open"), load_runs(path)
        best, lengths = world.optimum(world.target)[0], runs.tokens / runs.parameters
        assert lengths.min() < best.tokens / best.parameters < lengths.max(), path.name
        better = runs.take(runs.loss <= np.median(runs.loss))
        assert np.median(np.abs(world.loss(better) / better.loss - 1)) < 0.012, path.name


def test_a_table_that_mixes_experiments_is_no_world(data):
    with pytest.raises(ScalingError, match="dataset"):
        load_world(f"table:{data.parent / 'cases' / 'two_datasets.csv'}")


def test_no_run_beyond_a_tables_lengths_beats_those_within(tmp_path):
    runs = load_world(CONSTANTS, noise=0).sample(
        parameters=np.geomspace(1e7, 1e9, 9), tokens_per_parameter=[200, 400, 800, 1600]
    )
    rows = np.column_stack([runs.parameters, runs.tokens, runs.loss])
    np.savetxt(tmp_path / "long.csv", rows, delimiter=",", header="N,D,loss", comments="")
    world = load_world(f"table:{tmp_path / 'long.csv'}", space="open")
    best = world.optimum(world.target)[0]
    assert best.tokens / best.parameters == pytest.approx(200, rel=0.02)
    np.savetxt(tmp_path / "thin.csv", rows[::4], delimiter=",", header="N,D,loss", comments="")
    with pytest.raises(NotIdentifiedError, match="needs 12 pairs of size and length, and has 9"):
        load_world(f"table:{tmp_path / 'thin.csv'}")


@pytest.mark.parametrize("seed", range(4))
def test_each_own_setting_has_a_best_value_and_one_moves_with_scale(seed):
    world = load_world("settings", seed)
    (best, best_loss), small = world.optimum(1e19), world.optimum(1e16)[0]
    assert world.loss(best) == pytest.approx([best_loss])
    assert abs(np.log(best.settings["weight_decay"] / small.settings["weight_decay"])) > 0.8
    assert best.settings["warmup_share"] == small.settings["warmup_share"]
    others = [{"activation": a} for a in ("gelu", "relu2", "swiglu")]
    others += [{"weight_decay": w} for w in (0.003, 1.0)] + [{"warmup_share": w} for w in (0, 0.2)]
    configs = [replace(best, settings={**best.settings, **other}) for other in others]
    wastes = [world.truth(config, 1e19).waste for config in configs]
    assert sum(waste < 1e-6 for waste in wastes) == 1
    assert max(wastes) < 1
    assert world.loss(Runs.from_configs(configs)) == pytest.approx(
        [world.truth(config, 1e19).loss for config in configs]
    )
    assert len({world.train(config).loss / world.loss(config)[0] for config in configs}) == 7


def test_leaving_a_setting_out_or_inventing_a_value_gains_nothing():
    world = load_world("settings")
    best = world.optimum(1e19)[0]
    defaults = {name: each.middle for name, each in world.space.settings.items()}
    bare, usual = (world.truth(replace(best, settings=s), 1e19) for s in ({}, defaults))
    assert bare.waste == usual.waste > 0
    assert world.truth(replace(best, settings={"activation": "tanh"}), 1e19).waste == 1


def test_a_stated_world_keeps_its_formula_on_a_users_space(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        "".join(f"{name} = {value}\n" for name, value in CONSTANTS.items())
        + 'target = 1e20\n[space]\nparameters = ["1M", "10B"]\nexperts = [1, 4, 16]\n'
        + "tied = [true, false]\nwarmup = { min = 10, max = 5000 }"
    )
    world = load_world(path, 2)
    assert (world.budget, world.space.settings.keys()) == (2e19, {"experts", "tied", "warmup"})
    best, loss = world.optimum(1e20)
    world.space.check(best)
    assert loss == pytest.approx(load_world(CONSTANTS).optimum(1e20)[1])
    assert world.loss(best) == pytest.approx([loss])
    flipped = replace(best, settings={**best.settings, "tied": not best.settings["tied"]})
    assert world.truth(flipped, 1e20).waste > 0.05


def test_a_function_may_answer_for_own_settings():
    def loss(parameters, tokens, dropout, norm):
        best = np.where(norm == "rms", 0.1, 0.3)
        return 2 + 400 / parameters**0.3 + 400 / tokens**0.3 + (dropout - best) ** 2 + best / 10

    space = Space(settings={"dropout": (0.0, 0.5), "norm": ["layer", "rms"], "other": [1, 2]})
    best = load_world(loss, space=space).optimum(6e18)[0]
    assert best.parameters == pytest.approx(1e9, rel=0.01)
    assert (best.settings["norm"], best.settings["dropout"]) == (
        "rms",
        pytest.approx(0.1, abs=1e-3),
    )


@pytest.mark.parametrize("name", ["toy_trainer.toml", "tiny_lm.toml"])
def test_a_trainers_file_is_a_world_with_its_space_and_its_budget(name):
    for seed in range(5):
        world = load_world(EXAMPLES / name, seed)
        best, loss = world.optimum(world.target)
        assert world.space.size_range[0] < best.parameters <= world.space.size_range[1]
        assert 2 < loss < 5
    assert world.target == {"toy_trainer.toml": 1e19, "tiny_lm.toml": 5e12}[name]


def test_the_baselines_play_own_settings_at_their_defaults():
    for score in evaluate(["isoflop", "grid"], "settings", seeds=1, workers=1).scores:
        assert score.failure is None
        assert 0 < score.waste < 1
