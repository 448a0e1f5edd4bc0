"""Advice from runs that already exist: the big run to make, or the next runs to train."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, ScalingError
from scaling.model.checks import LARGEST_COUNT, check_target
from scaling.model.fitting import Fit
from scaling.model.intake import Table, explaining, only_path, read_beside, read_table
from scaling.model.words import describe_set_aside
from scaling.runs.record import FIELDS as CONFIG_FIELDS
from scaling.runs.record import Config, Run, Status
from scaling.runs.table import Runs
from scaling.runs.where import Conditions, spelled
from scaling.services.base import Oracle, Truth
from scaling.services.open import is_url, open_service
from scaling.services.space import FLOPS_SPACE, FLOPS_TARGET
from scaling.space.infer import table_space
from scaling.strategies.adaptive import Adaptive
from scaling.strategies.base import Proposal, State, Strategy
from scaling.strategies.registry import DEFAULT_STRATEGY, load_strategy, strategy_name
from scaling.study.ledger import Record, find_study
from scaling.study.result import Result
from scaling.units import format_flops

USUAL_REACH = 10.0
"""With no target given, a table is extrapolated to this many times its largest run."""
CONVENTIONAL = (
    "The shape has 12 × layers × width² equal to that size. If your table counts parameters "
    "another way, match the size and not the shape."
)


@dataclass(frozen=True)
class Suggestion(Proposal):
    """The next round, and the table that it follows."""

    table: Runs = field(default_factory=lambda: Runs.from_configs([]), repr=False, compare=False)
    rows: tuple[dict[str, Any], ...] = field(default=(), repr=False, compare=False)
    """Each configuration's values and, if it was a candidate, that row's other columns."""


def predict(
    data: Any,
    target: float | None = None,
    *,
    strategy: str | Strategy | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
) -> Result:
    """Recommend a configuration from a study's folder, or from any table that `load_runs` reads."""
    _check_amounts(target=target)
    method = load_strategy(strategy or DEFAULT_STRATEGY)
    name, source = strategy_name(method), only_path(data)
    if record := find_study(source) if source else None:
        if spelled(where):
            raise InputError("A study answers from all its runs. To use --where, export it first.")
        state = replace(record.state(name), target=target or record.settings.target)
    else:
        table, test, _ = read_table(data, columns, where, checkpoints, pool)
        space, spent = table_space(table, shaped=True), math.fsum(table.flops)
        usual = FLOPS_TARGET if space is FLOPS_SPACE else USUAL_REACH * float(table.flops.max())
        state = State(space, (), spent, spent, target or usual, given=table)
    if state.space.unit == "flops":
        check_target(state.table, state.target)
    fixed = {"learning_rate": learning_rate, "batch_size": batch_size}
    guessed = record is None and state.space is not FLOPS_SPACE
    state = replace(state, space=state.space.constrained(set=fixed, widen=guessed))
    with threadpool_limits(1), explaining(state.table):
        result = Result(method.recommend(state), state, name, source, columns=columns or {})
    if record is None:
        shape = [] if state.space.flops_levels else [CONVENTIONAL]
        return with_notes(_judged(result, test), *shape)
    if not all(each.finished for each in record.rounds) or any(
        r.status.pending for r in record.runs
    ):
        result = with_notes(
            result, f"This study is unfinished: `scaling run --study {source}` resumes it."
        )
    return replace(result, terms=record.terms, rounds=record.rounds, truth=_truth(record, result))


def _judged(result: Result, test: Runs) -> Result:
    """A table's answer, with the doubts about it and its score on the test rows."""
    fitted = Fit(result.state.table, test=test)
    warnings = fitted.warnings(result.state.target)
    return replace(result, warnings=tuple(warnings), held_out=fitted.held_out)


def suggest(
    data: Any,
    budget: float,
    target: float,
    *,
    candidates: Any = None,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
    seed: int = 0,
) -> Suggestion:
    """The next round of runs. `budget` is the FLOPs still to spend; `data` may be None.

    Rows with a blank loss are taken to be training now, and already paid for.
    """
    _check_amounts(budget=budget, target=target)
    where, read = spelled(where), Table(*[Runs.from_configs([])] * 3)
    if data is not None:
        read = read_table(data, columns, where, checkpoints, pool, unfinished=True)
    table, test, waiting = read
    both = Runs.join([table, waiting])
    check_target(both, target)
    if target < min(LARGEST_COUNT, budget / 1000):
        raise InputError(
            f"The target of {format_flops(target)} FLOPs is far below the budget for the sweep: "
            "write it in full, as in 1e22."
        )
    space, offered, rows = table_space(both, shaped=False), both, dict[Config, int]()
    if candidates is not None:
        offered = read_beside(candidates, both, "candidates", columns, where)
        offered = offered.take(~_among(offered, Runs.join([both, test])))
        if offered.held_out is not None:
            offered = offered.take(~(offered.held_out > 0))
        if not len(offered):
            return Suggestion(
                (), "Every candidate is already in the table, or held out.", table=table
            )
        for row in range(len(offered)):
            rows.setdefault(offered.config(row), row)
        space = replace(table_space(Runs.join([both, offered]), shaped=False), pool=tuple(rows))
    pending = tuple(
        Run(config, Status.RUNNING, config.flops)
        for config in map(waiting.config, range(len(waiting)))
    )
    spent = math.fsum(both.flops)
    state = State(space, pending, spent + budget, spent, target, seed, given=table)
    with threadpool_limits(1):
        proposal = Adaptive().propose(state)
    if proposal is None:
        if not len(both):
            raise InputError("No run fits within that budget.")
        return Suggestion((), "No further run fits within that budget.", table=table)
    known = f"The table has {len(table):,} finished runs{describe_set_aside(table)}. "
    chosen = tuple(
        config.values() | (_other_cells(offered, rows[config]) if rows else {})
        for config in proposal.configs
    )
    reason = known * bool(len(both)) + proposal.reason
    return Suggestion(proposal.configs, reason, table=table, rows=chosen)


def _other_cells(runs: Runs, row: int) -> dict[str, Any]:
    """What a row holds beside its configuration. Blanks are None."""
    names = [name for name in runs.columns() if name not in (*CONFIG_FIELDS, "held_out")]
    cells = {name: runs[name].item(row) for name in names}
    return {name: _plain(cell) for name, cell in cells.items()}


def _plain(cell: str | float) -> str | float | None:
    if isinstance(cell, str):
        return cell
    return None if not math.isfinite(cell) else int(cell) if cell.is_integer() else cell


def with_notes(result: Result, *notes: str) -> Result:
    answer = result.recommendation
    return replace(result, recommendation=replace(answer, notes=(*answer.notes, *notes)))


def _check_amounts(**amounts: float | None) -> None:
    for name, amount in amounts.items():
        if amount is not None and not 0 < amount < np.inf:
            raise InputError(f"The {name} must be a positive number, got {amount}.")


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
