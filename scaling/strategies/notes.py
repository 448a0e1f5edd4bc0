"""Sentences that go with a recommendation whose best setting lies at the edge of a range."""

from scaling.runs.record import Config
from scaling.services.space import Space
from scaling.units import format_count


def size_notes(unconstrained: float, space: Space) -> list[str]:
    smallest, largest = space.size_range
    if smallest <= unconstrained <= largest:
        return []
    return [
        f"The best size, about {format_count(unconstrained)} parameters, lies beyond the allowed "
        f"{format_count(smallest)} to {format_count(largest)}."
    ]


def edge_notes(config: Config, space: Space) -> list[str]:
    ranges = {
        "width": (config.d_model, space.widths),
        "depth": (config.num_layers, space.layers),
        "learning rate": (config.learning_rate, space.learning_rates or ()),
        "batch size": (config.batch_size, space.batch_sizes),
    }
    edges = [
        f"{name} ({'lowest' if value == min(allowed) else 'highest'})"
        for name, (value, allowed) in ranges.items()
        if len(set(allowed)) > 1 and value in (min(allowed), max(allowed))
    ]
    if not edges:
        return []
    return [
        f"At the edge of the allowed range, where the optimum may lie beyond: {', '.join(edges)}."
    ]
