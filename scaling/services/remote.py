"""From a URL to the Service that answers there."""

import os
import re
import time
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from scaling.errors import AuthenticationError, InputError, ServiceError
from scaling.services.base import Terms
from scaling.services.flops_api import FlopsService
from scaling.services.http import Connection, Reply, Sleep
from scaling.services.queue_service import QueueService
from scaling.services.secret import FLOPS_KEY, KEY_VARIABLES, QUEUE_KEY, Secret
from scaling.services.space import (
    FLOPS_BUDGET,
    FLOPS_SPACE,
    FLOPS_TARGET,
    QUEUE_BUDGET,
    QUEUE_SPACE,
    QUEUE_TARGET,
)

SIMULATOR_KEY = "simulator-guest"
"""The key used with `scaling serve` when none is set."""
PAGES = re.compile(r"/(docs|redoc|dashboard|openapi\.json)$")
"""What a server shows to a browser, and so the addresses that people copy."""


class Simulation(BaseModel):
    """What `scaling serve` says of its world, in a header of every reply."""

    identity: str
    budget: float
    target: float


def open_url(
    url: str, key: str | None = None, *, sleep: Sleep = time.sleep
) -> FlopsService | QueueService:
    """The FLOPs API or the queue API, whichever answers at the address. Nothing is spent."""
    url = _address(url)
    connection = Connection(url, sleep)
    queue = _is_queue(connection)
    world = _simulation(connection)
    secret = _secret(key, QUEUE_KEY if queue else FLOPS_KEY, simulated=world is not None)
    # Stored studies hold this hash, in which the status of /budget stands for the protocol.
    identity = secret.fingerprint(
        f"{url} {401 if queue else 404} {world.identity if world else ''}"
    )
    if queue:
        terms = Terms(url, identity, QUEUE_SPACE, QUEUE_BUDGET, QUEUE_TARGET)
    else:
        terms = Terms(url, identity, FLOPS_SPACE, FLOPS_BUDGET, FLOPS_TARGET)
    if world:
        terms = replace(terms, budget=world.budget, target=world.target, simulated=True)
    connection.authenticate(secret, "header" if queue else "query")
    return (QueueService if queue else FlopsService)(connection, terms)


def _is_queue(connection: Connection) -> bool:
    """Whether it is the queue API or the FLOPs API. Each must show itself without the key."""
    budget = connection.probe("/budget")
    if budget.status == 401 and b"x-api-key" in budget.body.lower():
        return True
    if budget.status == 404 and _is_total(connection.probe("/total_flops_used")):
        return False
    raise ServiceError(
        f"{connection.url} is neither the FLOPs API nor the queue API, so the key was not sent. "
        "Give the API's own address, such as http://HOST:PORT, and not that of a page."
    )


def _is_total(reply: Reply) -> bool:
    """Whether the path exists. The FLOPs API's reply to a request with no key is not on record."""
    if reply.status == 404:  # It has this status for some refusals too.
        return bool(re.match(rb'(?i)\s*\{\s*"message"\s*:[^}]*api[ _]?key', reply.body))
    return reply.status in (400, 401, 403, 422) or bool(re.fullmatch(rb"[\d.e+]+\s*", reply.body))


def _address(url: str) -> str:
    """One spelling for each address. A refusal never quotes the URL, which may hold a key."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError("The service's URL must look like http://HOST:PORT or https://HOST.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "The service's URL may hold no credentials, query or fragment: put the key in "
            f"{QUEUE_KEY} for the queue API, or {FLOPS_KEY} for the FLOPs API."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{PAGES.sub('', parts.path.rstrip('/'))}"


def _simulation(connection: Connection) -> Simulation | None:
    try:
        return Simulation.model_validate_json(connection.simulator or "")
    except ValidationError:
        return None


def _secret(key: str | None, own: str, simulated: bool) -> Secret:
    if key and key.strip():
        return Secret(key)
    for variable in own, *KEY_VARIABLES:
        if value := os.environ.get(variable, "").strip():
            return Secret(value, variable)
    if simulated:
        return Secret(SIMULATOR_KEY, f"{own}, which is not set")
    raise AuthenticationError(f"This service needs a key: set {own}.")
