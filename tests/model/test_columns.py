"""The model on tables with other inputs than parameters and tokens."""

import numpy as np
import pytest

from benchmarks import surfaces
from scaling import load_runs
from scaling.errors import InputError, NotIdentifiedError
from scaling.model.columns import MOST_INPUTS
from scaling.model.groups import split_by
from scaling.model.model import Model
from scaling.model.optimiser import Optimiser
from scaling.runs.table import Runs

SIZES = np.geomspace(1e7, 1e9, 8)
EXAMPLES = 200 * 2.0 ** np.arange(12)


def r2(*splits):
    pairs = [
        (test.loss, Model.of(runs, *rest).forecast(test).value) for runs, test, *rest in splits
    ]
    actual, loss = np.hstack(pairs)
    return 1 - np.mean((loss - actual) ** 2) / actual.var()


def table(**columns):
    return load_runs(columns, need_sizes=False)


def training(path):
    runs = load_runs(path, need_sizes=False)
    return runs.take(runs.held_out == 0)


def hold_out(runs, rows):
    return runs.take(~rows), runs.take(rows)


def best(runs, flops, inputs=(), **fixed):
    space = Model.of(runs, inputs).space.constrained(set=fixed, widen=True)
    return Optimiser(Model.of(runs, inputs, space), space).best(flops)


def test_compute_alone_gives_a_wide_interval_that_holds_the_truth():
    model = Model.of(table(flops=[1e18, 3e18, 1e19, 3e19], loss=[3.3709, 3.0892, 2.8382, 2.6521]))
    _, low, high = model.forecast(Runs.of({"flops": 1e22}))
    assert model.inputs.columns == ("flops",)
    assert 1.7 < low[0] < 2.1 < high[0] < 2.5
    assert high[0] - low[0] > 0.15


@pytest.mark.parametrize("law", [lambda n: 2 + (n / 1e8) ** -0.3, lambda n: 3 * (n / 1e8) ** -0.07])
def test_parameters_alone_may_have_a_floor_or_none(law):
    model = Model.of(table(parameters=SIZES, loss=law(SIZES)))
    assert model.forecast(Runs.of({"parameters": 1e10})).value == pytest.approx(law(1e10), rel=0.01)


@pytest.mark.parametrize("first", [100.0, 0.0])
def test_examples_have_a_flat_start(first):
    examples = np.append(first, EXAMPLES)
    runs = Runs.of({"examples": examples, "loss": 1 + 90 / (30 + examples**0.5)})
    model = Model.of(runs.take(slice(-1)))
    assert model.inputs.scales == {"tokens": "examples"}
    assert model.forecast(runs).value == pytest.approx(runs.loss, rel=0.02)


@pytest.mark.parametrize("unit", [1.0, 1e-4])
def test_signed_losses_come_back_on_their_own_scale(unit):
    runs = Runs.of({"parameters": SIZES, "loss": unit * ((SIZES / 1e8) ** -0.3 - 1)})
    loss, low, high = Model.of(runs.take(slice(-1))).forecast(runs.take(slice(-1, None)))
    assert low < runs.loss[-1] < high < 0
    assert loss == pytest.approx(runs.loss[-1], rel=0.03)


def test_only_what_was_chosen_for_a_run_is_an_input():
    rng, size = np.random.default_rng(0), np.repeat(SIZES, 3)
    streams = np.tile([1, 2, 4], 8)
    loss = 2 + (size * streams**0.4 / 1e8) ** -0.3
    runs = table(
        parameters=size,
        streams=streams,
        val_loss=loss,
        train_loss=loss - 0.1,
        hellaswag=1 / loss,
        seed=rng.integers(0, 9, 24),
        row=np.arange(24),
        run_name=[f"r{index}" for index in range(24)],
        throughput=rng.uniform(1, 2, 24),
    )
    assert Model.of(runs).inputs.columns == ("parameters", "streams")
    assert Model.of(runs, ["parameters"]).inputs.columns == ("parameters",)


