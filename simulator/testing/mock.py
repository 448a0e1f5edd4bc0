"""The simulated APIs behind `responses`, for clients that use `requests`. No socket is opened."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
import responses

from simulator.server.backend import Backend
from simulator.worlds import DEFAULT_WORLD, WorldSource

METHODS = "GET", "POST", "PUT", "PATCH", "DELETE"


@contextmanager
def mocking(
    world: WorldSource = DEFAULT_WORLD,
    *,
    url: str | None = None,
    mock: responses.RequestsMock | None = None,
    **options: Any,
) -> Iterator[Backend]:
    """Like `serving`, at any `url`. Requests to other addresses fail until the block ends.

    Give an active `mock` of your own to add the API to it.
    """
    if mock is None:
        with (
            responses.RequestsMock(assert_all_requests_are_fired=False) as own,
            mocking(world, url=url, mock=own, **options) as backend,
        ):
            yield backend
        return
    backend = Backend(world, **options)
    backend.url = url = (url or f"http://simulator-{len(mock.registered())}.invalid").rstrip("/")

    def answer(request: Any) -> tuple[int, dict[str, str], bytes]:
        body, key = request.body or b"", request.headers.get("X-API-Key")
        body = body.encode() if isinstance(body, str) else body
        key = key.decode("latin-1") if isinstance(key, bytes) else key
        target = request.url.removeprefix(url)
        if reply := backend.exchange(request.method, target, key, body):
            return reply.status, reply.headers, reply.body
        raise requests.ConnectionError("Connection aborted: the simulated API lost the reply.")

    for method in METHODS:
        mock.add_callback(method, re.compile(re.escape(url) + "/"), answer, content_type=None)
    yield backend
