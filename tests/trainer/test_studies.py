"""A study knows its trainer, and follows its budget."""

import errno
import functools
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from scaling import FunctionTrainer, Space, Study, open_service
from scaling.errors import InputError, LedgerError
from scaling.services.trainer import open_trainer
from scaling.study.ledger import read_study
from tests.trainer.lab import AMOUNTS, PRELUDE, SPACE, buy, config, starts

FILE = 'command = ["{python}", "-S", "train.py"]\n' + AMOUNTS + SPACE


def test_two_files_of_one_name_are_two_trainers(cli, tmp_path):
    for name in "adamw", "muon":
        Path(name).mkdir()
        Path(name, "train.py").write_text("print(3.5)")
        Path(name, "trainer.toml").write_text(FILE)
    with Study(open_trainer("adamw/trainer.toml", "studies/trainer"), "studies/trainer") as study:
        study.buy(config(1))
    second = cli("run", "--service", "muon/trainer.toml", "--dry-run")
    assert second.exit_code == 1
    assert all(words in second.output for words in ("its path", "--study", "--same-trainer"))
    assert cli("query", "used", "--service", "muon/trainer.toml", "--same-trainer").exit_code == 0
    assert cli("query", "used", "--service", "muon/trainer.toml").exit_code == 0


@pytest.mark.parametrize(
    "name", ["train.py", "net/model.py", "my data.json", "job.sh", "inner.py", "tool/__main__.py"]
)
def test_an_edit_to_what_the_command_uses_is_named(trainer, tmp_path, name):
    for each in "net/model.py", "my data.json", "inner.py", "tool/__main__.py", "other.py":
        (tmp_path / each).parent.mkdir(exist_ok=True)
        (tmp_path / each).touch()
    (tmp_path / "job.sh").write_text("srun python inner.py --config $1")
    words = ["--data=my data.json", "sh job.sh && python -m tool"]
    buy(trainer("from net import model\nprint(3.5)", words=words), tmp_path, 1)
    for edited in "other.py", name:
        buy(open_trainer(tmp_path / "trainer.toml", tmp_path / "study"), tmp_path, 1)
        with (tmp_path / edited).open("a") as file:
            file.write("\n# edited")
    service = open_trainer(tmp_path / "trainer.toml", tmp_path / "study")
    with pytest.raises(InputError, match=f"{name} has changed"):
        buy(service, tmp_path, 2)
    assert list(buy(service, tmp_path, 2, same_trainer=True)) == [1, 2]


def test_an_edit_in_the_middle_of_a_round_stops_it(trainer, tmp_path):
    with pytest.raises(InputError, match=r"train\.py has changed"):
        buy(trainer("open('train.py', 'a').write(' '); print(3.5)"), tmp_path, 1, 2, 3)
    assert (starts(tmp_path), read_study(tmp_path / "study").spent) == ([1], 600)


def test_an_input_that_is_edited_during_a_run_is_not_taken_for_output(trainer, tmp_path):
    (tmp_path / "data.json").touch()
    body = "config['parameters'] == 2 and open('data.json', 'w').write('1'); print(3.5)"
    with pytest.raises(InputError, match=r"data\.json has changed"):
        buy(trainer(body, words=["data.json"]), tmp_path, 1, 2, 3)


def test_output_files_and_a_move_are_no_change(trainer, tmp_path, tmp_path_factory):
    (tmp_path / "starts").touch()
    buy(trainer(words=["--log=starts", "trainer.toml"]), tmp_path, 1, 2)
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "project")
    buy(open_trainer(moved / "trainer.toml", moved / "study"), moved, 3)
    assert starts(moved) == [1, 2, 3]


def test_deleting_the_record_also_says_that_two_commands_train_alike(trainer, tmp_path):
    buy(trainer(), tmp_path, 1)
    with pytest.raises(InputError, match="command"):
        buy(trainer(words=["--other-data"]), tmp_path, 2)
    (tmp_path / "study" / "runs" / "command.json").unlink()
    assert list(buy(trainer(words=["--other-data"]), tmp_path, 2)) == [1, 2]


