import json
from pathlib import Path

import pytest


def test_json_follows_the_contract_in_the_order_asked(cli, data):
    Path("next.csv").write_text("N,D\n70B,1.4T\n1B,20B\n")
    words = "--law", "chinchilla", "--at", "1e24", "--at", "1e23", "--forecast", "next.csv"
    found = json.loads(cli("fit", data / "isoflops_curves.json", *words, "--json").stdout)
    assert found["runs"] == 72
    assert list(found["law"]) == ["E", "A", "B", "alpha", "beta"]
    assert found["objective"] < 1e-12
    assert found["exponent"] == pytest.approx(0.36 / 0.7)
    sizes = [best["parameters"] for best in found["optima"]]
    assert sizes == pytest.approx([3.003e11, 9.189e10], rel=1e-3)
    truth = [2.69 + 1606.4 / n**0.34 + 3210.7 / d**0.36 for n, d in ((7e10, 1.4e12), (1e9, 2e10))]
    assert [one["loss"] for one in found["forecasts"]] == pytest.approx(truth)


def test_the_baseline_method_writes_its_files(cli, data):
    words = "--law", "isoflop", "--minimum", "argmin", "--at", "1e23", "--out", "out"
    assert "70.1B" in cli("fit", data / "isoflops_curves.json", *words).stdout
    plots = {path.stem for path in Path("out").glob("*.png")}
    assert plots == {"parameters", "tokens", "loss", "floor", "profiles", "residuals"}
    assert len(Path("out/optimal_points.csv").read_text().splitlines()) == 10
    assert len(json.loads(Path("out/fit.json").read_text())["diagnostics"]["residuals"]) == 9


def test_auto_shows_its_choice_its_rivals_and_what_it_set_aside(cli, data):
    text = cli("fit", data / "tables" / "steplaw_dense.csv", "--out", "out").stdout
    for part in "Averaged", "chinchilla", "Backtest", "181 diverged", "Best learning_rate":
        assert part in text
    assert Path("out/contours.png").exists()


def test_too_few_runs_get_one_sentence(cli):
    Path("runs.csv").write_text("N,D,loss\n1B,20B,2.5\n1B,40B,2.4\n")
    result = cli("fit", "runs.csv")
    assert result.exit_code == 1
    assert "add runs" in result.stderr
