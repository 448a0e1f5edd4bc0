"""The simulated queue server, taken through a session recorded on the official one."""

import json
from types import SimpleNamespace

import requests

from scaling.runs.record import Status
from scaling.services.space import QUEUE_BUDGET, QUEUE_SPACE, QUEUE_TARGET
from simulator.queued import SCAN_SECONDS
from simulator.server import serving
from simulator.worlds.base import Outcome

KEYS = {"valid": "0001", "other": "0002", "invalid": "0003", "missing": None}
INVENTED = ("val_losses", "partial_val_losses", "used_runtime_seconds")


def outcome(event):
    """What a world must answer for a run to end as it did in the recording."""
    seconds = event["used_runtime_seconds"]
    if event["becomes"] == "completed":
        return Outcome(Status.COMPLETED, event["val_losses"][-1], seconds)
    if event["becomes"] == "failed-timeout":
        return Outcome(Status.COMPLETED, 9.0, 2 * seconds - 10)
    diverged = event["failure"].startswith("InvalidJSONError")
    return Outcome(Status.DIVERGED if diverged else Status.CRASHED, None, seconds)


def comparable(value, name=""):
    """Everything must match exactly but times, and the values that the recording invented."""
    if isinstance(value, dict):
        return {key: comparable(item, key) for key, item in value.items()}
    if name.endswith("_at"):
        return value[10] + value[-1]
    if name in INVENTED:
        return type(value)
    return [comparable(item) for item in value] if isinstance(value, list) else value


def test_every_exchange_gets_the_recorded_status_and_body(data):
    entries = json.loads((data / "queue_api_transcript.json").read_text())
    endings = [e["event"] for e in entries if e.get("event", {}).get("used_runtime_seconds")]
    outcomes = map(outcome, endings)
    world = SimpleNamespace(
        name="recorded",
        identity="recorded",
        space=QUEUE_SPACE,
        budget=QUEUE_BUDGET,
        target=QUEUE_TARGET,
        train=lambda config: next(outcomes, Outcome(Status.COMPLETED, 9.0, 10.0)),
    )
    now, keys = 0.0, [KEYS["valid"], KEYS["other"]]
    with serving(world, keys=keys, clock=lambda: now) as server, requests.Session() as session:
        session.trust_env = False
        for entry in entries:
            if "event" in entry:
                now += SCAN_SECONDS if entry["event"]["becomes"] == "running" else 1000
                continue
            sent, recorded = entry["request"], entry["response"]
            reply = session.request(
                sent["method"],
                server.url + sent["path"],
                json=sent["json"],
                headers={"X-API-Key": KEYS[sent["key"]]},
            )
            assert reply.status_code == recorded["status"], entry["name"]
            assert comparable(reply.json()) == comparable(recorded["json"]), entry["name"]
