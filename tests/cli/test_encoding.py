"""Output that is redirected on Windows, where it is cp1252."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import scaling
from scaling.cli import main

TABLE = Path(__file__).parents[2] / "examples" / "runs.csv"


def redirected(*words):
    result = CliRunner(charset="cp1252").invoke(main, map(str, words), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def test_a_real_process_prints_utf_8():
    done = subprocess.run(
        [sys.executable, "-m", "scaling", "fit", TABLE, "--law", "chinchilla"],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "──" in done.stdout.decode()


@pytest.mark.parametrize("command", main.list_commands(None))
def test_help_is_the_same_in_any_encoding(cli, command):
    assert redirected(command, "--help").decode() == cli(command, "--help").stdout


def test_answers_print_and_their_tables_load(cli, tmp_path):
    study = "--study", "étude-研究"
    printed = redirected("run", *study, "--strategy", "isoflop", "--no-report").decode()
    assert "étude-研究" in printed
    assert "──" in redirected("predict", TABLE).decode()
    count = json.loads(redirected("predict", study[1], "--strategy", "isoflop", "--json"))["runs"]
    for name, *words in (
        ("a.csv", "export", study[1]),
        ("b.json", "export", study[1], "--json"),
        ("c.json", "query", "history", *study, "--json"),
    ):
        (tmp_path / name).write_bytes(redirected(*words))
        assert len(scaling.load_runs(name)) >= count > 20
