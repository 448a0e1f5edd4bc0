"""A forecast taken apart: the law's core, each further term, and the learned correction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scaling.laws.terms import Layout, compose
from scaling.model.model import Model
from scaling.runs.table import Runs

CORE, OTHER_PRIORS, CORRECTION = "(core)", "(other priors)", "(correction)"
LAST = "steps", "ceiling"
"""These terms act on the others, so they join after them."""


def breakdown(model: Model, run: Runs) -> dict[str, float]:
    """Losses that add up to one run's forecast. The core is that of `model.constants`.

    Each term is what it adds to those before it, under its setting's name or its own in brackets.
    """
    posterior, x = model.posterior, model._place(run)
    likeliest = posterior.constants[posterior.likeliest]
    constants = dict(zip(posterior.law.priors, likeliest, strict=True))
    levels = {}
    for name, layout in _growing(model.inputs.layout):
        law = compose(layout).law
        theta = [constants.get(key, prior.mean) for key, prior in law.priors.items()]
        levels[name] = law(np.array([theta]), x).item()
    if len(posterior.members) > 1:
        levels[OTHER_PRIORS] = (posterior.weights @ posterior.law(posterior.constants, x)).item()
    totals = model.inputs.loss(np.array([*levels.values()]) + model.inputs.origin["loss"])
    steps = np.diff([0, *totals, model.forecast(run).value[0]])
    return dict(zip([*levels, CORRECTION], steps.tolist(), strict=True))


def _growing(whole: Layout) -> Iterator[tuple[str, Layout]]:
    """From the core to the whole law, one term at a time."""
    layout = replace(whole, numbers=(), labels=(), extras=frozenset(), free=())
    yield CORE, layout
    for extra in sorted(whole.extras.difference(LAST)):
        yield f"({extra})", (layout := replace(layout, extras=layout.extras | {extra}))
    for name in whole.free:
        yield name, (layout := replace(layout, free=(*layout.free, name)))
    for name in whole.numbers:
        yield name, (layout := replace(layout, numbers=(*layout.numbers, name)))
    for label in whole.labels:
        yield label[0], (layout := replace(layout, labels=(*layout.labels, label)))
    for extra in filter(whole.extras.__contains__, LAST):
        yield f"({extra})", (layout := replace(layout, extras=layout.extras | {extra}))