def defined(source, module="lab"):
    scope = {"__name__": module, "partial": functools.partial}
    exec(source, scope)
    return scope["train"]


@pytest.mark.parametrize("own_folder", [True, False])
@pytest.mark.parametrize(
    "source",
    [
        "def train(config): return X",
        "def helper(): return X\ndef train(config): return helper()",
        "def make(x):\n def train(config): return x\n return train\ntrain = make(X)",
        "class Net:\n def loss(self): return X\ndef train(config): return Net().loss()",
        "def f(config, x): return x\ntrain = partial(f, x=X)",
        "class T:\n def __call__(s, c): s.calls = 1; return s.x\ntrain = T(); train.x = X",
    ],
)
def test_two_functions_of_one_name_are_two_trainers(tmp_path, source, own_folder):
    def study(function, size, **options):
        folder = tmp_path / "study" if own_folder else None
        service = FunctionTrainer(function, Space(parameters=(1, 9)), 1e6, 1e7, folder=folder)
        return buy(service, tmp_path, size, **options)

    first, again, second = (defined(source.replace("X", x)) for x in ("3.5", "3.5", "2.5"))
    for function in first, first, again:
        study(function, 1)
    with pytest.raises(InputError, match="code has changed"):
        study(second, 2)
    assert study(second, 2, same_trainer=True)[2].loss == 2.5


def test_a_study_of_ledger_format_1_resumes_and_pays_for_nothing_twice(tmp_path):
    """In it, size 1 completed, 2 crashed, 3 ended unseen, and 4 was queued."""
    folder = tmp_path
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), folder)
    runs = buy(open_trainer(folder / "trainer.toml", folder / "study"), folder, 1, 2, 3, 4)
    assert {n: run.loss for n, run in runs.items()} == {1: 4.0, 2: None, 3: 3 + 1 / 3, 4: 3.25}
    assert (starts(folder), read_study(folder / "study").spent) == ([1, 2, 3, 4], 6000)
    (folder / "train.py").write_text(PRELUDE)
    with pytest.raises(InputError, match=r"train\.py has changed"):
        buy(open_trainer(folder / "trainer.toml", folder / "study"), folder, 5)


def test_the_budget_and_target_follow_the_file_unless_they_were_given(trainer, tmp_path):
    def settings(most, target, **given):
        service = trainer(settings=f"budget = {most}\ntarget = {target}")
        with Study(service, tmp_path / "study", **given) as study:
            return study.settings.budget, study.settings.target

    settings(1e6, 1e7)
    assert settings(2e6, 3e7) == (2e6, 3e7)
    settings(2e6, 3e7, budget=5e5)
    assert settings(4e6, 3e7) == (5e5, 3e7)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_lower_budget_takes_back_queued_runs(trainer, tmp_path, in_file):
    service = trainer("gate(); print(3.5)")
    for size in 1, 2, 3, 4:
        service.submit(config(size))
    (tmp_path / "go").touch()
    service = trainer("gate(); print(3.5)", AMOUNTS.replace("1e6", "2000" if in_file else "1e6"))
    with Study(service, tmp_path / "study", budget=None if in_file else 2000) as study:
        study.wait()
        assert (study.spent, starts(tmp_path)) == (1800, [1, 2])


@pytest.mark.parametrize("simulated", [False, True])
def test_a_plug_in_that_costs_money_is_asked_about(cli, monkeypatch, simulated):
    service = open_service("sim:chinchilla")
    service.terms = replace(service.terms, name="cloud:east", simulated=simulated)
    monkeypatch.setattr("scaling.study.job.open_service", lambda *_, **__: service)
    done = cli("run", "--service", "cloud:east", "--strategy", "isoflop", "--no-report", input="n")
    assert ("Go ahead?" in done.output, service.used() > 0) == (not simulated, simulated)


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    with pytest.raises(LedgerError, match="No locks available"):
        Study(open_service("sim:chinchilla"), tmp_path)
