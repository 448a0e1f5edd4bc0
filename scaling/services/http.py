"""The one module that speaks HTTP: timeouts, retries and typed errors, without leaking the key."""

import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from urllib.parse import urlsplit

import requests
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json
from urllib3.exceptions import HTTPError, InvalidHeader
from urllib3.util import Retry

from scaling.errors import AuthenticationError, ServiceError, UnavailableError
from scaling.services.secret import Secret

T = TypeVar("T")
Sleep = Callable[[float], None]

SIMULATOR_HEADER = "X-Scaling-Simulator"
"""`scaling serve` describes its world in this header of every reply."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")
TIMEOUTS = 5.0, 30.0
"""Seconds allowed for connecting, and for each wait on the reply."""
DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8)
"""Seconds between attempts. With 30% of requests failing, ten in a row fail once in 170,000."""
PATIENCE = 120.0
"""No attempt starts later than this many seconds after the first."""
FIRST_CONTACT_ATTEMPTS = 3
"""An address that has never answered is more likely mistyped than down."""
QUOTED_CHARACTERS = 300
_ANY = TypeAdapter(object)


class RefusedError(ServiceError):
    """A status that asking again would not change."""

    def __init__(self, message: str, status: int, reason: str, uncertain: bool) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason
        self.uncertain = uncertain
        """Whether an earlier attempt at the same request may have been served."""


@dataclass(frozen=True)
class Reply:
    """What came back, cut loose from the objects of requests, which all hold the key."""

    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """One service's address. Only requests that are safe to repeat may be sent through it."""

    def __init__(self, url: str, sleep: Sleep = time.sleep) -> None:
        self.url, self.sleep = url, sleep
        self.simulator: str | None = None
        """The simulator's header at first contact, which every later reply must repeat."""
        self._session = _Session()
        self._session.trust_env = urlsplit(url).hostname not in LOOPBACK  # No proxy for these.
        self._secret: Secret | None = None
        self._reached = False

    def authenticate(self, secret: Secret, place: Literal["query", "header"]) -> None:
        self._secret = secret
        if place == "query":
            self._session.params = {"api_key": secret.value}
        else:
            self._session.headers["X-API-Key"] = secret.value.encode()

    def mask(self, text: str) -> str:
        """A server's words, made fit to print and to store."""
        masked = self._secret.mask(text) if self._secret else text
        return "".join(c if c.isprintable() else " " for c in masked[:QUOTED_CHARACTERS])

    def probe(self, path: str) -> Reply:
        """Any reply to a request but a garbled one. Call it before `authenticate`."""

        def read(reply: Reply, uncertain: bool) -> Reply:
            if reply.body and "json" in reply.headers.get("Content-Type", ""):
                _ANY.validate_json(reply.body)
            return reply

        reply = self._persist("GET", path, read)
        if self.simulator is None:
            self.simulator = reply.headers.get(SIMULATOR_HEADER, "")
        return reply

    def call(self, method: str, path: str, shape: TypeAdapter[T], **payload: Any) -> T:
        """The reply to a request with `params` or `json`. One of the wrong shape is asked again."""

        def read(reply: Reply, uncertain: bool) -> T:
            if reply.status == 200:
                return shape.validate_json(reply.body)
            reason = self.mask(_reason(reply))
            text = f"{self.url} refused {method} {path} with status {reply.status}: {reason}"
            raise RefusedError(text, reply.status, reason, uncertain)

        return self._persist(method, path, read, **payload)

    def _persist(
        self, method: str, path: str, read: Callable[[Reply, bool], T], **payload: Any
    ) -> T:
        deadline, uncertain = time.monotonic() + PATIENCE, False
        for attempt, delay in enumerate((*DELAYS, PATIENCE), start=1):
            reply = self._send(method, path, payload)
            if isinstance(reply, str):
                problem = reply
                if not self._reached and attempt >= FIRST_CONTACT_ATTEMPTS:
                    break
            else:
                self._reached = True
                self._vet(reply, uncertain)
                if reply.status in (408, 429) or reply.status >= 500:
                    problem = f"status {reply.status}: {self.mask(_reason(reply))}"
                    delay = max(delay, _retry_after(reply))
                else:
                    with suppress(ValidationError):
                        return read(reply, uncertain)
                    problem = "the reply is not what the protocol describes"
            uncertain = True
            if time.monotonic() + delay >= deadline:
                break
            self.sleep(delay)
        raise UnavailableError(
            f"{self.url} gave no usable reply to {method} {path} ({problem}). Run the command "
            "again when it is back: a run that was charged is picked up, not paid for twice."
        )

    def _send(self, method: str, path: str, payload: Mapping[str, Any]) -> Reply | str:
        """One attempt. A failure is returned in words, since its exception holds the key."""
        try:
            with self._secret.masking_logs() if self._secret else nullcontext():
                response = self._session.request(
                    method, self.url + path, timeout=TIMEOUTS, **payload
                )
        except requests.Timeout:
            return "it timed out"
        except requests.exceptions.SSLError:
            return "the TLS handshake or certificate failed"
        except (requests.RequestException, HTTPError):
            return "the connection failed"
        return Reply(response.status_code, response.headers, response.content)

    def _vet(self, reply: Reply, uncertain: bool) -> None:
        """Raise on the replies that mean the same whatever was asked."""
        if 300 <= reply.status < 400:
            raise ServiceError(
                f"{self.url} redirects elsewhere, and the key is never sent on: if you trust "
                "the new address, give it to --service."
            )
        world = reply.headers.get(SIMULATOR_HEADER, "")
        if reply.status == 200 and self.simulator not in (None, world):
            raise ServiceError(f"Another service has taken the place of the one at {self.url}.")
        # The FLOPs API's status for an unknown key is not on record; its message is.
        if self._secret and (reply.status == 401 or b"Invalid API key" in reply.body[:64]):
            text = f"{self.url} does not accept the key in {self._secret.origin}."
            raise ServiceError(text) if uncertain else AuthenticationError(text)


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Never follow: requests would forward X-API-Key, and quote a malformed Location."""


def _reason(reply: Reply) -> str:
    """The message in an error body of either API."""
    try:
        detail = from_json(reply.body)
    except ValueError:
        return reply.body.decode(errors="replace").strip() or "no reason given"
    if isinstance(detail, dict):
        detail = detail.get("detail", detail)
    match detail:
        case {"message": message}:
            return str(message)
        case [{"loc": [*_, field], "msg": message}, *_]:
            return f"{field}: {message}"
    return str(detail)


def _retry_after(reply: Reply) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0.0
