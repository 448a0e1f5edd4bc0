"""Both protocols without a socket: one request served at a time, and faults."""

import json
import logging
import random
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import parse_qsl

from pydantic_core import to_json

from scaling.errors import InputError
from scaling.services.http import SIMULATOR_HEADER
from scaling.services.remote import Simulation
from scaling.services.space import FLOPS_SPACE, QUEUE_SPACE
from simulator.server.faults import Fault, Faults
from simulator.server.flops import FlopsApi
from simulator.server.messages import Api, Refusal, Request, Response
from simulator.server.queue import QueueApi
from simulator.worlds import World, WorldSource, served_world

log = logging.getLogger("simulator.server")

DEFAULT_SPEED = 20_000.0
"""Simulated seconds per real second: the queue's whole budget, run by run, takes two seconds."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes


class Backend:
    """A world behind the protocol that its space calls for.

    An empty `keys` accepts any key. `seed` draws the faults. `clock` counts simulated seconds.
    """

    url: str

    def __init__(
        self,
        world: WorldSource,
        *,
        keys: Collection[str] = (),
        faults: Faults | None = None,
        seed: int = 0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.world = world = served_world(world)
        self.api = _api(world, frozenset(keys), clock or fast_clock(DEFAULT_SPEED))
        self.faults = faults or Faults()
        described = Simulation(identity=world.identity, budget=world.budget, target=world.target)
        self.description = json.dumps(described.model_dump())
        self._generator, self._turn = random.Random(seed), threading.Lock()

    def exchange(self, method: str, target: str, key: str | None, body: bytes) -> Reply | None:
        """The reply to a request for a path and query, or None if it is lost on the way."""
        path, _, query = target.partition("?")
        key = key and key.encode("latin-1").decode(errors="replace")
        response, fault = self.respond(Request(method, path, dict(parse_qsl(query)), key, body))
        if self.faults.latency:
            time.sleep(self.faults.latency)
        # Only a path that was served is known not to hold a key.
        served = f"{method} {path}" if response.status == 200 else method
        if fault is Fault.LOSE and response.charged:
            log.info("%s: charged, reply dropped", served)
            return None
        log.info("%s: %d", served, response.status)
        return self.encode(response, garbled=fault is Fault.GARBLE)

    def respond(self, request: Request) -> tuple[Response, Fault | None]:
        """The lock makes checking a budget and charging it one step."""
        with self._turn:
            fault = self.faults.draw(self._generator)
            try:
                if fault is Fault.THROTTLE:
                    raise Refusal(429, "Too Many Requests")
                if fault is Fault.ERROR:
                    raise Refusal(self._generator.choice((500, 502, 503)), "Simulated outage")
                return self.api.answer(request), fault
            except Refusal as refusal:
                return self.refuse(refusal.status, refusal.detail), fault

    def refuse(self, status: int, detail: object) -> Response:
        return Response(status, {self.api.error_field: detail})

    def encode(self, response: Response, garbled: bool = False) -> Reply:
        body = to_json(response.content, inf_nan_mode="null")
        if garbled:
            body = body[: len(body) // 2] + b"\xff<"
        headers = {
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            SIMULATOR_HEADER: self.description,
        }
        if response.status == 429:
            headers["Retry-After"] = "0"
        return Reply(response.status, headers, body)


def fast_clock(speed: float) -> Callable[[], float]:
    start = time.monotonic()
    return lambda: speed * (time.monotonic() - start)


def _api(world: World, keys: Collection[str], clock: Callable[[], float]) -> Api:
    if world.space == FLOPS_SPACE:
        return FlopsApi(world, keys)
    if world.space == QUEUE_SPACE:
        return QueueApi(world, keys, clock)
    raise InputError(
        f"Neither API can express the runs of {world.name}: use it in-process, as --service "
        f"sim:{world.name}."
    )
