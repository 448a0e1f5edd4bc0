"""The ranges of the two APIs, shared by their clients and the simulator."""

from scaling.runs.record import Config
from scaling.space import Space
from scaling.space.infer import FLOPS_SPACE as FLOPS_SPACE
from scaling.units import tokens_for, transformer_parameters

FLOPS_BUDGET = 2e18
FLOPS_TARGET = 1e19

QUEUE_BUDGET = 43_200.0
QUEUE_TARGET = 48 * 3600.0
HEAD_DIM = 64
EVALUATIONS = 16
"""Validation passes per run. They tell how far a run that timed out had come."""

QUEUE_SPACE = Space(
    unit="seconds",
    widths=tuple(HEAD_DIM * heads for heads in range(2, 41)),
    layers=tuple(range(2, 49)),
    heads=tuple(range(2, 41)),
    head_dim=HEAD_DIM,
    batch_sizes=(16, 32, 64, 128, 256, 512),
    learning_rates=(1e-4, 3e-2),
    tokens=(1.0, 5e11),
    step_multiple=EVALUATIONS,
    vocab_size=32_000,
    max_seconds=(1.0, 43_200.0),
)
"""The part of the queue API's configurations that a study searches."""


def flops_config(
    d_model: int,
    num_layers: int,
    num_heads: int,
    batch_size: int,
    learning_rate: float,
    train_flops: float,
) -> Config:
    """The configuration that the API's six fields name, exactly as given and not yet checked."""
    size = transformer_parameters(float(d_model), float(num_layers))
    tokens = tokens_for(train_flops, size) if size else 0.0
    shape = d_model, num_layers, num_heads
    return Config(size, tokens, float(train_flops), *shape, batch_size, float(learning_rate))
