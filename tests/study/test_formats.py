"""What earlier releases stored. The fixtures are never made again: a new format adds one."""

import hashlib
import shutil
import socket
import sqlite3
import tarfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from scaling import Choices, FunctionTrainer, Range, Space
from scaling.errors import InputError, LedgerError
from scaling.runs.database import FILE_NAME, FORMAT_VERSION
from scaling.runs.record import Config
from scaling.services.open import open_service
from scaling.services.remote import open_url
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE
from scaling.services.trainer.job import ticket_of
from scaling.strategies.registry import load_strategy
from scaling.study.ledger import read_study
from scaling.study.loop import Study
from simulator import load_world
from simulator.server import serving
from simulator.server.backend import fast_clock

HERE = Path(__file__).parent
STORED = {
    # As the release that made them read them: runs, spending, total loss, each round's kind.
    "flops_sim-half": (62, 1.8558e18, 408.581636, "sssss"),
    "flops_sim-finished": (70, 1.9958e18, 458.149615, "sssss"),
    "flops_api-half": (62, 1.8558e18, 408.581636, "sssss"),
    "flops_api-finished": (70, 1.9958e18, 458.149615, "sssss"),
    "queue_sim-half": (63, 21674.802638, 264.947286, "tttssss"),
    "queue_sim-finished": (89, 41954.714544, 402.304715, "tttsssssrrrr"),
    "queue_api-half": (63, 21674.802638, 264.947286, "tttssss"),
    "queue_api-finished": (89, 41954.714544, 402.304715, "tttsssssrrrr"),
    "command-half": (64, 1.8124726e18, 390.889802, "sssss"),
    "command-finished": (69, 1.9968186e18, 423.645028, "sssss"),
    "function-half": (30, 1.9993177e18, 174.583773, "sssss"),
    "function-finished": (30, 1.9993177e18, 182.057144, "sssss"),
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    with tarfile.open(HERE / "format_1.tar.xz") as file:
        file.extraction_filter = lambda member, path: member  # `filter=` needs Python 3.11.4.
        file.extractall(folder)
    return folder


@pytest.fixture
def stored(archive, tmp_path, monkeypatch):
    monkeypatch.delenv("CS336_API_KEY", raising=False)
    monkeypatch.delenv("A3_API_KEY", raising=False)
    for name in "trainer.toml", "train.py":
        shutil.copy(archive / name, tmp_path)
    return lambda name: shutil.copytree(archive / name, tmp_path / name)


def version(folder):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@contextmanager
def service_of(folder, record, monkeypatch):
    """The study's service, as it was left, and a function that lists what it has trained since."""
    kind, calls = folder.name.split("-")[0], []
    if kind == "command":
        log = folder.parent / "calls.txt"
        log.touch()
        trainer = open_service(str(folder.parent / "trainer.toml"), folder=folder)
        yield trainer, lambda: log.read_text().split()
    elif kind == "function":

        def train(config):
            calls.append(ticket_of(config))
            return 1.7 + 400 / config.parameters**0.34 + 410 / config.tokens**0.28

        space = Space(parameters=(1e5, 1e10))
        yield FunctionTrainer(train, space, 2e18, 1e19, folder=folder), lambda: calls
    elif kind.endswith("sim"):
        service = open_service(record.terms.name)
        yield service, watch_purchases(service)
    else:
        world = load_world("queue" if kind == "queue_api" else "service", 0)
        with serving(world, clock=fast_clock(1e7)) as server:
            # The stored address is part of the study's identity, so it is led to this server.
            lookup, port = socket.getaddrinfo, int(server.url.rpartition(":")[2])
            monkeypatch.setattr(
                socket, "getaddrinfo", lambda host, _, *rest: lookup("127.0.0.1", port, *rest)
            )
            service = open_url(record.terms.name, sleep=lambda seconds: None)
            for run in paid(record):
                pending = [service.submit(run.config)]
                while not run.status.pending and pending[0].status.pending:
                    pending = service.collect(pending)
            yield service, watch_purchases(service)


def watch_purchases(service):
    calls, submit = [], service.submit
    service.submit = lambda config: calls.append(ticket_of(config)) or submit(config)
    return lambda: calls


def paid(record):
    """All but the intent that was recorded and never sent."""
    return [run for run in record.runs if run.ticket or not run.status.pending]


@pytest.mark.parametrize("name", STORED)
def test_a_format_1_study_opens_whole_resumes_and_pays_for_nothing_twice(name, stored, monkeypatch):
    folder, (count, spent, loss, kinds) = stored(name), STORED[name]
    old = read_study(folder)
    assert (len(old.runs), version(folder)) == (count, 1)
    assert (old.spent, sum(run.loss or 0 for run in old.runs)) == pytest.approx((spent, loss))
    assert "".join(each.proposal.kind[0] for each in old.rounds) == kinds
    assert old.rounds[-1].finished == name.endswith("finished")

    with (
        service_of(folder, old, monkeypatch) as (service, trained),
        Study(service, folder) as study,
    ):
        answer = study.run(load_strategy("adaptive"))
    new, bought = read_study(folder), Counter(trained())
    assert version(folder) == FORMAT_VERSION
    assert 2 < answer.loss < 10
    assert {run for run in old.runs if not run.status.pending} <= set(new.runs)
    assert {run.config for run in old.runs} <= {run.config for run in new.runs}
    assert not any(run.status.pending for run in new.runs)
    assert [r.proposal for r in new.rounds[: len(old.rounds)]] == [r.proposal for r in old.rounds]
    assert all(each.finished for each in new.rounds)
    assert set(bought.values()) == {1} or (name.endswith("finished") and not bought)
    # The in-process simulator ends with its process, and so forgets the runs in flight.
    kept = [run for run in paid(old) if not (run.status.pending and "sim" in name)]
    assert not bought.keys() & {ticket_of(run.config) for run in kept}
    assert new.spent == pytest.approx(sum(run.cost for run in new.runs))
    assert new.spent <= new.settings.budget


@pytest.mark.parametrize(
    "words", [("predict",), ("export",), ("fit",), ("run", "--dry-run", "--study")]
)
def test_reading_leaves_a_format_1_study_as_it_is(words, stored, cli):
    folder = stored("queue_sim-half")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cli(*words, folder).exit_code == 0
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_format_2_study_opens_whole(tmp_path):
    shutil.copy(HERE / "format_2.sqlite", tmp_path / FILE_NAME)
    record = read_study(tmp_path)
    assert record.terms.space.settings == {
        "weight_decay": Range(0.003, 1.0),
        "warmup": Range(0, 2000, log=False, integer=True),
        "activation": Choices(["swiglu", "gelu"]),
        "tied": Choices([True, False]),
    }
    own = {"weight_decay": 0.1, "warmup": 300, "activation": "gelu", "tied": False}
    config = Config(1e7, 1e9, 6e16, learning_rate=1e-3, settings=own)
    assert [each.proposal.kind for each in record.rounds] == ["timing", "sweep", "rehearsal"]
    assert record.rounds[1].proposal.configs == (config,)
    assert [run.loss for run in record.runs] == [4.0, 3.5, 3.25]
    assert (record.runs[1].config, record.runs[1].ticket) == (config, ticket_of(config))
    assert record.runs[1].config.settings["tied"] is False


def test_a_study_that_is_refused_is_not_migrated(stored):
    folder = stored("queue_sim-half")
    with pytest.raises(InputError, match="another service"):
        Study(open_service("sim"), folder)
    assert version(folder) == 1


def test_a_migration_that_fails_halfway_changes_nothing(stored):
    folder = stored("queue_sim-half")
    fault = "CREATE TRIGGER fault BEFORE INSERT ON facts BEGIN SELECT * FROM missing; END"
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        db.execute(fault)  # It strikes after the new column is in, and before the commit.
    before = (folder / FILE_NAME).read_bytes()
    with pytest.raises(LedgerError, match="Nothing recorded is lost"):
        Study(open_service("sim:queue"), folder)
    assert (folder / FILE_NAME).read_bytes() == before


@pytest.mark.parametrize("number", [0, 1, 7])
def test_another_programs_database_is_left_alone(tmp_path, number):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.executescript(f"CREATE TABLE accounts (name); PRAGMA user_version = {number}")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(LedgerError, match="another program's"):
        Study(open_service("sim"), tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_the_names_by_which_stored_studies_know_things_are_as_released():
    config = Config(1327104.0, 708837376.0, 5644205502234624.0, 192, 3, 3, 128, 0.00847, 278.0)
    spaces = FLOPS_SPACE, QUEUE_SPACE, Space(parameters=(1e5, 1e13), finals=(config,))
    hashes = [hashlib.sha256(repr(space).encode()).hexdigest()[:12] for space in spaces]
    worlds = [load_world(name, 1).identity[:12] for name in ("service", "queue", "chinchilla")]
    assert ticket_of(config) == "39287d04f31d"
    assert hashes == ["a8fdd522b92d", "ad26e7f367ae", "df02436661e6"]
    assert worlds == ["94c0ad16a948", "e01397e1f8cb", "3efec94e8038"]
