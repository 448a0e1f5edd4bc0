"""The ranges of the FLOPs API, shared by its client and its simulator."""

from scaling.runs.record import Config
from scaling.services.space import Space
from scaling.units import FLOPS_PER_PARAMETER_TOKEN, transformer_parameters

FLOPS_BUDGET = 2e18
FLOPS_TARGET = 1e19
FLOPS_SPACE = Space(
    widths=tuple(range(64, 1025)),
    layers=tuple(range(2, 25)),
    heads=tuple(range(2, 17)),
    batch_sizes=(128, 256),
    learning_rates=(1e-4, 1e-3),
    flops_levels=(*(float(k * 10**e) for e in range(13, 18) for k in (1, 3, 6)), 1e18),
    vocab_size=32_000,
)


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
    tokens = train_flops / (FLOPS_PER_PARAMETER_TOKEN * size) if size else 0.0
    shape = d_model, num_layers, num_heads
    return Config(size, tokens, float(train_flops), *shape, batch_size, float(learning_rate))
