"""The client of the FLOPs API."""

import math
import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from scaling.errors import InvalidConfigError
from scaling.runs.record import Config, Run, Status
from scaling.services.base import Terms
from scaling.services.budget import over_budget
from scaling.services.http import Connection, RefusedError
from scaling.services.space import flops_config

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Loss = Annotated[float, Field(strict=True)] | None
"""Null or NaN for a run that diverged."""


class Query(BaseModel):
    """The six fields that name a run."""

    d_model: int
    num_layers: int
    num_heads: int
    batch_size: int
    learning_rate: float
    train_flops: Annotated[float, Field(allow_inf_nan=False)]

    def config(self) -> Config:
        shape = self.d_model, self.num_layers, self.num_heads
        return flops_config(*shape, self.batch_size, self.learning_rate, self.train_flops)


def query_fields(config: Config) -> dict[str, float | None]:
    """A configuration as the API spells it."""
    return {
        "d_model": config.d_model,
        "num_layers": config.num_layers,
        "num_heads": config.num_heads,
        "batch_size": config.batch_size,
        "learning_rate": config.learning_rate,
        "train_flops": int(config.flops),
    }


class _Answer(BaseModel):
    loss: Loss
    total_flops_used: Amount


class _PreviousRun(Query):
    loss: Loss


class _PreviousRuns(BaseModel):
    previous_runs: list[_PreviousRun]


_ANSWER, _HISTORY = TypeAdapter(_Answer), TypeAdapter(_PreviousRuns)
_TOTAL = TypeAdapter[float](Amount)


class FlopsService:
    """Runs are answered at once, and a repeat is free, so a lost reply is just asked for again."""

    def __init__(self, connection: Connection, terms: Terms) -> None:
        self._connection, self.terms = connection, terms
        self._cleared: Config | None = None
        self._has_runs = False

    def used(self) -> float:
        total = self._total()
        return sum((run.cost for run in self.history()), 0.0) if total is None else total

    def history(self) -> list[Run]:
        try:
            listed = self._connection.call("GET", "/previous_runs", _HISTORY).previous_runs
        except RefusedError as refusal:
            if not _may_mean_no_runs(refusal) or self._total() or self._has_runs:
                raise
            return []
        self._has_runs |= bool(listed)
        runs = (_run(each.config(), each.loss) for each in listed)
        return list({run.config: run for run in runs}.values())

    def cleared(self, config: Config) -> None:
        self._cleared = config

    def submit(self, config: Config) -> Run:
        cleared, self._cleared = self._cleared == config, None
        self.terms.space.check(config)
        # Nobody knows whether the API serves the request that crosses the line: never send it.
        if not cleared and (paid := self._paid_if_unaffordable(config)) is not None:
            return paid
        try:
            answer = self._connection.call("GET", "/loss", _ANSWER, params=query_fields(config))
        except RefusedError as refusal:
            if refusal.status in (404, 422) and not refusal.uncertain:
                raise InvalidConfigError(f"{refusal} Nothing was spent.") from None
            if (paid := self._paid_if_unaffordable(config)) is not None:
                return paid
            raise
        self._has_runs = True
        return _run(config, answer.loss)

    def collect(self, pending: Sequence[Run]) -> list[Run]:
        return [self.submit(run.config) for run in pending]

    def _total(self) -> float | None:
        """None if the key may have no runs, which the history then has to confirm."""
        try:
            total = self._connection.call("GET", "/total_flops_used", _TOTAL)
        except RefusedError as refusal:
            if not _may_mean_no_runs(refusal):
                raise
            return None
        self._has_runs |= total > 0
        return total

    def _paid_if_unaffordable(self, config: Config) -> Run | None:
        """None if the run fits the budget; else the run if it is paid for; else BudgetError."""
        used = self.used()
        if used + config.flops <= self.terms.budget:
            return None
        for run in self.history():
            if run.config == config:
                return run
        raise over_budget(config.flops, self.terms.budget - used, "flops")


def _may_mean_no_runs(refusal: RefusedError) -> bool:
    """A key with no runs gets a 422, in words that are not on record. So may a bad request."""
    return refusal.status == 422 and not re.search(
        r"(?i)invalid|unknown|required|missing", refusal.reason
    )


def _run(config: Config, loss: float | None) -> Run:
    if loss is None or not math.isfinite(loss):
        return Run(config, Status.DIVERGED, config.flops)
    return Run(config, Status.COMPLETED, config.flops, loss)
