"""Constraints, costs, own laws and own spaces, through the commands."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scaling

SPACE = """
[space]
d_model = { min = 64, max = 8192, step = 64 }
num_layers = { min = 2, max = 64 }
num_heads = [2, 4, 8, 16, 32]
weight_decay = { min = 0.003, max = 1.0, log = true }
activation = ["gelu", "swiglu"]
tied = [true, false]
"""
FORMULA = "E + A / N^alpha + B / D^beta"


def law(size, tokens):
    return 1.8 + 480 / size**0.35 + 2100 / tokens**0.37


@pytest.fixture
def ask(cli):
    """A command's JSON, with `runs.csv` at hand."""
    sizes, tokens = (g.ravel() for g in np.meshgrid(*np.geomspace([3e7, 1e9], [1e9, 3e10], 5).T))
    loss = law(sizes, tokens) * np.random.default_rng(0).lognormal(0, 0.001, 25)
    table = {"params": sizes, "tokens": tokens, "loss": loss, "num_gpus": 8}
    pd.DataFrame(table | {"seconds": 6 * sizes * tokens / 8 / 3e14}).to_csv("runs.csv", index=False)

    def run(*words):
        done = cli(*words, "--json")
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return run


def pinned(**constants):
    return [word for pair in constants.items() for word in ("--pin", "{}={}".format(*pair))]


@pytest.mark.parametrize("command", ["fit", "predict"])
def test_the_published_optima(ask, data, command):
    pins = pinned(E=1.69, A=406.4, B=410.7, alpha=0.336, beta=0.283)
    words = "--law", "chinchilla", "--for-loss", 1.947, "--inference-tokens", "2T"
    (best,) = ask(command, data / "tables/sardana.csv", *words, *pins)["optima"]
    assert (best["parameters"], best["tokens"]) == pytest.approx((24.18e9, 2.657e12), rel=0.01)
    assert best["flops_interval"][0] < best["flops"] < best["flops_interval"][1]

    pins = pinned(A=math.exp(6.255414), B=math.exp(7.3049974), E=math.exp(0.6254804))
    pins += pinned(alpha=0.3526596, beta=0.3526596)
    words = "--law", "repeated", "--at", 1e22, "--set", "unique_tokens=25B", "--column", "split="
    found = ask(command, data / "wide/repeated_data.csv", *words, *pins)
    (best,) = found["optima"]
    assert (best["parameters"], best["tokens"] / 25e9) == pytest.approx((7.02e9, 9.49), rel=0.01)
    assert (found["law"]["R_D"], found["law"]["R_N"]) == pytest.approx((15.39, 5.31), rel=0.005)


def test_fit_and_predict_agree_on_every_real_table(data):
    for path in sorted((data / "tables").glob("*.csv")):
        fit = scaling.fit(path)
        best = fit.optimum(target := 30 * fit.runs.flops.max())
        result = scaling.predict(path, target)
        assert result.recommendation.config.parameters == pytest.approx(best.parameters, rel=0.04)
        assert result.recommendation.loss == pytest.approx(best.loss, rel=3e-4), path
        assert result.fit.backtest == fit.backtest


@pytest.mark.parametrize(
    "words",
    [
        "--at 1e22 --max N=2B",
        "--at 1e22 --max tokens=50B --law chinchilla",
        "--at 1e22 --set unique_tokens=10B",
        "--for-loss 2.1 --inference-tokens 1T",
        "--at 5000 --unit gpu-hours",
    ],
)
def test_fit_and_predict_agree_on_a_question(ask, cli, words):
    (best,) = ask("fit", "runs.csv", *words.split())["optima"]
    found = ask("predict", "runs.csv", *words.split())
    for name in "parameters", "tokens":
        assert found["recommendation"][name] == pytest.approx(best[name], rel=0.04)
    assert found["recommendation"]["loss"] == pytest.approx(best["loss"], rel=1e-3)
    assert ("free" in best) == ("free" in found["optima"][0]) == ("=" in words)
    for command in "fit", "predict":
        assert cli(command, "runs.csv", *words.split()).exit_code == 0


