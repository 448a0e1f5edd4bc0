import csv
import json
import pickle
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scaling
from scaling.errors import InputError, InvalidConfigError
from scaling.runs.record import Config
from scaling.runs.table import Runs
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE
from scaling.services.trainer.job import ticket_of
from scaling.space import Choices, Cost, Range, Space, dimension, infer_space
from scaling.space.infer import ANY_SHAPE, table_space
from scaling.strategies.notes import edge_notes
from scaling.study.ledger import read_study

OWN = Space(
    parameters=(1e5, 1e10),
    learning_rates=(1e-4, 1e-2),
    settings={
        "weight_decay": (0.003, 1.0),
        "beta2": (0.99, 0.999),
        "warmup": (0, 2000),
        "experts": [1, 4, 16],
        "activation": ["swiglu", "gelu"],
        "clip": ["none", 1.0],
        "tied": [True, False],
    },
)
ODD = Space(widths=(30, 100, 128, 130, 700), layers=(1, 3, 20), heads=(1, 2, 5))
SPACES = [FLOPS_SPACE, replace(QUEUE_SPACE, unit="flops"), ANY_SHAPE, ODD, OWN]


def wishes(space, count=200):
    rng = np.random.default_rng(0)
    low, high = np.log(space.size_range)
    return {
        "parameters": np.exp(rng.uniform(low - 1, high + 1, count)),
        "aspect": 56 * np.exp(rng.normal(size=count)),
        "head_size": 64 * np.exp(rng.normal(size=count)),
    } | {
        name: rng.choice(each.column, count)
        if each.labelled
        else rng.uniform(each.low - 1, each.high + 1, count)
        for name, each in space.dimensions.items()
    }


def test_own_settings_are_part_of_what_a_run_is():
    plain = Config(1e6, 1e8, 6e14)
    one = replace(plain, settings={"b": np.float64(2), "a": "x"})
    same, other = replace(plain, settings={"a": "x", "b": 2}), replace(plain, settings={"a": 1})
    assert one == same == pickle.loads(pickle.dumps(one)) == Config.from_values(one.values())
    assert (
        len({plain, one, same, other}) == len(set(map(ticket_of, (plain, one, same, other)))) == 3
    )
    assert sorted([one, other, plain], key=lambda config: config.sort_key) == [plain, other, one]
    assert json.loads(json.dumps(one.values()))["b"] == 2
    with pytest.raises(TypeError):
        one.settings["a"] = "y"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{ min = 0.003, max = 1.0, log = true }", Range(0.003, 1.0)),
        ("{ min = 0.003, max = 1.0, log = false }", Range(0.003, 1.0, log=False)),
        ('{ min = "1K", max = "1M" }', Range(1e3, 1e6)),
        ("{ min = 0, max = 1 }", Range(0, 1, log=False)),
        ("{ min = 100, max = 2000 }", Range(100, 2000, integer=True)),
        ("{ min = 0.1, max = 0.3, step = 0.1 }", Choices([0.1, 0.2, 0.3])),
        ("[4, 1, 4]", Choices([1, 4])),
        ('["swiglu", "gelu"]', Choices(["swiglu", "gelu"])),
        ("true", Choices([True])),
    ],
)
def test_each_written_form_of_a_dimension(text, expected):
    found = dimension(tomllib.loads(f"x = {text}")["x"])
    assert found == expected == dimension(json.loads(json.dumps(found.to_json())))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"x": {"min": 2, "max": 1}}, "x: a range runs from low to high"),
        ({"x": {"min": 0, "max": 1, "log": True}}, "start above 0"),
        ({"x": {"min": 1, "max": 2, "log": "false"}}, "true or false"),
        ({"x": {"low": 1, "high": 2}}, "write a range as"),
        ({"x": {"min": 0, "max": 1e12, "step": 1}}, "at most 1024"),
        ({"x": []}, "one or more"),
        ({"x": [float("nan")]}, "finite"),
        ({"x": [[1, 2]]}, "numbers, labels or booleans"),
        ({"loss": [1, 2]}, "already has a meaning"),
    ],
)
def test_a_bad_dimension_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        Space(settings=settings)


@pytest.mark.parametrize("space", SPACES)
def test_every_snapped_wish_is_on_sale_and_stays_put(space):
    runs = Cost().fill(space.snap(wishes(space)), 1e17)
    for row in range(len(runs)):
        config = space.config(runs, row)
        space.check(config)
        assert config.parameters == pytest.approx(runs.parameters[row], abs=0.5)
        assert (config.d_model or 1) % (config.num_heads or 1) == 0
    if space.widths:
        ratios = {"aspect": runs.num_layers, "head_size": runs.num_heads}
        again = space.snap(runs.columns() | {n: runs.d_model / v for n, v in ratios.items()})
        assert (again.d_model == runs.d_model).all()
        assert (again.num_layers == runs.num_layers).all()