@pytest.mark.parametrize(
    ("surface", "least"),
    [
        (surfaces.mixture, 0.9),
        (surfaces.mixture_and_size, 0.9),
        (surfaces.streams, 0.95),
        (surfaces.sparsity, 0.98),
        (surfaces.precision, 0.97),
        (surfaces.signed, 0.98),
        (surfaces.decay, 0.98),
    ],
)
def test_named_inputs_act_in_any_way(surface, least):
    assert r2(surfaces.drawn(surface, 7)) > least


def test_a_loss_that_has_turned_goes_on_rising():
    runs, test, _ = surfaces.drawn(surfaces.dip, 7)
    assert (np.diff(Model.of(runs).forecast(test).value) > 0).all()


def test_an_unstated_input_is_at_its_best_and_a_set_one_holds():
    runs, _, inputs = surfaces.drawn(surfaces.precision, 7)
    free, coarse = best(runs, 1e20, inputs), best(runs, 1e20, inputs, bits=3)
    assert free["bits"] >= 12
    assert coarse["bits"] == 3
    assert coarse.parameters > 1.2 * free.parameters
    model = Model.of(runs, inputs)
    unstated = model.forecast(free.with_columns(bits=None)).value
    assert unstated == pytest.approx(model.forecast(free).value)


def test_recommended_proportions_sum_to_one():
    runs, _, inputs = surfaces.drawn(surfaces.mixture_and_size, 7)
    tuned = Model.of(runs, inputs).tuned(Runs.of({"parameters": 1e10}))
    assert sum(tuned[name] for name in inputs[1:]) == pytest.approx(1)


@pytest.mark.parametrize("name", ["wide/repeated_data", "tables/datablations"])
def test_scarce_data_is_repeated_by_a_smaller_model(data, name):
    runs = load_runs(data / f"{name}.csv")
    free, ample, scarce, tiny = (best(runs, 1e22, unique_tokens=u) for u in (None, 1e13, 25e9, 5e9))
    assert ample.parameters == pytest.approx(free.parameters, rel=0.01)
    assert scarce.parameters == pytest.approx(7.02e9, rel=0.3)
    assert tiny.parameters < free.parameters / 2


def test_naming_unique_tokens_does_not_cap_them(data):
    runs = training(data / "wide/repeated_data.csv")
    named = best(runs, 1e22, ["parameters", "tokens", "unique_tokens"])
    assert named.parameters == pytest.approx(best(runs, 1e22).parameters)


def test_experts_move_compute_to_tokens(data):
    runs = load_runs(data / "tables/chinchilla_epoch.csv")
    assert best(runs, 1e22, experts=64).parameters < 0.8 * best(runs, 1e22).parameters


def test_the_largest_training_rows_of_real_tables(data):
    runs = training(data / "wide/repeated_data.csv")
    assert r2(hold_out(runs, runs.tokens > 9e10)) > 0.9
    runs = training(data / "wide/experts.csv")
    assert r2(hold_out(runs, runs["experts"] > 100)) > 0.8
    runs = training(data / "wide/fine_tuning.csv")
    groups = map(runs.take, split_by(runs, "model").values())
    assert r2(*(hold_out(group, group["examples"] > 4e5) for group in groups)) > 0.99


def test_bad_inputs_are_named():
    runs = table(parameters=SIZES, loss=2 + SIZES**-0.1, flat=np.ones(8))
    with pytest.raises(InputError, match=r"no column 'bits'.*'parameters'"):
        Model.of(runs, ["bits"])
    with pytest.raises(InputError, match="is the loss"):
        Model.of(runs, ["loss"])
    with pytest.raises(NotIdentifiedError, match="numbers that vary"):
        Model.of(runs, ["flat"])
    with pytest.raises(InputError, match="positive 'parameters'"):
        Model.of(runs).forecast(Runs.of({"tokens": 1e9}))
    many = {f"x{index}": SIZES + index for index in range(MOST_INPUTS + 1)}
    with pytest.raises(InputError, match=f"at most {MOST_INPUTS}"):
        Model.of(runs.with_columns(**many), list(many))
