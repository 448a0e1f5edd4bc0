"""The FLOPs client against each documented reply. No request leaves the process."""

from dataclasses import replace

import pytest
import responses
from responses.matchers import query_param_matcher

from scaling.errors import (
    AuthenticationError,
    BudgetError,
    InvalidConfigError,
    ServiceError,
    UnavailableError,
)
from scaling.runs.record import Run, Status
from scaling.services.flops_api import query_fields
from scaling.services.remote import open_url
from scaling.services.space import FLOPS_SPACE, flops_config
from scaling.study.loop import Study

URL, KEY = "http://flops.test", "ssh-rsa AAAAB3Nza+C1yc2E/AAAADAQAB== me@laptop"
CONFIG, LOSS = flops_config(1024, 24, 16, 128, 0.001, 1e16), 9.07103488440561
ANSWER = {"loss": LOSS, "total_flops_used": 10**16}
ROW = query_fields(CONFIG) | {"loss": LOSS}


@pytest.fixture
def service(flops_api):
    flops_api(URL)
    return open_url(URL, KEY, sleep=lambda seconds: None)


def losses_asked(api):
    return sum("/loss" in call.request.url for call in api.calls)


def test_a_query_names_the_six_fields_and_the_key(api, service):
    sent = {name: str(value) for name, value in query_fields(CONFIG).items()} | {"api_key": KEY}
    assert sent["train_flops"] == "10000000000000000"
    api.get(f"{URL}/total_flops_used", json=0.0)
    api.get(f"{URL}/loss", json=ANSWER, match=[query_param_matcher(sent)])
    assert service.submit(CONFIG) == Run(CONFIG, Status.COMPLETED, 1e16, LOSS)


def test_a_lost_reply_is_asked_for_again(api, service):
    api.get(f"{URL}/total_flops_used", json=0.0)
    api.get(f"{URL}/loss", body=responses.ConnectionError())
    api.get(f"{URL}/loss", json=ANSWER)
    assert service.submit(CONFIG).loss == LOSS


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"d_model": 9999, "num_layers": 1}, r"d_model must be in range \[64, 1024\], got 9999"),
        ({"num_layers": 25}, r"num_layers must be in range \[2, 24\]"),
        ({"num_heads": 1}, r"num_heads must be in range \[2, 16\]"),
        ({"batch_size": 192}, "batch_size must be one of 128, 256"),
        ({"learning_rate": 0.002}, "learning_rate must be in range"),
        ({"flops": 2e16}, "train_flops must be one of 1e13, 3e13"),
    ],
)
def test_a_value_out_of_range_is_refused_without_a_request(api, service, change, message):
    with pytest.raises(InvalidConfigError, match=message):
        service.submit(replace(CONFIG, **change))
    assert len(api.calls) == 2


def test_the_servers_own_range_error_is_passed_on(api, service):
    api.get(f"{URL}/total_flops_used", json=0.0)
    api.get(f"{URL}/loss", status=404, json={"message": "d_model must be in range [64, 512]"})
    with pytest.raises(InvalidConfigError, match=r"range \[64, 512\]"):
        service.submit(CONFIG)


@pytest.mark.parametrize("status", [200, 400, 401, 403, 404, 422, 500])
def test_an_unknown_key_is_never_taken_for_zero_or_repeated(api, service, status):
    body = {"message": f"Invalid API key provided: {KEY}"}
    api.get(f"{URL}/total_flops_used", status=status, json=body)
    with pytest.raises(AuthenticationError) as caught:
        service.used()
    assert "AAAAB3" not in str(caught.value)


@pytest.mark.parametrize("reply", [{"json": 0.0}, {"status": 422, "json": {"message": "None"}}])
def test_nothing_is_used_before_any_run(api, service, reply):
    api.get(f"{URL}/total_flops_used", **reply)
    if "status" in reply:
        api.get(f"{URL}/previous_runs", json={"previous_runs": []})
    assert service.used() == 0


@pytest.mark.parametrize("total", [{"json": 0.0}, {"status": 422, "json": {"message": "No runs"}}])
def test_a_key_with_no_runs_may_get_a_422_for_its_history(api, service, total):
    api.get(f"{URL}/total_flops_used", **total)
    api.get(f"{URL}/previous_runs", status=422, json={"message": "No runs for this key"})
    assert (service.used(), service.history()) == (0, [])


