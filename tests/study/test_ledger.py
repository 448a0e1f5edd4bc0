import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from scaling.errors import InputError, LedgerError
from scaling.runs.database import FILE_NAME, FORMAT_VERSION
from scaling.runs.record import Config
from scaling.services.open import open_service
from scaling.strategies.registry import load_strategy
from scaling.study.advice import predict
from scaling.study.ledger import Settings, read_study
from scaling.study.loop import Study

PLAIN = "sim:chinchilla"


@pytest.fixture
def folder(tmp_path):
    with Study(open_service(PLAIN), tmp_path) as study:
        study.run(load_strategy("isoflop"))
    return tmp_path


@pytest.mark.parametrize("service", [PLAIN, "sim:queue"])
def test_what_is_read_is_what_was_written(tmp_path, service):
    with Study(open_service(service), tmp_path) as study:
        study.run(load_strategy("isoflop"))
        written = study.record()
    read = read_study(tmp_path)
    assert (read.terms, read.rounds, read.state()) == (
        written.terms,
        written.rounds,
        written.state(),
    )


@pytest.mark.parametrize(("simulated", "level"), [(False, 2), (True, 0)])
def test_only_simulated_runs_do_not_wait_for_the_disk(tmp_path, simulated, level):
    service = open_service(PLAIN)
    service.terms = replace(service.terms, simulated=simulated)
    with Study(service, tmp_path) as study:
        study.buy(service.terms.space.build(1e6, 1e13))
        assert study._ledger._db.execute("PRAGMA synchronous").fetchone() == (level,)
        assert len(read_study(tmp_path).runs) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == [".lock", FILE_NAME]


def test_format_1_opens_whole(tmp_path):
    """The stored ledgers are never regenerated: a new format adds one."""
    shutil.copy(Path(__file__).with_name("format_1.sqlite"), tmp_path / FILE_NAME)
    record = read_study(tmp_path)
    statuses = Counter(run.status.value for run in record.runs)
    assert statuses == {"completed": 45, "crashed": 3, "timeout": 1, "queued": 1}
    assert record.settings == Settings(43_200, 172_800, 1, "isoflop")
    assert (record.terms.name, record.terms.space.head_dim, len(record.rounds)) == (
        "sim:queue",
        64,
        12,
    )
    assert record.spent == pytest.approx(41109.26247)
    assert sum(run.loss or 0 for run in record.runs) == pytest.approx(195.832207)
    config = Config(1327104, 708837376, 5644205502234624, 192, 3, 3, 128, 0.00847, 278)
    assert config in record.rounds[6].proposal.configs
    assert 2.5 < predict(tmp_path).recommendation.loss < 3.5


def test_a_newer_format_is_refused_and_left_alone(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    before = (folder / FILE_NAME).read_bytes()
    with pytest.raises(LedgerError, match="upgrade scaling-lab"):
        Study(open_service(PLAIN), folder)
    assert (folder / FILE_NAME).read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"not a database" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:8192] + b"\xff" * 8192 + data[16384:],
        lambda data: data.replace(b"completed", b"c0mpleted"),
    ],
)
def test_a_damaged_ledger_is_named_and_left_alone(folder, damage):
    damaged = damage((folder / FILE_NAME).read_bytes())
    (folder / FILE_NAME).write_bytes(damaged)
    with pytest.raises(LedgerError, match="is damaged"):
        Study(open_service(PLAIN), folder)
    assert (folder / FILE_NAME).read_bytes() == damaged


@pytest.mark.parametrize("name", ["isoflop", "adaptive"])
def test_a_lost_ledger_is_rebuilt_from_the_service_without_overspending(tmp_path, name):
    service = open_service(PLAIN)
    with Study(service, tmp_path / "lost") as study:
        study.run(load_strategy(name))
        paid = {run.config: run.loss for run in study.record().runs}
    with Study(service, tmp_path / "new") as study:
        assert {run.config: run.loss for run in study.record().runs} == paid


def test_a_folder_without_a_study_says_so(tmp_path):
    with pytest.raises(InputError, match="holds no study"):
        read_study(tmp_path)


def test_a_full_disk_loses_nothing(tmp_path):
    service = open_service(PLAIN)
    with Study(service, tmp_path) as study:
        study._ledger._db.execute("PRAGMA max_page_count = 10")
        with pytest.raises(LedgerError, match="disk is full"):
            study.run(load_strategy("isoflop"))
    assert 0 < service.used() <= read_study(tmp_path).spent
    with Study(service, tmp_path) as study, Study(open_service(PLAIN)) as undisturbed:
        assert study.run(load_strategy("isoflop")) == undisturbed.run(load_strategy("isoflop"))
        assert service.used() == undisturbed.spent


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.parametrize(("old", "lines"), [(False, 36), (True, 63)])
def test_a_read_only_folder_can_be_read_but_not_spent_from(folder, old, lines):
    if old:
        with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
            stored = archive.extractfile(f"./flops_sim-half/{FILE_NAME}").read()
        (folder / FILE_NAME).write_bytes(stored)
    for path in (*folder.iterdir(), folder):
        path.chmod(0o555)
    # Permissions bind root only once it has given up the right to override them.
    plain = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []

    def scaling(*words):
        command = [*plain, sys.executable, "-m", "scaling", *words]
        return subprocess.run(command, capture_output=True, text=True)

    spending, reading = scaling("run", "--study", folder), scaling("export", folder)
    folder.chmod(0o755)
    assert spending.returncode == 1
    assert spending.stderr.startswith("Error: Cannot write to")
    assert reading.stdout.count("\n") == lines
