import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from scaling.errors import BudgetError, InvalidConfigError, LedgerError, ServiceError
from scaling.runs.load import load_runs
from scaling.runs.record import Status
from scaling.services.trainer import FunctionTrainer, open_trainer
from scaling.space import Space
from scaling.strategies.base import Proposal
from scaling.study.loop import Study
from tests.trainer.lab import AMOUNTS, SPACE, config, finish, starts, until


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [
        ("""print('{"loss": 9}\\n0: {"loss": 3.5, "lr": 2}\\nJob done')""", "completed", 3.5),
        ("print('step 1\\n3.5')", "completed", 3.5),
        (
            "print(9); json.dump({'loss': 3.5}, open(config['result'], 'w'), indent=1)",
            "completed",
            3.5,
        ),
        ("print(json.dumps({'loss': float('nan')}))", "diverged", "nan"),
        ("print(3.5); raise MemoryError('no')", "crashed", "status 1: MemoryError: no"),
        ("os.kill(os.getpid(), 9)", "crashed", "signal 9"),
        ("raise ValueError('the loss is NaN')", "diverged", "is NaN"),
        ("print('done')", "crashed", "no loss"),
        ("print(-1)", "crashed", "not positive"),
    ],
)
def test_how_a_run_ends(trainer, body, status, expected):
    service = trainer(f"if config['parameters'] == 2: sys.exit(print(3.75))\n{body}")
    _, run = finish(service, config(2), config(1))
    assert run.status == status
    assert run.loss == expected if status == "completed" else expected in run.note
    assert (run.cost, service.used()) == (600, 1800)


def test_arguments_reach_the_command_as_text_and_output_is_kept(trainer, tmp_path, monkeypatch):
    monkeypatch.setenv("CS336_API_KEY", "marker")
    words = ["$(touch x); *", "--n={parameters}", "{json}", "{config}", "{other}"]
    body = "json.dump([*sys.argv[1:], os.getenv('CS336_API_KEY')], sys.stderr); print(2.5)"
    (run,) = finish(trainer(body, words=words), config(7))
    folder = tmp_path / "study" / "runs" / run.ticket
    text, size, inline, path, other, key = json.loads((folder / "stderr.log").read_text())
    assert (text, size, other, key) == (words[0], "--n=7", "{other}", None)
    assert json.loads(inline) == json.loads(Path(path).read_text())


def test_a_hang_is_a_failed_run_and_its_workers_end(trainer):
    body = "print(3.5); config['parameters'] == 1 and (os.fork(), gate())"
    service = trainer(body, AMOUNTS + "hang_seconds = 0.5")
    _, run = finish(service, config(2), config(1))
    assert (run.status, run.loss) == (Status.CRASHED, None)
    assert "hung" in run.note


def test_seconds_are_charged_as_used_up_to_the_limit(trainer):
    body = "config['parameters'] == 2 and gate(); print(3.5)"
    service = trainer(body, AMOUNTS + "unit = 'seconds'", space=SPACE + "max_seconds = [0.1, 99]")
    quick, slow = finish(service, config(1, max_seconds=60.0), config(2, max_seconds=0.2))
    assert (quick.status, quick.cost) == (Status.COMPLETED, quick.seconds)
    assert (slow.status, slow.cost, slow.loss) == (Status.TIMEOUT, 0.2, None)
    assert service.used() == quick.cost + 0.2


def test_only_so_many_run_at_once_whoever_submits(trainer, tmp_path):
    first, second = (trainer("gate(); print(3.5)", AMOUNTS + "parallel = 2") for _ in range(2))
    runs = [service.submit(config(n)) for n in (1, 2, 3) for service in (first, second)]
    assert [run.status for run in runs] == [Status.RUNNING] * 4 + [Status.QUEUED] * 2
    assert second.used() == 3600
    with pytest.raises(BudgetError):
        first.submit(config(1666))
    (tmp_path / "go").touch()
    assert [run.loss for run in finish(second, *map(config, (1, 2, 3)))] == [3.5] * 3
    assert starts(tmp_path) == [1, 2, 3]


