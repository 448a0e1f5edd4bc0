"""The server as any HTTP client finds it. Each test talks to its own, on loopback."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from scaling.errors import AuthenticationError, BudgetError, InputError
from scaling.services.flops_api import query_fields
from scaling.services.queue_config import final_submission, to_training
from scaling.services.remote import open_url
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE
from scaling.space import Space
from simulator.server import Faults, Server, serving
from simulator.server.faults import Fault
from simulator.server.transport import LARGEST_BODY
from simulator.worlds import load_world

QUERY = query_fields(FLOPS_SPACE.build(1e7, 1e16))
QUEUED = replace(QUEUE_SPACE.build(2e7, 1e16), max_seconds=2000.0)
WORLDS = ("chinchilla", "queue")


@pytest.fixture(scope="module")
def http():
    with requests.Session() as session:
        session.trust_env = False
        yield session


@pytest.fixture(scope="module")
def flops():
    with serving(load_world("chinchilla")) as server:
        yield server


@pytest.fixture(scope="module")
def queue():
    with serving(load_world("queue")) as server:
        yield server


def test_the_flops_api_has_the_documented_bodies(http, flops):
    def get(path, **params):
        reply = http.get(flops.url + path, params={"api_key": "ssh-rsa A+B/c=", **params})
        return reply.status_code, reply.json()

    status, body = get("/total_flops_used")
    assert (status, list(body)) == (422, ["message"])
    status, answer = get("/loss", **QUERY)
    assert (status, answer) == (200, {"loss": answer["loss"], "total_flops_used": 10**16})
    assert get("/loss", **QUERY | {"train_flops": "10000000000000000.0"}) == (200, answer)
    assert get("/total_flops_used") == (200, 10**16)
    assert get("/previous_runs") == (200, {"previous_runs": [QUERY | {"loss": answer["loss"]}]})
    refusal = {"message": "d_model must be in range [64, 1024], got 9999"}
    assert get("/loss", **QUERY | {"d_model": 9999, "num_layers": 99}) == (404, refusal)
    assert get("/loss", **QUERY | {"d_model": 100, "num_heads": 16})[0] == 200
    assert get("/loss", **QUERY | {"train_flops": 1e18})[0] == 200
    assert get("/loss", **QUERY | {"train_flops": 1e18, "num_layers": 23})[0] == 403
    assert get("/budget")[0] == 404


@pytest.mark.parametrize("name", WORLDS)
def test_each_listed_key_has_its_own_budget_and_others_are_refused(name):
    config = QUEUED if name == "queue" else FLOPS_SPACE.build(1e7, 1e16)
    with serving(load_world(name), keys=["ann", "bjørn"]) as server:
        first, second = (open_url(server.url, key) for key in ("ann", "bjørn"))
        first.submit(config)
        assert first.used() > second.used() == 0
        with pytest.raises(AuthenticationError):
            open_url(server.url, "nobody").used()


@pytest.mark.parametrize("name", WORLDS)
def test_32_clients_on_one_key_cannot_overspend(name):
    def buy(index):
        rate = 1e-4 * (1 + index / 32)
        try:
            if name == "queue":
                return open_url(server.url, "shared").submit(replace(QUEUED, learning_rate=rate))
            config = FLOPS_SPACE.build(1e7, 3e17, learning_rate=rate)
            return open_url(server.url, "shared").submit(config)
        except BudgetError:
            return None

    world = load_world(name)
    with serving(world, clock=lambda: 0.0) as server, ThreadPoolExecutor(32) as pool:
        costs = [run.cost for run in pool.map(buy, range(32)) if run]
        assert len(costs) == world.budget // costs[0]
        assert open_url(server.url, "shared").used() == sum(costs)


POST = b"POST /submit HTTP/1.1\r\nX-API-Key: k\r\n"


def posted(body):
    return POST + b"Content-Length: %d\r\n\r\n" % len(body) + body


MALFORMED = {
    "noise": b"\x00\xff\xfe\r\n\r\n",
    "version": b"GET /budget HTTP/7.0\r\n\r\n",
    "method": b"BREW /budget HTTP/1.1\r\n\r\n",
    "long line": b"GET /loss?" + b"a" * 100_000 + b" HTTP/1.1\r\n\r\n",
    "many headers": b"GET /budget HTTP/1.1\r\n" + b"A: b\r\n" * 200 + b"\r\n",
    "negative length": POST + b"Content-Length: -1\r\n\r\n",
    "huge length": POST + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n",
    "chunked": POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    "large body": posted(b" " * 50 * LARGEST_BODY),
    "no body": posted(b""),
    "not text": posted(b"\xff\xfe"),
    "deep": posted(b"[" * 30_000 + b"]" * 30_000),
    "nested": posted(b"[" * 190 + b"]" * 190),
    "nan": posted(b'{"n_evals": NaN}'),
    "infinite": posted(b'{"max_runtime_seconds": 1e999}'),
    "surrogate": posted(b'{"\\ud800": 1}'),
    "huge id": b"GET /experiment/" + b"9" * 5000 + b" HTTP/1.1\r\nX-API-Key: k\r\n\r\n",
    "bad escapes": b"GET /loss?api_key=%ff%&d_model=%00 HTTP/1.1\r\n\r\n",
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_gets_a_4xx_and_the_server_goes_on(flops, queue, name):
    for server in flops, queue:
        with socket.create_connection(server.server_address, timeout=10) as connection:
            connection.sendall(MALFORMED[name])
            assert connection.makefile("rb").readline().startswith(b"HTTP/1.1 4")
        assert open_url(server.url, "k").used() == 0


ODD = st.sampled_from([0, -1, 1, 2**62, 10**400, 1e-300, 1e300, "nan", "", None, True, [], {}])


@given(st.dictionaries(st.sampled_from(sorted(QUERY)), ODD, min_size=1, max_size=2))
def test_any_query_is_answered_or_refused(http, flops, changes):
    reply = http.get(f"{flops.url}/loss", params=QUERY | changes | {"api_key": "odd"})
    assert reply.status_code in (200, 404, 422)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(
    "changes",
    [
        {"num_hidden_layers": 2**62},
        {"num_hidden_layers": 10**400},
        {"hidden_size": 2, "head_dim": 2, "num_attention_heads": 1, "num_key_value_heads": 1},
        {"intermediate_size": 2**62},
        {"peak_value": 1e300},
        {"peak_value": 1e-300},
        {"train_batch_size": 1, "total_train_tokens": 512 * 10**8, "n_evals": 10**8},
        {"train_batch_size": 1, "total_train_tokens": 512, "n_evals": 1},
    ],
    ids=lambda changes: "-".join(changes),
)
def test_a_run_far_outside_the_search_space_comes_to_an_end(http, changes):
    training = to_training(QUEUED).model_dump()
    schedule = training["optimizer_config"]["lr_scheduler"]
    for part in training, training["architecture_config"], schedule:
        part |= {name: value for name, value in changes.items() if name in part}
    times = iter([0.0, 1e6])
    with serving(load_world("queue"), clock=lambda: next(times)) as server:
        reply = http.post(f"{server.url}/submit", json=training, headers={"X-API-Key": "k"})
        listed = http.get(f"{server.url}/experiments", headers={"X-API-Key": "k"})
    ended = [each["status"]["status_type"] in ("completed", "failed") for each in listed.json()]
    assert (reply.status_code, ended) in ((200, [True]), (422, []))
    assert "null" not in listed.text
    assert len(listed.content) < LARGEST_BODY


def test_the_final_submission_is_free_and_reads_back(queue):
    service, final = open_url(queue.url, "finalist"), final_submission(QUEUED, 2.75)
    assert service.api.final() is None
    posted = service.api.post_final(final)
    assert service.api.final() == posted
    assert (posted.training_config, posted.predicted_final_loss) == (final.training_config, 2.75)
    assert service.used() == 0


@pytest.mark.parametrize(
    ("fault", "statuses", "charged"),
    [
        (Fault.THROTTLE, {429}, False),
        (Fault.ERROR, {500, 502, 503}, False),
        (Fault.GARBLE, {200}, True),
        (Fault.LOSE, {None}, True),
    ],
)
def test_each_fault_does_what_it_says(http, flops, fault, statuses, charged):
    flops.faults.script.append(fault)
    try:
        reply = http.get(f"{flops.url}/loss", params=QUERY | {"api_key": fault})
    except requests.ConnectionError:
        assert statuses == {None}
    else:
        assert reply.status_code in statuses
    if fault is Fault.GARBLE:
        with pytest.raises(json.JSONDecodeError):
            json.loads(reply.text)
    assert open_url(flops.url, fault).used() == charged * 1e16


@pytest.mark.parametrize("values", [{"lose": 0.6, "error": 0.6}, {"garble": -1}, {"latency": -1}])
def test_impossible_faults_are_refused(values):
    with pytest.raises(InputError):
        Faults(**values)


def test_a_world_that_neither_api_can_express_is_refused():
    with pytest.raises(InputError, match="in-process"):
        Server(SimpleNamespace(name="table", space=Space()))


def test_a_port_in_use_is_named(flops):
    with pytest.raises(InputError, match=f"Cannot listen on {flops.url[7:]}"):
        Server(load_world("chinchilla"), port=flops.server_address[1])
