"""Sentences that go with a recommendation whose best setting lies at the edge of a range."""

from scaling.runs.record import Config
from scaling.space import Space
from scaling.units import format_count

WORDS = {
    "d_model": "width",
    "num_layers": "depth",
    "learning_rate": "learning rate",
    "batch_size": "batch size",
}


def size_notes(unconstrained: float, space: Space) -> list[str]:
    smallest, largest = space.size_range
    if smallest / 1.05 <= unconstrained <= largest * 1.05:  # Any less is rounding to a shape.
        return []
    return [
        f"The best size, about {format_count(unconstrained)} parameters, lies beyond the allowed "
        f"{format_count(smallest)} to {format_count(largest)}."
    ]


def edge_notes(config: Config, space: Space) -> list[str]:
    values = config.values()
    edges = [
        f"{WORDS.get(name, name)} ({'lowest' if values[name] == limit.low else 'highest'})"
        for name, limit in space.limits.items()
        if name not in ("parameters", "tokens", "num_heads")
        and limit.varies
        and not isinstance(values.get(name), bool)
        and values.get(name) in (limit.low, limit.high)
    ]
    if not edges:
        return []
    return [
        f"At the edge of the allowed range, where the optimum may lie beyond: {', '.join(edges)}."
    ]
