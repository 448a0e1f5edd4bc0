"""HTTP for both protocols: limits on requests, one request served at a time, and faults."""

import json
import logging
import random
import socket
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl

from pydantic_core import to_json

from scaling.errors import InputError
from scaling.services.flops_space import FLOPS_SPACE
from scaling.services.http import SIMULATOR_HEADER
from scaling.services.queue_space import QUEUE_SPACE
from scaling.services.remote import Simulation
from simulator.server.faults import Fault, Faults
from simulator.server.flops import FlopsApi
from simulator.server.messages import Api, Refusal, Request, Response
from simulator.server.queue import QueueApi
from simulator.worlds.base import World

log = logging.getLogger("simulator.server")

LARGEST_BODY = 64 * 1024
"""Bytes. A training configuration takes under 1 KiB."""
IDLE_SECONDS = 60.0
LINGER_SECONDS = 1.0
DEFAULT_SPEED = 20_000.0
"""Simulated seconds per real second: the queue's whole budget, run by run, takes two seconds."""


class Server(ThreadingTCPServer):
    """A world behind the protocol that its space calls for. Listening starts on construction.

    An empty `keys` accepts any key. `seed` draws the faults. `clock` counts simulated seconds.
    """

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(
        self,
        world: World,
        *,
        host: str = "127.0.0.1",
        port: int = 0,
        keys: Collection[str] = (),
        faults: Faults | None = None,
        seed: int = 0,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.api = _api(world, frozenset(keys), clock or fast_clock(DEFAULT_SPEED))
        self.faults = faults or Faults()
        described = Simulation(identity=world.identity, budget=world.budget, target=world.target)
        self.description = json.dumps(described.model_dump())
        self._generator, self._turn = random.Random(seed), threading.Lock()
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}).") from None
        self.url = f"http://{host}:{self.server_address[1]}"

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

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is no news.
            log.exception("A request could not be served")


def fast_clock(speed: float) -> Callable[[], float]:
    start = time.monotonic()
    return lambda: speed * (time.monotonic() - start)


@contextmanager
def serving(world: World, **options: Any) -> Iterator[Server]:
    """A Server, with any of its options, that answers from a thread until the block ends."""
    with Server(world, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _api(world: World, keys: Collection[str], clock: Callable[[], float]) -> Api:
    if world.space == FLOPS_SPACE:
        return FlopsApi(world, keys)
    if world.space == QUEUE_SPACE:
        return QueueApi(world, keys, clock)
    raise InputError(
        f"Neither API can express the runs of {world.name}: use it in-process, as --service "
        f"sim:{world.name}."
    )


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = default_request_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = IDLE_SECONDS

    def do_GET(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers:
            self.send_error(411)
        elif not length.isdecimal():
            self.send_error(400)
        elif float(length) > LARGEST_BODY:
            self.send_error(413)
        else:
            self._serve(self.rfile.read(int(float(length))))

    do_POST = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse what cannot be read as a request. The library's message would quote the key."""
        status = HTTPStatus({501: 405, 505: 400}.get(code, code))
        self.close_connection = True
        self._send(self.server.refuse(status, status.phrase))
        # Closing on unread input resets the connection, and the client never sees the reply.
        deadline = time.monotonic() + LINGER_SECONDS
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(LINGER_SECONDS)
            while time.monotonic() < deadline and self.connection.recv(LARGEST_BODY):
                pass

    def log_message(self, format: str, *args: Any) -> None:
        """The library's log lines hold the query, and so the key."""

    def _serve(self, body: bytes) -> None:
        path, _, query = self.path.partition("?")
        if key := self.headers.get("X-API-Key"):
            key = key.encode("latin-1").decode(errors="replace")
        request = Request(self.command, path, dict(parse_qsl(query)), key, body)
        response, fault = self.server.respond(request)
        if self.server.faults.latency:
            time.sleep(self.server.faults.latency)
        # Only a path that was served is known not to hold a key.
        served = f"{self.command} {path}" if response.status == 200 else self.command
        if fault is Fault.LOSE and response.charged:
            log.info("%s: charged, reply dropped", served)
            self.close_connection = True
        else:
            log.info("%s: %d", served, response.status)
            self._send(response, garbled=fault is Fault.GARBLE)

    def _send(self, response: Response, garbled: bool = False) -> None:
        body = to_json(response.content, inf_nan_mode="null")
        if garbled:
            body = body[: len(body) // 2] + b"\xff<"
        self.send_response(response.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header(SIMULATOR_HEADER, self.server.description)
        if response.status == 429:
            self.send_header("Retry-After", "0")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
