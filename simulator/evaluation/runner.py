"""Strategies × worlds × seeds, on this machine's cores or on a Dask cluster."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import loky  # type: ignore[import-untyped, unused-ignore]
from threadpoolctl import threadpool_limits

from scaling.errors import InputError, ScalingError
from scaling.strategies.registry import STRATEGIES, load_strategy
from simulator.evaluation.result import Evaluation
from simulator.evaluation.trial import Choice, Score, play
from simulator.worlds import DEFAULT_WORLD, WORLDS, load_world

BASELINE = "isoflop"
FAILURES_SHOWN = 5
MOST_STUDIES = 1_000_000
CONNECT_SECONDS = 10
DEAD_WORKER = "A worker died or could not load a strategy; try it on one local worker to see why."
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def evaluate(
    strategies: Choice | Sequence[Choice] | Mapping[str, Choice] = tuple(STRATEGIES),
    worlds: str | Sequence[str] = DEFAULT_WORLD,
    seeds: int = 20,
    *,
    first_seed: int = 0,
    budget_shares: Sequence[float] = (1.0,),
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Run every strategy in every world on the same seeds, at equal budget.

    A strategy is a name, a class or an instance; a mapping gives each a label. The world `all`
    stands for the built-in ones. The others are compared with `isoflop` if it takes part, and
    else with the first. Apart from CPU time, the result does not depend on the workers.
    """
    labelled = _label(strategies)
    asked = [
        name.removeprefix("sim:") for name in ([worlds] if isinstance(worlds, str) else worlds)
    ]
    if not isinstance(seeds, int):
        raise InputError("`seeds` is how many to run, counting from `first_seed`.")
    names = list(dict.fromkeys(n for name in asked for n in (WORLDS if name == "all" else [name])))
    shares = sorted({float(share) for share in budget_shares})
    if not (labelled and names and shares) or seeds < 1 or (workers is not None and workers < 1):
        raise InputError("An evaluation needs a strategy, a world, a budget, a seed and a worker.")
    if not all(0 < share <= 1 for share in shares):
        raise InputError("Each budget share must be above 0 and at most 1.")
    if (studies := len(labelled) * len(names) * len(shares) * seeds) > MOST_STUDIES:
        raise InputError(f"That is {studies:,} studies, and the limit is {MOST_STUDIES:,}.")
    for name in names:
        load_world(name, first_seed)
    truths = list(product(names, range(first_seed, first_seed + seeds)))
    scores: list[Score] = []
    with _mapper(min(workers or loky.cpu_count(), len(truths)), scheduler) as run_all:
        for batch in run_all(partial(_play, labelled, shares), truths):
            scores += batch
            progress(len(scores), studies)
    failures = Counter((s.strategy, s.world, s.failure) for s in scores if s.failure)
    for (strategy, world, failure), count in failures.most_common(FAILURES_SHOWN):
        print(f"{strategy} failed in {world} ({count}×): {failure}", file=sys.stderr)
    return Evaluation(tuple(scores), BASELINE if BASELINE in labelled else next(iter(labelled)))


def _play(
    strategies: Mapping[str, Choice], shares: Sequence[float], truth: tuple[str, int]
) -> list[Score]:
    with threadpool_limits(1):  # More threads would contend for cores and reorder sums.
        return play(strategies, shares, *truth)


def _label(strategies: Choice | Sequence[Choice] | Mapping[str, Choice]) -> dict[str, Choice]:
    """Check each strategy before any work starts, and give it a name of its own."""
    if isinstance(strategies, Mapping):
        for choice in strategies.values():
            load_strategy(choice)
        return dict(strategies)
    single = isinstance(strategies, str) or not isinstance(strategies, Sequence)
    choices: Any = [strategies] if single else strategies
    labelled, seen = dict[str, Choice](), Counter[str]()
    for choice in choices:
        kind = type(load_strategy(choice)).__name__
        if isinstance(choice, str):
            labelled[choice] = choice
        else:
            seen[kind] += 1
            labelled[kind if seen[kind] == 1 else f"{kind} {seen[kind]}"] = choice
    return labelled


@contextmanager
def _mapper(workers: int, scheduler: str | None) -> Iterator[Callable[..., Iterator[list[Score]]]]:
    """A `map` that keeps the order. loky and Dask send classes from a notebook by value."""
    if scheduler:
        with _cluster(scheduler) as executor:
            yield executor.map
    elif workers == 1:
        yield map
    else:
        pool = loky.ProcessPoolExecutor(workers, env=ONE_THREAD)
        try:
            yield pool.map
        except BrokenExecutor:
            raise ScalingError(DEAD_WORKER) from None
        finally:
            pool.shutdown(kill_workers=True)


@contextmanager
def _cluster(scheduler: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask: install scaling-lab with [dask].") from None
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {scheduler}.") from None
    with client, client.get_executor(pure=False) as executor:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {scheduler} has no workers.") from None
        try:
            yield executor
        except KilledWorker:
            raise ScalingError(DEAD_WORKER) from None
