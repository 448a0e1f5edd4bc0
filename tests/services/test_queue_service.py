"""The queue client against the recorded replies. No request leaves the process."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import responses
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from scaling.errors import AuthenticationError, BudgetError, InvalidConfigError, ServiceError
from scaling.runs.record import Status
from scaling.services.http import Connection, RefusedError
from scaling.services.queue_api import QueueApi
from scaling.services.queue_config import (
    AdamWConfig,
    TrainingConfig,
    departures,
    final_submission,
    to_config,
    to_training,
)
from scaling.services.remote import open_url
from scaling.services.secret import Secret
from scaling.services.space import QUEUE_SPACE
from scaling.study.ledger import read_study
from scaling.study.loop import Study

URL, KEY = "http://queue.test", "MARKER-0042"
CONFIG = replace(QUEUE_SPACE.build(2e7, 1e16), max_seconds=30.0)
BUDGET = {"used_seconds": 43190, "remaining_seconds": 10, "total_budget_seconds": 43200}
SHORT = {"detail": {"message": "insufficient budget", "budget_summary": BUDGET}}


@pytest.fixture(scope="module")
def exchanges(data):
    entries = json.loads((data / "queue_api_transcript.json").read_text())
    return {entry["name"]: entry for entry in entries if "request" in entry}


@pytest.fixture
def service(api, pauses):
    api.get(f"{URL}/budget", status=401, json={"detail": "missing X-API-Key"})
    api.get(f"{URL}/budget", json=BUDGET)
    return open_url(URL, KEY, sleep=pauses.append)


def experiment(number=7, status=None, **changes):
    training = to_training(CONFIG).model_dump() | changes
    status = status or {"status_type": "queued"}
    return {"experiment_id": number, "training_config": training, "status": status}


def ask(connection, method, path):
    """Make the client's own call for a recorded request. The mock ignores what is posted."""
    client = QueueApi(connection)
    calls = {
        "GET /budget": client.budget,
        "GET /experiments": client.experiments,
        "GET /final_submission": client.final,
        "POST /submit": lambda: client.submit(to_training(CONFIG)),
        "POST /final_submission": lambda: client.post_final(final_submission(CONFIG, 3.0)),
    }
    if method == "GET" and path.startswith("/experiment/"):
        return client.experiment(path.removeprefix("/experiment/"))
    unknown = lambda: connection.call(method, path, TypeAdapter(object))  # noqa: E731
    return calls.get(f"{method} {path}", unknown)()


def is_part(part, whole):
    if isinstance(part, dict):
        return all(is_part(value, whole[name]) for name, value in part.items())
    if isinstance(part, list):
        return len(part) == len(whole) and all(map(is_part, part, whole))
    return part == whole


def test_the_client_reads_every_recorded_reply(api, exchanges):
    connection = Connection(URL)
    connection.authenticate(Secret(KEY), "header")
    for name, exchange in exchanges.items():
        method, path = exchange["request"]["method"], exchange["request"]["path"]
        status, body = exchange["response"]["status"], exchange["response"]["json"]
        api.upsert(method, URL + path, status=status, body=json.dumps(body))
        if status == 200:
            read = TypeAdapter(object).dump_python(ask(connection, method, path), mode="json")
            assert is_part(read, body), name
            assert bool(read) == bool(body), name
            continue
        with pytest.raises(AuthenticationError if status == 401 else RefusedError) as caught:
            ask(connection, method, path)
        if status != 401:
            assert caught.value.status == status, name
            assert caught.value.reason.split(": ", 1)[-1] in str(body), name
    assert len(api.calls) == len(exchanges) > 100


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("get_queued", (Status.QUEUED, 30, None, None, None)),
        ("get_completed", (Status.COMPLETED, 12.5, 8.92578125, 12.5, None)),
        ("get_failed_timeout", (Status.TIMEOUT, 60, None, 73.25, 0.5)),
        ("get_failed_unexpected", (Status.CRASHED, 10.25, None, 10.25, None)),
        ("get_diverged", (Status.DIVERGED, 5, None, 5, None)),
    ],
)
def test_only_a_completed_run_has_a_loss(api, service, exchanges, name, expected):
    api.get(f"{URL}/experiments", json=[exchanges[name]["response"]["json"]])
    (run,) = service.history()
    assert (run.status, run.cost, run.loss, run.seconds, run.progress) == expected
    assert run.config.parameters == 9 * (4 * 448**2 + 3 * 448 * 1280)