@pytest.mark.parametrize("space", SPACES[:3])
def test_the_shape_is_nearly_the_best_of_all_customary_ones(space):
    width, depth, heads = (column[:, None] for column in space.shapes)
    sizes = np.geomspace(1e6, 2e8, 60)

    def miss(width, depth, heads):
        size, head = np.log(12 * depth * width**2 / sizes), width / heads
        shape = 0.04 * np.log(width / depth / 56) ** 2 + 0.02 * np.log(head / 64) ** 2
        return size**2 + shape + np.where(head % 8, np.inf, 0)

    runs = space.snap({"parameters": sizes})
    found = miss(runs.d_model, runs.num_layers, runs.num_heads)
    assert (found < miss(width, depth, heads).min(axis=0) + 0.003).all()


def test_a_width_without_a_customary_head_is_kept_unless_another_stands_in():
    assert set(ODD.snap(wishes(ODD)).d_model) == {30, 100, 128, 700}


@pytest.mark.parametrize(
    "lists", [{"layers": (2,)}, {"heads": (2,)}, {"layers": (2,), "heads": (3,)}]
)
def test_a_space_with_no_shape_says_so(lists):
    with pytest.raises(InputError, match="no shape"):
        Space(widths=(64,), **lists).build(1e6, 1e15)


def test_build_gives_each_setting_its_own_type_and_its_middle_by_default():
    middle = {"weight_decay": 0.0548, "beta2": 0.9945, "warmup": 1000, "experts": 4}
    middle |= {"activation": "swiglu", "clip": "none", "tied": True}
    assert json.dumps(dict(OWN.build(1e7, 1e17).settings)) == json.dumps(middle, sort_keys=True)
    asked = OWN.build(1e7, 1e17, warmup=10.4, experts=9, clip=1.0, tied=False, batch_size=32)
    expected = middle | {"warmup": 10, "experts": 16, "clip": 1.0, "tied": False}
    assert json.dumps(dict(asked.settings)) == json.dumps(expected, sort_keys=True)
    assert OWN.config(Runs.from_configs([asked]), 0).settings == asked.settings
    assert "experts (highest)" in edge_notes(asked, OWN)[0]
    with pytest.raises(InputError, match="dropout is not among"):
        OWN.build(1e7, 1e17, dropout=0.1)
    with pytest.raises(InvalidConfigError, match="activation must be one of swiglu, gelu"):
        OWN.build(1e7, 1e17, activation="relu")
    with pytest.raises(InvalidConfigError, match="weight_decay must be in range"):
        OWN.check(replace(asked, settings=expected | {"weight_decay": 2.0}))


@given(st.floats(2e5, 2e8), st.floats(1.2, 30), st.integers(8, 24))
def test_nothing_snapped_breaks_a_constraint(smallest, span, depth):
    highest = {"parameters": smallest * span, "num_layers": depth, "tokens": 1e9}
    try:
        space = FLOPS_SPACE.constrained(highest, {"parameters": smallest}, {"batch_size": 256.0})
    except InputError:
        assert smallest > 12 * depth * 1024**2
        return
    runs = Cost().fill(space.snap(wishes(FLOPS_SPACE)), 1e19)
    assert smallest <= runs.parameters.min() <= runs.parameters.max() <= smallest * span
    assert runs.num_layers.max() <= depth
    config = space.config(runs, 0, final=True)
    assert (config.batch_size, config.tokens) == (256, 1e9)
    assert config.flops == 6e9 * config.parameters


def test_setting_a_size_a_label_and_a_new_name():
    built = ANY_SHAPE.constrained(set={"parameters": 7e9}).build(1e6, 1e21)
    assert built.parameters == pytest.approx(7e9, rel=0.03)
    space = OWN.constrained(set={"activation": "gelu", "tied": "false", "data": "c4"})
    assert {"activation": "gelu", "tied": False, "data": "c4"}.items() < (
        space.build(1e7, 1e17).settings.items()
    )
    beyond = OWN.constrained(set={"learning_rate": 0.5}, min={"experts": 64}, widen=True)
    config = beyond.build(1e7, 1e17)
    assert (config.learning_rate, config.settings["experts"]) == (0.5, 64)


