import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

from scaling.errors import InputError
from scaling.runs.record import Status
from scaling.runs.table import Runs
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE, flops_config
from simulator.worlds import WORLDS, load_world
from simulator.worlds.replies import Noise

DRAWN = ["random:tune", "random:report", "service:moved"]
FLOPS_WORLDS = [name for name in WORLDS if name != "queue"] + DRAWN
PLAIN = "E = 2.0\nA = 400\nB = 1000\nalpha = 0.33\nbeta = 0.3\n"


def table(width, depth, heads, batch, rate, flops):
    width, depth, heads, batch, rate, flops = (
        column.ravel().astype(float)
        for column in np.broadcast_arrays(width, depth, heads, batch, rate, flops)
    )
    size = 12 * depth * width**2
    return Runs(size, flops / 6 / size, flops, size * np.nan, width, depth, heads, batch, rate)


def true_loss(world, config):
    return world.loss(Runs.from_configs([config]))[0]


@pytest.mark.parametrize("name", FLOPS_WORLDS)
def test_the_optimum_agrees_with_brute_force(name):
    world = load_world(name, 3)
    best, best_loss = world.optimum(world.target)
    pairs = [(w, h) for w in FLOPS_SPACE.widths for h in FLOPS_SPACE.heads if w % h == 0]
    width, heads = np.array(pairs).T[:, :, None]
    lowest = min(
        world.loss(table(width, FLOPS_SPACE.layers, heads, batch, rate, world.target)).min()
        for batch in FLOPS_SPACE.batch_sizes
        for rate in np.geomspace(1e-4, 1e-3, 13)
    )
    assert best_loss - 1e-9 <= lowest <= best_loss + 2e-3
    assert true_loss(world, best) == pytest.approx(best_loss)
    assert best.d_model % best.num_heads == 0
    FLOPS_SPACE.check(replace(best, flops=1e18))


def test_the_queue_optimum_agrees_with_brute_force_and_fits_the_time():
    world = load_world("queue", 3)
    best, best_loss = world.optimum(world.target)
    width, depth, heads = QUEUE_SPACE.shapes
    lowest = math.inf
    for batch, rate in itertools.product(QUEUE_SPACE.batch_sizes, np.geomspace(1e-4, 3e-2, 40)):
        runs = table(width, depth, heads, batch, rate, 1e21)
        for _ in range(3):
            runs = replace(runs, tokens=runs.tokens * world.target / world.seconds(runs))
        lowest = min(lowest, world.loss(replace(runs, tokens=runs.tokens.clip(max=5e11))).min())
    assert lowest == pytest.approx(best_loss, abs=1e-3)
    assert 0.999 < world.seconds(Runs.from_configs([best]))[0] / world.target <= 1
    QUEUE_SPACE.check(replace(best, max_seconds=60))


@pytest.mark.parametrize("name", [*WORLDS, *DRAWN, "settings"])
@pytest.mark.parametrize("share", [1.0, 0.7, 0.02])
def test_the_best_run_at_a_share_of_the_target_wastes_the_rest(name, share):
    world = load_world(name, 1)
    truth = world.truth(world.optimum(share * world.target)[0], world.target)
    assert truth.waste == pytest.approx(1 - share, abs=2e-3 * share)
    assert truth.fits


@pytest.mark.parametrize("name", [*WORLDS, *DRAWN, "settings"])
def test_a_seed_fixes_the_truth_and_the_noise(name):
    first, again, other = load_world(name, 1), load_world(name, 1), load_world(name, 2)
    config = first.space.build(1e7, 1e17, learning_rate=2e-4)
    assert first.identity == again.identity != other.identity
    assert first.train(config) == again.train(config) != other.train(config)
    assert first.optimum(first.target)[1] != other.optimum(other.target)[1]


