"""The cost of a run in seconds, learned from the runs that have been timed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.laws.expression import Expression
from scaling.laws.law import Law, Prior
from scaling.model.inputs import setting, width
from scaling.model.posterior import Belief, Columns, Member, Misfit, Posterior
from scaling.runs.record import Run, Status
from scaling.runs.roles import Roles
from scaling.runs.table import Array, Runs, is_label
from scaling.space import Cost, Space
from scaling.space.cost import INFERENCE_SHARE
from scaling.units import transformer_parameters

FINAL_SIGMAS = 2.4
"""An overrun loses the whole big run, so it is given about one chance in a hundred."""
AMPLITUDES = {"shape": 0.04, "length": 0.01, "noise": 0.03}
"""First guesses at the misfits of log runtime, which the runs soon replace."""
USUAL_WIDTH, USUAL_BATCH = 512, 64
FEWEST_TIMED, MOST_TIMED = 3, 150
PER_NODE = 2
"""The rank that the reader gives to a count of devices on each node."""


@dataclass(frozen=True, eq=False)
class Runtime(Cost):
    """seconds = fixed + tokens × (arithmetic + embedding + memory traffic + step overhead)."""

    posterior: Posterior = field(kw_only=True)

    @classmethod
    def of_runs(cls, runs: Sequence[Run], space: Space) -> Runtime:
        """A timeout counts too, by how far it came."""
        timed = [r for r in runs if r.seconds and r.status in (Status.COMPLETED, Status.TIMEOUT)]
        table = Runs.from_configs([run.config for run in timed])
        y, error = np.array([_full_runtime(run) for run in timed]).T
        return cls.fitted(table, y, error, space)

    @classmethod
    def fitted(cls, table: Runs, y: Array, error: Array | float, space: Space) -> Runtime:
        """To log seconds `y`, of which each has a known extra error."""
        largest = int(table.flops.argmax())
        priors = {
            "per_parameter": (
                y[largest] - math.log(table.parameters[largest] * table.tokens[largest]) - 1,
                3.0,
            ),
            "start_up": (y.min() - 1, 2.0),
            "validation": (math.log(table.tokens.min()), 2.0),
            "embedding": (math.log((space.vocab_size or 3000) / 2), 2.0),
            "traffic": (math.log(40 * space.seq_len), 2.0),
        }
        member = Member("runtime", priors, {n: (math.log(a), 0.8) for n, a in AMPLITUDES.items()})
        return cls(
            posterior=Posterior(_laws()[0], [member], _misfits, _inputs(table), y, error=error)
        )

    def of(self, runs: Runs) -> Array:
        return np.exp(self.posterior.mean(_inputs(runs)))

    def belief(self, runs: Runs) -> Belief:
        """Of log seconds."""
        return self.posterior.at(_inputs(runs))

    def tokens(self, runs: Runs, amount: Array | float, final: bool = False) -> Array:
        posterior, x = self.posterior, _inputs(runs)
        fixed, per_token = (law(posterior.constants, x)[0] for law in _laws()[1:])

        def tokens(seconds: Array | float) -> Array:
            return np.asarray(np.maximum(seconds - fixed, 0.3 * seconds) / per_token)

        x["tokens"] = tokens(amount)
        if final:
            belief = posterior.at(x)
            slow = belief.mean + FINAL_SIGMAS * np.sqrt(belief.variance)
        else:
            slow = posterior.mean(x)
        return tokens(amount * np.exp(-slow) * (fixed + x["tokens"] * per_token))


@dataclass(frozen=True, eq=False)
class Timed(Cost):
    """GPU time by a table's own runtimes, in units of so many seconds. Serving is as fast."""

    runtime: Runtime = field(kw_only=True)
    seconds: float = field(kw_only=True)

    @classmethod
    def of_table(cls, table: Runs, space: Space, served: float, seconds: float) -> Timed:
        """A run's time counts once for each of its devices."""
        time, ranks = setting(table, "seconds"), {}
        for name, column in table.extra.items():
            for role, match in Roles().of(name).items():
                if role in ("devices", "nodes") and not is_label(column):
                    ranks[role] = match.rank[0], np.nan_to_num(column, nan=1.0)
        rank, devices = ranks.get("devices", (PER_NODE, 1.0))
        time = time * devices * (ranks.get("nodes", (0, 1.0))[1] if rank == PER_NODE else 1.0)
        if len(rows := np.flatnonzero(time > 0)) < FEWEST_TIMED:
            raise InputError(
                f"A budget in GPU hours or money needs --throughput, or a column of runtimes in "
                f"seconds for at least {FEWEST_TIMED} runs."
            )
        rows = rows[np.argsort(time[rows], kind="stable")][:: -1 - len(rows) // MOST_TIMED]
        runtime = Runtime.fitted(table.take(rows), np.log(time[rows]), 0.0, space)
        return cls(served, runtime=runtime, seconds=seconds)

    def of(self, runs: Runs) -> Array:
        tokens = runs.tokens + INFERENCE_SHARE * self.inference_tokens
        return self.runtime.of(replace(runs, tokens=tokens)) / self.seconds

    def tokens(self, runs: Runs, amount: Array | float, final: bool = False) -> Array:
        bought = self.runtime.tokens(runs, amount * self.seconds)
        return np.maximum(bought - INFERENCE_SHARE * self.inference_tokens, 1.0)


def _full_runtime(run: Run) -> tuple[float, float]:
    """The log of the time that the whole run took or would have taken, and its extra error."""
    seconds = math.log(run.seconds or 1.0)
    if run.status is Status.COMPLETED:
        return seconds, 0.0
    if run.progress:
        return seconds - math.log(run.progress), 0.05 / run.progress
    return seconds + 1.0, 0.5


def _inputs(runs: Runs) -> dict[str, Array]:
    wide = width(runs)
    return {
        "size": runs.parameters,
        "tokens": runs.tokens,
        "width": wide,
        "depth": runs.parameters / transformer_parameters(wide, np.ones(1)),
        "batch": np.nan_to_num(setting(runs, "batch_size"), nan=USUAL_BATCH),
    }


def _misfits(x: Columns) -> list[Misfit]:
    wide, deep, batch, tokens = np.log([x[name] for name in ("width", "depth", "batch", "tokens")])
    ones = np.ones(len(wide))
    return [
        Misfit("shape", ones, [wide / 0.8, (wide - deep) / 1.2, batch / 2.5]),
        Misfit("length", ones, [tokens / 4]),
        Misfit("noise", ones),
    ]


@cache
def _laws() -> tuple[Law, Law, Law]:
    """Log seconds; the seconds that a run takes whatever its length; and those for each token."""
    priors = dict.fromkeys(
        ("per_parameter", "start_up", "validation", "embedding", "traffic"), Prior()
    )
    priors |= {"per_token": Prior(math.log(1e6), 3.0), "per_step": Prior(math.log(3e6), 3.0)}
    exp: Any = np.exp  # Its stubs know nothing of expressions.
    c = {name: exp(Expression(name)) for name in priors}
    priors |= {"width_power": Prior(0.0, 0.15), "batch_power": Prior(0.0, 0.1)}
    size, tokens, wide, deep, batch = map(Expression, ("size", "tokens", "width", "depth", "batch"))
    work = size + (c["embedding"] + c["traffic"] * deep) * wide
    work = work + c["per_token"] + c["per_step"] * deep / batch
    slowing = Expression("width_power") * np.log(wide / USUAL_WIDTH)
    slowing = slowing + Expression("batch_power") * np.log(batch / USUAL_BATCH)
    per_token = c["per_parameter"] * work * np.exp(slowing)
    fixed = c["start_up"] + c["validation"] * per_token
    return (
        Law(np.log(fixed + tokens * per_token), priors),
        Law(fixed, priors),
        Law(per_token, priors),
    )
