"""Retries, redirects and the choice of protocol. No request leaves the process."""

import json
import re
import traceback
from urllib.parse import quote, quote_plus

import pytest
import requests
import responses
from hypothesis import given
from hypothesis import strategies as st

from scaling.errors import AuthenticationError, InputError, ServiceError, UnavailableError
from scaling.services.flops_api import FlopsService
from scaling.services.http import DELAYS, FIRST_CONTACT_ATTEMPTS, SIMULATOR_HEADER, TIMEOUTS
from scaling.services.queue_service import QueueService
from scaling.services.remote import open_url
from scaling.services.secret import MASK, Secret

URL, KEY = "http://service.test", "ssh-rsa MARKER0123+abc/def456== me@laptop"
USED = f"{URL}/total_flops_used"
BUDGET = {"used_seconds": 0, "remaining_seconds": 600, "total_budget_seconds": 600}


@pytest.fixture
def service(flops_api, pauses):
    flops_api(URL)
    return open_url(URL, KEY, sleep=pauses.append)


def test_passing_faults_are_retried_with_growing_pauses_and_a_timeout(api, service, pauses):
    api.get(USED, status=500)
    api.get(USED, body=requests.ReadTimeout())
    api.get(USED, body=b"\xff{")
    api.get(USED, json=5)
    assert service.used() == 5
    assert pauses == list(DELAYS[:3])
    assert {call.request.req_kwargs["timeout"] for call in api.calls} == {TIMEOUTS}


@pytest.mark.parametrize(
    ("header", "pause"),
    [("7", 7), ("soon", DELAYS[0]), ("Wed, 21 Oct 2015 07:28:00 GMT", DELAYS[0])],
)
def test_retry_after_is_obeyed(api, service, pauses, header, pause):
    api.get(USED, status=429, headers={"Retry-After": header})
    api.get(USED, json=5)
    assert (service.used(), pauses) == (5, [pause])


def test_a_long_retry_after_is_not_sat_out(api, service, pauses):
    api.get(USED, status=429, headers={"Retry-After": "3600"})
    with pytest.raises(UnavailableError, match="429"):
        service.used()
    assert not pauses


def test_retries_are_bounded(api, service, pauses):
    api.get(USED, status=503, json={"message": "Down for repairs"})
    with pytest.raises(UnavailableError, match="Down for repairs"):
        service.used()
    assert pauses == list(DELAYS)


def test_an_address_that_never_answered_is_given_up_sooner(api, pauses):
    api.get(f"{URL}/budget", body=requests.ConnectionError())
    with pytest.raises(UnavailableError, match="connection failed"):
        open_url(URL, KEY, sleep=pauses.append)
    assert len(api.calls) == FIRST_CONTACT_ATTEMPTS


@pytest.mark.parametrize("location", ["http://elsewhere.test/", f"http://[{quote(KEY)}"])
def test_a_redirect_is_not_followed(api, service, location):
    api.get(USED, status=307, headers={"Location": location})
    with pytest.raises(ServiceError, match="redirects"):
        service.used()
    assert len(api.calls) == 3


@pytest.mark.parametrize(
    "reply",
    [
        {"body": requests.ConnectionError(f"Max retries with url: /?api_key={quote_plus(KEY)}")},
        {"status": 500, "body": f"Traceback: api_key={quote(KEY)}"},
        {"status": 400, "json": {"message": f"Who is {KEY}?"}},
        {"status": 400, "json": {"message": "x" * 285 + KEY}},
        {"status": 400, "json": {"detail": [{"input": KEY}]}},
        {"status": 200, "json": {"echo": KEY}},
    ],
)
def test_no_error_holds_the_key_or_chains_to_one_that_does(api, service, reply):
    api.get(USED, **reply)
    with pytest.raises(ServiceError) as caught:
        service.used()
    assert "MARKER" not in "".join(traceback.format_exception(caught.value))
    assert "MARKER" not in repr(vars(caught.value))
    assert caught.value.__context__ is None


@given(st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=4))
def test_a_key_is_masked_however_it_is_escaped(tail):
    key = f"MARKER{tail}z"
    for spelled in key, quote(key), quote_plus(key), quote(quote(key)), json.dumps(key)[1:-1]:
        assert Secret(key).mask(f"<{spelled}>") == f"<{MASK}>"


def test_a_short_key_leaves_numbers_alone():
    assert (
        Secret("1").mask("got 1024, 0.1 and 1.5 from 1.") == f"got 1024, 0.1 and 1.5 from {MASK}."
    )