@pytest.mark.parametrize(
    "words",
    [
        "--unit gpu-hours --at 1000 --throughput 3e14",
        "--unit money --at 2500 --price 2.5 --throughput 3e14",
        "--unit money --at 2500 --price 2.5",
    ],
)
def test_hours_and_money_buy_their_flops(ask, words):
    (best,) = ask("fit", "runs.csv", *words.split())["optima"]
    assert best["flops"] == pytest.approx(1000 * 3600 * 3e14, rel=0.03)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--max paramters=8B", "does not use 'paramters'"),
        ("--max parameters=8", "unit"),
        ("--set unique_tokens=1B --law chinchilla", "does not use 'unique_tokens'"),
        ("--min parameters=1T --min tokens=1T --at 1e22", "No run that keeps"),
        ("--for-loss 1.0", "No run reaches"),
        ("--unit money --at 100", "price"),
        ("--unit gpu-hours --at 100 --throughput 400", "FLOP/s"),
        ("--pin E=1.8", "no constants to pin"),
        ("--law chinchilla --pin F=1", "no constant F"),
        ("--law chinchilla --bound E=2", "LOW:HIGH"),
        ("--law chinchila", "no law named"),
        ("--input width", "no column 'width'"),
    ],
)
@pytest.mark.parametrize("command", ["fit", "predict"])
def test_a_mistake_is_named(ask, cli, command, words, cause):
    done = cli(command, "runs.csv", *words.split())
    assert done.exit_code and cause in done.stderr


def test_the_printed_law_and_its_correction_give_the_forecast(ask, data):
    found = ask("fit", data.parent / "cases/three_budgets.csv", "--at", 1e22)
    (best,), c = found["optima"], found["law"]
    terms = c["A"] / best["parameters"] ** c["alpha"], c["B"] / best["tokens"] ** c["beta"]
    printed = c["E"] + sum(term ** (1 / c["k"]) for term in terms) ** c["k"]
    assert printed + best["correction"] == pytest.approx(best["loss"])


def test_four_points_give_a_loss_and_no_size(ask, cli, data):
    path = data.parent / "cases/four_points.csv"
    best, cheapest = ask("fit", path, "--at", 1e22, "--for-loss", 2.4, "--out", "out")["optima"]
    assert best["parameters"] is None
    assert best["loss_interval"][0] < 2.1 < best["loss_interval"][1]
    assert cheapest["loss"] == pytest.approx(2.4, rel=1e-4)
    assert Path("out/loss.png").exists()


def test_one_large_run_narrows_the_answer(data):
    runs = scaling.load_runs(data.parent / "cases/ladder_and_one_large_run.csv")
    large = {"parameters": [13.2e9], "tokens": [5e12]}
    fits = scaling.fit(runs), scaling.fit(runs.take(slice(-1)))
    (loss, low, high), (_, lower, higher) = (fit.forecast(large) for fit in fits)
    assert high / low < higher / lower
    assert loss == pytest.approx(2.4376, rel=0.02)
    smallest, largest = fits[0].optimum(1e22).parameters_interval
    assert largest < 5 * smallest


def test_a_formula_gets_all_that_a_named_law_gets(ask):
    named = ask("fit", "runs.csv", "--law", "chinchilla", "--at", 1e22)
    own = ask("fit", "runs.csv", "--law", FORMULA, "--at", 1e22)
    for name in "parameters", "loss", "loss_interval":
        assert own["optima"][0][name] == pytest.approx(named["optima"][0][name], rel=1e-3)
    assert own["backtest"] == pytest.approx(named["backtest"], rel=0.05)
    assert ask("fit", "runs.csv", "--law", FORMULA, "--bound", "E=2:")["at_bounds"] == ["E"]


