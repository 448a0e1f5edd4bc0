import numpy as np
import pytest

from benchmarks import DATA
from benchmarks.published import comparisons
from scaling import fit, load_runs
from scaling.model.backtest import score, split

pytestmark = pytest.mark.usefixtures("data")
NINE = (
    *("chinchilla_epoch", "llama3_isoflop", "farseer", "gadre_c4", "gadre_rpj"),
    *("gemstones_cooldown", "steplaw_extended", "porian_rw_cosine", "porian_rw_tuned"),
)


def table(name):
    return load_runs(DATA / "tables" / f"{name}.csv")


def mean_scores(law, reach):
    parts = [split(table(name), reach) for name in NINE]
    scores = [score(a, b, fit(a, law=law).forecast(b)) for a, b in parts if len(a) >= 6]
    return np.mean([(one.error, one.coverage, one.half_width) for one in scores], 0)


def test_published_values_are_reproduced():
    assert [row for row in comparisons() if abs(row[1] - row[2]) > row[3]] == []


def test_auto_forecasts_the_nine_tables():
    error, coverage, half_width = mean_scores("auto", 10)
    assert error <= 0.014
    assert coverage >= 0.8
    assert half_width <= 0.04


def test_the_plain_fit_has_its_known_error_and_owns_up_to_it():
    error, coverage, _ = mean_scores("chinchilla", 10)
    assert error == pytest.approx(0.0467, abs=1e-4)
    assert coverage >= 0.8


def test_auto_beats_the_plain_fit_at_long_reach():
    assert mean_scores("auto", 100)[0] < mean_scores("chinchilla", 100)[0]


def test_the_rate_and_batch_laws_pick_good_held_out_runs():
    runs = table("steplaw_extended")
    laws, test = fit(runs.take(runs.flops <= 1e19)).settings, runs.take(runs.held_out == 1)
    excess = []
    for size, tokens in set(zip(test.parameters, test.tokens, strict=True)):
        cell = test.take((test.parameters == size) & (test.tokens == tokens))
        miss = sum(np.log(getattr(cell, n) / law(size, tokens)) ** 2 for n, law in laws.items())
        excess.append(cell.loss[miss.argmin()] / cell.loss.min() - 1)
    assert np.mean(excess) == pytest.approx(0.0059, abs=5e-4)


def test_runs_that_barely_learned_do_not_set_the_floor(data):
    found = fit(data / "flops_api_runs.csv")
    assert found.optimum(1e19).loss < found.runs.loss.min()
