"""Advice from runs that already exist: the big run to make, or the next runs to train."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from scaling.errors import InputError, ScalingError
from scaling.laws.formula import LawSpec
from scaling.model.checks import LARGEST_COUNT, check_target
from scaling.model.columns import own_names
from scaling.model.fitting import Fit
from scaling.model.held_out import score_held_out
from scaling.model.intake import Intake, conformed, explaining, only_path, read_beside, read_table
from scaling.model.method import Method
from scaling.model.question import SUPPLY, Question
from scaling.model.threads import one_thread
from scaling.model.words import describe_set_aside
from scaling.runs.record import FIELDS as CONFIG_FIELDS
from scaling.runs.record import Config, Run, Status
from scaling.runs.table import SIZES, Runs, is_label
from scaling.runs.where import Conditions, Where, spelled
from scaling.services.base import Oracle, Truth
from scaling.services.open import is_url, open_service
from scaling.services.space import FLOPS_SPACE, FLOPS_TARGET
from scaling.space import Space
from scaling.space.infer import table_space, with_table
from scaling.strategies.adaptive import Adaptive
from scaling.strategies.base import Proposal, State, Strategy, require_completed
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


@one_thread
def predict(
    data: Any,
    target: float | None = None,
    *,
    for_loss: float | None = None,
    strategy: str | Strategy | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    space: Space | Path | str | None = None,
    law: LawSpec = "auto",
    inputs: Sequence[str] = (),
    pins: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    pool: Collection[str] = (),
    **question: Any,
) -> Result:
    """Recommend a configuration from a study's folder, or from any table that `load_runs` reads.

    It is the best for `target`, or the cheapest `for_loss`. Further keywords are a `Question`'s.
    """
    _check_amounts(target=target)
    chooser = load_strategy(strategy or DEFAULT_STRATEGY)
    name, source, declared = strategy_name(chooser), only_path(data), _declared(space)
    method, asked = Method(law, inputs, pins or {}, bounds or {}), Question(**question)
    fixed = {"learning_rate": learning_rate, "batch_size": batch_size}
    asked = replace(asked, set={n: v for n, v in fixed.items() if v is not None} | {**asked.set})
    if (target is None) == (for_loss is None) and (target or asked.unit != "flops"):
        raise InputError("Give either the budget of the big run, or the loss to reach.")
    if record := find_study(source) if source else None:
        if spelled(where) or declared:
            raise InputError(
                "A study answers from all its runs, in its own space. To use --where or --space, "
                "export it first."
            )
        state = replace(record.state(name), target=target or record.settings.target)
        fit = Fit(state.table, method, declared=state.space, buildable=True)
    else:
        table, test, _ = read_table(
            data, columns, where, checkpoints, pool, method=method, space=declared
        )
        declared, spent = declared and with_table(declared, table), math.fsum(table.flops)
        own = declared or table_space(table, shaped=True)
        limited = bool(declared) or own is FLOPS_SPACE
        fit = Fit(table, method, declared=declared, test=test, buildable=limited)
        usual = FLOPS_TARGET if own is FLOPS_SPACE else USUAL_REACH * float(table.flops.max())
        state = State(own, (), spent, spent, target or usual, given=table)
    fit = replace(fit, question=asked.about(state.table, state.space.dimensions))
    with explaining(state.table):
        result = _answer(chooser, state, fit, for_loss)
    result = replace(result, source=source, columns=columns or {})
    if record is None:
        return result if fit.buildable else with_notes(result, CONVENTIONAL)
    if not all(each.finished for each in record.rounds) or any(
        r.status.pending for r in record.runs
    ):
        result = with_notes(
            result, f"This study is unfinished: `scaling run --study {source}` resumes it."
        )
    return replace(result, terms=record.terms, rounds=record.rounds, truth=_truth(record, result))


def _answer(chooser: Strategy, state: State, fit: Fit, loss: float | None) -> Result:
    """The default strategy answers by the fit. Any other has only the constraints."""
    name, question, timed = strategy_name(chooser), fit.question, state.space.unit != "flops"
    priced = loss is not None or question.inference_tokens or question.unit != "flops"
    chosen = fit.law != "auto" or fit.method.inputs
    if timed and priced:
        raise InputError("This study's budget is in seconds. For another cost, export it first.")
    if not isinstance(chooser, Adaptive) and (priced or chosen):
        raise InputError(f"{name} has a law and a cost of its own: leave out --strategy.")
    if not timed and not priced:
        check_target(state.table, state.target)
    as_run = state.given is None and not (priced or chosen or question.columns)
    if as_run or not isinstance(chooser, Adaptive):
        state = replace(state, space=question.within(state.space, widen=not fit.buildable))
        return _judged(Result(chooser.recommend(state), state, name), fit.test)
    require_completed(state)
    if not (answers := fit.answers).sized:
        raise InputError(
            "A recommendation needs a law in parameters and tokens: use `scaling fit`."
        )
    best = None if timed else fit.optimum(state.target) if loss is None else fit.for_loss(loss)
    state = replace(state, space=answers.space, target=best.cost if best else state.target, fit=fit)
    answer = chooser.recommend(state)
    if best:  # Whatever the budget was given in, a result's state counts FLOPs.
        in_flops = fit.asking(unit="flops", throughput=None, price=None)
        state = replace(state, target=best.flops, fit=in_flops)
    warnings = tuple(fit.warnings(best) if best else ())
    return Result(
        answer, state, name, warnings=warnings, held_out=fit.held_out, fit=fit, optimum=best
    )


def _judged(result: Result, test: Runs) -> Result:
    """Another strategy's answer, with the doubts about its table and its score on the test rows."""
    model = result.recommendation.model
    score = score_held_out([(test, model.forecast(test))] if model and len(test) else [])
    return replace(result, warnings=result.state.table.warnings, held_out=score)


