"""Scores by way of the loss. The truth is a normal curve in the loss, which is not the law's."""

import json
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest

import scaling
from scaling.errors import InputError, NotIdentifiedError
from scaling.model.model import Band
from tests.model.test_compare import FLOPS, SIZES, save

RNG = np.random.default_rng(0)
LOSS = 1.7 + 400 / SIZES**0.33 + 900 / (FLOPS / 6 / SIZES) ** 0.32
TABLE = {"parameters": SIZES, "flops": FLOPS, "loss": LOSS * np.exp(RNG.normal(0, 0.002, 25))}
NOISE = RNG.normal(0, 0.004, 25)


def truth(loss, chance=0.25):
    return chance + (0.95 - chance) * np.vectorize(NormalDist(2.6, 0.7).cdf)(5.2 - loss)


def forecast(values, name="quiz", at=1e20):
    fit = scaling.fit(TABLE | {name: values}, score=name)
    return np.ravel(fit.score.at(fit.optimum(at)))


@pytest.mark.parametrize("chance", [0, 0.25, 0.5])
def test_the_score_is_recovered(chance):
    value, low, high = forecast((truth(LOSS, chance) + NOISE).clip(0))
    real = truth(scaling.fit(TABLE).optimum(1e20).loss, chance)
    assert low < real < high < low + 0.25
    assert value == pytest.approx(real, abs=0.04)


def test_percent_and_error_rates_give_the_same_answer():
    scores = truth(LOSS) + NOISE
    plain = forecast(scores)
    assert forecast(100 * scores) == pytest.approx(100 * plain, rel=1e-4)
    assert forecast([f"{100 * v:.5f}%" for v in scores]) == pytest.approx(100 * plain, rel=1e-3)
    assert forecast(1 - scores) == pytest.approx(1 - plain[[0, 2, 1]], rel=1e-4)


def test_the_score_stays_within_bounds_and_inherits_the_doubt_in_the_loss():
    score = scaling.fit(TABLE | {"quiz": truth(LOSS) + NOISE}, score="quiz").score
    value, low, high = score.at(np.geomspace(0.01, 20, 50))
    assert ((low > 0.15) & (low <= value) & (value <= high) & (high <= 1)).all()
    assert value[[0, -1]] == pytest.approx([score.ceiling, score.chance], abs=0.02)
    sure, vague = score.at(3.2), score.at(Band(*np.array([[3.2], [3.0], [3.4]])))
    assert vague.high - vague.low == pytest.approx(truth(3.0) - truth(3.4), rel=0.2)
    assert vague.high - vague.low > 3 * (sure.high - sure.low)


def test_a_score_still_at_chance_promises_nothing():
    fit = scaling.fit(TABLE | {"quiz": 0.25 + NOISE}, score="quiz")
    _, low, high = np.ravel(fit.score.at(fit.optimum(1e23)))
    assert low < 0.26
    assert high == 1
    assert "does not yet follow the loss" in fit.warnings()[-1]


def test_blanks_and_a_slip_do_not_move_it():
    scores = truth(LOSS) + NOISE
    spoiled = scores.copy()
    spoiled[[1, 7]], spoiled[16] = np.nan, 0.0
    assert forecast(spoiled)[0] == pytest.approx(forecast(scores)[0], abs=0.02)


def test_the_score_is_never_an_input():
    table = {"flops": FLOPS, "loss": TABLE["loss"], "quiz": np.round(truth(LOSS), 1)}
    assert scaling.fit(table, score="quiz").inputs == ("flops",)


@pytest.mark.parametrize(
    ("values", "name", "error", "words"),
    [
        (truth(LOSS), "quizz", InputError, "no column 'quizz'"),
        (truth(LOSS), "loss", InputError, "is a loss"),
        (1000 * truth(LOSS), "quiz", InputError, "between 0 and 1, or 0 and 100"),
        (truth(LOSS) * np.where(FLOPS > 5e18, 100, 1), "quiz", InputError, "mixes fractions"),
        (np.where(np.arange(25) < 3, 0.3, np.nan), "quiz", NotIdentifiedError, "needs 5"),
    ],
)
def test_refusals(values, name, error, words):
    with pytest.raises(error, match=words):
        scaling.fit(TABLE | {"quiz": values}, score=name)


def test_the_command(cli):
    split = np.where(FLOPS > 5e18, "test", "train")
    path = save(TABLE | {"quiz": truth(LOSS) + NOISE, "split": split})
    wanted = save({"parameters": SIZES[-1:], "flops": FLOPS[-1:]}, "wanted.csv")
    words = "fit", path, "--score", "quiz", "--at", "1e20", "--forecast", wanted
    assert "Score" in cli(*words, "--out", "out").stdout
    assert Path("out/score.png").exists()
    found = json.loads(cli(*words, "--json").stdout)
    for entry in *found["optima"], *found["forecasts"]:
        assert entry["score_interval"][0] < truth(entry["loss"]) < entry["score_interval"][1]
    assert (found["score"]["runs"], found["score"]["held_out"]["runs"]) == (20, 5)


def test_olmo_13b(data):
    path, misses, inside = data / "wide" / "olmo_downstream.csv", [], 0
    big = scaling.load_runs(path, where=["run=13B"])
    for name in (name for name in big.extra if name.endswith("_acc")):
        fit = scaling.fit(path, score=name)
        value, low, high = np.ravel(fit.score.at(fit.forecast(big)))
        misses.append(abs(value - big[name][0]))
        inside += low < big[name][0] < high
    assert len(misses) == 8
    assert np.mean(misses) <= 0.035
    assert inside >= 6
