"""The part of a surface that can be printed: a formula and its constants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scaling.laws.expression import Expression
from scaling.laws.law import Law, Prior
from scaling.laws.notation import write_law
from scaling.laws.terms import textbook
from scaling.model.estimates import LawSurface, ProfileSurface
from scaling.model.model import Model
from scaling.runs.table import Array, Runs


@dataclass(frozen=True)
class Core:
    """`law` is None where there is no one formula."""

    law: Law | None
    constants: Mapping[str, float]
    errors: Callable[[], dict[str, float]] = dict
    members: list[dict[str, Any]] = field(default_factory=list)
    whole: bool = True
    """Whether forecasts are the formula's own, with no correction."""

    @property
    def text(self) -> str | None:
        return write_law(self.law) if self.law else None

    def __call__(self, runs: Runs) -> Array:
        """The loss of each run by the formula alone."""
        assert self.law
        constants = np.array([[self.constants[name] for name in self.law.priors]])
        return np.asarray(self.law(constants, {name: runs[name] for name in self.law.inputs})[0])


def core_of(surface: Model | LawSurface | ProfileSurface) -> Core:
    constants = surface.constants
    if isinstance(surface, ProfileSurface):
        return Core(None, constants)
    if isinstance(surface, LawSurface):

        def errors() -> dict[str, float]:
            spreads = (surface.refits - surface.fit.theta).std(0)
            return dict(zip(constants, spreads.tolist(), strict=True))

        return Core(surface.fit.law, constants, errors, [{"share": 1.0, **constants}])
    members = [{"name": m["name"], "share": m["share"], **m["law"]} for m in surface.members]
    return Core(_formula(surface), constants, lambda: _errors(surface), members, whole=False)


def _formula(model: Model) -> Law | None:
    c: dict[str, Any] = {name: Expression(name) for name in model.constants}
    x: list[Any] = [Expression(name) for name in model.inputs.scales.values()]
    if not x:
        return None
    loss = c["A"] / x[0] ** c["alpha"]
    if "k" in c:
        loss = (loss ** (1 / c["k"]) + (c["B"] / x[1] ** c["beta"]) ** (1 / c["k"])) ** c["k"]
    shift = model.inputs.shift
    return Law(c["E"] + loss - shift if shift else c["E"] + loss, dict.fromkeys(c, Prior()))


def _errors(model: Model) -> dict[str, float]:
    """By the delta method within each member, with the members' disagreement."""
    posterior, step = model.posterior, 1e-6

    def core(row: Array) -> list[float]:
        named = dict(zip(posterior.law.priors, row.tolist(), strict=True))
        return list(textbook(named, model.inputs.origin).values())

    means, variances = np.array([core(row) for row in posterior.constants]), []
    for row, mean, covariance in zip(
        posterior.constants, means, posterior.constants_covariance, strict=True
    ):
        slopes = (np.array([core(moved) for moved in row + step * np.eye(len(row))]) - mean) / step
        variances.append(np.vecdot(slopes.T, slopes.T @ covariance))
    total = posterior.weights @ (np.array(variances) + (means - posterior.weights @ means) ** 2)
    return dict(zip(model.constants, np.sqrt(total.clip(0)).tolist(), strict=True))
