"""The part of the queue API's configurations that a study searches."""

from scaling.services.space import Space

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
