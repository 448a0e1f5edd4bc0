"""Which column is the loss, and on what scale."""

from __future__ import annotations

import re

import numpy as np

from scaling.runs.roles import METRICS, PERPLEXITY, SPLITS, Match, words
from scaling.runs.sheet import Column, Sheet, option
from scaling.runs.table import Array

VALIDATION, TEST, NAMED_VALIDATION, UNSTATED, TRAINING, TASK = range(6)
"""What a loss was measured on, best first."""
_FILLERS = rf"{SPLITS}|loss(?:es)?|{METRICS}|{PERPLEXITY}|final|last|summary|metrics?|response"
_FILLERS += r"|results?|mean|avg|nats|lm|per token|epoch|log|on|set"
_CORPORA = r"\b(?:c4|pile|wiki\w*|paloma|owt|openwebtext|fineweb|dolma|ptb)\b"


def standing(name: str) -> tuple[int, int]:
    """How good a loss a name is: by the data that it was measured on, then by its kind."""
    text = re.sub(rf"\b({SPLITS}|final)(?=loss|ppl|bpb)", r"\1 ", words(name))
    text = re.sub(r" \d$", "", text)  # A repeated header is numbered.
    kinds = rf"\bloss(?:es)?(?: (?:{SPLITS}|final|nats))*$", r"\bloss", rf"\b(?:{METRICS})\b|^l$"
    kind = next((n for n, pattern in enumerate(kinds) if re.search(pattern, text)), len(kinds))
    qualified = text != "l" and bool(re.sub(rf"\b(?:{_FILLERS})\b", "", text).strip())
    splits = set(re.findall(rf"\b(?:{SPLITS})\b", text))
    if splits - {"train", "training"} and not re.search(r"\b(?:eval\w* )train", text):
        return NAMED_VALIDATION if qualified else TEST if "test" in splits else VALIDATION, kind
    if splits:
        return TRAINING, kind
    return TASK if qualified and kind and not re.search(_CORPORA, text) else UNSTATED, kind


def choose_loss(sheet: Sheet, *, needed: bool) -> Array | None:
    """The loss: validation before training, and the logarithm of a perplexity."""
    _count_layers(sheet)
    named, columns = sheet.named("loss"), sheet.candidates("loss")
    if named and named[0].matches["loss"].chosen:
        best = named[0].matches["loss"].rank
        rivals = [c for c in columns if c.matches["loss"].rank == best] or named[:1]
    elif columns:
        rivals = _best(columns)
        # A loss that is still blank must not be replaced by some weakly named column.
        if (blank := sheet.columns.get("loss")) in named and standing(rivals[0].name)[1]:
            rivals = rivals if blank.has_numbers or blank.is_label else [blank]
    elif named:
        rivals = _best(named)[:1]
    else:
        return None
    loss = sheet.use("loss", rivals, needed=needed)
    text = words(rivals[0].name)
    if loss is not None and re.search(PERPLEXITY, text) and not re.search(r"\b(log|ln)", text):
        sheet.read["loss"] = f"log of {rivals[0].name}"
        with np.errstate(all="ignore"):
            return np.log(np.maximum(loss, 1))
    return loss


def _best(columns: list[Column]) -> list[Column]:
    ranks = {column: standing(column.name) for column in columns}
    best = min(ranks.values())
    rivals = [column for column in columns if ranks[column] == best]
    if best[0] == UNSTATED and not any(
        re.search(rf"^(?:(?:{_FILLERS}|l) ?)+$|{_CORPORA}", words(c.name)) for c in rivals
    ):  # `kl_loss` is not evidently better than `train_loss`.
        rivals += [column for column in columns if ranks[column] == (TRAINING, 0)]
    elif best[0] == TRAINING:  # Nor is `train_loss` evidently better than `lambada_ppl`.
        rivals += [column for column in columns if ranks[column] > (TASK, 1)]
    return rivals


def _count_layers(sheet: Sheet) -> None:
    """An `L` of whole numbers is the depth."""
    columns = sheet.candidates("loss")
    for column in columns:
        lettered = column.matches["loss"].rank[0] == 1
        if (
            lettered
            and (len(columns) > 1 or sheet.length > 2)
            and not (column.numbers % 1 > 0).any()
        ):
            column.matches = {"num_layers": Match((1, 0))}


def note_other_losses(sheet: Sheet, blank: np.ndarray) -> None:
    """Say so if runs are left out for a blank where another column has a loss."""
    for column in sheet.candidates("loss"):
        if count := int((blank & ~np.isnan(column.numbers)).sum()):
            sheet.warnings.append(
                f"{count:,} rows have {column.name!r} but no {sheet.name('loss')!r}, so they count "
                f"as unfinished; {option('loss', column.name)} takes the other."
            )
            return
