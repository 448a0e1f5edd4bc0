import csv
import math
from dataclasses import replace

import pytest

from scaling.runs.export import record_row, write_configs, write_records
from scaling.runs.load import load_progress, load_runs
from scaling.runs.record import Config, Run, Status
from scaling.runs.table import Runs

SHAPED = Config(786432.0, 211927625.86805555, 1e15, 128, 4, 2, 128, 3e-4)
PLAIN = Config(1e6, 2e7, 1.2e14)
RUNS = [
    Run(SHAPED, Status.COMPLETED, 1e15, loss=4.123456789012345, seconds=2.5),
    Run(PLAIN, Status.CRASHED, 1.2e14, note='\t=HYPERLINK("x"),\nagain', ticket="@1"),
    Run(replace(PLAIN, learning_rate=0.1), Status.RUNNING, 1.2e14),
]


@pytest.mark.parametrize("format", ["csv", "json"])
def test_records_load_back_exactly(tmp_path, format):
    with (path := tmp_path / "out").open("w") as file:
        write_records(RUNS, file, format)
    runs, pending = load_progress(path)
    assert runs.config(0) == SHAPED
    assert (runs.loss, runs.seconds) == (RUNS[0].loss, 2.5)
    assert runs.set_aside == Runs.from_records(RUNS).set_aside | {"unfinished": 1}
    assert pending.config(0) == RUNS[2].config


def test_text_is_not_a_formula(tmp_path):
    with (path := tmp_path / "out.csv").open("w") as file:
        write_records(RUNS, file, "csv")
    row = list(csv.DictReader(path.read_text().splitlines()))[1]
    assert (row["note"], row["ticket"]) == ('\'=HYPERLINK("x"), again', "'@1")


def test_suggestions_can_be_appended_filled_in_and_read_back(tmp_path):
    with (path := tmp_path / "next.csv").open("w") as file:
        write_configs([PLAIN], file)
        write_configs([SHAPED], file)
    assert path.read_text().startswith("parameters,tokens,flops,loss\n1000000,20000000,")
    assert load_runs(path, need_loss=False).config(1) == SHAPED
    path.write_text(path.read_text().rstrip() + "3.5\n")
    runs, pending = load_progress(path)
    assert (runs.config(0), runs.loss, pending.config(0)) == (SHAPED, 3.5, PLAIN)


def test_a_row_is_strict_json():
    row = record_row(Run(PLAIN, Status.DIVERGED, 1.0, loss=math.inf))
    assert (row["loss"], row["status"], row["tokens"]) == (None, "diverged", 2e7)
