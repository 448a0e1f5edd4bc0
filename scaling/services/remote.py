"""From a URL to the Service that answers there."""

import os
import time
from dataclasses import replace
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from scaling.errors import AuthenticationError, InputError, ServiceError
from scaling.services.base import Terms
from scaling.services.flops_api import FlopsService
from scaling.services.http import Connection, Sleep
from scaling.services.queue_service import QueueService
from scaling.services.secret import KEY_VARIABLES, Secret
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
    status = connection.probe("/budget")
    if status not in (401, 404):
        raise ServiceError(
            f"{url} is neither the FLOPs API nor the queue API: without a key, /budget should "
            f"give 404 or 401, and it gave {status}."
        )
    world = _simulation(connection)
    secret = _secret(key, simulated=world is not None)
    identity = secret.fingerprint(f"{url} {status} {world.identity if world else ''}")
    if status == 404:
        terms = Terms(url, identity, FLOPS_SPACE, FLOPS_BUDGET, FLOPS_TARGET)
    else:
        terms = Terms(url, identity, QUEUE_SPACE, QUEUE_BUDGET, QUEUE_TARGET)
    if world:
        terms = replace(terms, budget=world.budget, target=world.target, simulated=True)
    connection.authenticate(secret, "query" if status == 404 else "header")
    return (FlopsService if status == 404 else QueueService)(connection, terms)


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
            f"{KEY_VARIABLES[0]}."
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def _simulation(connection: Connection) -> Simulation | None:
    try:
        return Simulation.model_validate_json(connection.simulator or "")
    except ValidationError:
        return None


def _secret(key: str | None, simulated: bool) -> Secret:
    for candidate in (key, *map(os.environ.get, KEY_VARIABLES)):
        if candidate and candidate.strip():
            return Secret(candidate)
    if simulated:
        return Secret(SIMULATOR_KEY)
    raise AuthenticationError(f"This service needs a key: set {' or '.join(KEY_VARIABLES)}.")
