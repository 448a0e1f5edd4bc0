"""The main job as Python calls: open a study by name, run it, or ask an existing one again."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from scaling.errors import InputError
from scaling.services.base import Oracle, Service, Terms
from scaling.services.open import (
    DEFAULT_SERVICE,
    is_trainer,
    is_url,
    is_world,
    open_service,
    open_world,
)
from scaling.strategies.base import Strategy
from scaling.strategies.registry import DEFAULT_STRATEGY, STRATEGIES, load_strategy, strategy_name
from scaling.study.ledger import FILE_NAME, find_study
from scaling.study.loop import Study
from scaling.units import format_cost, format_flops

if TYPE_CHECKING:
    from scaling.study.result import Result

STUDIES = Path("studies")


@contextmanager
def open_study(
    service: str | Service | None = None,
    folder: Path | str | None = None,
    *,
    budget: float | None = None,
    target: float | None = None,
    seed: int | None = None,
    variant: str | None = None,
    dry_run: bool = False,
    same_trainer: bool = False,
) -> Iterator[Study]:
    """A study on disk. What is not given comes from the folder's ledger, then from the defaults.

    With no folder, one under `studies/` is named after the service. A dry run works on a copy.
    """
    if stored := (find_study(folder) if folder else None):
        service = service or stored.terms.name
        seed = stored.settings.seed if seed is None else seed
    service = service or DEFAULT_SERVICE
    if isinstance(service, str):
        if is_trainer(service):
            folder = folder or STUDIES / Path(service).stem
        service = open_service(service, seed=seed or 0, folder=folder)
    elif is_world(service):
        service = open_world(service, seed)
    if stored:
        stored.require_service(service.terms, folder)
    _check_target(service.terms, budget, target)
    folder = Path(folder or _default_folder(service, seed, variant, budget, target))
    with TemporaryDirectory() as scratch:
        if dry_run and (folder / FILE_NAME).is_file():
            shutil.copy(folder / FILE_NAME, scratch)
        place = scratch if dry_run else folder
        with Study(
            service, place, budget=budget, target=target, seed=seed, same_trainer=same_trainer
        ) as study:
            yield study


def choose_strategy(study: Study, choice: str | Strategy | None) -> Strategy:
    """The one asked for, else the study's own, else the default."""
    return load_strategy(choice or study.settings.strategy or DEFAULT_STRATEGY)


def finish(study: Study, strategy: Strategy) -> Result:
    """Run a strategy to its end."""
    from scaling.study.result import Result  # It brings the model, which a query does not need.

    with threadpool_limits(1):  # The matrices are small, and threads only slow them.
        answer = study.run(strategy)
    record, service = study.record(), study.service
    target = record.settings.target
    truth = service.truth(answer.config, target) if isinstance(service, Oracle) else None
    name = strategy_name(strategy)
    return Result(
        answer, record.state(), name, study.folder, record.terms, record.rounds, truth=truth
    )


def run(
    service: str | Service | None = None,
    strategy: str | Strategy | None = None,
    *,
    budget: float | None = None,
    target: float | None = None,
    study: Path | str | None = None,
    seed: int | None = None,
    same_trainer: bool = False,
) -> Result:
    """Sweep, fit and recommend, as `scaling run --yes` does. Called again, it resumes.

    The service may also be a simulated world, or anything else that `simulator.load_world` takes.
    Your own strategy on the in-process simulator starts afresh each time, unless given a `study`.
    """
    variant = strategy_name(load_strategy(strategy)) if strategy else None
    if strategy and variant not in STRATEGIES and study is None:
        name = service or DEFAULT_SERVICE
        simulator = open_world(name, seed) if is_world(name) else None
        if isinstance(name, str) and name.partition(":")[0] == DEFAULT_SERVICE:
            simulator = open_service(name, seed=seed or 0)
        if simulator:
            with Study(simulator, budget=budget, target=target, seed=seed) as fresh:
                return finish(fresh, load_strategy(strategy))
    with open_study(
        service,
        study,
        budget=budget,
        target=target,
        seed=seed,
        variant=variant,
        same_trainer=same_trainer,
    ) as opened:
        return finish(opened, choose_strategy(opened, strategy))


def _check_target(terms: Terms, budget: float | None, target: float | None) -> None:
    """A sweep for a run far cheaper than itself is a slip, and would use up the budget."""
    if target and target < (budget or terms.budget) / 100:
        asked, spend = (format_cost(a, terms.space.unit) for a in (target, budget or terms.budget))
        raise InputError(
            f"The target of {asked} is under a hundredth of the budget of {spend}, so nothing was "
            "spent. Check its unit, or lower --budget."
        )


def _default_folder(
    service: Service, seed: int | None, variant: str | None, *amounts: float | None
) -> Path:
    """A key has one budget, and so one study. Each simulated job has its own."""
    terms = service.terms
    parts = [terms.name.split("//")[-1][-40:]]
    if terms.simulated and not is_url(terms.name):
        parts += [f"seed{seed or 0}", variant if variant != DEFAULT_STRATEGY and variant else ""]
        usual = terms.budget, terms.target
        parts += [format_flops(a) for a, b in zip(amounts, usual, strict=True) if a and a != b]
    parts.append(terms.identity[:6])
    return STUDIES / re.sub(r"[^\w.]+", "-", "-".join(parts)).strip("-.")
