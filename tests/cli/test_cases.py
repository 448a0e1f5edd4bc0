"""Tables that used to go wrong: each gives the right answer, or a refusal that names the cause."""

import csv
import io
import json
import re

import pytest

import scaling

BEST_SIZE, BEST_LOSS = 9.59e9, 2.100
COMMANDS = {
    "fit": ("--at", 1e22),
    "predict": ("--at", 1e22),
    "suggest": ("--target", 1e22, "--budget", 1e19),
    "report": ("--at", 1e22),
}
ANSWERED = [
    "clean.csv",
    "L_is_layers.csv",
    "active_and_total.csv",
    "batch_in_tokens.csv",
    "bold_cells.md",
    "checkpoints.csv",
    "epochs.csv",
    "per_device_batch.csv",
    "perplexity.csv --column loss=val_ppl",
    "scheduler_states.csv",
    "train_and_validation.csv",
    "two_datasets.csv --where dataset=c4",
    "unicode_text.txt",
    "unknown_size_name.csv",
    "workbook.xlsx",
]
LOSSES = {"train_and_validation.csv": 0.33 * BEST_LOSS}
REFUSED = [
    ("accuracy.csv --column loss=accuracy", "rises with scale"),
    ("checkpoints_of_six_runs.csv", "along 6 runs"),
    ("parameters_in_millions.csv", "unit"),
    ("tokens_in_millions.csv", "unit"),
    ("two_datasets.csv", "--by dataset"),
    ("two_close_datasets.csv", "--where dataset="),
]


@pytest.fixture
def cases(data):
    return data.parent / "cases"


@pytest.fixture
def ask(cli, monkeypatch, tmp_path):
    """A command's JSON. A report is worked out but not drawn."""
    monkeypatch.setattr("scaling.report.write.Report.write", lambda *_, **__: tmp_path)

    def run(command, *words):
        done = cli(command, *words, *COMMANDS[command], "--json")
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout)

    return run


@pytest.mark.parametrize("case", ANSWERED)
def test_every_command_reads_the_case_alike_and_answers_rightly(ask, cases, case):
    name, *words = case.split()
    found = {command: ask(command, cases / name, *words) for command in COMMANDS}
    for other in found.values():
        assert (other["read"], other["warnings"]) == (
            found["fit"]["read"],
            found["fit"]["warnings"],
        )
    loss = LOSSES.get(name, BEST_LOSS)
    for best in found["fit"]["optima"][0], found["predict"]["recommendation"]:
        assert best["loss"] == pytest.approx(loss, rel=0.04)
        assert BEST_SIZE / 1.7 < best["parameters"] < BEST_SIZE * 1.7


@pytest.mark.parametrize(("case", "cause"), REFUSED)
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_refuses_the_case_by_its_cause(cli, cases, command, case, cause):
    name, *words = case.split()
    done = cli(command, cases / name, *words, *COMMANDS[command])
    assert done.exit_code == 1
    assert cause in done.stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_says_what_it_read_and_doubted(ask, cli, cases, command):
    warning = ask(command, cases / "tokens_disagree_with_flops.csv")["warnings"][0]
    assert "0.5 to 2 times 6ND" in warning
    assert "val_loss" in ask(command, cases / "wandb_api_export.csv")["read"]["loss"]
    said = cli(command, cases / "scheduler_states.csv", *COMMANDS[command]).output
    assert "Read: parameters = params;" in said
    assert re.search(r"Set aside: .* at lines? \d", said)


def test_profiles_that_run_together_are_refused(cli, cases):
    assert (
        "`budget` column" in cli("fit", cases / "profiles_cut_short.csv", "--law", "isoflop").stderr
    )


def test_clean_tables_draw_no_refusal_or_warning(data):
    for path in sorted((data / "tables").glob("*.csv")):
        fit = scaling.fit(path)
        assert fit.warnings(100 * fit.runs.flops.max()) == [], path
    for name in "chinchilla_epoch.csv", "gemstones_cooldown.jsonl", "marin_dclm.csv":
        assert scaling.fit(data / "as_saved" / name).table.warnings == (), name


def test_groups_are_fitted_apart_kept_or_pooled(ask, cli, cases):
    path = cases / "two_close_datasets.csv"
    groups = ask("fit", path, "--by", "dataset")["groups"]
    losses = sorted(own["optima"][0]["loss"] for own in groups.values())
    assert losses == pytest.approx([1.89, 2.1], rel=0.04)
    assert ask("fit", path, "--where", "dataset=web")["optima"] == groups["web"]["optima"]
    assert ask("fit", path, "--pool", "dataset")["runs"] == 50
    assert "no column 'corpus'" in cli("fit", path, "--by", "corpus").stderr


def test_wide_tables_hold_their_test_rows_out(ask, data):
    found = ask("fit", data / "wide/three_corpora.csv", "--by", "corpus")
    assert len(found["groups"]) == found["held_out"]["runs"] == 3
    assert found["held_out"]["error"] < 0.06
    found = ask("fit", data / "wide/olmo_downstream.csv")
    assert (found["runs"], found["held_out"]["runs"]) == (16, 2)


def test_losses_in_a_forecast_file_are_scored(ask, cases, tmp_path):
    (path := tmp_path / "later.csv").write_text(
        "params,tokens,loss\n9.59B,174B,2.1\n7B,2T,\n", "utf-8"
    )
    found = ask("fit", cases / "clean.csv", "--forecast", path)
    assert len(found["forecasts"]) == 2
    assert found["held_out"]["runs"] == 1
    assert found["held_out"]["error"] == pytest.approx(
        abs(found["forecasts"][0]["loss"] / 2.1 - 1), rel=0.1
    )


def test_a_chosen_candidate_comes_back_whole_and_as_text(cli, ask, tmp_path):
    rows = [f"{n}e7,{d}e8,=job-{n}-{d},{n * d},0.25" for n in (1, 3, 9) for d in (2, 8, 32)]
    path = tmp_path / "pool.csv"
    path.write_text("\n".join(["params,tokens,launch,slots,decay", *rows]), "utf-8")
    words = "--candidates", path
    written = csv.DictReader(io.StringIO(cli("suggest", *words, *COMMANDS["suggest"]).stdout))
    chosen = ask("suggest", *words)["runs"]
    assert chosen
    for run, row in zip(chosen, written, strict=True):
        n, d = round(run["parameters"] / 1e7), round(run["tokens"] / 1e8)
        assert (run["launch"], run["slots"], run["decay"]) == (f"=job-{n}-{d}", n * d, 0.25)
        assert row["launch"] == f"'=job-{n}-{d}"
