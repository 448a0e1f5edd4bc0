"""Advice from runs that already exist: the big run to make, or the next runs to train."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, ScalingError
from scaling.model.words import describe_set_aside, describe_units
from scaling.runs.load import load_progress, load_runs
from scaling.runs.record import Run, Status
from scaling.runs.table import Runs
from scaling.services.base import Oracle, Truth
from scaling.services.open import is_url, open_service
from scaling.services.space import FLOPS_SPACE, FLOPS_TARGET, table_space
from scaling.strategies.adaptive import Adaptive
from scaling.strategies.base import Proposal, State, Strategy
from scaling.strategies.registry import DEFAULT_STRATEGY, load_strategy, strategy_name
from scaling.study.ledger import Record, read_study
from scaling.study.result import Result
from scaling.units import Unit, format_flops

USUAL_REACH = 10.0
"""With no target given, a table is extrapolated to this many times its largest run."""
CONVENTIONAL = (
    "The shape has 12 × layers × width² equal to that size. If your table counts parameters "
    "another way, match the size and not the shape."
)


def predict(
    data: Any,
    target: float | None = None,
    *,
    strategy: str | Strategy | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    columns: Mapping[str, str] | None = None,
) -> Result:
    """Recommend a configuration from a study's folder, or from any table that `load_runs` reads."""
    _check_amounts(target=target)
    method = load_strategy(strategy or DEFAULT_STRATEGY)
    name, record = strategy_name(method), None
    source = Path(data) if isinstance(data, str | Path) else None
    if source and source.is_dir():
        record = read_study(source)
        state = replace(record.state(name), target=target or record.settings.target)
    else:
        table = load_runs(data, columns)
        space, spent = table_space(table, shaped=True), math.fsum(table.flops)
        usual = FLOPS_TARGET if space is FLOPS_SPACE else USUAL_REACH * float(table.flops.max())
        state = State(space, (), spent, spent, target or usual, given=table)
    _check_target(state.table, state.target, state.space.unit)
    fixed = {"learning_rate": learning_rate, "batch_size": batch_size}
    guessed = record is None and state.space is not FLOPS_SPACE
    state = replace(state, space=state.space.constrained(set=fixed, widen=guessed))
    with threadpool_limits(1):
        result = Result(method.recommend(state), state, name, source, columns=columns or {})
    if record is None:
        shape = [] if state.space.flops_levels else [CONVENTIONAL]
        return with_notes(result, *describe_units(state.table), *shape)
    if not all(each.finished for each in record.rounds) or any(
        r.status.pending for r in record.runs
    ):
        result = with_notes(
            result, f"This study is unfinished: `scaling run --study {source}` resumes it."
        )
    return replace(result, terms=record.terms, rounds=record.rounds, truth=_truth(record, result))


def suggest(
    data: Any,
    budget: float,
    target: float,
    *,
    candidates: Any = None,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
) -> Proposal:
    """The next round of runs. `budget` is the FLOPs still to spend; `data` may be None.

    Rows with a blank loss are taken to be training now, and already paid for.
    """
    _check_amounts(budget=budget, target=target)
    table = waiting = Runs.from_configs([])
    if data is not None:
        table, waiting = load_progress(data, columns)
    both = Runs.join([table, waiting])
    _check_target(both, target, "flops")
    space = table_space(both, shaped=False)
    if candidates is not None:
        offered = load_runs(candidates, None, need_loss=False)
        offered = offered.take(~_among(offered, both))
        if not len(offered):
            return Proposal((), "Every candidate is already in the table.")
        pool = tuple(dict.fromkeys(offered.config(row) for row in range(len(offered))))
        space = replace(table_space(Runs.join([both, offered]), shaped=False), pool=pool)
    pending = tuple(
        Run(config, Status.RUNNING, config.flops)
        for config in map(waiting.config, range(len(waiting)))
    )
    spent = math.fsum(both.flops)
    state = State(space, pending, spent + budget, spent, target, seed, given=table)
    with threadpool_limits(1):
        proposal = Adaptive().propose(state)
    if proposal and len(both):
        known = f"The table has {len(table):,} finished runs{describe_set_aside(table)}."
        proposal = replace(proposal, reason=f"{known} {proposal.reason}")
    if proposal is None and not len(both):
        raise InputError("No run fits within that budget.")
    return proposal or Proposal((), "No further run fits within that budget.")


def with_notes(result: Result, *notes: str) -> Result:
    answer = result.recommendation
    return replace(result, recommendation=replace(answer, notes=(*answer.notes, *notes)))


def _check_amounts(**amounts: float | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < np.inf:
            raise InputError(f"The {name} must be a positive number, got {amount}.")


def _check_target(table: Runs, target: float, unit: Unit) -> None:
    if unit == "flops" and len(table) and target < table.flops.min() / 100:
        raise InputError(
            f"The target of {format_flops(target)} FLOPs is far below the smallest run, "
            f"{format_flops(table.flops.min())}: write it in full, as in 1e22."
        )


def _among(offered: Runs, known: Runs) -> Any:
    """Which candidates have been run, to the three or four digits that people type."""
    names = [
        name
        for name in ("parameters", "tokens", "learning_rate", "batch_size", "d_model")
        if name in offered.columns() and name in known.columns()
    ]

    def keys(runs: Runs) -> list[tuple[float, ...]]:
        rounded = (np.round(np.log(runs.columns()[name]), 3) for name in names)
        return list(zip(*(np.nan_to_num(column).tolist() for column in rounded), strict=True))

    seen = set(keys(known))
    return np.array([key in seen for key in keys(offered)], dtype=bool)


def _truth(record: Record, result: Result) -> Truth | None:
    """Ask the in-process simulator that the study ran on, if it is still the same."""
    if not record.terms.simulated or is_url(record.terms.name):
        return None
    try:
        service = open_service(record.terms.name, seed=record.settings.seed)
    except (ScalingError, OSError):
        return None
    if isinstance(service, Oracle) and service.terms.identity == record.terms.identity:
        return service.truth(result.recommendation.config, result.state.target)
    return None
