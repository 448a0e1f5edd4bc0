"""Requests and replies, as the two protocols see them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    path: str
    query: Mapping[str, str]
    header_key: str | None
    body: bytes


@dataclass(frozen=True)
class Response:
    status: int
    content: object
    charged: bool = False
    """Whether serving it spent budget."""


class Refusal(Exception):
    """An error reply; the protocol wraps the detail in its own kind of body."""

    def __init__(self, status: int, detail: object) -> None:
        self.status, self.detail = status, detail


class Api(Protocol):
    error_field: str

    def answer(self, request: Request) -> Response:
        """Serve one request, or raise Refusal. The server never makes two calls at once."""
