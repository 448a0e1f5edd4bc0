"""The whole batch, from batches that are logged for one device or in tokens."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from scaling.runs.roles import words
from scaling.runs.sheet import Sheet, option
from scaling.runs.table import Array

IN_TOKENS = 2**16
"""No published run has this many sequences in a batch, and most have more tokens."""
MAYBE_IN_TOKENS = 2**13
_SHARDING = r"\b(?:tp|pp|cp|(?:tensor|pipeline|model|context)(?: model)? parallel\w*)(?: size)?$"


@dataclass(frozen=True)
class Batch:
    size: Array | None = None
    """In sequences; in tokens only if the table gives no sequence length."""
    tokens: Array | None = None
    how: str = ""
    """The columns whose product is `tokens`."""
    doubt: str = ""
    """Why tokens must not be derived from it, and what settles that."""


def whole_batch(sheet: Sheet, length: Array | None) -> Batch:
    size, tokens = sheet.pick("batch_size"), sheet.pick("batch_tokens")
    if tokens is not None and (size is None or sheet.tier("batch_size") > 0):
        return _in_tokens(sheet, tokens, sheet.name("batch_tokens"), length)
    if size is not None and np.nanmax(size) >= IN_TOKENS:
        return _in_tokens(sheet, size, sheet.name("batch_size"), length)
    doubt, how = "", sheet.read.get("batch_size", "")
    if size is None or sheet.tier("batch_size") > 0:
        size, how, doubt = _over_devices(sheet, size)
    if size is None:
        return Batch()
    if how != sheet.read.get("batch_size"):
        sheet.drop("batch_size")
        sheet.read["batch_size"] = how
    elif sheet.tier("batch_size") >= 0 and np.nanmedian(size) >= MAYBE_IN_TOKENS and not doubt:
        doubt = (
            f"{how!r} could count sequences or tokens; add {option('batch_size', how)} for "
            f"sequences or {option('batch_tokens', how)}"
        )
    if tokens is not None:
        return Batch(size, tokens, sheet.name("batch_tokens"))
    if length is None:
        return Batch(size, doubt="it has no sequence length; add --column seq_len=NAME")
    return Batch(size, size * length, f"{how} × {sheet.name('seq_len')}", doubt)


def _in_tokens(sheet: Sheet, tokens: Array, name: str, length: Array | None) -> Batch:
    sheet.drop("batch_size")
    sheet.used["batch_tokens"] = [sheet.columns[name]]
    sheet.read["batch_size"] = f"{name} (in tokens)"
    if length is not None:
        sheet.read["batch_size"] += f" / {sheet.name('seq_len')}"
    return Batch(tokens if length is None else tokens / length, tokens, f"{name} (in tokens)")


def _over_devices(sheet: Sheet, plain: Array | None) -> tuple[Array | None, str, str]:
    """The batch, its derivation and any doubt, where no column is evidently the whole batch."""
    micro = sheet.pick("micro_batch")
    if plain is None and micro is None:
        return None, "", ""
    factors = {r: v for r in ("accumulation", "devices") if (v := sheet.pick(r)) is not None}
    per_node = "devices" in factors and sheet.tier("devices") == 2
    if (per_node or "devices" not in factors) and (nodes := sheet.pick("nodes")) is not None:
        factors["nodes"] = nodes
    times = np.prod([np.ones(sheet.length), *factors.values()], axis=0)
    names = " × ".join(map(sheet.name, factors))
    if plain is not None:
        name = sheet.name("batch_size")
        # A whole batch is larger than one device's, and divides among devices and accumulation.
        if not (times > 1).any() or (micro is not None and (plain > micro).any()):
            return plain, name, ""
        if micro is None and not ("accumulation" in factors and (plain % times > 0).any()):
            doubt = (
                f"{name!r} could be the whole batch ({option('batch_size', name)}) or be "
                f"multiplied by {names} ({option('micro_batch', name)})"
            )
            return plain, name, doubt
        micro = plain if micro is None else micro
    else:
        name = sheet.name("micro_batch")
    assert micro is not None
    doubt = ""
    sharded = [
        column.name
        for column in sheet.unused()
        if re.search(_SHARDING, words(column.name)) and (column.numbers > 1).any()
    ]
    if "devices" not in factors and "devices" not in sheet.roles.chosen:
        doubt = (
            f"{name!r} is one device's batch and no column counts the devices; add "
            "--column devices=NAME, or --column devices= if there was one"
        )
    elif "devices" in factors and sheet.tier("devices") > 0 and sharded:
        doubt = f"with {sharded[0]!r}, add --column devices=NAME for the data-parallel devices"
    elif per_node and "nodes" not in factors:
        doubt = f"{sheet.name('devices')!r} needs a column that counts the nodes"
    return micro * times, f"{name} × {names}" if names else name, doubt
