"""The Slurm back end against real daemons: `tox -e slurm`."""

import json
import subprocess
import sys
import threading
import time

import pytest

from scaling.errors import ServiceError
from scaling.services.trainer import open_trainer
from scaling.study.ledger import read_study
from scaling.study.loop import Study
from tests.trainer.lab import AMOUNTS, FORMULA, SPACE, WORKS, buy, config, finish, starts, until

SLURM = SPACE + "[slurm]\npartition = 'main'\ncpus_per_task = 1\ncomment = 'size {parameters}'\n"
PARALLEL = AMOUNTS + "parallel = 8\n"
TIMED = {
    "settings": AMOUNTS + "unit = 'seconds'\nhang_seconds = 3",
    "space": SLURM.replace("[slurm]", "max_seconds = [1, 99]\n[slurm]"),
}


def jobs(cluster, *words):
    return cluster("squeue", "-h", "-o", "%T", *words).split()


def test_a_study_that_is_killed_with_jobs_in_flight_gives_the_local_answer(
    trainer, cluster, tmp_path
):
    def start(folder):
        words = f"run --service trainer.toml --study {folder} --json --no-report".split()
        command = [sys.executable, "-m", "scaling", *words]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE)

    settings = "budget = 2e18\ntarget = 1e19\nparallel = 12"
    trainer(f"gate(); {FORMULA}", settings, space=SLURM.replace("[1,", "[1e5,"))
    with start("study") as killed:
        until(lambda: jobs(cluster).count("RUNNING") >= 3, pause=0.2)
        killed.kill()
    numbers = {path: path.read_text() for path in tmp_path.glob("study/runs/*/slurm.id")}
    with start("study") as resumed:
        time.sleep(5)
        (tmp_path / "go").touch()
        answer = json.loads(resumed.communicate()[0])
    runs = read_study(tmp_path / "study").runs
    assert len(starts(tmp_path)) == len(runs) == len(jobs(cluster, "--states=all", "-p", "main"))
    assert all(path.read_text() == number for path, number in numbers.items() if number)
    assert all(run.status == "completed" for run in runs)
    trainer(FORMULA, settings, space=SPACE.replace("[1,", "[1e5,"))
    with start("local") as local:
        assert json.loads(local.communicate()[0])["recommendation"] == answer["recommendation"]


@pytest.mark.parametrize(
    ("closed", "opened", "words"),
    [
        ("PartitionName=main State=DRAIN", "PartitionName=main State=UP", "not available"),
        ("PartitionName=main State=DOWN", "PartitionName=main State=UP", "PartitionDown"),
        ("NodeName=node State=DRAIN Reason=test", "NodeName=node State=RESUME", "cannot start"),
    ],
)
def test_a_drained_partition_costs_nothing(trainer, cluster, tmp_path, closed, opened, words):
    service = trainer(WORKS, PARALLEL, space=SLURM)
    buy(service, tmp_path, 1)
    cluster("scontrol", "update", *closed.split())
    with pytest.raises(ServiceError, match=words):
        buy(service, tmp_path, 2, 3, 4, 5)
    assert (read_study(tmp_path / "study").spent, jobs(cluster)) == (600, [])
    cluster("scontrol", "update", *opened.split())
    assert all(run.loss for run in buy(service, tmp_path, 2, 3, 4, 5).values())
    assert starts(tmp_path) == [1, 2, 3, 4, 5]


def test_a_timeout_cancels_its_job(trainer, cluster, tmp_path):
    (run,) = finish(trainer("gate()", **TIMED), config(1, max_seconds=1.0))
    number = (tmp_path / "study" / "runs" / run.ticket / "slurm.id").read_text().strip()
    assert (run.status, run.cost) == ("timeout", 1)
    assert jobs(cluster, "--states=all", "-j", number) == ["CANCELLED"]


def test_a_wait_in_the_queue_is_neither_runtime_nor_silence(trainer, cluster):
    cluster("sbatch", "--exclusive", "--output=/dev/null", "--wrap", "sleep 6")
    began = time.monotonic()
    (run,) = finish(trainer(WORKS, **TIMED), config(1, max_seconds=3.0))
    assert (run.loss, run.cost < 3, time.monotonic() - began > 5) == (4, True, True)


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL"])
def test_a_job_that_loses_its_place_is_submitted_again(trainer, cluster, tmp_path, state):
    service = trainer(f"gate(); {WORKS}", space=SLURM)
    service.submit(config(1))
    until((tmp_path / "starts").exists)
    if state == "PREEMPTED":
        cluster("sbatch", "-p", "urgent", "-c", "8", "--output=/dev/null", "--wrap", "true")
    else:
        cluster("scontrol", "update", "NodeName=node", "State=DOWN", "Reason=test")
        cluster("scontrol", "update", "NodeName=node", "State=RESUME")
    until(lambda: state in jobs(cluster, "--states=all"), pause=0.2)
    until(lambda: not jobs(cluster, "-p", "main"), pause=0.2)
    threading.Timer(2, (tmp_path / "go").touch).start()
    (run,) = finish(service, config(1))
    assert (run.loss, service.used(), starts(tmp_path)) == (4, 600, [1, 1])


def test_a_crash_is_charged_and_quotes_the_log(trainer, tmp_path):
    body = f"config['parameters'] == 2 and sys.exit('CUDA out of memory'); {WORKS}"
    run = buy(trainer(body, PARALLEL, space=SLURM), tmp_path, 1, 2)[2]
    assert (run.status, run.cost) == ("crashed", 1200)
    assert "FAILED" in run.note
    assert "CUDA out of memory" in run.note


def test_a_lower_budget_cancels_pending_jobs(trainer, cluster, tmp_path):
    cluster("sbatch", "--exclusive", "--output=/dev/null", "--wrap", "sleep 4")
    service = trainer(WORKS, PARALLEL, space=SLURM)
    for size in 1, 2, 3:
        service.submit(config(size))
    with Study(service, tmp_path / "study", budget=2000) as study:
        study.wait()
        assert (study.spent, starts(tmp_path), jobs(cluster, "-t", "PD")) == (1800, [1, 2], [])


def test_sbatch_as_the_command(cluster, tmp_path):
    (tmp_path / "train.sbatch").write_text('#!/bin/sh\necho 3.5 > "$(dirname "$1")/result.json"\n')
    words = ["sbatch", "--wait", "--parsable", "--output={folder}/slurm.log", "train.sbatch"]
    command = json.dumps([*words, "{config}"])
    (tmp_path / "trainer.toml").write_text(f"command = {command}\n{PARALLEL}{SPACE}")
    service = open_trainer(tmp_path / "trainer.toml", tmp_path / "study")
    assert buy(service, tmp_path, 1)[1].loss == 3.5
    cluster("scontrol", "update", "PartitionName=main", "State=DRAIN")
    with pytest.raises(ServiceError, match="submission failed"):
        buy(service, tmp_path, 2, 3)
    assert service.used() == 600
