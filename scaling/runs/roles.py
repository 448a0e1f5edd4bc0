"""What a column's name says: the role that it plays, and the unit that it counts in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from scaling.errors import InputError
from scaling.units import SUFFIXES

_NUMBER_OF = r"(?:(?:n|num|no|nb|number)(?: of)? ?)?"
_PARAMETERS = r"(?:param(?:eter)?s?)(?: count)?"
_KIND = r"(?:total|model|active|activated|trainable|precise|(?:non|no) ?emb\w*)"
_TRAINING = r"(?:(?:total|train|training|trained|num|n|seen|consumed) )*"
_SPLIT = r"(?:val|valid|validation|eval|test|train|training|final)"
_NOT_A_LOSS = r"(?!.*\b(?:std\w*|sd|se|sem|var|err\w*|partial|scale|aux|z|pred\w*|interval|fn)\b)"

# Patterns for a name as lower-case words, best first. A weaker match counts only where there is
# no better one, so `parameters` beats `parameters_no_embed`, and `loss` ties with `smooth loss`.
NAMES: dict[str, tuple[str, ...]] = {
    "parameters": (
        rf"{_NUMBER_OF}{_PARAMETERS}",
        rf"n|model size|{_NUMBER_OF}(?:{_KIND} )*{_NUMBER_OF}{_PARAMETERS}(?: {_KIND})*|n {_KIND}",
        r"size",
    ),
    "tokens": (
        rf"{_NUMBER_OF}{_TRAINING}(?:input )?(?:tokens?|toks)(?: (?:count|seen|trained|total))?",
        rf"d|{_TRAINING}data(?: ?set)? (?:size|tokens)",
        r"data|dataset",
    ),
    "flops": (
        rf"{_TRAINING}(?:flops?|compute|compute flops?|flos)(?: total| count)?",
        r"c|model flops|(?:compute|flops?) budget(?: flops?)?|budget flops?",
        r"budget",
    ),
    "loss": (
        rf"{_NOT_A_LOSS}(?:(?:.* |{_SPLIT})?loss|loss {_SPLIT})",
        rf"{_NOT_A_LOSS}(?:.* )?loss .*",
        rf"l|(?:{_SPLIT} )*(?:losses|cross entropy|ce|xent|nll|bpb|bits per byte)",
    ),
    "d_model": (
        r"d ?model|width|(?:hidden|embed\w*) (?:size|dim)|model dim|n embd",
        r"h|dim|hidden",
    ),
    "num_layers": (rf"{_NUMBER_OF}(?:hidden )?layers?|depth|numl",),
    "num_heads": (rf"{_NUMBER_OF}(?:attention )?heads?|numh",),
    "batch_size": (r"(?:global|total) batch(?: size)?", r"(?:train )?batch ?(?:size)?|bsz?"),
    "learning_rate": (r"(?:peak|max|base) (?:lr|learning rate)", r"lr|learning ?rate"),
    "seq_len": (r"(?:max )?(?:seq|sequence|context|ctx) ?len(?:gth)?|block size|n ctx",),
    "steps": (rf"{_NUMBER_OF}{_TRAINING}(?:steps|iterations|iters)",),
    "seconds": (r"seconds|(?:used )?(?:run ?time|duration|wall ?(?:time|clock)|train\w* time)",),
    "budget": (r"budget|(?:compute|flops?|iso ?flops?) (?:budget|level)|budget flops?",),
    "split": (r"split",),
    "status": (r"(?:run )?(?:status|state)",),
}
TEXT_ROLES = ("split", "status")

_MAGNITUDES = SUFFIXES | {"thousand": 1e3, "million": 1e6, "mn": 1e6, "billion": 1e9, "bn": 1e9}
_MAGNITUDES |= {"trillion": 1e12}
_SI = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15, "e": 1e18, "z": 1e21}
_SI |= {"giga": 1e9, "tera": 1e12, "peta": 1e15, "exa": 1e18, "zetta": 1e21}
_TIMES = {"s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0}
_TIMES |= {"h": 3600.0, "hr": 3600.0, "hour": 3600.0}
_PETAFLOP_DAY = 8.64e19
_BRACKETS = r"[(\[].*?[)\]]"


@dataclass(frozen=True)
class Match:
    """How well a name fits a role (lower is better), and what its numbers are multiplied by."""

    rank: tuple[int, int]
    scale: float = 1.0


class Roles:
    """The roles of column names, given the user's own choices of ROLE=NAME."""

    def __init__(self, chosen: Mapping[str, str] | None = None) -> None:
        self.chosen: dict[str, str] = {}
        for word, name in (chosen or {}).items():
            role = word if word in NAMES else next(iter(_recognise(word)), None)
            if role is None:
                raise InputError(f"{word!r} is not a role; the roles are {', '.join(NAMES)}.")
            self.chosen[role] = str(name).strip()

    def of(self, name: str) -> dict[str, Match]:
        """Each role that a column could play."""
        own = {
            role: Match((0, name != choice), _without_unit(_words(name), role)[1])
            for role, choice in self.chosen.items()
            if choice and _words(choice) in map(_words, (name, name.rpartition(".")[2]))
        }
        # A column named exactly for its role, as `suggest` writes them, yields only to the choice.
        known = {
            role: Match((1, 0), 1.0) if role in self.chosen else match
            for role, match in _recognise(name).items()
            if role not in self.chosen or (name == role and self.chosen[role])
        }
        # Only the compute and its nominal level can share a column.
        return own | known if not own or {*own, *known} == {"flops", "budget"} else own

    def count(self, names: Iterable[str]) -> int:
        """How many of the names mean something, which tells a header from a title."""
        return sum(bool(self.of(name) or _recognise(name)) for name in names)


