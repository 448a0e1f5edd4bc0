"""What labels add to the model: members, misfits, and a fair share of the rows for each choice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import log

import numpy as np
from numpy.typing import NDArray

from scaling.laws.labels import SHAPE, WORTH, Labels, constant, constants, effect
from scaling.laws.modifiers import coordinate
from scaling.model.inputs import Inputs
from scaling.model.posterior import Columns, Member, Misfit
from scaling.runs.table import Array, Runs

NONE, OWN_MISFIT = (log(1e-4), 0.0), (log(0.001), 1.0)
"""The log amplitude of a choice's own misfit, where choices differ simply, and otherwise."""
PARTING = (log(0.1), 0.0)
"""Beyond the runs, a gap between choices drifts by this share of itself for each factor of e in
compute. It was set to hold the gaps between the corpora of Brandfonbrener et al."""
SIMPLE = {"multiplier": (WORTH, 0.8, NONE), "offset": (("offset",), -0.3, PARTING)}
"""Choices may differ in one way alone: its parts, its log odds, and how it drifts."""
PAIRED = (log(3e-4), 2.0)
"""That of what runs of one size and length share, such as a shape's quirks or the data's order."""


def with_labels(members: list[Member], labels: Labels, wary: bool) -> list[Member]:
    """Each member with any difference between the choices and, unless wary, each simple one."""
    if not labels:
        return members
    own = [coordinate(name) for name, _ in labels]
    free = dict.fromkeys([*own, "moved"], OWN_MISFIT) | {"paired": PAIRED, "parting": PARTING}
    found = [replace(member, amplitudes={**member.amplitudes, **free}) for member in members]
    if wary:
        return found
    for (name, (parts, odds, parting)), member in product(SIMPLE.items(), found):
        pins = dict.fromkeys(constants(labels, (WORTH | SHAPE).keys() - parts), (0.0, 0.0))
        amplitudes = {**member.amplitudes, **dict.fromkeys(own, NONE), "parting": parting}
        priors = {**member.constants, **pins}
        found.append(Member(f"{member.name}, {name}", priors, amplitudes, member.log_odds + odds))
    return found


def label_misfits(
    inputs: Inputs, x: Columns, gain: Array, far: Sequence[Array], parting: Array, moved: Array
) -> list[Misfit]:
    """Each choice's own departure from the law, and what runs of one size and length share.

    `parting` is each row's gap from the best run's choices, times its reach beyond the runs.
    A recipe worth more compute may meet the baseline's bumps sooner, by `moved` along `far[0]`.
    """
    choices = {coordinate(n): 100 * _choice(x, n, count) for n, count in inputs.layout.labels}
    return [
        *(Misfit(name, gain, [*far, choice]) for name, choice in choices.items()),
        Misfit("moved", gain, [far[0] + moved, *far[1:]]),
        Misfit("paired", gain, [each / 0.01 for each in inputs.along(x)]),
        Misfit("parting", parting, [sum(choices.values(), 0 * gain)]),
    ]


def worth(labels: Labels, guide: Mapping[str, float], x: Columns) -> Array:
    """The log of the compute that each row's choices are worth, by a law's constants."""
    parts = (effect(lambda name, *_: guide[name], labels, part, x.__getitem__) for part in WORTH)
    return np.asarray(sum(parts))


def as_the_best(names: Iterable[str], inputs: Inputs, top: Runs) -> list[int]:
    """Where to read each of a law's constants so that every choice acts as the best run's does.

    Misfit grows with loss. A harder corpus must not count as that, or it would no longer cancel.
    Each choice keeps its best settings, or a tuned run of another optimiser would count so too.
    """
    places = {name: place for place, name in enumerate(names)}
    x, best = inputs(top), dict[str, str]()
    for name, count in inputs.layout.labels:
        chosen = int(_choice(x, name, count)[0])
        for choice, part in product(range(count), WORTH | SHAPE):
            best[constant(name, choice, part)] = constant(name, chosen, part)
    return [places[best.get(name, name)] for name in places]


def kinds(inputs: Inputs, runs: Runs) -> list[NDArray[np.intp]]:
    """The rows of each combination of choices."""
    if not inputs.layout.labels:
        return [np.arange(len(runs))]
    x, codes = inputs(runs), np.zeros(len(runs))
    for name, count in inputs.layout.labels:
        codes = codes * count + _choice(x, name, count)
    order = np.argsort(codes, kind="stable")
    return np.split(order, 1 + np.flatnonzero(np.diff(codes[order])))


def _choice(x: Columns, name: str, count: int) -> Array:
    return np.asarray(sum(index * x[coordinate(name, index)] for index in range(count)))
