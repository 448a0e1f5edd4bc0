"""The ways in which the server can be told to misbehave."""

import random
from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum

from scaling.errors import InputError

LONGEST_LATENCY = 3600.0


class Fault(StrEnum):
    THROTTLE = "throttle"
    """429, and the request is not served."""
    ERROR = "error"
    """5xx, and the request is not served."""
    GARBLE = "garble"
    """The request is served, and half of the reply is noise."""
    LOSE = "lose"
    """A run is charged, and the connection is closed with no reply."""


@dataclass(frozen=True)
class Faults:
    """Seconds of latency, and the probability of each fault on each request."""

    latency: float = 0.0
    throttle: float = 0.0
    error: float = 0.0
    garble: float = 0.0
    lose: float = 0.0
    script: deque[Fault | None] = field(default_factory=deque)
    """What befalls the next requests, before chance takes over. A test may add to it."""

    def __post_init__(self) -> None:
        if unknown := set(self.script) - {*Fault, None}:
            raise InputError(f"There is no fault {unknown.pop()!r}: use {', '.join(Fault)}.")
        if not isinstance(self.script, deque):
            object.__setattr__(self, "script", deque(self.script))
        if not 0 <= self.latency <= LONGEST_LATENCY:
            raise InputError(f"The latency must be between 0 and {LONGEST_LATENCY:g} seconds.")
        if not (min(self._chances) >= 0 and sum(self._chances) <= 1):
            raise InputError(
                "The faults' probabilities must be 0 or more, and add up to at most 1."
            )

    @property
    def _chances(self) -> list[float]:
        return [getattr(self, fault) for fault in Fault]

    def draw(self, generator: random.Random) -> Fault | None:
        if self.script:
            return Fault(name) if (name := self.script.popleft()) else None
        return generator.choices([*Fault, None], [*self._chances, 1 - sum(self._chances)])[0]
