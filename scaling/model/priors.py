"""What the model believes before it sees a table. `benchmarks.priors` learns most of it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import log
from pathlib import Path

from scaling.laws.terms import carried
from scaling.model.inputs import Inputs
from scaling.model.posterior import Member

Guesses = Mapping[str, Sequence[float]]
"""A mean and a standard deviation for each name."""

SHIPPED = Path(__file__).with_name("priors.json")
OF_THE_LAW = ("trend", "patch", "size", "rough")
"""The misfits that a table made from a formula lacks."""
WARY, FIRM = 3.0, 0.25
"""A plan expects this many times the usual misfit, with a spread that the runs barely move. On
the tuning worlds that bought runs nearer the big one, and wasted less than 1 did."""
QUIET = {"short.log_height": (-7.0, 1.0), "log_embedding_cost": (-7.0, 1.0)}
QUIET |= {"log_embedding_worth": (-7.0, 1.0), "log_headroom": (0.5, 1.0)}
"""Long runs of large models, where only the law and the settings' bowls are left."""
ADDITIVE = {"log_coupling": (0.0, 0.0), "log_bend": (log(0.115), 0.25), "share": (0.0, 0.25)}
"""E + A/N^α + B/D^β, with exponents of 0.25 to 0.45 as in published fits of that form."""
FLOORLESS = {
    "log_bend": (log(0.01), 1.0),
    "log_coupling": (log(0.45), 0.5),
    "coupling_tie": (1.0, 0.0),
}
"""As in Kaplan et al. 2020: a straight line in logs, so loss falls faster than a floor allows."""


@dataclass(frozen=True, eq=False)
class Priors:
    """The content of `priors.json`."""

    real: Guesses
    """The law's constants in real tables of well-tuned runs."""
    settings: Guesses
    """Those of the learning rate and the batch size, in real sweeps of them."""
    short: Mapping[str, Guesses]
    """Those of real runs that are short of steps, as each of two members explains them."""
    amplitudes: Guesses
    """The logarithm of each misfit's, in real tables."""
    numbers: Mapping[str, float]
    """How misfits grow and how far they reach, the members' odds, and the intervals' width."""

    def members(self, inputs: Inputs, misfits: Sequence[str], wary: bool = False) -> list[Member]:
        """Real tables' habits, and forms that a table may follow more exactly than those do.

        A plan that trusts a form never tests it. So `wary` members leave out the strictest forms,
        and expect a large misfit however well the runs so far fit.
        """

        def member(name: str, constants: Guesses, misfit: float = 1.0) -> Member:
            amplitudes = {n: self.amplitudes.get(n, self.amplitudes["setting"]) for n in misfits}
            for part in amplitudes.keys() & OF_THE_LAW:
                amplitudes[part] = amplitudes[part][0] + log(misfit), amplitudes[part][1]
            if wary:
                amplitudes["trend"] = self.amplitudes["trend"][0] + log(WARY), FIRM
            odds = self.numbers.get(f"{name}_odds", 0.0)
            return Member(name, {**self.settings, **constants}, amplitudes, odds)

        found = [member("real", {**QUIET, **self.real}), member("coupled", {}, 1 / 2)]
        if not wary:
            found.append(member("additive", QUIET | ADDITIVE, 1 / 40))
            found.append(member("floorless", FLOORLESS, 1 / 3))
        if inputs.sized and "steps" in inputs.extras:
            names = [name for name in self.short if name == "short" or not wary]
            found += [
                member(name, self._carried(self.short[name], inputs.origin)) for name in names
            ]
        return found

    def _carried(self, guesses: Guesses, origin: Mapping[str, float]) -> Guesses:
        """Runs near the ceiling hide the law beneath them, so it is carried over in nats."""
        means = {name: mean for name, (mean, _) in guesses.items()}
        means |= carried(means, origin["size"] + origin["tokens"] - self.numbers["short_scale"])
        means["level"] += self.numbers["short_loss"] - origin["loss"]
        return {name: (means[name], spread) for name, (_, spread) in guesses.items()}


def read_priors() -> Priors:
    """Those that ship, or those in the file that `SCALING_PRIORS` names."""
    return _read(Path(os.environ.get("SCALING_PRIORS") or SHIPPED))


@lru_cache(maxsize=4)
def _read(path: Path) -> Priors:
    return Priors(**json.loads(path.read_text(encoding="utf-8")))
