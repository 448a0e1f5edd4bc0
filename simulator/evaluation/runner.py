"""Strategies or fitters × worlds × seeds, and fitters × real tables."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Any

from scaling.errors import InputError
from scaling.runs.table import Runs
from scaling.strategies.registry import STRATEGIES, load_strategy
from simulator.evaluation.fitter_trial import TableScore, play_table, play_world
from simulator.evaluation.fitters import OURS, Fitter, load_fitter
from simulator.evaluation.result import Evaluation
from simulator.evaluation.rolling import FEWEST_RUNS, rolling_splits
from simulator.evaluation.trial import Choice, Score, play
from simulator.evaluation.workers import running
from simulator.worlds import DEFAULT_WORLD, WORLDS, WorldSource, load_world

BASELINE = "isoflop"
FAILURES_SHOWN = 5
MOST_STUDIES = 1_000_000
OUR_WORLDS = "chinchilla:", "random:", "service:", "table:", "replay:"
"""Any other name with a colon is a user's module."""


def evaluate(
    strategies: Choice | Sequence[Choice] | Mapping[str, Choice] | None = None,
    worlds: WorldSource | Sequence[WorldSource] | None = None,
    seeds: int = 20,
    *,
    fitters: str | Fitter | Sequence[str | Fitter] | Mapping[str, str | Fitter] | None = None,
    tables: Any = (),
    first_seed: int = 0,
    budget_shares: Sequence[float] = (1.0,),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Run every strategy in every world on the same seeds, at equal budget.

    A strategy is a name, a class or an instance; a mapping gives each a label. A world is whatever
    `load_world` takes, and `all` stands for the built-in ones. The others are compared with
    `isoflop` if it takes part, and else with the first. Apart from CPU time, the result does not
    depend on the workers.

    `fitters` are scored in place of strategies, beside ours, in the worlds and on real `tables`.
    """
    if not isinstance(seeds, int):
        raise InputError("`seeds` is how many to run, counting from `first_seed`.")
    tables = _listed(tables)
    sources = _listed(([] if tables else DEFAULT_WORLD) if worlds is None else worlds)
    if fitters is None:
        if tables:
            raise InputError("A table scores fitters. For strategies, use the world table:FILE.")
        labelled = _label(tuple(STRATEGIES) if strategies is None else strategies, load_strategy)
        built_in, baseline = tuple(STRATEGIES), BASELINE
    elif strategies is None:
        labelled, built_in, baseline = _label(fitters, load_fitter), OURS, OURS[0]
    else:
        raise InputError("Score strategies or fitters, not both at once.")
    own = [k for k, v in labelled.items() if not (isinstance(v, str) and v in built_in)]
    judged = tuple(own or labelled)
    if fitters is not None:
        labelled |= {name: name for name in OURS if name not in labelled}
    shares = sorted({float(share) for share in budget_shares})
    if (
        not (judged and (sources or tables) and shares)
        or min(seeds, 1 if workers is None else workers) < 1
    ):
        raise InputError("An evaluation needs a strategy, a world, a budget, a seed and a worker.")
    if not all(0 < share <= 1 for share in shares):
        raise InputError("Each budget share must be above 0 and at most 1.")
    named = _name_worlds(sources, first_seed, sampled=fitters is not None)
    if (studies := len(labelled) * len(named) * len(shares) * seeds) > MOST_STUDIES:
        raise InputError(f"That is {studies:,} studies, and the limit is {MOST_STUDIES:,}.")
    read = _read_tables(tables)

    jobs: list[Callable[[], Any]] = [
        partial(play if fitters is None else play_world, labelled, shares, source, name, seed)
        for name, source in named.items()
        for seed in range(first_seed, first_seed + seeds)
    ]
    jobs += [partial(play_table, labelled, *table) for table in read.items()]
    plain = all(isinstance(s, str) and (":" not in s or s.startswith(OUR_WORLDS)) for s in sources)
    found: list[Score | TableScore] = []
    with running(jobs, workers, scheduler, ours=plain and not own) as batches:
        for batch in batches:
            found += batch
            progress(len(found), studies + len(read) * len(labelled))
    scores = tuple(each for each in found if isinstance(each, Score))
    backtests = tuple(each for each in found if isinstance(each, TableScore))
    failures = Counter((s.strategy, s.world, s.failure) for s in scores if s.failure)
    failures.update((t.fitter, t.table, failure) for t in backtests for failure in t.failures)
    for (label, place, failure), count in failures.most_common(FAILURES_SHOWN):
        print(f"{label} failed in {place} ({count}×): {failure}", file=sys.stderr)
    baseline = baseline if baseline in labelled else next(iter(labelled))
    kind = "strategy" if fitters is None else "fitter"
    return Evaluation(scores, baseline, kind, backtests, judged)


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, Sequence) and not isinstance(items, str) else [items]


def _label(choices: Any, load: Callable[[Any], Any]) -> dict[str, Any]:
    """Check each strategy or fitter before any work starts, and give it a name of its own."""
    if isinstance(choices, Mapping):
        for choice in choices.values():
            load(choice)
        return dict(choices)
    labelled, seen = {}, Counter[str]()
    for choice in _listed(choices):
        loaded = load(choice)
        kind = getattr(loaded, "__name__", type(loaded).__name__)
        if isinstance(choice, str):
            labelled[choice] = choice
        else:
            seen[kind] += 1
            labelled[kind if seen[kind] == 1 and kind not in OURS else f"{kind} {seen[kind]}"] = (
                choice
            )
    return labelled


def _name_worlds(sources: list[Any], seed: int, *, sampled: bool) -> dict[str, WorldSource]:
    """Each is loaded once here, so that a mistake shows before any work."""
    named: dict[str, WorldSource] = {}
    for asked in sources:
        asked = asked.removeprefix("sim:") if isinstance(asked, str) else asked
        for source in WORLDS if asked == "all" else [asked]:
            world = load_world(source, seed)
            name = fspath(source) if isinstance(source, str | PathLike) else world.name
            if name in named and load_world(named[name], seed).identity != world.identity:
                raise InputError(f"Two worlds are called {name}: give each a `name`.")
            if sampled and not hasattr(world, "sample"):
                raise InputError(
                    f"{name} has no sweeps for a fitter. Give a real table by --table."
                )
            named[name] = source
    return named


def _read_tables(tables: list[Any]) -> dict[str, Runs]:
    read = {}
    for number, table in enumerate(tables, 1):
        from scaling.runs.load import load_runs

        name = fspath(table) if isinstance(table, str | PathLike) else f"table{number}"
        read[name] = runs = load_runs(table)
        if not any(rolling_splits(runs)):
            raise InputError(
                f"{name} is too small for a backtest, which needs {FEWEST_RUNS} runs of several "
                "sizes with about a thirtieth of the largest run's compute or less."
            )
    return read