@pytest.mark.parametrize("name", FLOPS_WORLDS)
def test_every_corner_of_the_flops_api_has_a_finite_reply(name):
    world = load_world(name, 5)
    for corner in itertools.product(
        (64, 1021), (2, 24), (2, 16), (128, 256), (1e-4, 1e-3), (1e13, 1e18)
    ):
        outcome = world.train(flops_config(*corner))
        assert outcome.status is Status.COMPLETED
        assert 0 < outcome.loss < math.inf


def test_a_preset_is_the_published_law_at_the_best_settings():
    runs = Runs(*np.array([[7e10], [1.4e12], [0], [0]]))
    world = load_world("chinchilla:hoffmann")
    tuning, shape = world.surface.tuning, world.surface.shape
    batch = tuning.batch * (runs.tokens / 2e8) ** tuning.batch_tokens / 512
    runs = replace(runs, batch_size=batch, d_model=np.array([shape.aspect]), num_layers=np.ones(1))
    assert world.loss(runs)[0] == pytest.approx(1.69 + 406.4 / 7e10**0.34 + 410.7 / 1.4e12**0.28)


@pytest.mark.parametrize(
    "change", [{"learning_rate": 1e-4}, {"num_heads": 2}, {"batch_size": 4096}, {"num_layers": 2}]
)
def test_every_setting_matters_on_the_plain_surface(change):
    world = load_world("chinchilla", 0)
    best, best_loss = world.optimum(world.target)
    assert true_loss(world, replace(best, **change)) > best_loss + 1e-3


def test_runs_that_cannot_be_used_are_all_waste():
    world = load_world("cliff", 0)
    best, _ = world.optimum(world.target)
    diverged = replace(best, learning_rate=1e-2)
    assert true_loss(world, diverged) == math.inf
    assert world.train(diverged).loss == pytest.approx(10.4, abs=0.2)
    too_long = replace(best, tokens=best.tokens * 1.01)
    assert not world.truth(too_long, world.target).fits
    for config in diverged, too_long, replace(best, d_model=1021):
        truth = world.truth(config, world.target)
        assert truth.waste == 1
        assert math.isfinite(truth.loss)


def test_the_service_has_a_ceiling_and_answers_in_steps():
    world = load_world("service", 0)
    assert world.train(flops_config(512, 8, 8, 256, 1e-4, 1e13)).loss == pytest.approx(
        10.54, abs=0.03
    )
    low, same, mid, also, top = (
        world.train(flops_config(160, 5, 5, 128, rate, 1e16)).loss
        for rate in (2.4e-4, 3.7e-4, 5.8e-4, 9e-4, 1e-3)
    )
    assert low == same > mid == also > top


def test_seeds_of_the_service_vary_the_floor():
    assert np.ptp([load_world("service", seed).surface.powers.E for seed in range(30)]) > 0.5


def test_queue_runs_take_time_and_can_fail():
    world = load_world("queue", 0)
    small = QUEUE_SPACE.configure((448, 10, 7), 5e15, 3e-3, 32)
    true_seconds = world.seconds(Runs.from_configs([small]))[0]
    assert world.train(small).seconds == pytest.approx(true_seconds, rel=0.2)
    assert world.train(small).loss == world.train(replace(small, max_seconds=99)).loss
    wild = world.train(QUEUE_SPACE.configure((2560, 6, 40), 1e18, 3e-2, 128))
    assert (wild.status, wild.loss) == (Status.DIVERGED, None)
    huge = QUEUE_SPACE.configure((2560, 12, 40), 1e17, 3e-4, 128)
    assert world.train(huge).status is Status.CRASHED
    best, _ = world.optimum(world.target)
    for config in huge, replace(best, tokens=best.tokens * 1.01):
        truth = world.truth(config, world.target)
        assert (truth.fits, truth.waste) == (False, 1)


