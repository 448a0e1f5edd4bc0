"""Posting a study's answer to the queue API. Nothing else posts it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.services.open import is_url
from scaling.services.queue_config import final_submission
from scaling.services.queue_service import QueueService
from scaling.services.remote import open_url
from scaling.services.space import EVALUATIONS
from scaling.strategies.base import Strategy
from scaling.study.advice import predict
from scaling.study.ledger import read_study
from scaling.study.result import Result


def submit(
    study: Path | str,
    *,
    strategy: str | Strategy | None = None,
    confirm: Callable[[Result, dict[str, Any], dict[str, Any] | None], None] = lambda *_: None,
) -> dict[str, Any]:
    """Post the answer, and return the server's record of it.

    `confirm` sees the result, what will be posted and what that replaces, and may raise to stop.
    """
    record = read_study(study)
    terms = record.terms
    service = open_url(terms.name) if is_url(terms.name) and terms.space.unit == "seconds" else None
    if not isinstance(service, QueueService):
        raise InputError(
            f"Only a queue API at a URL takes a final answer, and this study used {terms.name}."
        )
    if service.terms.identity != terms.identity:
        raise InputError("This study was bought with another key, so nothing was posted.")
    result = predict(study, strategy=strategy or record.settings.strategy)
    load = service.largest_load() or float(result.state.table.tokens.max()) / EVALUATIONS
    answer = final_submission(result.recommendation.config, result.recommendation.loss, load)
    earlier = service.api.final()
    confirm(result, answer.model_dump(), earlier.model_dump(mode="json") if earlier else None)
    return service.api.post_final(answer).model_dump(mode="json")
