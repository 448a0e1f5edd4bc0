"""Running jobs on this machine's cores or on a Dask cluster, with results in order."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from scaling.errors import InputError, ScalingError

CONNECT_SECONDS = 10
DEAD_WORKER = "A worker died or could not load a strategy; try it on one local worker to see why."
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def running(
    jobs: Sequence[Callable[[], Any]], workers: int | None, scheduler: str | None, *, ours: bool
) -> Iterator[Iterator[Any]]:
    """The jobs' results. loky and Dask send classes from a notebook by value.

    If the jobs run only code of `ours`, workers may be forked, which spares them the imports.
    Other code may have started threads, as JAX does, and a fork would hang on their locks.
    """
    if scheduler:
        with _cluster(scheduler) as executor:
            yield executor.map(_call, jobs)
        return
    if workers == 1 or len(jobs) == 1:
        yield map(_call, jobs)
        return
    import loky  # type: ignore[import-untyped, unused-ignore]

    forks = ours and sys.platform == "linux" and threading.active_count() == 1
    options = {"context": multiprocessing.get_context("fork")} if forks else {"env": ONE_THREAD}
    pool = loky.ProcessPoolExecutor(min(workers or loky.cpu_count(), len(jobs)), **options)
    try:
        yield pool.map(_call, jobs)
    except BrokenExecutor:
        raise ScalingError(DEAD_WORKER) from None
    finally:
        pool.shutdown(kill_workers=True)


def _call(job: Callable[[], Any]) -> Any:
    # More threads would contend for cores and reorder sums. Prints must not reach the results.
    with _libraries(len(sys.modules)).limit(limits=1), redirect_stdout(sys.stderr):
        return job()


@cache
def _libraries(modules: int) -> Any:
    """Finding them takes milliseconds, so look again only when something has been imported."""
    return ThreadpoolController()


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
