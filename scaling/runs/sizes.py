"""Parameters, tokens and FLOPs: as given, or derived where the table leaves no doubt."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np

from scaling.errors import InputError
from scaling.runs.batches import Batch
from scaling.runs.checks import OFF_6ND
from scaling.runs.roles import has_magnitude, words
from scaling.runs.sheet import Column, Sheet, option
from scaling.runs.table import SIZES, Array, is_label
from scaling.units import parse_number, tokens_for, training_flops, transformer_parameters

UNIT_SLIP = 300.0
"""Attention and sparsity move C from 6ND by less than this factor; a missing unit, by more."""
_SIZE_IN_NAME = re.compile(r"(?i)(?<![\d.])\d+(?:[.p]\d+)?[kmb](?![a-z])")
_OTHER_COUNTS = (
    r"\b(?:chars?|characters|bytes|words|examples|samples|sequences|documents|docs|images|pairs|"
    r"rows|frames|episodes|seed|id|log\d*|time\w*|date|created|theta|memory|mem|per|throughput)\b"
)


def sizes_from_names(sheet: Sheet) -> None:
    """With `--column parameters=NAME` on labels such as `gpt-125M`, read the size in each."""
    for column in sheet.named("parameters"):
        if column.matches["parameters"].chosen and (sizes := _in_names(column)) is not None:
            column.numbers, column.has_numbers = sizes, True


def _in_names(column: Column) -> Array | None:
    if not column.is_label or column.has_numbers:
        return None
    sizes = {}
    for label in dict.fromkeys(labels := column.values().tolist()):
        if len(found := _SIZE_IN_NAME.findall(label)) != 1:
            return None
        sizes[label] = parse_number(found[0].lower().replace("p", "."))
    return np.array([sizes[label] for label in labels], dtype=float)


def read_sizes(
    sheet: Sheet, settings: Mapping[str, Array], batch: Batch, *, logged: bool
) -> tuple[dict[str, Array], str]:
    """The sizes that can be known, and any doubt that kept the tokens from being derived."""
    d = sheet.pick("tokens", needed=True)
    d, unique = _with_epochs(sheet, d, logged)
    stepped, how, doubt = _from_steps(sheet, batch, logged)
    if d is None and stepped is None and (d := sheet.pick("dataset_size", needed=True)) is not None:
        sheet.used["tokens"], sheet.read["tokens"] = (
            sheet.used["dataset_size"],
            sheet.name("dataset_size"),
        )
        sheet.drop("dataset_size")
    c = sheet.pick("flops", needed=d is None or not sheet.candidates("parameters"))
    n = _parameters(sheet, stepped if d is None else d, c)
    if n is not None and d is not None and c is not None:
        if words(sheet.name("flops")) == "budget" and sheet.tier("flops") > 0:
            c = None  # A bare `budget` is only the nominal level, and the real compute is known.
            sheet.drop("flops")
        else:
            n, d = _borne_out(sheet, n, d, c)
            _check_slip(sheet, c / training_flops(n, d))

    def fill(role: str, values: Array | None, derived: Array, how: str) -> Array | None:
        if values is not None:
            return np.where(np.isnan(values), derived, values)
        if np.isnan(derived).all():
            return None
        sheet.read[role] = how
        return derived

    if _lacks(n) and c is not None and d is not None:
        n = fill("parameters", n, tokens_for(c, d), "flops / (6 × tokens)")
    if _lacks(n) and {"d_model", "num_layers"} <= settings.keys():
        shaped = transformer_parameters(settings["d_model"], settings["num_layers"])
        n = fill(
            "parameters", n, shaped, f"12 × {sheet.name('num_layers')} × {sheet.name('d_model')}²"
        )
    if _lacks(d) and c is not None and n is not None:
        d = fill("tokens", d, tokens_for(c, n), "flops / (6 × parameters)")
    if _lacks(d) and stepped is not None:
        d = fill("tokens", d, stepped, how)
    if _lacks(d) and n is not None and (ratio := sheet.pick("tokens_per_parameter")) is not None:
        d = fill("tokens", d, ratio * n, f"{sheet.name('tokens_per_parameter')} × parameters")
    if _lacks(n) and c is not None and d is not None:
        n = fill("parameters", n, tokens_for(c, d), "flops / (6 × tokens)")
    if _lacks(c) and n is not None and d is not None:
        c = fill("flops", c, training_flops(n, d), "6 × parameters × tokens")
    if sheet.read.get("tokens") != how:
        sheet.drop("steps", "step")
    found = {"parameters": n, "tokens": d, "flops": c, "unique_tokens": unique}
    known = {role: values for role, values in found.items() if values is not None}
    for role in SIZES[:2]:
        if role in known and role not in sheet.used and role not in sheet.roles.chosen:
            _note_passed_over(sheet, role, known[role])
    return known, doubt


def _lacks(values: Array | None) -> bool:
    return values is None or bool(np.isnan(values).any())


def _parameters(sheet: Sheet, d: Array | None, c: Array | None) -> Array | None:
    """The count that the FLOPs bear out; without FLOPs, the active one; else the best named."""
    columns = sheet.candidates("parameters")
    if len(columns) < 2 or columns[0].matches["parameters"].chosen:
        return sheet.pick("parameters", needed=True)
    first = columns[0]
    active = [column for column in columns if re.search(r"\bact", words(column.name))]
    better, reason = None, "only those cost compute"
    if d is not None and c is not None:
        off = {each: abs(_typical(np.log(tokens_for(c, d) / each.numbers))) for each in columns}
        nearest = min(columns, key=lambda column: off[column])
        tied = columns[1].matches["parameters"].rank == first.matches["parameters"].rank
        margin = 0.02 if tied or nearest in active else np.log(2)
        if max(off.values()) - off[nearest] > margin and (
            tied or off[first] - off[nearest] > margin
        ):
            better, reason = nearest if off[nearest] < np.log(2) else None, "the FLOPs match it"
    elif len(active) == 1 and any((active[0].numbers < each.numbers).any() for each in columns):
        better = active[0]
    if better is None:
        return sheet.pick("parameters", needed=True)
    other = next(column for column in columns if column is not better)
    sheet.warnings.append(
        f"The parameters are {better.name!r}, not {other.name!r}, as {reason}; "
        f"{option('parameters', other.name)} takes the other."
    )
    return sheet.use("parameters", [better])


def _borne_out(sheet: Sheet, n: Array, d: Array, c: Array) -> tuple[Array, Array]:
    """Where the FLOPs are far from 6ND and one more column makes them fit, use that column."""
    ratio = c / training_flops(n, d)
    if _typical(np.abs(np.log(ratio))) < np.log(OFF_6ND):
        return n, d
    sizes = {"parameters": n, "tokens": d}
    for column in sheet.unused():
        for role, values in sizes.items():
            repeats = role == "tokens" and "epochs" in column.matches
            if role not in sheet.used or sheet.tier(role) < 0 or (column.matches and not repeats):
                continue
            found = column.numbers * values if repeats else column.numbers
            if (np.abs(found / (values * ratio) - 1) < 0.1).mean() > 0.9:
                old = sheet.name(role)
                sheet.use("epochs" if repeats else role, [column])
                sheet.read[role] = f"{old} × {column.name}" if repeats else column.name
                sheet.warnings.append(
                    f"The {role} are {sheet.read[role]!r}, not {old!r}, as the FLOPs match it; "
                    f"{option(role, old)} takes the other."
                )
                return (found, d) if role == "parameters" else (n, found)
    return n, d


def _with_epochs(
    sheet: Sheet, tokens: Array | None, logged: bool
) -> tuple[Array | None, Array | None]:
    """The tokens trained on, and the unique tokens."""
    unique, epochs = sheet.pick("unique_tokens"), sheet.pick("epochs")
    if epochs is None:
        return tokens, unique
    if unique is None and (unique := sheet.pick("dataset_size")) is not None:
        sheet.used["unique_tokens"] = sheet.used["dataset_size"]
        sheet.read["unique_tokens"] = sheet.name("dataset_size")
        sheet.drop("dataset_size")
    if tokens is None and unique is not None:
        sheet.read["tokens"] = f"{sheet.name('unique_tokens')} × {sheet.name('epochs')}"
        return unique * epochs, unique
    if tokens is not None and unique is None and (epochs > 1).any():
        name = sheet.name("tokens")
        total = sheet.tier("tokens") < 0 or re.search(r"seen|total|consumed|process|trained", name)
        if not (total or logged or sheet.candidates("flops")):
            sheet.warnings.append(
                f"{name!r} was taken to count all of the {sheet.name('epochs')!r}; if it counts "
                f"one, add {option('dataset_size', name)}."
            )
    sheet.drop("epochs")
    return tokens, unique


def _from_steps(sheet: Sheet, batch: Batch, logged: bool) -> tuple[Array | None, str, str]:
    """Steps × batch, with its derivation; or why it is in doubt."""
    for role in (
        ("step", "steps") if logged and "steps" not in sheet.roles.chosen else ("steps", "step")
    ):
        if (steps := sheet.pick(role)) is None:
            continue
        name, doubt = sheet.name(role), batch.doubt
        if role == "step" and sheet.tier(role) == 2:
            gaps = np.diff(np.unique(steps))
            if not logged or not len(gaps) or np.nanmedian(gaps) <= 1:
                doubt = (
                    f"{name!r} may count calls to the logger; add {option('steps', name)} if not"
                )
        if doubt or batch.tokens is None:
            return None, "", doubt
        return steps * batch.tokens, f"{name} × {batch.how}", ""
    return None, "", ""


def _check_slip(sheet: Sheet, ratios: Array) -> None:
    if not 1 / UNIT_SLIP < (ratio := float(np.exp(_typical(np.log(ratios))))) < UNIT_SLIP:
        n, d, c = (sheet.read[role] for role in SIZES)
        raise InputError(
            f"{c!r} is {ratio:.2g} times 6 × {n!r} × {d!r}, so put the missing unit in the header, "
            "as in 'params (M)', or ignore the compute with --column flops=."
        )


def _note_passed_over(sheet: Sheet, role: str, derived: Array) -> None:
    """Name a column that runs alongside a size that was derived."""
    logs = np.log(derived)
    spread = _typical(np.abs(logs - _typical(logs)))
    for column in sheet.unused():
        if column.has_numbers and not column.matches and not column.is_label:
            gaps = np.log(column.numbers) - logs
            level, scatter = _typical(gaps), _typical(np.abs(gaps - _typical(gaps)))
            near = min(abs(level + np.log(unit)) for unit in (1, 1e6, 1e9)) < np.log(4)
            if near and scatter < spread / 4 and abs(level) + scatter > 0.01:
                sheet.warnings.append(
                    f"{column.name!r} looks like the {role} but was passed over for "
                    f"{sheet.read[role]}; {option(role, column.name)} takes it."
                )
                return


def _typical(values: Array) -> float:
    values = values[np.isfinite(values)]
    return float(np.median(values)) if len(values) else 0.0


def require_sizes(
    sheet: Sheet, known: Collection[str], doubt: str, *, always: bool, inputs: Collection[str]
) -> None:
    """Refuse a table with under two sizes: always, or where it evidently means to have them."""
    have = [role for role in SIZES if role in known]
    if len(have) > 1:
        return
    missing = next(role for role in SIZES if role not in have)
    suspects = [c.name for c in sheet.unused() if c.name not in inputs and _could_be_size(c)]
    others = [
        column
        for column in sheet.unused()
        if column.has_numbers and not column.matches.keys() & {"loss", "run", "step"}
    ]
    if not always:
        waived = inputs or "" in (sheet.roles.chosen.get(role) for role in SIZES)
        if (have or others) and (waived or not (suspects or doubt)):
            return
    for role in SIZES:
        named = [column for column in sheet.named(role) if column.matches[role].rank[0] < 1]
        sheet.check_readable(named, np.ones(sheet.length, dtype=bool))
    if doubt and "tokens" not in have:
        raise InputError(f"its tokens cannot be counted from its steps: {doubt}.")
    hint = f"add {option(missing, suspects[0] if len(suspects) == 1 else 'NAME')}"
    if missing == "parameters" and not suspects:
        hint = "give it a `parameters` column or add --column parameters=NAME"
        for column in sheet.unused():
            if is_label(column.values()) and _in_names(column) is not None:
                hint = f"add {option(missing, column.name)} to read the size in those names"
    raise InputError(
        "it needs numbers for two of parameters, tokens and FLOPs, and has "
        f"{f'only {have[0]}' if have else 'none'}, so {hint}; {sheet.listing()}."
    )


def _could_be_size(column: Column) -> bool:
    text = words(column.name)
    if column.matches.keys() - {"run"} or not column.has_numbers or re.search(_OTHER_COUNTS, text):
        return False
    if re.search(r"param|tok|flop", text) or has_magnitude(column.name):
        return True
    low, high = np.nanmin(column.numbers), np.nanmax(column.numbers)
    return bool(low >= 1e5 and high > 2 * low)