def is_secret(name: str) -> bool:
    """Whether a field may hold an API key. Such fields are never read, nor named in a message."""
    return bool(re.search(r"api.?key|secret|password|authorization|^key$", name, re.IGNORECASE))


@lru_cache(maxsize=4096)
def _recognise(name: str) -> dict[str, Match]:
    if len(name) > 200 or name.upper().endswith(("__MIN", "__MAX")):  # The band of a W&B chart.
        return {}
    *groups, leaf = re.split(r"[/.:](?![^(\[]*[)\]])| - ", name)
    readings = [name]
    if groups and not any(len(part.strip()) < 2 for part in (*groups, leaf)):  # Not `D/N`.
        readings.append(leaf)
    found: dict[str, Match] = {}
    for role, patterns in NAMES.items():
        # `eval/tokens` is not the training's, and `tokens/params` is a ratio.
        foreign = any(re.match(r"eval|val|test|tokens|flops", g, re.IGNORECASE) for g in groups)
        own = readings[:1] if foreign and role != "loss" else readings
        texts = [_without_unit(_words(reading), role) for reading in own]
        if role in ("parameters", "tokens", "loss"):  # A remark, as in `N (non-embedding, M)`.
            remark = _words(" ".join(re.findall(_BRACKETS, name)))
            if not re.search(r"\b(?:per|log\w*|ln)\b", remark):
                bare, scale = _without_unit(_words(re.sub(_BRACKETS, " ", own[-1])), role)
                texts.append((bare, scale * _without_unit(f"of {remark}", role)[1]))
        fits = (
            Match((tier, reading), scale)
            for tier, pattern in enumerate(patterns)
            for reading, (text, scale) in enumerate(texts)
            if re.fullmatch(pattern, text) and not re.search(r"\b(?:log\d*|ln)\b", text)
        )
        if match := next(fits, None):
            found[role] = match
    return found


def _words(name: str) -> str:
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()
    name = re.sub(r"[x×*]?\s*(?:10\^|1e\+?)(\d\d?)\b", r" 1e\1", name)
    return " ".join(re.findall(r"[^\W_]+", name))


def _without_unit(text: str, role: str) -> tuple[str, float]:
    """`params m` is (`params`, 1e6), and `total gflops` is (`total flops`, 1e9)."""
    if role not in ("parameters", "tokens", "flops", "budget", "seconds"):
        return text, 1.0
    scale = 1.0
    if role in ("flops", "budget"):
        text, days = re.subn(r"\b(?:pf|pflops?|petaflops?)(?: s)? days?\b", "flops", text)
        scale = _PETAFLOP_DAY if days else 1.0
        if prefixed := re.search(rf"\b({'|'.join(_SI)}) ?flop", text):
            text, scale = text.replace(prefixed[0], "flop"), _SI[prefixed[1]]
        text = re.sub(r"\b(c|flops?|budget)( 1e\d+)? (?:in )?flops?$", r"\1\2", text)
    text = re.sub(r"^([mbt]|[mb]illions?)(?: of)? (tokens|param\w*)$", r"\2 \1", text)
    units = _TIMES if role == "seconds" else _MAGNITUDES
    if unit := re.fullmatch(
        rf"(.+?) (?:in )?({'|'.join(units)}|1e\d\d?)s?(?: tokens| params)?", text
    ):
        return unit[1], scale * (units.get(unit[2]) or float(unit[2]))
    return text, scale
