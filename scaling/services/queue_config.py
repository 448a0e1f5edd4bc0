"""The queue API's training configuration, and the one mapping between it and a Config."""

import math
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scaling.errors import InvalidConfigError
from scaling.runs.record import Config
from scaling.services.space import EVALUATIONS, QUEUE_SPACE
from scaling.units import (
    training_flops,
    transformer_parameters,
)

MLP_MULTIPLE = 32
"""Keeps the matrices aligned for tensor cores, and the size within 2.1% of 12 × layers × d²."""
VAL_BATCH_SIZE = 32
SHORTEST_LIMIT, LONGEST_LIMIT = QUEUE_SPACE.max_seconds

Model = TypeVar("Model", bound=BaseModel)
Integer = Annotated[int, Field(lt=2**63)]
Count = Annotated[Integer, Field(gt=0)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Strict):
    attention_bias: bool
    head_dim: Integer
    hidden_size: Integer
    intermediate_size: Integer
    num_attention_heads: Integer
    num_hidden_layers: Integer
    num_key_value_heads: Integer
    rms_norm_eps: float
    rope_theta: Integer
    tie_word_embeddings: bool
    dtype: Literal["float32", "bfloat16"]
    vocab_size: Integer


class Schedule(_Strict):
    peak_value: float = 3e-4
    final_lr_frac: float = 0.1
    warmup_frac: float = 0.05
    init_value: float = 0.0


class SGDConfig(_Strict):
    """What the server trains with if it gets a schedule and no key that only AdamW has."""

    lr_scheduler: Schedule
    grad_clip_norm: float | None = 1.0


class AdamWConfig(_Strict):
    lr_scheduler: Schedule = Schedule()
    weight_decay: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.95
    eps: float = 1e-8
    eps_root: float = 1e-8
    grad_clip_norm: float | None = 1.0


class TrainingConfig(_Strict):
    """Equal for two requests exactly when the server takes the second for a duplicate."""

    architecture_config: Architecture
    optimizer_config: Annotated[SGDConfig | AdamWConfig, Field(union_mode="left_to_right")]
    train_batch_size: Count
    val_batch_size: Count
    n_evals: Count = EVALUATIONS
    total_train_tokens: Annotated[int, Field(gt=0, le=int(QUEUE_SPACE.tokens[1]))]
    max_runtime_seconds: Annotated[float, Field(ge=SHORTEST_LIMIT, le=LONGEST_LIMIT)]
    model_seed: Annotated[int, Field(ge=0)] = 0


class FinalSubmission(_Strict):
    training_config: TrainingConfig
    predicted_final_loss: Annotated[float, Field(gt=0)]


def mlp_width(d_model: int) -> int:
    """About 8d/3, at which the three matrices of a gated MLP hold the usual 8d² weights."""
    return MLP_MULTIPLE * round(8 * d_model / 3 / MLP_MULTIPLE)


def to_training(config: Config) -> TrainingConfig:
    """The course's reference recipe at a given shape, rate and batch. It names every AdamW key."""
    width, heads = config.d_model or 0, config.num_heads or 1
    fields: dict[str, Any] = {
        "architecture_config": {
            "attention_bias": False,
            "head_dim": width // heads,
            "hidden_size": config.d_model,
            "intermediate_size": mlp_width(width),
            "num_attention_heads": config.num_heads,
            "num_hidden_layers": config.num_layers,
            "num_key_value_heads": config.num_heads,
            "rms_norm_eps": 1e-6,
            "rope_theta": 1_000_000,
            "tie_word_embeddings": False,
            "dtype": "bfloat16",
            "vocab_size": QUEUE_SPACE.vocab_size,
        },
        "optimizer_config": AdamWConfig().model_dump()
        | {"lr_scheduler": {"peak_value": config.learning_rate}},
        "train_batch_size": config.batch_size,
        "val_batch_size": VAL_BATCH_SIZE,
        "total_train_tokens": config.tokens,
        "max_runtime_seconds": config.max_seconds,
    }
    return _validated(TrainingConfig, fields)


def to_config(training: TrainingConfig) -> Config:
    """The inverse of `to_training`. A model with another MLP width gets its true size."""
    model = training.architecture_config
    width, layers, mlp = model.hidden_size, model.num_hidden_layers, model.intermediate_size
    size = transformer_parameters(float(width), float(layers))
    if mlp != mlp_width(width):
        size = float(layers * width * (4 * width + 3 * mlp))
    tokens = float(training.total_train_tokens)
    return Config(
        size,
        tokens,
        training_flops(size, tokens),
        width,
        layers,
        model.num_attention_heads,
        training.train_batch_size,
        training.optimizer_config.lr_scheduler.peak_value,
        training.max_runtime_seconds,
    )


def departures(training: TrainingConfig) -> list[str]:
    """Where a run leaves our recipe. Its MLP width, seed and evaluation schedule are free."""
    if isinstance(training.optimizer_config, SGDConfig):
        return ["SGD"]
    try:
        ours, theirs = _recipe(to_training(to_config(training))), _recipe(training)
    except InvalidConfigError:
        return ["size"]
    return [name for name in ours if ours[name] != theirs[name] and name != "intermediate_size"]


def final_submission(config: Config, loss: float, load: float = math.inf) -> FinalSubmission:
    """What to post as the answer. Its time limit is the server's cap, which is under 48 hours.

    The trainer holds the tokens between two evaluations in memory: at most `load` of them here.
    """
    training = to_training(replace(config, max_seconds=LONGEST_LIMIT))
    step = QUEUE_SPACE.seq_len * training.train_batch_size
    steps = training.total_train_tokens // step
    if training.total_train_tokens > load * EVALUATIONS:
        least = math.ceil(steps / max(load // step, 1))
        # The count must divide the steps: take the one that drops the fewest.
        count = min(range(least, min(2 * least, steps) + 1), key=lambda count: steps % count)
        changes = {"n_evals": count, "total_train_tokens": (steps - steps % count) * step}
        training = training.model_copy(update=changes)
    return _validated(FinalSubmission, {"training_config": training, "predicted_final_loss": loss})


def _recipe(training: TrainingConfig) -> dict[str, Any]:
    optimizer = training.optimizer_config
    parts = training.architecture_config, optimizer, optimizer.lr_scheduler
    return {name: value for part in parts for name, value in part if name != "lr_scheduler"}


def _validated(model: type[Model], fields: dict[str, Any]) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidConfigError(
            f"The queue API cannot take {fault['loc'][-1]} = {fault['input']}: {fault['msg']}."
        ) from None
