import itertools
import socket
import subprocess
import sys

import pytest
import requests

from scaling import Study, load_strategy
from scaling.services.remote import open_url
from simulator.testing import Faults, mocking

QUERY = {"d_model": 128, "num_layers": 2, "num_heads": 2, "batch_size": 128}
QUERY |= {"learning_rate": 1e-3, "train_flops": 10**15, "api_key": "key"}


@pytest.fixture(params=["simulated_api", "mocked_api"])
def start(request, monkeypatch):
    if request.param == "mocked_api":
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a socket was used"))
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("world", ["service", "queue"])
def test_a_study_through_faults_gives_the_undisturbed_answer(start, world):
    answers = []
    for faults in None, Faults(throttle=0.05, error=0.05, garble=0.05, lose=0.2):
        api = start(world, faults=faults, clock=itertools.count(step=1e4).__next__)
        with Study(open_url(api.url, "key", sleep=lambda seconds: None)) as study:
            answers.append(study.run(load_strategy("isoflop")))
    assert answers[0] == answers[1]


def test_a_client_of_ones_own_meets_each_fault(start):
    api = start(faults=Faults(script=["throttle", "error", "lose", "garble"]))

    def ask(path="/loss"):
        return requests.get(api.url + path, QUERY, timeout=30)

    assert ask().status_code == 429
    assert ask().status_code >= 500
    with pytest.raises(requests.ConnectionError):
        ask()
    with pytest.raises(requests.JSONDecodeError):
        ask().json()
    assert ask("/total_flops_used").json() == 10**15


def test_a_mock_answers_for_its_own_address_alone():
    with mocking(url="http://127.0.0.1:1/api/"):
        assert requests.get("http://127.0.0.1:1/api/loss", QUERY).json()["loss"] > 0
        with pytest.raises(requests.ConnectionError, match="Responses"):
            requests.get("http://127.0.0.1:1/loss", QUERY)


def test_the_plug_in_imports_nothing_that_pytest_has_not():
    code = "import sys, pytest; a = {*sys.modules}; import pytest_scaling_lab; "
    done = subprocess.check_output([sys.executable, "-c", code + "print({*sys.modules} - a)"])
    assert done.strip() == b"{'pytest_scaling_lab'}"
