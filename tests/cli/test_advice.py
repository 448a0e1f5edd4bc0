import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import scaling


def law(parameters, tokens):
    return 1.8 + 480 / float(parameters) ** 0.35 + 2100 / float(tokens) ** 0.37


def suggested(cli, *words):
    result = cli("suggest", *words)
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def save(rows, name="runs.csv"):
    pd.DataFrame(rows).to_csv(name, index=False)


def test_suggest_then_predict_from_an_empty_table(cli):
    Path("runs.csv").touch()
    rows, left = [], 1e21
    while left > 2e19:
        new = suggested(cli, "runs.csv", "--budget", left, "--target", "2e22")
        left -= sum(float(row["flops"]) for row in new)
        rows += [row | {"loss": law(row["parameters"], row["tokens"])} for row in new]
        save(rows)
        assert new and left >= 0
    answer = json.loads(cli("predict", "runs.csv", "--target", "2e22", "--json").stdout)
    best = answer["recommendation"]
    floor = min(law(size, 2e22 / 6 / size) for size in np.geomspace(1e9, 1e11, 200))
    assert law(best["parameters"], best["tokens"]) == pytest.approx(floor, rel=3e-4)
    assert best["loss"] == pytest.approx(floor, rel=0.005)
    assert best["d_model"] % best["num_heads"] == 0


def test_candidates_are_the_only_choices_and_are_not_repeated(cli):
    pool = [{"N": n, "D": n * k} for n in (1e7, 3e7, 1e8, 3e8, 1e9) for k in (5, 20, 80)]
    save(pool, "pool.csv")
    words = "runs.csv", "--budget", "1e21", "--target", "1e22", "--candidates", "pool.csv"
    Path("runs.csv").write_text("parameters,tokens,loss\n")
    rows = []
    while new := suggested(cli, *words):
        rows += new  # Their losses stay blank, as if they were still training.
        save(rows)
    taken = [(float(row["parameters"]), float(row["tokens"])) for row in rows]
    assert sorted(taken) == sorted((row["N"], row["D"]) for row in pool)


def test_a_budget_that_buys_nothing_is_an_error(cli):
    save([{"N": 1e9, "D": 2e10}], "pool.csv")
    result = cli("suggest", "--budget", "1e15", "--target", "1e22", "--candidates", "pool.csv")
    assert (result.exit_code, result.stdout) == (1, "")


def test_predict_takes_a_data_frame_in_any_order():
    frame = pd.read_csv(Path(__file__).parents[2] / "examples" / "runs.csv")
    answer = scaling.predict(frame, 1e20).recommendation
    assert scaling.predict(frame.iloc[::-1], 1e20).recommendation == answer
    assert answer.config.flops == pytest.approx(1e20)


def test_predict_on_the_recorded_replies_stays_in_the_apis_ranges(data):
    answer = scaling.predict(data / "flops_api_runs.csv").recommendation
    assert answer.config.flops == 1e19
    assert answer.config.batch_size == 128
    assert 5e7 < answer.config.parameters <= 12 * 24 * 1024**2
    assert 2.7 < answer.loss < 3.6  # The range of people's published answers.


@pytest.mark.parametrize("choice", [(), ("--column", "loss=eval/loss")])
def test_suggestions_can_be_appended_to_a_table_with_other_columns(cli, choice):
    sizes = [(n, n * k) for n in (1e7, 3e7, 1e8) for k in (5, 20, 80)]
    save([{"Params (M)": n / 1e6, "D": d, "eval/loss": law(n, d), "x": 1} for n, d in sizes])
    new = suggested(cli, "runs.csv", "--budget", "1e20", "--target", "1e22", *choice)
    save([row | {"loss": law(row["parameters"], row["tokens"])} for row in new], "done.csv")
    Path("both.csv").write_text(Path("runs.csv").read_text() + Path("done.csv").read_text())
    fit = json.loads(cli("fit", "both.csv", "--json", *choice).stdout)
    assert (fit["runs"], fit["set_aside"]) == (9 + len(new), {})
    assert fit["law"]["alpha"] == pytest.approx(0.35, abs=1e-3)


@pytest.mark.parametrize("factor", [0.1, 0.7, 10])
def test_one_mistyped_loss_is_left_out_and_mentioned(factor):
    frame = pd.read_csv(Path(__file__).parents[2] / "examples" / "runs.csv")
    clean = scaling.predict(frame, 1e20).recommendation
    frame.loc[12, "loss"] *= factor
    answer = scaling.predict(frame, 1e20).recommendation
    assert answer.config.parameters == pytest.approx(clean.config.parameters, rel=0.1)
    assert answer.loss == pytest.approx(clean.loss, rel=0.005)
    assert any("too far off the law: 1" in note for note in answer.notes)


def test_suggested_runs_meet_the_where_that_they_were_asked_under(cli):
    sizes = [(n, n * ratio) for n in (2e7, 6e7, 2e8) for ratio in (8, 20, 60)]
    save(
        {"recipe": name, "params": n, "tokens": d, "lr": 0.002, "loss": gain * law(n, d)}
        for name, gain in (("old", 1), ("new", 0.95))
        for n, d in sizes
    )
    asked = "--where", "recipe=new", "--where", "lr=0.002", "--target", "1e21"
    new = suggested(cli, "runs.csv", "--budget", "1e19", *asked)
    save([row | {"loss": 0.95 * law(row["parameters"], row["tokens"])} for row in new], "next.csv")
    answer = json.loads(cli("predict", "runs.csv", "next.csv", *asked, "--json").stdout)
    assert new and answer["runs"] == len(sizes) + len(new)