def test_history_leaves_out_other_recipes(api, service, exchanges):
    sgd = exchanges["get_optimizer_only_lr_scheduler_is_sgd"]["response"]["json"]
    decayed = experiment(optimizer_config={"weight_decay": 0.5})
    api.get(f"{URL}/experiments", json=[sgd, decayed])
    assert service.history() == []
    assert service.used() == 43190
    reasons = [why.removeprefix("outside the recipe: ") for _, why in service.left_out()]
    assert reasons == ["SGD", "weight_decay"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"rope_theta": 2**70}, "unreadable"),
        ({"a_newer_field": 1}, "unreadable"),
        ({"hidden_size": 2**62}, "size"),
        ({"dtype": "float32", "vocab_size": 50_000}, "dtype and vocab_size"),
    ],
)
def test_no_run_bought_elsewhere_blocks_the_key(api, service, change, why):
    model = to_training(CONFIG).architecture_config.model_dump() | change
    api.get(f"{URL}/experiments", json=[experiment(3, architecture_config=model), experiment(7)])
    assert [run.ticket for run in service.history()] == ["7"]
    ((other, reason),) = service.left_out()
    assert (other.ticket, other.cost) == ("3", 30)
    assert why in reason


def test_of_repeats_bought_elsewhere_the_oldest_that_worked_counts(api, service):
    reason = {"reason": "unexpected", "failure": "OSError"}
    failed = {"status_type": "failed", "used_runtime_seconds": 2, "reason": reason}
    done = {"status_type": "completed", "used_runtime_seconds": 9, "val_losses": [4.0]}
    states = enumerate((failed, done, done), start=1)
    api.get(f"{URL}/experiments", json=[experiment(n, s, model_seed=2**63 + n) for n, s in states])
    assert [run.ticket for run in service.history()] == ["2"]
    assert [run.ticket for run, _ in service.left_out()] == ["1", "3"]


@pytest.mark.parametrize("reopened", [False, True])
def test_a_run_that_was_given_up_gets_its_refund(api, service, tmp_path, reopened):
    def report(status, used):
        api.upsert("GET", f"{URL}/experiments", json=[experiment(status=status)])
        api.remove("GET", f"{URL}/budget")
        api.get(f"{URL}/budget", json=BUDGET | {"used_seconds": used})

    report({"status_type": "running", "dispatched_at": "2020-01-01T00:00:00Z"}, 30)
    with Study(service, tmp_path) as study:
        assert study.spent == 30
        reason = {"reason": "unexpected", "failure": "OSError: lost"}
        report({"status_type": "failed", "used_runtime_seconds": 4, "reason": reason}, 4)
        if not reopened:
            study.wait()
    if reopened:
        Study(service, tmp_path).close()
    record = read_study(tmp_path)
    assert (record.spent, record.runs[0].note) == (4, "OSError: lost")


@given(st.floats(1e7, 3e9), st.floats(1e18, 1e21), st.floats(1e6, 1e9))
def test_the_final_run_loads_no_more_at_a_time_than_it_is_told(size, flops, load):
    config = QUEUE_SPACE.build(size, flops)
    training = final_submission(config, 3.0, load).training_config
    tokens, count = training.total_train_tokens, training.n_evals
    assert tokens / count <= load
    assert tokens % (count * 512 * training.train_batch_size) == 0
    assert 16 <= count <= max(16, 4 * tokens / load)
    assert 0.995 * config.tokens <= tokens <= config.tokens