STUDY = """
from scaling.runs.record import Config
from scaling.services.trainer import open_trainer
from scaling.strategies.base import Proposal
from scaling.study.loop import Study
configs = tuple(Config(n, 100.0, 600 * n) for n in (1.0, 2.0))
Study(open_trainer("trainer.toml", "study"), "study").buy_round(Proposal(configs, ""), "")
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_run_outlives_the_study(trainer, tmp_path, stop):
    service = trainer("gate(); print(3.5)")
    with subprocess.Popen(
        [sys.executable, "-c", STUDY],
        cwd=tmp_path,
        start_new_session=True,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as study:
        until(lambda: len(service.history()) == 2 and (tmp_path / "starts").exists())
        os.killpg(study.pid, stop)
    assert [run.status for run in service.history()] == [Status.RUNNING, Status.QUEUED]
    (tmp_path / "go").touch()
    until(lambda: service.history()[0].loss)
    with Study(
        open_trainer(tmp_path / "trainer.toml", tmp_path / "study"), tmp_path / "study"
    ) as study:
        study.wait()
        assert study.spent == 1800
    assert starts(tmp_path) == [1, 2]
    assert list(load_runs(tmp_path / "study").loss) == [3.5, 3.5]


@pytest.mark.parametrize(("stop", "loss"), [(signal.SIGKILL, 3.5), (signal.SIGTERM, None)])
def test_a_stopped_supervisor_never_starts_the_run_again(trainer, tmp_path, stop, loss):
    service = trainer("gate(); print(3.5, file=open(config['result'], 'w'), flush=True)")
    run = service.submit(config(1))
    until(lambda: (tmp_path / "starts").exists() and starts(tmp_path))
    os.kill(int((tmp_path / "study" / "runs" / run.ticket / "started").read_text()), stop)
    if loss:
        assert service.submit(config(1)).status is Status.RUNNING
        (tmp_path / "go").touch()
    assert finish(service, config(1))[0].loss == loss
    assert starts(tmp_path) == [1]


def test_a_command_that_cannot_start_costs_nothing(trainer):
    service = trainer(program="./no-such-program")
    with pytest.raises(InvalidConfigError, match=r"no-such-program.*No such file"):
        service.submit(config(1))
    assert (service.used(), service.history()) == (0, [])


def test_a_trainer_that_never_worked_costs_nothing_and_can_be_mended(trainer, tmp_path):
    proposal = Proposal(tuple(map(config, (1, 2, 3))), "")
    broken = trainer("import no_such_module")
    with (
        Study(broken, tmp_path / "study") as study,
        pytest.raises(ServiceError, match="no_such_module"),
    ):
        study.buy_round(proposal, "")
    assert broken.used() == 0
    with Study(trainer(words=["--mended"]), tmp_path / "study") as study:
        study.buy_round(proposal, "")
        assert [run.loss for run in study.record().runs] == [3.5] * 3
        assert study.spent == 3600


def test_crashes_are_charged_once_any_run_works(trainer):
    service = trainer("assert config['parameters'] == 4; print(3.5)")
    runs = finish(service, *map(config, (1, 2, 3, 4)))
    assert [run.status for run in runs] == [Status.CRASHED] * 3 + [Status.COMPLETED]
    assert service.used() == 6000


def test_harmless_edits_keep_the_study_and_others_do_not(trainer):
    service = trainer()
    finish(service, config(1))
    edited = trainer(
        settings="budget = '9M'\ntarget = 1\nparallel = 3", space=SPACE.replace("9", "8")
    )
    assert (edited.terms.identity, edited.history()) == (service.terms.identity, service.history())
    assert trainer(space=SPACE + "seq_len = 64").terms.identity != service.terms.identity


def test_a_damaged_record_is_named(trainer, tmp_path):
    (run,) = finish(trainer(), config(1))
    (tmp_path / "study" / "runs" / run.ticket / ".verdict.json").write_text("{")
    with pytest.raises(LedgerError, match=r"verdict\.json is damaged"):
        trainer().history()


def test_shapes_and_steps_come_from_the_file(trainer):
    space = (
        "[space]\nd_model = {min = 32, max = 96, step = 32}\nnum_layers = [4, 2]\nhead_dim = 32\n"
    )
    service = trainer(
        "print(config['steps'] / 1)", "budget = 1e12\ntarget = 1", space=space + "batch_size = 8"
    )
    built = service.terms.space.build(12 * 2 * 64**2, 1e10)
    assert (built.d_model, built.num_layers, built.num_heads) == (64, 2, 2)
    assert finish(service, built)[0].loss * 8 * 512 == built.tokens


def test_a_function_may_fail_in_every_way(tmp_path):
    release, calls = threading.Event(), []
    endings = [lambda: 3.5, lambda: math.nan, lambda: 1 / 0, lambda: None, sys.exit, release.wait]

    def train(config):
        calls.append(config)
        return endings[int(config.parameters) - 1]()

    space = Space(unit="seconds", parameters=(1, 9), max_seconds=(0.01, 99))
    configs = [config(n, max_seconds=60.0) for n in range(1, 7)]
    configs[-1] = replace(configs[-1], max_seconds=0.05)
    runs = finish(FunctionTrainer(train, space, 1e3, 1e4, folder=tmp_path, parallel=2), *configs)
    release.set()
    before = len(calls)
    assert [run.status for run in runs] == ["completed", "diverged", *["crashed"] * 3, "timeout"]
    assert "ZeroDivisionError" in runs[2].note
    assert finish(FunctionTrainer(train, space, 1e3, 1e4, folder=tmp_path), *configs) == runs
    assert len(calls) == before


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_workers_that_a_function_forks_do_not_block_the_study(tmp_path):
    workers = []

    def train(config):
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(30,))
        worker.start()
        workers.append(worker)
        return 3.5

    service = FunctionTrainer(train, Space(parameters=(1, 9)), 1e6, 1e7)
    runs = finish(service, *map(config, (1, 2, 3)))
    alive = [worker.is_alive() for worker in workers]
    for worker in workers:
        worker.kill()
    assert ([run.loss for run in runs], alive) == ([3.5] * 3, [True] * 3)