def test_tables_without_sizes_or_with_negative_losses(ask, data):
    table = pd.read_csv(data / "wide/fine_tuning.csv")
    table[table.model.str.contains("bart")].to_csv("tuned.csv", index=False)
    found = ask("fit", "tuned.csv", "--by", "model", "--law", "E + A / (B + examples^alpha)")
    assert (len(found["groups"]), found["held_out"]["r2"] > 0.98) == (6, True)
    assert ask("fit", data / "wide/vocabulary.csv")["held_out"]["r2"] > 0.9


def test_a_planned_run_gets_its_own_best_settings(ask, data):
    Path("next.csv").write_text("N,D\n200M,100B\n3B,10B\n")
    small, large = ask("fit", data / "tables/steplaw_dense.csv", "--forecast", "next.csv")[
        "forecasts"
    ]
    assert small["learning_rate"] > large["learning_rate_interval"][1]
    assert small["batch_size"] > large["batch_size_interval"][1]


def test_the_planner_follows_a_formula_once_it_has_the_runs():
    def kaplan(parameters, tokens, n, d, ratio, beta):
        return ((n / parameters) ** ratio + d / tokens) ** beta

    runs, left, reasons = {"parameters": [], "tokens": [], "loss": []}, 1e20, []
    while left > 2e18:
        proposal = scaling.suggest(runs, left, 1e22, law=kaplan)
        reasons.append(proposal.reason)
        for config in proposal.configs:
            sizes = config.parameters, config.tokens
            for name, value in zip(runs, (*sizes, kaplan(*sizes, *KAPLAN)), strict=True):
                runs[name].append(value)
            left -= config.flops
    assert "too few runs" in reasons[0] and "too few runs" not in reasons[-1]
    sizes = np.geomspace(1e8, 1e12, 4000)
    lowest = kaplan(sizes, 1e22 / 6 / sizes, *KAPLAN).min()
    assert f"at loss {lowest:.3f}" in reasons[-1]
    answer = scaling.predict(runs, 1e22, law=kaplan).recommendation
    assert answer.loss == pytest.approx(lowest, rel=1e-3)


KAPLAN = 8.8e13, 5.4e13, 0.8, 0.095


def test_a_declared_space_from_an_empty_table_to_the_answer(cli, ask):
    Path("space.toml").write_text(SPACE)
    Path("own.csv").touch()
    rows, left, words = [], 1e20, ("own.csv", "--space", "space.toml", "--target", 1e21)
    while left > 2e18:
        done = cli("suggest", *words, "--budget", left)
        assert done.exit_code == 0, done.stderr
        for row in csv.DictReader(io.StringIO(done.stdout)):
            assert (
                float(row["parameters"]) == 12 * int(row["num_layers"]) * int(row["d_model"]) ** 2
            )
            penalty = 0.004 * math.log(float(row["weight_decay"]) / 0.1) ** 2
            penalty += 0.02 * (row["activation"] == "gelu") + 0.02 * (row["tied"].lower() == "true")
            row["loss"] = law(float(row["parameters"]), float(row["tokens"])) * (1 + penalty)
            rows.append(row)
            left -= float(row["flops"])
        pd.DataFrame(rows).to_csv("own.csv", index=False)
    best = ask("predict", *words)["recommendation"]
    assert (best["activation"], best["tied"]) == ("swiglu", False)
    assert 0.05 < best["weight_decay"] < 0.2
    assert (
        ask("predict", *words, "--set", "activation=gelu")["recommendation"]["loss"] > best["loss"]
    )


def test_fit_tunes_a_studys_own_settings(cli, ask):
    assert cli("run", "--service", "sim:settings", "--study", "own", "--no-report").exit_code == 0
    (best,) = ask("fit", "own", "--at", 3e18)["optima"]
    answer = ask("predict", "own", "--at", 3e18)["recommendation"]
    assert best["activation"] == answer["activation"]
    assert best["loss"] == pytest.approx(answer["loss"], rel=0.02)
