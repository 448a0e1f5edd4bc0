import json

import numpy as np
import pytest
from scipy.special import stdtrit

import simulator
from benchmarks import SIXTEEN
from benchmarks.fitters import solve
from scaling import Runs
from scaling.errors import InputError
from simulator.evaluation.rolling import rolling_splits
from simulator.evaluation.summary import student

LAW = {"E": 1.7, "A": 400, "B": 900, "alpha": 0.33, "beta": 0.32, "noise": 0}
GRID = {"parameters": np.geomspace(1e7, 1e9, 9), "tokens": np.geomspace(1e9, 1e11, 9)}


def formula(parameters, tokens):
    return 1.7 + 400 / parameters**0.33 + 900 / tokens**0.32


def test_worlds_may_be_objects_dicts_or_functions():
    worlds = simulator.load_world(LAW, name="mine"), LAW | {"E": 2}, formula
    scores = simulator.evaluate("isoflop", worlds, 2, workers=2).scores
    assert len({score.world for score in scores}) == 3
    assert scores[0].world == "mine"
    assert all(score.waste < 0.2 for score in scores)


def test_a_fitter_is_scored_against_the_truth_beside_ours():
    fitters = {
        "knows": lambda *_: formula,
        "fits": solve,
        "high": lambda *_: lambda n, d: formula(n / 2, d),
    }
    result = simulator.evaluate(fitters=fitters, worlds=LAW, seeds=1, workers=1)
    knows, fits, high, *ours = result.scores
    assert [score.strategy for score in ours] == ["auto", "chinchilla"]
    assert (knows.waste, knows.forecast_error, fits.waste) == pytest.approx((0, 0, 0), abs=1e-4)
    assert high.size_error == pytest.approx(np.log(2) * 0.33 / 0.65, abs=0.02)
    world = simulator.load_world(LAW)
    size = world.optimum(world.target)[0].parameters * np.exp(high.size_error)
    truth = world.truth(world.space.build(size, world.target, final=True), world.target)
    assert high.waste == pytest.approx(truth.waste, rel=0.15)
    result.require(max_waste=0.1)
    with pytest.raises(AssertionError, match=r"^high has waste [^\n]*$"):
        result.require(max_waste=0.001)
    with pytest.raises(AssertionError, match="fits has no coverage"):
        result.require(min_coverage=0.5)


def test_a_backtest_forecasts_far_beyond_what_it_fits():
    runs = simulator.load_world(LAW).sample(**GRID)
    worse = runs.with_columns(loss=runs.loss + 1)
    splits = list(rolling_splits(Runs.join([worse, runs])))
    assert len(splits) == 4
    for small, large in splits:
        assert 10 * small.flops.max() <= large.flops.min()
        assert large.loss == pytest.approx(formula(large.parameters, large.tokens))


def test_real_tables_are_averaged_and_auto_beats_the_plain_fit(data):
    result = simulator.evaluate(fitters="chinchilla", tables=SIXTEEN[:3], workers=1)
    auto, plain = (
        next(row for row in result.backtests if (row.table, row.fitter) == ("all", law))
        for law in ("auto", "chinchilla")
    )
    assert auto.error < plain.error < 0.1
    assert not result.scores


def test_the_command_scores_a_fitter_and_fails_a_job(cli, tmp_path):
    runs = simulator.load_world(LAW, noise=0.002).sample(**GRID)
    rows = np.transpose([runs.parameters, runs.tokens, runs.loss])
    np.savetxt("runs.csv", rows, delimiter=",", header="parameters,tokens,loss", comments="")
    words = (
        "evaluate",
        "--fitter",
        "benchmarks.fitters:solve",
        "--table",
        "runs.csv",
        "--workers",
        1,
    )
    done = cli(*words, "--json", "--out", "out", "--max-backtest-error", "5%")
    mine, *ours = json.loads(done.stdout)["backtests"]
    assert (done.exit_code, mine["coverage"], len(ours)) == (0, None, 2)
    assert (tmp_path / "out" / "evaluation.json").exists()
    done = cli(*words, "--world", "queue", "--seeds", 2, "--max-backtest-error", 1e-5)
    assert (done.exit_code, done.stdout.count("0/2")) == (1, 3)
    assert "has backtest error" in done.stderr


def test_thresholds_hold_a_strategy_to_account(cli):
    words = "evaluate", "--strategy", "isoflop", "--seeds", 2, "--workers", 1, "--max-waste"
    assert [cli(*words, limit).exit_code for limit in ("90%", "0.0001")] == [0, 1]
    assert "such as 0.05" in cli(*words, 5).stderr


def test_a_fitter_that_raises_breaks_any_threshold():
    result = simulator.evaluate(fitters=lambda *_: 1 / 0, worlds=LAW, seeds=1)
    with pytest.raises(AssertionError, match="failed 1 times"):
        result.require(max_waste=1)


@pytest.mark.parametrize(
    "mistake",
    [
        {"fitters": "best"},
        {"fitters": solve, "strategies": "grid"},
        {"tables": "runs.csv"},
        {
            "fitters": solve,
            "tables": {"parameters": [1e7, 2e7], "tokens": [1e9, 3e9], "loss": [4, 3]},
        },
    ],
)
def test_mistakes_are_refused(mistake):
    with pytest.raises(InputError):
        simulator.evaluate(**mistake)


def test_students_quantile_is_scipys():
    degrees = [1, 2, 3, 4, 10, 1000]
    assert list(map(student, degrees)) == pytest.approx(stdtrit(degrees, 0.95), rel=5e-4)
