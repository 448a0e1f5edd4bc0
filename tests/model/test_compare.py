"""`compare` on pairs with a known truth. The truths are formulas that the model does not have."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest

import scaling
from scaling.errors import InputError, NotIdentifiedError

FLOPS = np.repeat(np.geomspace(1e17, 1e19, 5), 5)
SIZES = np.sqrt(FLOPS / 120) * np.tile(np.geomspace(0.3, 3, 5), 5)


def base(n, d):
    """A law with a wave in it, which the recipes share."""
    return (1.7 + 400 / n**0.33 + 900 / d**0.32) * (1 + 0.01 * np.sin(np.log(n * d) / 1.5))


def gain(factor):
    return lambda n, d: base(n * factor**0.5, d * factor**0.5)


def runs(name, loss, sizes=SIZES, flops=FLOPS, noise=0.001, **more):
    rng, tokens = np.random.default_rng(list(name.encode())), flops / 6 / sizes
    losses = loss(sizes, tokens) * np.exp(rng.normal(0, noise, len(sizes)))
    columns = {"arm": name, "parameters": sizes, "tokens": tokens, "flops": flops, "loss": losses}
    return {key: np.broadcast_to(v, len(sizes)) for key, v in (columns | more).items()}


def joined(*parts):
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def only(*parts, at=1e20):
    (found,) = scaling.compare(joined(*parts), "arm", at=at).comparisons
    return found


def save(table, path="runs.csv"):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([list(table), *zip(*table.values(), strict=True)])
    return path


@pytest.mark.parametrize("factor", [0.5, 1.3, 4])
def test_a_multiplier_is_recovered(factor):
    found = only(runs("old", base), runs("new", gain(factor)))
    low, high = found.multiplier_interval
    assert found.group == "new"
    assert low < factor < high < low * 1.4
    assert (found.difference < 0) == (factor > 1) == (found.probability_better > 0.5)
    assert abs(found.probability_better - 0.5) > 0.49


def test_a_small_gain_shows_although_each_forecast_is_vague():
    table = joined(runs("old", base), runs("new", lambda n, d: base(n, d) - 0.03))
    recipes = scaling.compare(table, "arm", at=1e21)
    low, high = recipes.comparisons[0].difference_interval
    pair = recipes.pairs["new"]
    alone = pair.forecast(0, pair.best(0, np.array([1e21])))
    assert low < -0.03 < high < -0.01
    assert high - low < (alone.high - alone.low)[0] / 4


def test_equal_recipes_are_not_told_apart():
    recipes = scaling.compare(joined(runs("old", base), runs("new", base)), "arm", at=1e21)
    low, high = recipes.comparisons[0].multiplier_interval
    assert 0.85 < low < 1 < high < 1.15
    assert recipes.crossings == []


def test_three_runs_borrow_the_shape_of_a_long_table():
    rng = np.random.default_rng(0)
    flops = np.exp(rng.uniform(math.log(1e17), math.log(1e19), 3000))
    many = runs("old", base, np.sqrt(flops / 120) * np.exp(rng.uniform(-1, 1, 3000)), flops)
    found = only(many, runs("new", gain(0.6), SIZES[2::10], FLOPS[2::10]))
    assert found.multiplier == pytest.approx(0.6, rel=0.1)


def test_recipes_that_cross():
    def steeper(n, d):
        return gain((6 * n * d / 1e19) ** 0.12)(n, d)

    (found,) = scaling.compare(joined(runs("a", base), runs("b", steeper)), "arm").crossings
    assert found.better_above
    assert 3e18 < found.flops_interval[0] < found.flops < found.flops_interval[1] < 5e19


def test_ladders_are_compared_along_their_own_line():
    flops = np.geomspace(1e17, 1e19, 7)
    sizes = np.sqrt(flops / 6 / 400)
    table = joined(runs("a", base, sizes, flops), runs("b", gain(1.5), sizes, flops))
    recipes = scaling.compare(table, "arm", at=1e20)
    assert recipes.comparisons[0].multiplier == pytest.approx(1.5, rel=0.1)
    assert recipes.comparisons[0].baseline_loss == pytest.approx(base(2.04e8, 8.16e10), rel=0.02)
    assert "scaled as its runs were" in recipes.warnings[0]


def test_compute_alone_is_enough():
    table = joined(
        *(runs(n, f, SIZES[2::5], FLOPS[2::5]) for n, f in (("a", base), ("b", gain(2))))
    )
    del table["parameters"], table["tokens"]
    assert only(table).multiplier == pytest.approx(2, rel=0.15)


def test_a_recipe_pays_for_the_flops_that_it_logs():
    dear = runs("b", gain(1.5)) | {"flops": 1.5 * FLOPS}
    assert only(runs("a", base), dear).multiplier == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("tried", [(0.25, 0.5, 1, 2), (1,)])
def test_each_recipe_is_taken_at_its_own_best_rate(tried):
    def swept(name, loss, best, misses):
        return [
            runs(
                name,
                lambda n, d, m=m: loss(n, d) * (1 + 0.01 * np.log(m) ** 2),
                learning_rate=best * m,
            )
            for m in misses
        ]

    found = only(*swept("adam", base, 1e-3, (0.5, 1, 2, 4)), *swept("muon", gain(1.5), 2e-2, tried))
    assert found.multiplier == pytest.approx(1.5, rel=0.12)
    assert found.multiplier_interval[0] < 1.5 < found.multiplier_interval[1]


def test_a_loss_that_no_compute_reaches_is_not_ruled_out():
    """Without a floor, a constant share of the loss is exactly a multiplier, so it may be one."""
    found = only(runs("a", base), runs("b", lambda n, d: 0.45 * base(n, d)))
    assert 100 < found.multiplier_interval[0] < found.multiplier_interval[1] == math.inf


def test_a_column_that_marks_the_recipe_is_not_also_an_input():
    table = joined(runs("a", base, experts=1), runs("b", gain(2), experts=8))
    for by in "arm", "experts":
        (found,) = scaling.compare(table, by, at=1e20).comparisons
        assert found.multiplier == pytest.approx(2, rel=0.1)


def test_the_baseline_and_the_order_of_rows():
    table = joined(runs("new", gain(1.3)), runs("Control", base))
    usual = scaling.compare(table, "arm", at=1e20)
    backwards = {name: column[::-1] for name, column in table.items()}
    assert usual.baseline == "Control"
    assert scaling.compare(backwards, "arm", at=1e20).comparisons == usual.comparisons
    (swapped,) = scaling.compare(table, "arm", baseline="NEW", at=1e20).comparisons
    assert swapped.difference == pytest.approx(-usual.comparisons[0].difference, rel=0.02)


def test_held_out_rows_are_scored_and_not_fitted():
    train = [runs("a", base, split="train"), runs("b", gain(2), split="train")]
    test = runs("b", lambda n, d: 1.1 * gain(2)(n, d), SIZES[-2:], FLOPS[-2:] * 3, split="test")
    recipes = scaling.compare(joined(*train, test), "arm", at=1e20)
    assert recipes.comparisons == [only(*train)]
    assert (recipes.held_out.runs, recipes.held_out.coverage) == (2, 0)


@pytest.mark.parametrize(
    ("change", "options", "error", "words"),
    [
        ({}, {"by": "recipe"}, InputError, "no column 'recipe'"),
        ({}, {"baseline": "c"}, InputError, "the values are 'a' and 'b'"),
        ({}, {"at": 7e9}, InputError, "far below the smallest run"),
        ({}, {"at": math.nan}, InputError, "a positive number"),
        ({}, {"where": ["arm=a"]}, NotIdentifiedError, "only 'a'"),
        ({}, {"where": ["flops>5e18"]}, NotIdentifiedError, "3 amounts of compute"),
        ({"arm": np.arange(150) + 0.5}, {}, InputError, "at most 100"),
    ],
)
def test_refusals(change, options, error, words):
    table = joined(*[runs("a", base), runs("b", gain(2))] * 3) | change
    with pytest.raises(error, match=words):
        scaling.compare(table, **{"by": "arm"} | options)


def test_the_command(cli):
    far = runs("_far $x$", lambda n, d: base(n, d) - 1.4)
    path = save(joined(runs("a", base), runs("b", gain(1.3)), far))
    text = cli("compare", path, "--by", "arm", "--at", "1e20", "--out", "out").stdout
    assert "'b' is better than 'a'" in text
    assert "not expected to match it" in text
    found = json.loads(cli("compare", path, "--by", "arm", "--at", "1e20", "--json").stdout)
    assert found == json.loads(Path("out/compare.json").read_text())
    assert found["baseline"] == "a"
    far, near = found["comparisons"]
    assert far["multiplier"] is far["multiplier_interval"][1] is None
    assert near["multiplier_interval"][0] < 1.3 < near["multiplier_interval"][1]
    assert {p.stem for p in Path("out").glob("*.png")} == {"recipes", "difference", "multiplier"}


@pytest.mark.parametrize("baseline", ["fineweb-100b", "slimpajama-chunk1"])
def test_three_real_corpora(data, baseline):
    path, columns = data / "wide" / "three_corpora.csv", {"loss": "c4_loss"}
    big = scaling.load_runs(path, columns, where=["split=test"])
    real = dict(zip(big["corpus"], big.loss, strict=True))
    recipes = scaling.compare(path, "corpus", baseline=baseline, at=1e21, columns=columns)
    for found in recipes.comparisons:
        low, high = found.difference_interval
        assert low < real[found.group] - real[baseline] < high
        assert low * high > 0