@pytest.mark.parametrize(
    ("totals", "message"), [([1e16], "No runs"), ([1e16, None], "No runs"), ([None], "Unknown key")]
)
def test_a_422_is_no_empty_history_for_a_key_that_has_spent_or_is_unknown(
    api, service, totals, message
):
    refusal = {"status": 422, "json": {"message": message}}
    for total in totals:
        api.get(f"{URL}/total_flops_used", **{"json": total} if total else refusal)
    api.get(f"{URL}/previous_runs", **refusal)
    api.assert_all_requests_are_fired = False
    with pytest.raises(ServiceError, match=message):
        service.used()
        service.history()


def test_a_study_asks_for_the_total_once_for_each_run(api, service):
    api.get(f"{URL}/total_flops_used", json=0.0)
    api.get(f"{URL}/previous_runs", json={"previous_runs": []})
    api.get(f"{URL}/loss", json=ANSWER)
    with Study(service) as study:
        api.calls.reset()
        study.buy(CONFIG)
    service.submit(CONFIG)
    paths = [call.request.path_url.partition("?")[0] for call in api.calls]
    assert paths[:2] == paths[-2:] == ["/total_flops_used", "/loss"]


def test_a_422_does_not_hide_runs_that_were_bought(api, service):
    api.get(f"{URL}/total_flops_used", status=422, json={"message": "Try later"})
    api.get(f"{URL}/previous_runs", json={"previous_runs": [ROW]})
    assert service.used() == 1e16


@pytest.mark.parametrize(
    "reply",
    [{"status": 503}, {"body": "<html>"}, {"body": "null"}, {"body": "false"}, {"body": "-1"}],
)
def test_an_outage_is_not_taken_for_zero(api, service, reply):
    api.get(f"{URL}/total_flops_used", **reply)
    with pytest.raises(UnavailableError):
        service.used()


def test_the_query_that_would_cross_the_budget_is_never_sent(api, service):
    api.get(f"{URL}/total_flops_used", json=1.995e18)
    api.get(f"{URL}/previous_runs", json={"previous_runs": [ROW]})
    with pytest.raises(BudgetError, match="only 5e15 FLOPs"):
        service.submit(flops_config(512, 8, 8, 128, 0.001, 1e16))
    assert service.submit(CONFIG).loss == LOSS
    assert losses_asked(api) == 0


def test_a_run_that_used_up_the_budget_is_found_when_its_repeat_is_refused(api, service):
    api.get(f"{URL}/total_flops_used", json=1.99e18)
    api.get(f"{URL}/loss", status=502)
    api.get(f"{URL}/loss", status=403, json={"message": "Budget exceeded"})
    api.get(f"{URL}/total_flops_used", json=2e18)
    api.get(f"{URL}/previous_runs", json={"previous_runs": [ROW]})
    assert service.submit(CONFIG).loss == LOSS


@pytest.mark.parametrize("status", [401, 404])
def test_a_refusal_after_a_lost_reply_does_not_promise_that_nothing_was_spent(api, service, status):
    api.get(f"{URL}/total_flops_used", json=0)
    api.get(f"{URL}/loss", body=responses.ConnectionError())
    api.get(f"{URL}/loss", status=status, json={"message": "No"})
    with pytest.raises(ServiceError) as caught:
        service.submit(CONFIG)
    assert not isinstance(caught.value, AuthenticationError)


def test_heads_that_do_not_divide_the_width_are_answered_but_never_chosen(api, service):
    api.get(f"{URL}/total_flops_used", json=0)
    api.get(f"{URL}/loss", json=ANSWER)
    assert service.submit(flops_config(100, 2, 16, 128, 0.001, 1e16)).loss == LOSS
    width, _, heads = FLOPS_SPACE.shapes
    assert not (width % heads).any()


def test_history_reads_either_spelling_of_compute_and_drops_repeats(api, service):
    rows = [ROW, ROW | {"train_flops": 1e16}, ROW | {"num_layers": 2, "loss": float("nan")}]
    api.get(f"{URL}/previous_runs", json={"previous_runs": rows})
    first, second = service.history()
    assert first == Run(CONFIG, Status.COMPLETED, 1e16, LOSS)
    assert (second.status, second.loss) == (Status.DIVERGED, None)
