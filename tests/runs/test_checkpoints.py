import json

import numpy as np
import pandas as pd
import pytest

from scaling.errors import InputError
from scaling.runs.load import load_progress, load_runs


@pytest.fixture
def logs(grid, law):
    """Ten checkpoints along each run of the grid, which are worse than finished runs."""
    share = np.tile(np.arange(1, 11) / 10, len(grid))
    rows = grid.loc[grid.index.repeat(10)].assign(run=lambda t: [f"r{n}" for n in t.index])
    tokens = np.round(rows.tokens * share)
    loss = law(rows.params, tokens) + 0.3 * (1 - share)
    return rows.assign(tokens=tokens, loss=loss, step=(tokens / 2**19).astype(int)).reset_index(
        drop=True
    )


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("run", "step"),
    [
        ("run", "step"),
        ("wandb_run_id", None),
        ("Name", "trainer/global_step"),
        ("experiment", None),
        ("tag", "iteration"),
        ("tag", None),
    ],
)
def test_a_named_run_counts_as_its_last_row(logs, assert_grid, run, step, shuffled):
    table = logs.rename(columns={"run": run, "step": step or "gone"}).drop(
        columns="gone", errors="ignore"
    )
    runs = load_runs(table.sample(frac=1, random_state=0) if shuffled else table)
    assert_grid(runs)
    assert "20 runs in 200 rows" in runs.read["checkpoints"]
    assert len(load_runs(table, checkpoints="all")) == 200


@pytest.mark.parametrize("without", [["run"], ["run", "step"]])
def test_unnamed_runs_are_told_by_their_restarts(logs, assert_grid, without):
    runs = load_runs(logs.drop(columns=without))
    assert_grid(runs)
    assert "look like checkpoints along 20 runs" in runs.warnings[0]


@pytest.mark.parametrize("column", ["seed", "eval_set"])
def test_rows_that_share_a_name_and_a_step_are_told_apart(logs, column):
    both = pd.concat([logs.assign(**{column: n}, loss=logs.loss + n / 100) for n in (1, 2)])
    both = both.assign(lr=1e-3 / both.step, phase=np.where(both.step % 3, "a", "b"))
    assert len(load_runs(both)) == 40
    assert len(load_runs(both, where=[f"{column}=2"])) == 20


def test_a_runs_rate_is_its_peak(logs):
    runs = load_runs(logs.assign(lr=np.tile(np.linspace(1e-3, 0, 10), 20)))
    assert set(runs.learning_rate) == {1e-3}


def test_a_run_that_ends_badly_is_not_its_last_good_row(logs, save):
    logs = logs.assign(max_steps=logs.groupby("run").step.transform("max")).astype({"loss": object})
    logs.loc[[8, 9], "loss"] = "NaN"
    finished, waiting = load_progress(save(logs.iloc[:-4]))
    assert (len(finished), len(waiting)) == (18, 1)
    assert finished.set_aside == {"NaN or infinite loss": 1, "unfinished": 1}


def test_separate_runs_of_one_size_stay_separate(grid, assert_grid):
    steps = grid.tokens / 2**19
    for columns in (
        {"model": grid.params.astype(str) + "x"},
        {"run": [1, 2, 3, 4] * 5},
        {"step": steps},
        {"Name": [f"run-{n % 19}" for n in range(20)], "_step": steps},
        {"experiment": "sweep", "step": steps},
        {"run": "sweep"},
    ):
        runs = load_runs(grid.assign(**columns))
        assert_grid(runs)
        assert runs.warnings == ()


def test_a_family_name_beside_steps_is_only_a_suspicion(grid, assert_grid):
    runs = load_runs(grid.assign(model=grid.params.astype(str) + "x", step=grid.tokens / 2**19))
    assert_grid(runs)
    assert "checkpoints along 5 runs" in runs.warnings[0]