def _declared(space: Space | Path | str | None) -> Space | None:
    """A table's runs are counted in FLOPs, whatever a trainer's file counts."""
    if isinstance(space, Path | str):
        from scaling.services.trainer import read_space

        space = read_space(space)
    return space and replace(space, unit="flops")


@one_thread
def suggest(
    data: Any,
    budget: float,
    target: float,
    *,
    candidates: Any = None,
    space: Space | Path | str | None = None,
    law: LawSpec = "auto",
    inputs: Sequence[str] = (),
    pins: Mapping[str, float] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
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
    where, read = spelled(where), Intake(*[Runs.from_configs([])] * 3)
    method, declared = Method(law, inputs, pins or {}, bounds or {}), _declared(space)
    if data is not None:
        read = read_table(
            data, columns, where, checkpoints, pool, unfinished=True, method=method, space=declared
        )
    table, test, waiting = read
    both = Runs.join([table, waiting])
    check_target(both, target)
    if target < min(LARGEST_COUNT, budget / 1000):
        raise InputError(
            f"The target of {format_flops(target)} FLOPs is far below the budget for the sweep: "
            "write it in full, as in 1e22."
        )
    offered, rows = both.take(slice(0)), dict[Config, int]()
    if candidates is not None:
        offered = conformed(read_beside(candidates, both, "candidates", columns, where), declared)
        own = [*method.words, *(declared.settings if declared else ())]
        offered = offered.take(~_among(offered, Runs.join([both, test]), own))
        if offered.held_out is not None:
            offered = offered.take(~(offered.held_out > 0))
        if not len(offered):
            return Suggestion(
                (), "Every candidate is already in the table, or held out.", table=table
            )
    method, space = _planned(method, declared, Runs.join([both, offered]))
    for row in range(len(offered)):
        rows.setdefault(offered.config(row, space.settings), row)
    if rows:
        space = replace(space, widths=(), layers=(), heads=(), head_dim=None, pool=tuple(rows))
    waited = (waiting.config(row, space.settings) for row in range(len(waiting)))
    pending = tuple(Run(config, Status.RUNNING, config.flops) for config in waited)
    spent, fit = math.fsum(both.flops), Fit(table, method, declared=space)
    state = State(space, pending, spent + budget, spent, target, seed, given=table, fit=fit)
    proposal = Adaptive().propose(state)
    if proposal is None:
        if not len(both):
            raise InputError("No run fits within that budget.")
        return Suggestion((), "No further run fits within that budget.", table=table)
    known = f"The table has {len(table):,} finished runs{describe_set_aside(table)}. "
    kept = Where(where).cells()  # Or the same --where would drop these runs once they are paid for.
    chosen = tuple(
        kept | config.values() | (_other_cells(offered, rows[config]) if rows else {})
        for config in proposal.configs
    )
    reason = known * bool(len(both)) + proposal.reason
    if method.name != "auto" and not fit.own:
        reason += " They were planned by `auto`, as your law has too few runs yet."
    return Suggestion(proposal.configs, reason, table=table, rows=chosen)


def _planned(method: Method, declared: Space | None, runs: Runs) -> tuple[Method, Space]:
    """The method under the table's own names, and a space with every setting that it uses."""
    if method.name == "isoflop":
        raise InputError("`isoflop` is no law to plan by. Its sweep is `run --strategy isoflop`.")
    known = runs if len(runs) else Runs.of(dict.fromkeys(SIZES, 1.0))
    unseen = {
        n: each.middle for n, each in (declared or Space()).dimensions.items() if n not in known
    }
    known = known.with_columns(**unseen)
    law, named = method.formula(known), own_names(known, method.inputs)
    if (law or named) and len({*SIZES} & {*(law.inputs if law else named)}) < 2:
        raise InputError("Planning needs a law in two of parameters, tokens and flops.")
    space = table_space(runs, settings=[n for n in (law.inputs if law else named) if n != SUPPLY])
    if declared:
        space = replace(
            with_table(declared, runs), settings={**space.settings, **declared.settings}
        )
    return replace(method, inputs=named), space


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


def _among(offered: Runs, known: Runs, own: Sequence[str]) -> Any:
    """Which candidates have been run, to the three or four digits that people type."""
    usual = "parameters", "tokens", "learning_rate", "batch_size", "d_model"
    names = [name for name in (*usual, *own) if name in offered and name in known]

    def key(column: Any) -> list[Any]:
        if not is_label(column):
            with np.errstate(all="ignore"):
                column = np.nan_to_num(np.round(np.log(column + 0j), 3))
        return list(column.tolist())

    def keys(runs: Runs) -> list[tuple[Any, ...]]:
        return list(zip(*(key(runs[name]) for name in names), strict=True))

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
