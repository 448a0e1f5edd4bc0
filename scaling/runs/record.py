"""One training run: what was asked for, and what came of it."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from operator import attrgetter
from typing import Any, TypeVar

Value = float | str | bool
"""What a setting may be."""
Held = TypeVar("Held")


class Frozen(Mapping[str, Held]):
    """An immutable, hashable mapping, in the order of its names."""

    __slots__ = ("_values",)

    def __init__(self, values: Mapping[str, Any]) -> None:
        # NumPy's scalars become Python's, which JSON can hold.
        self._values: dict[str, Held] = {
            name: value.item() if hasattr(value, "item") else value
            for name, value in sorted(values.items())
        }

    def __getitem__(self, name: str) -> Held:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def keys(self) -> KeysView[str]:  # This and `items` are many times as fast as Mapping's own.
        return self._values.keys()

    def items(self) -> ItemsView[str, Held]:
        return self._values.items()

    def __hash__(self) -> int:
        return hash(tuple(self._values.items()))

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Frozen) else other)

    def __repr__(self) -> str:
        return repr(self._values)


@dataclass(frozen=True, slots=True, repr=False)
class Config:
    """A run to train. A field is None where the service has no such setting.

    Equal configurations are the same run, which is paid for once.
    """

    parameters: float
    tokens: float
    flops: float
    d_model: int | None = None
    num_layers: int | None = None
    num_heads: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    max_seconds: float | None = None
    """The time limit, on services that charge by the second."""
    settings: Mapping[str, Value] = Frozen({})
    """The user's own settings. Any mapping will do, and is frozen."""

    def __post_init__(self) -> None:
        if not isinstance(self.settings, Frozen):
            if taken := sorted(self.settings.keys() & FIELDS):
                raise ValueError(f"{taken[0]} is a field of Config, not one of its `settings`.")
            object.__setattr__(self, "settings", Frozen(self.settings))

    def __repr__(self) -> str:
        # Stored studies of replayed tables are known by a hash of this text.
        names = (*FIELDS, "settings") if self.settings else FIELDS
        return f"Config({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    def values(self) -> dict[str, Any]:
        """Every field, None where unused, then each own setting under its own name."""
        return dict(zip(FIELDS, _fields(self), strict=True), **self.settings)

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Config:
        """The inverse of `values`: any name that is not a field is an own setting."""
        own = {name: value for name, value in values.items() if name not in FIELDS}
        return cls(**{name: values[name] for name in FIELDS if name in values}, settings=own)

    @property
    def sort_key(self) -> tuple[Any, ...]:
        """Compute first, then size, then the rest."""
        rest = self.d_model, self.num_heads, self.batch_size, self.learning_rate, self.max_seconds
        own = tuple((name, isinstance(v, str), v) for name, v in self.settings.items())
        return self.flops, self.parameters, *(value or 0 for value in rest), own


FIELDS = tuple(field.name for field in fields(Config) if field.name != "settings")
"""The names that every configuration has."""
_fields = attrgetter(*FIELDS)


class Status(StrEnum):
    """Where a run stands. Only a completed run has a loss."""

    QUEUED = "queued"
    RUNNING = "running"
    COMPLETED = "completed"
    TIMEOUT = "timeout"
    DIVERGED = "diverged"
    CRASHED = "crashed"

    @property
    def pending(self) -> bool:
        return self in (Status.QUEUED, Status.RUNNING)


@dataclass(frozen=True, slots=True)
class Run:
    """A configuration that a service has accepted."""

    config: Config
    status: Status
    cost: float
    """What counts against the budget: the reservation while pending, then the charge."""
    loss: float | None = None
    seconds: float | None = None
    """Measured runtime, which may exceed the limit and so the charge."""
    progress: float | None = None
    """For a timeout, the share of the run known to have finished."""
    note: str = ""
    """Why it failed, in the service's words."""
    ticket: str = ""
    """The service's own name for the run."""
    round: int = 0
    """The round of the study that bought it; 0 for runs bought elsewhere."""

    def of(self, round: int) -> Run:
        """The same run, as one of that round."""
        outcome = self.loss, self.seconds, self.progress, self.note, self.ticket
        return Run(self.config, self.status, self.cost, *outcome, round)