@pytest.mark.parametrize(
    ("space", "constraints", "cause"),
    [
        (OWN, {"max": {"experts": 2}, "min": {"experts": 3}}, "at least 3 and at most 2"),
        (OWN, {"min": {"experts": 32}}, "the space allows 1, 4, 16"),
        (OWN, {"max": {"activation": 1}}, "set but not bounded"),
        (OWN, {"max": {"tokens": "many"}}, "must be a number"),
        (OWN, {"max": {"expert": 2}}, "expert cannot be constrained"),
        (OWN, {"set": {"d_model": 512}}, "d_model cannot be constrained"),
        (OWN, {"set": {"flops": 1e20}}, "already has a meaning"),
        (OWN, {"set": {"experts": 16}, "max": {"experts": 4}}, "outside the bounds"),
        (OWN, {"set": {"batch_size": 0.5}}, "positive integer"),
        (OWN, {"max": {"tokens": -1}, "widen": True}, "positive number"),
        (FLOPS_SPACE, {"set": {"learning_rate": 0.1}}, "learning_rate must be in range"),
        (FLOPS_SPACE, {"set": {"parameters": 7e9}}, "buildable size nearest"),
        (FLOPS_SPACE, {"set": {"d_model": 67}}, "No shape"),
        (FLOPS_SPACE, {"min": {"parameters": 1e8}, "max": {"num_layers": 2}}, "No shape"),
    ],
)
def test_an_impossible_constraint_says_why(space, constraints, cause):
    with pytest.raises(InputError, match=cause):
        space.constrained(**constraints)


def test_in_a_list_of_runs_each_is_found_again_and_constraints_filter_the_finals():
    listed = tuple(
        Config(size, 1e9, 6e9 * size, settings={"act": act}) for size in (1e6, 1e7) for act in "ab"
    )
    space = Space(pool=listed, finals=listed, settings={"act": ["a", "b"]})
    assert tuple(space.config(space.pool_table, row) for row in range(4)) == listed
    assert space.constrained(max={"parameters": 5e6}, set={"act": "b"}).finals == listed[1:2]
    with pytest.raises(InputError, match="None of the choices"):
        space.constrained(max={"tokens": 1e8})


def test_cost_counts_training_and_serving_and_never_exceeds_the_amount():
    runs = Runs.of({"parameters": np.geomspace(1e6, 1e9, 50)})
    assert (Cost().fill(runs, 1e19).flops == 1e19).all()
    cost = Cost(inference_tokens=1e9, flops_per_unit=1e15)
    filled = cost.fill(runs, 1e4)
    assert 6 * runs.parameters * filled.tokens + 2e9 * runs.parameters == pytest.approx(1e19)
    assert cost.of(filled) == pytest.approx(1e4)
    assert (cost.of(cost.fill(runs, 1.0)) > 1).all()


def test_a_table_implies_its_space():
    columns = {"decay": [0.01, 0.1, np.nan], "experts": [1, 8, 8], "act": ["a", "b", "b"]}
    table = Runs.of(columns | {"seed": [1, 2, 3], "learning_rate": [1e-3, 2e-3, 4e-3]})
    assert infer_space(table, settings=columns).dimensions == {
        "learning_rate": Range(5e-4, 8e-3),
        "decay": Range(0.01, 0.1),
        "experts": Choices([1, 8]),
        "act": Choices(["b", "a"]),
    }
    replies = Runs.from_configs([FLOPS_SPACE.build(size, 1e16) for size in (1e6, 1e7)])
    assert table_space(replies) is FLOPS_SPACE
    assert table_space(replies.with_columns(learning_rate=0.1)) is not FLOPS_SPACE


def test_own_settings_reach_the_trainer_the_ledger_and_every_output(tmp_path, cli):
    seen = []

    def train(config):
        seen.append(config)
        detuned = 0.01 * np.log(config.learning_rate / 2e-3) ** 2
        return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28 + detuned

    trainer = scaling.FunctionTrainer(train, OWN, 2e18, 1e19, folder=tmp_path / "s")
    result = scaling.run(trainer, "isoflop", study=tmp_path / "s")
    record = read_study(tmp_path / "s")
    assert record.terms.space == OWN
    assert {run.config for run in record.runs} == set(seen)
    assert result.to_json()["recommendation"]["activation"] == "swiglu"
    rows = list(csv.DictReader(cli("export", "s").stdout.splitlines()))
    assert {(row["activation"], row["warmup"]) for row in rows} == {("swiglu", "1000")}
    assert "weight_decay" in cli("predict", "s", "--strategy", "isoflop").stdout