def test_a_run_bought_elsewhere_with_another_seed_is_not_bought_again(api, service):
    api.get(f"{URL}/experiments", json=[experiment(model_seed=5)])
    api.get(f"{URL}/experiment/7", json=experiment(model_seed=5))
    assert service.history() == [service.submit(CONFIG)]


@given(st.floats(1e5, 1e10), st.floats(1e12, 1e21), st.floats(1e-4, 3e-2), st.floats(1, 43200))
def test_configurations_round_trip_and_always_name_adamw(size, flops, rate, limit):
    config = replace(QUEUE_SPACE.build(size, flops, learning_rate=rate), max_seconds=limit)
    training = TrainingConfig.model_validate_json(json.dumps(to_training(config).model_dump()))
    assert to_config(training) == config
    assert isinstance(training.optimizer_config, AdamWConfig)
    assert not departures(training)
    width, mlp = config.d_model, training.architecture_config.intermediate_size
    assert 4 * width**2 + 3 * width * mlp == pytest.approx(12 * width**2, rel=0.021)


@pytest.mark.parametrize("refusal", [{"status": 409}, {"status": 400, "json": SHORT}])
def test_a_lost_submit_is_recovered_from_the_list(api, service, refusal):
    api.post(f"{URL}/submit", body=responses.ConnectionError())
    api.post(f"{URL}/submit", **refusal)
    api.get(f"{URL}/experiments", json=[experiment(3, model_seed=5), experiment(7)])
    assert service.submit(CONFIG).ticket == "7"


def test_refusals_that_cost_nothing_are_typed(api, service, exchanges):
    api.post(f"{URL}/submit", status=400, json=SHORT)
    api.get(f"{URL}/experiments", json=[])
    with pytest.raises(BudgetError, match="needs 30 s and only 10 s"):
        service.submit(CONFIG)
    api.replace("POST", f"{URL}/submit", **exchanges["invalid_head_dim_odd"]["response"])
    with pytest.raises(InvalidConfigError, match="head_dim must be even"):
        service.submit(CONFIG)


def test_polling_backs_off(api, service, pauses):
    running = {"status_type": "running", "dispatched_at": datetime.now(UTC).isoformat()}
    api.get(f"{URL}/experiments", json=[experiment(status=running)])
    pending = service.history()
    for _ in range(12):
        assert [run.status for run in service.collect(pending)] == [Status.RUNNING]
    assert pauses == sorted(pauses)
    assert (pauses[0], pauses[-1]) == (1, 30)


def test_a_run_whose_worker_died_is_given_up_at_its_full_reservation(api, service):
    running = {"status_type": "running", "dispatched_at": "2020-01-01T00:00:00Z"}
    api.get(f"{URL}/experiments", json=[experiment(status=running)])
    assert [(run.status, run.cost) for run in service.history()] == [(Status.CRASHED, 30)]


def test_a_run_that_leaves_the_list_is_not_awaited_for_ever(api, service):
    api.get(f"{URL}/experiments", json=[experiment()])
    api.get(f"{URL}/experiments", json=[])
    with pytest.raises(ServiceError, match="no longer lists"):
        service.collect(service.history())


def test_a_failure_that_repeats_the_key_is_masked(api, service):
    reason = {"reason": "unexpected", "failure": f"HTTPError: bad user {KEY}"}
    failed = {"status_type": "failed", "used_runtime_seconds": 0, "reason": reason}
    api.get(f"{URL}/experiments", json=[experiment(status=failed)])
    assert [(run.note, run.cost) for run in service.history()] == [("HTTPError: bad user [key]", 1)]


def test_the_final_submission_keeps_to_the_servers_cap():
    final = final_submission(replace(CONFIG, max_seconds=172_800.0), 2.5)
    assert final.training_config.max_runtime_seconds == 43_200
    with pytest.raises(InvalidConfigError, match="predicted_final_loss"):
        final_submission(CONFIG, 0.0)
