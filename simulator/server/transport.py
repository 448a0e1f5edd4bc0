"""The simulated APIs on a socket, with limits on requests."""

import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from scaling.errors import InputError
from simulator.server.backend import Backend, Reply, log
from simulator.worlds import WorldSource

LARGEST_BODY = 64 * 1024
"""Bytes. A training configuration takes under 1 KiB."""
IDLE_SECONDS = 60.0
LINGER_SECONDS = 1.0


class Server(Backend, ThreadingTCPServer):
    """A Backend, with any of its options, on a socket. Listening starts on construction."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 256

    def __init__(
        self, world: WorldSource, *, host: str = "127.0.0.1", port: int = 0, **options: Any
    ) -> None:
        Backend.__init__(self, world, **options)
        try:
            ThreadingTCPServer.__init__(self, (host, port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}:{port} ({error.strerror}).") from None
        self.url = f"http://{host}:{self.server_address[1]}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is no news.
            log.exception("A request could not be served")


@contextmanager
def serving(world: WorldSource, **options: Any) -> Iterator[Server]:
    """A Server, with any of its options, that answers from a thread until the block ends."""
    with Server(world, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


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
            body, key = self.rfile.read(int(float(length))), self.headers.get("X-API-Key")
            if reply := self.server.exchange(self.command, self.path, key, body):
                self._send(reply)
            else:
                self.close_connection = True

    do_POST = do_GET

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """Refuse what cannot be read as a request. The library's message would quote the key."""
        status = HTTPStatus({501: 405, 505: 400}.get(code, code))
        self.close_connection = True
        self._send(self.server.encode(self.server.refuse(status, status.phrase)))
        # Closing on unread input resets the connection, and the client never sees the reply.
        deadline = time.monotonic() + LINGER_SECONDS
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
            self.connection.settimeout(LINGER_SECONDS)
            while time.monotonic() < deadline and self.connection.recv(LARGEST_BODY):
                pass

    def log_message(self, format: str, *args: Any) -> None:
        """The library's log lines hold the query, and so the key."""

    def _send(self, reply: Reply) -> None:
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)
