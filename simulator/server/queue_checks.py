"""The queue API's checks of a request's body, in its order and with its messages."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from scaling.services.queue_config import AdamWConfig, TrainingConfig
from scaling.services.space import QUEUE_SPACE
from simulator.server.messages import Refusal

T = TypeVar("T")

VALIDATION_TOKENS = 262_144
SIZES = (
    "head_dim",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_hidden_layers",
    "num_key_value_heads",
    "vocab_size",
)


def parse(body: bytes) -> Any:
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise _fault("json_invalid", ["body", 0], "JSON decode error", {}, str(error)) from None


def validate(shape: TypeAdapter[T], value: object, *place: str) -> T:
    """Report every field that is missing, unknown, mistyped or out of range."""
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        faults = error.errors(include_url=False)
        raise Refusal(422, [each | {"loc": [*place, *each["loc"]]} for each in faults]) from None


def cross_check(training: TrainingConfig, sent: object, *place: str) -> None:
    """Report the first rule between fields that is broken."""
    for holds, message in _rules(training):
        if not holds:
            raise _fault("value_error", list(place), f"Value error, {message}", sent, {})


def _fault(kind: str, place: list[str | int], text: str, sent: object, cause: object) -> Refusal:
    fault = {"type": kind, "loc": place, "msg": text, "input": sent, "ctx": {"error": cause}}
    return Refusal(422, [fault])


def _rules(training: TrainingConfig) -> Iterator[tuple[bool, str]]:
    """Lazily, since a rule may divide by what an earlier one has found to be positive."""
    steps, rest = divmod(
        training.total_train_tokens, QUEUE_SPACE.seq_len * training.train_batch_size
    )
    yield not rest, "total_train_tokens must be divisible by seq_len * train_batch_size"
    yield not steps % training.n_evals, "total optimizer steps must be divisible by n_evals"
    rest = VALIDATION_TOKENS % (QUEUE_SPACE.seq_len * training.val_batch_size)
    yield not rest, "n_val_tokens must be divisible by seq_len * val_batch_size"

    model = training.architecture_config
    for name in SIZES:
        yield getattr(model, name) > 0, f"{name} must be positive"
    width, heads, shared = model.hidden_size, model.num_attention_heads, model.num_key_value_heads
    yield width == heads * model.head_dim, "hidden_size must equal num_attention_heads * head_dim"
    yield not heads % shared, "num_attention_heads must be divisible by num_key_value_heads"
    yield (
        heads == shared,
        "num_key_value_heads must equal num_attention_heads; GQA is not supported",
    )
    yield not model.head_dim % 2, "head_dim must be even for RoPE"
    yield model.intermediate_size >= width, "intermediate_size should usually >= hidden_size"
    yield model.rms_norm_eps > 0, "rms_norm_eps must be positive"
    yield model.rope_theta > 0, "rope_theta must be positive"

    optimizer = training.optimizer_config
    schedule, clip = optimizer.lr_scheduler, optimizer.grad_clip_norm
    yield 0 <= schedule.warmup_frac < 1, "warmup_frac must be in [0, 1)"
    yield 0 <= schedule.final_lr_frac <= 1, "final_lr_frac must be in [0, 1]"
    yield schedule.init_value >= 0, "initial learning rate must be nonnegative"
    yield schedule.peak_value > 0, "peak learning rate must be positive"
    yield clip is None or clip > 0, "grad_clip_norm must be positive or None"
    if isinstance(optimizer, AdamWConfig):
        yield optimizer.weight_decay >= 0, "weight_decay must be nonnegative"
        yield 0 <= optimizer.beta1 < 1, "beta1 must be in [0, 1)"
        yield 0 <= optimizer.beta2 < 1, "beta2 must be in [0, 1)"
        yield optimizer.eps > 0, "eps must be positive"
        yield optimizer.eps_root >= 0, "eps_root must be nonnegative"