def test_points_along_unnamed_runs_are_named_as_such(law):
    def table(points):
        n, d = np.repeat([5e7, 1e8, 2e8, 4e8], points), np.tile(np.arange(1, points + 1) * 2e8, 4)
        return {"N": n, "D": d, "loss": law(n, d)}

    with pytest.raises(InputError, match=r"checkpoints along 4 runs.*--checkpoints all"):
        load_runs(table(15))
    assert "checkpoints along 4 runs" in load_runs(table(8)).warnings[0]
    assert load_runs(table(15), checkpoints="all").warnings == ()


def history(rows):
    """As W&B keeps it: settings logged once, and training and evaluation in rows of their own."""
    train = pd.DataFrame({"_step": rows.step, "train/loss": rows.loss - 0.1, "tokens": rows.tokens})
    valid = pd.DataFrame({"_step": rows.step, "val/loss": rows.loss})[1::2]
    first = pd.DataFrame({"_step": [0], "n_params": rows.params.iloc[0]})
    return pd.concat([first, pd.concat([train, valid]).sort_values("_step", kind="stable")])


def test_a_folder_of_logs_is_one_run_to_a_file(logs, assert_grid, save, tmp_path):
    paths = [save(history(rows), f"logs/{run}.csv") for run, rows in logs.groupby("run")]
    save("# Notes\n", "logs/README.md")
    for source in tmp_path / "logs", tmp_path, [*paths, paths[0]]:
        runs = load_runs(source)
        assert_grid(runs)
        assert (runs.read["loss"], runs.warnings) == ("val/loss", ())
    assert runs.locate(runs["file"] == "r3.csv") == "r3.csv line 17"
    assert_grid(load_runs([pd.read_csv(path) for path in paths]))


def test_a_log_may_have_a_loss_only_at_its_end(logs, assert_grid):
    frames = [history(rows).reset_index(drop=True) for _, rows in logs.groupby("run")]
    for frame in frames:
        frame.loc[: len(frame) - 2, "val/loss"] = np.nan
    assert_grid(load_runs(frames))


def test_logs_without_a_size_say_how_to_give_it(logs, assert_grid, save, tmp_path):
    for run, rows in logs.groupby("run"):
        chart = {"Step": rows.step, f"{run} - tokens": rows.tokens}
        chart |= {f"{run} - val_loss{end}": rows.loss for end in ("", "__MIN", "__MAX")}
        save(pd.DataFrame(chart), f"{run}_gpt-{rows.params.iloc[0] / 1e6:g}M.csv")
    with pytest.raises(InputError, match="--column parameters=file"):
        load_runs(tmp_path, need_sizes=False)
    assert_grid(load_runs(tmp_path, {"parameters": "file"}))


def test_a_chart_of_many_runs_is_read(logs, assert_grid, save):
    chart = logs.pivot(index="step", columns="run", values=["params", "tokens", "loss"])
    chart.columns = [f"{run} - {metric}" for metric, run in chart.columns]
    assert_grid(load_runs(save(chart.assign(**{"r0 - loss__MIN": 1}).reset_index())))


def test_logs_in_json_beside_their_settings(logs, assert_grid, save, tmp_path):
    for run, rows in logs.groupby("run"):
        config = {"n_params": rows.params.iloc[0], "batch_size": 512, "seq_len": 1024}
        log = {"config": config, "history": rows[["step", "loss"]].to_dict("records")}
        save(json.dumps(log), f"{run}/log.json")
    assert_grid(load_runs(tmp_path))


def test_files_of_separate_runs_are_one_table(grid, assert_grid, save):
    paths = [save(rows, f"{n:.0f}.csv") for n, rows in grid.groupby("params")]
    assert_grid(load_runs(paths))
    other = save(grid.rename(columns={"loss": "val_bpb"}), "other.csv")
    with pytest.raises(InputError, match="different losses"):
        load_runs([other, save(grid.rename(columns={"loss": "val_loss"}))])