def test_noise_has_its_scale_and_its_tails():
    normal, heavy = (
        np.log([noise.factor(key) for key in range(4000)])
        for noise in (Noise(0.01), Noise(0.01, tail=2))
    )
    assert normal.std() == pytest.approx(0.01, rel=0.05)
    assert np.mean(abs(normal) > 0.043) < 0.001
    assert np.mean(abs(heavy) > 0.043) == pytest.approx(0.05, abs=0.012)  # Student's 97.5% point.


def test_a_users_constants_have_the_closed_form_optimum(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(f'space = "open"\ntarget = "6e21"\n{PLAIN}')
    world = load_world(str(path))
    size = (0.33 * 400 / (0.3 * 1000)) ** (1 / 0.63) * 1e21 ** (0.3 / 0.63)
    assert world.optimum(world.target)[0].parameters == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("E = 2", "lacks A, B, alpha, beta"),
        (PLAIN + "alfa = 1", "'alfa' is not a constant"),
        (PLAIN + "noise = -1", "noise must not be negative"),
        (PLAIN + "rate = 0", "rate must be above 0"),
        (PLAIN + 'rate = "high"', "rate must be a valid number"),
        (PLAIN + "plateau = 1", "plateau must lie above E"),
        (PLAIN + 'space = "moon"', "space must be one of"),
        (PLAIN + "budget = 0", "budget must be greater than 0"),
        (PLAIN + "parameters = [1, 2]", "only with space"),
        (PLAIN + "[ranges]\nE = [2, 1]", r"\[lowest, highest\]"),
        (PLAIN + "[variants]\nE = [1]\nA = [1, 2]", "lists of one length"),
        ("E = ", "cannot be used"),
        (PLAIN + "[space]\nd_model = [64]", "d_model and num_layers"),
        (PLAIN + "[space]\ndropout = { min = 1, max = 0 }", "dropout"),
        ('like = "random"\nalpha = 0.3', "alpha cannot be set"),
        ('like = "mine.toml"', "takes a built-in world"),
    ],
)
def test_a_faulty_world_file_is_refused_with_the_cause(tmp_path, text, message):
    path = tmp_path / "mine.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_world(str(path))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("servise", "no world 'servise'"),
        ("chinchilla:kaplan", "chinchilla:hoffmann"),
        ("absent.toml", "Cannot read"),
        ("replay:absent.csv", "absent.csv"),
        ("math:pi", "is no world"),
    ],
)
def test_unknown_worlds_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        load_world(name)


def test_a_users_own_world_is_made_from_the_seed(tmp_path, monkeypatch):
    source = (
        "from simulator import load_world\ndef make(seed): return load_world('cliff', seed + 1)"
    )
    (tmp_path / "own_world.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert load_world("own_world:make", 4).identity == load_world("cliff", 5).identity


@pytest.mark.parametrize(
    ("name", "identity", "reply"),
    [
        ("service", "08c0b2badf87", 5.4306765562),
        ("bending", "cba442356825", 3.8789571528),
        ("heavy-tails", "2f6e8157abe2", 3.9206994372),
        ("queue", "b27521d53f97", 5.1142896603),
        ("chinchilla:course", "0b2c84c2a9cf", 11.4584606853),
        ("saved.toml", "ec2ac6e85e98", 4.8901868438),
    ],
)
def test_stored_studies_find_their_world_again(name, identity, reply, tmp_path, monkeypatch):
    """The figures are those of the first release."""
    monkeypatch.chdir(tmp_path)
    ranges = "parameters = [100000, 1e10]\nbatch_sizes = [32, 64]\nlearning_rates = [1e-4, 1e-2]"
    text = f'space = "open"\n{ranges}\n{PLAIN}[ranges]\ncoupling = [0.6, 1]'
    (tmp_path / "saved.toml").write_text(text)
    world = load_world(name, 3)
    assert world.identity.startswith(identity)
    config = world.space.configure((320, 8, 5), 1e17, 2e-4, 128)
    assert world.train(config).loss == pytest.approx(reply, abs=1e-9)
