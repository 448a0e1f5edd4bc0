import math
from collections import Counter

import pytest

import scaling
from scaling import FunctionTrainer, Space
from scaling.errors import ServiceError
from scaling.study.ledger import read_study
from tests.trainer.lab import AMOUNTS, FORMULA, SPACE, WORKS, buy, starts


def formula(config):
    return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("sys.exit('RuntimeError: No CUDA GPUs are available')", "No CUDA GPUs"),
        ("sys.exit('CUDA out of memory')", "CUDA out of memory"),
        ("print('lease expired'); sys.exit(3)", "lease expired"),
        ("os._exit(1)", "status 1"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("sys.exit(0)", "no loss"),
        ("print('{\"loss\": NaN}'); sys.exit()", "loss was nan"),
        ('print(\'{"step": 1, "loss": 9.0}\'); gate()', "hung"),
    ],
)
def test_an_outage_costs_nothing_and_is_tried_again(trainer, tmp_path, death, words):
    hang = "hang_seconds = 0.6" if words == "hung" else ""
    service = trainer(
        f"if os.path.exists('down'): {death}\n{WORKS}", AMOUNTS + "parallel = 4\n" + hang
    )
    buy(service, tmp_path, 1)
    (tmp_path / "down").touch()
    with pytest.raises(ServiceError, match=words):
        buy(service, tmp_path, 2, 3, 4)
    record = read_study(tmp_path / "study")
    assert ([run.status for run in record.runs], record.spent) == (["completed"], 600)
    (tmp_path / "down").unlink()
    assert all(run.loss for run in buy(service, tmp_path, 2, 3, 4).values())
    assert service.used() == 6000


def test_a_long_queue_is_not_fed_to_a_trainer_that_is_down(trainer, tmp_path):
    service = trainer(f"assert not os.path.exists('down')\n{WORKS}")
    buy(service, tmp_path, 1)
    (tmp_path / "down").touch()
    with pytest.raises(ServiceError):
        buy(service, tmp_path, *range(2, 30))
    assert starts(tmp_path) == [1, 1, 2, 3, 4]


def test_a_slow_death_is_a_false_start_too(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def train(config):
        clock[0] += 600
        raise OSError("waited for a node")

    with pytest.raises(ServiceError, match=r"never worked.*waited for a node"):
        buy(FunctionTrainer(train, Space(parameters=(1, 9)), 1e6, 1e7), tmp_path, 1, 2, 3)
    assert read_study(tmp_path / "study").runs == ()


@pytest.mark.parametrize(
    ("death", "status", "tries"),
    [
        ("sys.exit('CUDA out of memory')", "crashed", 2),
        ("sys.exit('NCCL error: connection refused')", "crashed", 3),
        ("print('{\"loss\": NaN}'); sys.exit()", "diverged", 1),
    ],
)
def test_a_configuration_that_always_fails_is_charged_once(trainer, tmp_path, death, status, tries):
    service = trainer(f"if config['parameters'] > 1: {death}\n{WORKS}")
    buy(service, tmp_path, 1)
    runs = buy(service, tmp_path, 2, 3)
    assert [run.status for run in runs.values()] == ["completed", status, status]
    assert (service.used(), starts(tmp_path).count(3)) == (3600, tries)


def test_a_lone_first_run_that_is_too_large_does_not_block_the_study(trainer, tmp_path):
    service = trainer(f"assert config['parameters'] < 50\n{WORKS}")
    assert buy(service, tmp_path, 100)[100].status == "crashed"


def test_a_run_that_was_lost_with_its_process_is_started_again(tmp_path):
    def open_service():
        return FunctionTrainer(formula, Space(parameters=(1, 9)), 1e6, 1e7, folder=tmp_path)

    folder = tmp_path / "runs" / buy(open_service(), tmp_path / "first", 1)[1].ticket
    for path in folder.iterdir():
        if path.name not in ("config.json", "started"):
            path.unlink()
    assert buy(open_service(), tmp_path / "second", 1)[1].status == "completed"


def test_narrowing_the_space_drops_the_runs_of_a_round_that_cannot_work(trainer, tmp_path):
    body = f"assert config['parameters'] < 1e5\n{FORMULA}"
    settings, study = "budget = 1e14\ntarget = 1e15", tmp_path / "study"
    with pytest.raises(ServiceError, match="AssertionError"):
        scaling.run(trainer(body, settings, space=SPACE.replace("[1,", "[1e5,")), study=study)
    result = scaling.run(trainer(body, settings, space=SPACE.replace("1e9", "9e4")), study=study)
    assert result.to_json()["recommendation"]["parameters"] < 1e5
    assert all(run.loss for run in read_study(study).runs)


def disturbed(folder, fails):
    """A whole study, resumed after each stop, whose nth start fails if `fails(n)`."""
    count = Counter()

    def train(config):
        count["starts"] += 1
        if fails(count["starts"]):
            raise RuntimeError
        return formula(config)

    while True:
        try:
            service = FunctionTrainer(train, Space(), 2e18, 1e19, folder=folder)
            result = scaling.run(service, "isoflop", study=folder).to_json()
        except ServiceError:
            count["stops"] += 1
            assert count["stops"] < 9
            continue
        runs = read_study(folder).runs
        useful = sum(run.cost for run in runs if run.loss) / result["spent"]
        return result["recommendation"], useful, count["stops"]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return disturbed(tmp_path_factory.mktemp("calm"), lambda n: False)[0]


@pytest.mark.parametrize(
    ("fails", "stopped"), [(range(12, 25), True), ((10, 11), False), (range(3, 999, 7), False)]
)
def test_through_outages_the_answer_is_the_undisturbed_one(tmp_path, undisturbed, fails, stopped):
    answer, useful, stops = disturbed(tmp_path, lambda n: n in fails)
    assert (answer, bool(stops)) == (undisturbed, stopped)
    assert math.isclose(useful, 1)