def test_a_key_of_several_lines_is_refused_without_being_shown():
    with pytest.raises(AuthenticationError, match=r"^The key must be one line of text\."):
        Secret("MARKER\nMARKER")


def queue_api(api):
    keyed = [responses.matchers.header_matcher({"X-API-Key": b"007"})]
    api.get(f"{URL}/budget", json=BUDGET, match=keyed)
    api.get(f"{URL}/budget", status=401, json={"detail": "missing X-API-Key"})


@pytest.mark.parametrize("page", ["", "/docs", "/dashboard/", "/openapi.json"])
def test_the_queue_api_is_found_from_its_pages_and_prefers_its_own_key(api, monkeypatch, page):
    queue_api(api)
    monkeypatch.setenv("CS336_API_KEY", KEY)
    monkeypatch.setenv("A3_API_KEY", "007")
    queue = open_url(URL + page)
    assert isinstance(queue, QueueService)
    assert (queue.terms.name, queue.terms.budget) == (URL, 600)
    sent = [(call.request.url, call.request.headers.get("X-API-Key")) for call in api.calls]
    assert sent == [(f"{URL}/budget", key) for key in (None, b"007")]


@pytest.mark.parametrize(
    "reply",
    [
        {"status": 422, "json": {"message": "No runs"}},
        {"status": 401, "json": {"message": "Invalid API key provided: "}},
        {"status": 404, "json": {"message": "Invalid API key provided: None"}},
        {"json": 0.0},
    ],
)
def test_the_flops_api_is_known_without_the_key(api, reply):
    api.get(f"{URL}/budget", status=404)
    api.get(USED, **reply)
    service = open_url(URL, KEY)
    assert isinstance(service, FlopsService)
    assert not service.terms.simulated


@pytest.mark.parametrize(
    "reply",
    [
        {"body": "Welcome"},
        {"status": 404, "json": {"detail": "Not Found"}},
        {"status": 404, "body": "<a>Your API keys</a>"},
        {"status": 401, "json": {"message": "Sign in"}},
    ],
)
def test_any_other_server_is_refused_before_it_sees_the_key(api, reply):
    api.get(re.compile(".*"), **reply)
    with pytest.raises(ServiceError, match="neither"):
        open_url(f"{URL}/wiki", KEY).used()
    assert "MARKER" not in str([(call.request.url, call.request.headers) for call in api.calls])


def test_a_garbled_first_reply_is_asked_for_again(api, pauses):
    api.get(f"{URL}/budget", status=401, body='{"detail": "mis', content_type="application/json")
    queue_api(api)
    assert isinstance(open_url(URL, "007", sleep=pauses.append), QueueService)


def test_the_flops_api_prefers_its_own_key_and_takes_the_other(api, service, monkeypatch):
    with pytest.raises(AuthenticationError, match="CS336_API_KEY"):
        open_url(URL)
    monkeypatch.setenv("A3_API_KEY", f" {KEY}\n")
    assert open_url(f"{URL.upper()}/").terms == service.terms
    monkeypatch.setenv("A3_API_KEY", "007")
    monkeypatch.setenv("CS336_API_KEY", KEY)
    assert open_url(URL).terms == service.terms


def test_the_identity_follows_the_key_and_the_simulated_world(api, service):
    identities = [service.terms.identity, open_url(URL, "another").terms.identity]
    for name in "one", "two":
        world = json.dumps({"identity": name, "budget": 1e17, "target": 1e18})
        api.replace("GET", f"{URL}/budget", status=404, headers={SIMULATOR_HEADER: world})
        terms = open_url(URL).terms
        assert (terms.simulated, terms.budget, terms.target) == (True, 1e17, 1e18)
        identities.append(terms.identity)
    assert len(set(identities)) == 4


def test_a_simulator_that_replaces_the_service_is_noticed(api, service):
    api.get(USED, json=0, headers={SIMULATOR_HEADER: "{}"})
    with pytest.raises(ServiceError, match="Another service"):
        service.used()


@pytest.mark.parametrize(
    "url",
    [
        "http://me:MARKER@service.test",
        "http://service.test/?api_key=MARKER",
        "http://service.test/#MARKER",
        "http://service.test:MARKER",
        "http://[MARKER",
        "http://",
        "ftp://service.test",
    ],
)
def test_a_url_that_is_malformed_or_may_hold_a_key_is_refused(api, url):
    with pytest.raises(InputError) as caught:
        open_url(url, KEY)
    assert "MARKER" not in "".join(traceback.format_exception(caught.value))
