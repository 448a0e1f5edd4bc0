"""The six calls of the queue API, and their replies as typed records."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field, FiniteFloat, TypeAdapter

from scaling.services.http import Connection
from scaling.services.queue_config import FinalSubmission, TrainingConfig


class Budget(BaseModel):
    used_seconds: FiniteFloat
    remaining_seconds: FiniteFloat
    total_budget_seconds: FiniteFloat


class Receipt(BaseModel):
    experiment_id: int
    budget_summary: Budget


class Queued(BaseModel):
    status_type: Literal["queued"]


class Running(BaseModel):
    status_type: Literal["running"]
    dispatched_at: AwareDatetime


class Completed(BaseModel):
    status_type: Literal["completed"]
    used_runtime_seconds: FiniteFloat
    val_losses: Annotated[list[FiniteFloat], Field(min_length=1)]


class TimedOut(BaseModel):
    reason: Literal["timeout"]
    partial_val_losses: list[FiniteFloat]


class Unexpected(BaseModel):
    reason: Literal["unexpected"]
    failure: str


class Failed(BaseModel):
    status_type: Literal["failed"]
    used_runtime_seconds: FiniteFloat
    reason: TimedOut | Unexpected


class OtherConfig(BaseModel, frozen=True):
    """The little that is needed of a configuration that the server took and we cannot read."""

    total_train_tokens: int
    max_runtime_seconds: FiniteFloat
    n_evals: Annotated[int, Field(gt=0)]


AnyConfig = Annotated[TrainingConfig | OtherConfig, Field(union_mode="left_to_right")]


class Experiment(BaseModel):
    experiment_id: int
    training_config: AnyConfig
    status: Annotated[Queued | Running | Completed | Failed, Field(discriminator="status_type")]


class PostedSubmission(BaseModel):
    training_config: AnyConfig
    predicted_final_loss: float
    submitted_at: AwareDatetime


_BUDGET, _RECEIPT = TypeAdapter(Budget), TypeAdapter(Receipt)
_EXPERIMENT, _EXPERIMENTS = TypeAdapter(Experiment), TypeAdapter(list[Experiment])
_POSTED = TypeAdapter(PostedSubmission)
_POSTED_OR_NONE = TypeAdapter[PostedSubmission | None](PostedSubmission | None)


class QueueApi:
    """One method for each call. A status other than 200 is raised as a RefusedError."""

    def __init__(self, connection: Connection) -> None:
        self._call = connection.call

    def budget(self) -> Budget:
        return self._call("GET", "/budget", _BUDGET)

    def submit(self, training: TrainingConfig) -> Receipt:
        """Safe to repeat, because the server refuses a duplicate."""
        return self._call("POST", "/submit", _RECEIPT, json=training.model_dump())

    def experiment(self, experiment_id: int) -> Experiment:
        return self._call("GET", f"/experiment/{experiment_id}", _EXPERIMENT)

    def experiments(self) -> list[Experiment]:
        return self._call("GET", "/experiments", _EXPERIMENTS)

    def post_final(self, submission: FinalSubmission) -> PostedSubmission:
        """Replace the final answer. It is free."""
        return self._call("POST", "/final_submission", _POSTED, json=submission.model_dump())

    def final(self) -> PostedSubmission | None:
        return self._call("GET", "/final_submission", _POSTED_OR_NONE)
