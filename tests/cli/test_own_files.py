"""No command replaces a file that it did not write."""

import json
from pathlib import Path

import pytest
import typst

import scaling

TABLE = Path(__file__).parents[2] / "examples" / "runs.csv"
EVALUATE = "evaluate", "--strategy", "isoflop", "--seeds", 1, "--workers", 1, "--budget-share", 1


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_study_among_a_users_files_reports_beside_them(cli):
    for name in "runs.csv", "result.json", "report.pdf":
        Path(name).write_text("mine")
    mine = contents(".")
    result = cli("run", "--study", ".", "--strategy", "isoflop")
    assert contents(".").items() >= mine.items()
    assert str(Path("report-1", "report.html")) in result.stdout
    assert json.loads(Path("report-1/result.json").read_text())["runs"] > 20


def test_a_lock_of_another_program_is_not_emptied(cli):
    Path(".lock").write_text("mine")
    assert "another program" in cli("run", "--study", ".", "--no-report").stderr
    assert contents(".") == {Path(".lock"): b"mine"}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("report.pdf", ["report", TABLE, "--out", "."]),
        ("loss.png", ["fit", TABLE, "--law", "isoflop", "--out", "."]),
        ("budget.png", [*EVALUATE, "--out", "."]),
        ("runs.world.toml", ["calibrate", TABLE]),
        ("real.png", ["calibrate", TABLE, "--plot", "real.png"]),
    ],
)
def test_a_users_file_stops_the_command_and_is_named(cli, name, words):
    Path(name).write_text("mine")
    result = cli(*words)
    assert contents(".") == {Path(name): b"mine"}
    assert (result.exit_code, result.stdout) == (1, "")
    assert name in result.stderr


def test_a_report_that_fails_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    scaling.write_report(TABLE, tmp_path)
    earlier = contents(tmp_path)
    monkeypatch.setattr(typst, "compile", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scaling.write_report(TABLE, tmp_path, target=1e22)
    assert contents(tmp_path) == earlier
