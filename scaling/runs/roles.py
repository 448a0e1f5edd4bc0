"""What a column's name says: the role that it plays, and the unit that it counts in."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from scaling.errors import InputError
from scaling.units import MAGNITUDES

_NUMBER_OF = r"(?:(?:n|num|no|nb|number)(?: of)? ?)?"
_PARAMETERS = r"(?:param(?:eter)?s?|weights)(?: count| num| size)?"
_KIND = r"(?:total|model|act|active|activated|trainable|precise|(?:non|no) ?(?:emb|vocab)\w*)"
_PARTS = r"emb\w*|wte|head|per|experts?|router|vocab|norm|attn|mlp|frozen|hyper|optim\w*|teacher"
_TRAINING = r"(?:(?:total|train|training|trained|num|n|seen|consumed|processed|cumulative) ?)*"
_TOKENS = r"(?:tokens?|toks?)"
_DATA = r"(?:data(?: ?set)?|corpus|train(?:ing)? set)"
_RATE = r"(?:lr|learning ?rate)"
_PEAK = r"(?:peak|max|maximum|base|init|initial)"
_BATCH = r"(?:train(?:ing)? )?(?:batch ?(?:size|sz)?|bsz?)"
_WHOLE = r"(?:global|total|effective|eff)"
_DEVICE = r"(?:device|gpu|tpu|rank|replica|chip|core|worker|process(?:e)?|proc)"
_STEP = r"(?:step|iter|iteration|update)"
SPLITS = r"val|valid|validation|eval|evaluation|dev|held ?out|hold ?out|test|train|training"
PERPLEXITY = r"ppl|pplx|perplexity"
METRICS = r"cross ?entropy|ce|xent|nll|bp[bc]|bits per \w+"
_NOT_A_LOSS = (
    r"(?!.*\b(?:std\w*|sd|se|sem|var|err\w*|partial|scale|aux\w*|z|pred\w*|interval|fn|func\w*|"
    r"weight|coef\w*|init\w*|delta|diff|gap|ratio|spikes?|balanc\w*|router|rank|tokens)\b)"
)

# Patterns for a name as lower-case words, best first. A weaker match counts only where there is
# no better one, so `parameters` beats `parameters_no_embed`. metric.py ranks the losses.
NAMES: dict[str, tuple[str, ...]] = {
    "parameters": (
        rf"{_NUMBER_OF}param(?:eter)?s?(?: count)?",
        rf"n|model size|{_NUMBER_OF}(?:{_KIND} )*{_NUMBER_OF}{_PARAMETERS}(?: {_KIND})*|n {_KIND}",
        rf"size|(?!.*\b(?:{_PARTS})\b)(?:\w+ ){{1,3}}param(?:eter)?s(?: count)?|"
        rf"{_KIND} size|active {_PARAMETERS} per token",
    ),
    "tokens": (
        rf"{_NUMBER_OF}{_TRAINING}(?:input )?{_TOKENS}"
        r"(?: (?:count|seen|trained(?: on)?|total|processed|consumed|train|so far))?",
        rf"d|{_TOKENS} budget",
    ),
    "flops": (
        rf"{_TRAINING}(?:flops?|compute|compute flops?|flos)(?: total| count)?",
        r"c|model flops|(?:compute|flops?) budget(?: flops?)?|(?:budget|target) flops?",
        r"budget",
    ),
    "loss": (
        rf"{_NOT_A_LOSS}(?:.* |{SPLITS}|final)?(?:loss(?:es)?|{METRICS}|{PERPLEXITY})(?: .*)?",
        r"l",
    ),
    "d_model": (
        r"d ?model|width|(?:hidden|embed\w*) (?:size|dim)|model dim|n embd",
        r"h|dim|hidden",
    ),
    "num_layers": (rf"{_NUMBER_OF}(?:hidden )?layers?|depth|numl",),
    "num_heads": (rf"{_NUMBER_OF}(?:attention )?heads?|numh",),
    "batch_size": (
        rf"{_WHOLE} {_BATCH}|{_BATCH} {_WHOLE}|gbs|(?:{_WHOLE} )?{_BATCH} (?:in )?seq\w*|"
        r"(?:sequences|seqs|samples|examples) per (?:step|batch|update)",
        _BATCH,
    ),
    "learning_rate": (rf"{_PEAK} {_RATE}|{_RATE} {_PEAK}", _RATE),
    "seq_len": (
        r"(?:max )?(?:seq|sequence|context|ctx) ?(?:len(?:gth)?|size|window)|block size|n ctx",
        r"seq|ctx|context|max len(?:gth)?|tokens per (?:seq\w*|sample|example)",
    ),
    "seconds": (r"seconds|(?:used )?(?:run ?time|duration|wall ?(?:time|clock)|train\w* time)",),
    "budget": (r"budget|(?:compute|flops?|iso ?flops?) (?:budget|level)|budget flops?",),
    # What the tokens and the batch can be derived from.
    "steps": (rf"(?:max )?{_NUMBER_OF}{_TRAINING}(?:optim\w* )?{_STEP}s",),
    "step": (rf"(?:global|train\w*|optim\w*|checkpoint|ckpt) {_STEP}", rf"{_STEP}(?: num)?|it"),
    "batch_tokens": (
        rf"(?:{_WHOLE} )?(?:{_BATCH} (?:in )?{_TOKENS}|"
        rf"{_TOKENS} (?:per )?(?:{_STEP}|{_BATCH}))",
    ),
    "micro_batch": (
        rf"(?:train )?(?:(?:per )?{_DEVICE} |micro ?|local )+{_BATCH}(?: per {_DEVICE})?|"
        rf"{_BATCH} per {_DEVICE}|mbs",
    ),
    "accumulation": (
        rf"{_NUMBER_OF}(?:grad\w* acc\w*|accum\w*(?: grad)?|acc(?= step))(?: steps?| batches)?|"
        rf"gas|ga steps|update freq|{_NUMBER_OF}micro ?(?:batches|steps)",
    ),
    "devices": (
        r"(?:dp|data parallel\w*)(?: world)?(?: size| degree)?",
        rf"(?:ddp )?world ?size|{_NUMBER_OF}{_DEVICE}s|(?:n|num) ?{_DEVICE}|{_DEVICE} count",
        rf"{_NUMBER_OF}{_DEVICE}s? per node",
    ),
    "nodes": (rf"{_NUMBER_OF}nodes",),
    "epochs": (
        rf"(?:max )?{_NUMBER_OF}{_TRAINING}(?:epochs|passes)",
        rf"epoch|{_NUMBER_OF}(?:data )?(?:repeats|repetitions)",
    ),
    "dataset_size": (
        rf"{_NUMBER_OF}{_TRAINING}{_DATA} (?:size|(?:size )?(?:in )?{_TOKENS})|"
        rf"{_TOKENS} (?:per epoch|in {_DATA})",
        r"data|dataset",
    ),
    "tokens_per_parameter": (rf"{_TOKENS} (?:per |to )?param\w*(?: ratio)?|tpp|d n(?: ratio)?",),
    # Kept in `extra` under these names.
    "unique_tokens": (
        rf"{_NUMBER_OF}(?:unique|uniq|distinct) (?:train\w* )?(?:{_TOKENS}|data(?: size)?)|"
        rf"(?:{_TOKENS}|d) unique|u d",
    ),
    "experts": (
        rf"{_NUMBER_OF}(?:moe )?{_NUMBER_OF}(?:total |local |routed )?experts|expert count",
    ),
    "vocab_size": (rf"{_NUMBER_OF}vocab(?:ulary)?(?: size)?",),
    # Labels.
    "run": (
        r"(?:wandb )?(?:run|job|trial)(?: ?(?:id|name|path|dir|hash))?",
        r"name|id|(?:display|model|exp|experiment) ?(?:name|id)?",
    ),
    "split": (r"split|(?:is )?(?:held|hold) ?out",),
    "status": (
        r"(?:(?:run|job|slurm|exit|final|trial|train\w*) ?)?(?:status|state|outcome)",
        r"(?:is |has )?(?:finished|completed?|done|success|succeeded|diverged|failed|crashed)|"
        r"(?:exit|return) ?code",
    ),
}
TEXT_ROLES = ("run", "split", "status")
_WITH_UNITS = (
    "parameters",
    "tokens",
    "flops",
    "budget",
    "seconds",
    "dataset_size",
    "unique_tokens",
    "batch_tokens",
)

_SI = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15, "e": 1e18, "z": 1e21}
_SI |= {"giga": 1e9, "tera": 1e12, "peta": 1e15, "exa": 1e18, "zetta": 1e21}
_TIMES = {"s": 1.0, "sec": 1.0, "second": 1.0, "min": 60.0, "minute": 60.0}
_TIMES |= {"h": 3600.0, "hr": 3600.0, "hour": 3600.0}
_PETAFLOP_DAY = 8.64e19
_LOGARITHM = rf"\b(?:log\d*|ln)\b(?!.*(?:{PERPLEXITY}))"
_BRACKETS = r"[(\[].*?[)\]]"


@dataclass(frozen=True)
class Match:
    """How well a name fits a role (lower is better), and what its numbers are multiplied by."""

    rank: tuple[int, int]
    scale: float = 1.0

    @property
    def chosen(self) -> bool:
        return self.rank[0] < 0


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
        own = {}
        for role, choice in self.chosen.items():
            spellings = words(name), words(name.rpartition(".")[2])
            bare, scale = _without_unit(words(choice), role)
            if choice and words(choice) in spellings:
                known = _recognise(name).get(role)
                own[role] = Match((-1, name != choice), known.scale if known else scale)
            elif choice.endswith(")") and bare in spellings:  # The choice adds a unit.
                own[role] = Match((-1, 2), scale)
        # A column named exactly for its role, as `suggest` writes them, yields only to the choice.
        found = {
            role: match
            for role, match in _recognise(name).items()
            if role not in self.chosen or (name == role and self.chosen[role])
        }
        # Only the compute and its nominal level can share a column.
        return found | own if not own or {*own, *found} == {"flops", "budget"} else own

    def count(self, names: Iterable[str]) -> int:
        """How many of the names mean something, which tells a header from a title."""
        return sum(bool(self.of(name) or _recognise(name)) for name in names)


def has_magnitude(name: str) -> bool:
    """Whether a name ends in a unit such as `(M)` or `billions`."""
    return _without_unit(words(name), "tokens")[1] != 1


def is_secret(name: str) -> bool:
    """Whether a field may hold an API key. Such fields are never read, nor named in a message."""
    return bool(re.search(r"api.?key|secret|password|authorization|^key$", name, re.IGNORECASE))


@lru_cache(maxsize=4096)
def _recognise(name: str) -> dict[str, Match]:
    if len(name) > 200 or name.upper().endswith(("__MIN", "__MAX")):  # The band of a W&B chart.
        return {}
    if name == "_step":  # W&B's own counter, which need not count the optimiser's steps.
        return {"step": Match((2, 0))}
    *groups, leaf = re.split(r"[/.:](?![^(\[]*[)\]])| - ", name)
    readings = [name]
    if groups and not any(len(part.strip()) < 2 for part in (*groups, leaf)):  # Not `D/N`.
        readings.append(leaf)
    found: dict[str, Match] = {}
    for role, patterns in NAMES.items():
        # `eval/tokens` is not the training's, and `tokens/params` is a ratio.
        foreign = any(re.match(r"eval|val|test|tokens|flops", g, re.IGNORECASE) for g in groups)
        own = readings[:1] if foreign or role == "loss" else readings
        texts = [_without_unit(words(reading), role) for reading in own]
        if role in (
            "parameters",
            "tokens",
            "loss",
            "dataset_size",
            "unique_tokens",
        ):  # A remark, as in `N (non-embedding, M)`.
            remark = words(" ".join(re.findall(_BRACKETS, name)))
            if not re.search(r"\b(?:per|log\w*|ln)\b", remark):
                bare, scale = _without_unit(words(re.sub(_BRACKETS, " ", own[-1])), role)
                texts.append((bare, scale * _without_unit(f"of {remark}", role)[1]))
        fits = (
            Match((tier, reading), scale)
            for tier, pattern in enumerate(patterns)
            for reading, (text, scale) in enumerate(texts)
            if re.fullmatch(pattern, text) and not re.search(_LOGARITHM, text)
        )
        if match := next(fits, None):
            found[role] = match
    return found


def words(name: str) -> str:
    """A name as lower-case words: `evalLoss` and `eval/loss` are both `eval loss`."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z][A-Za-z])", " ", name).lower()
    name = re.sub(r"[x×*]?\s*(?:10\^|1e\+?)(\d\d?)\b", r" 1e\1", name)
    return " ".join(re.findall(r"[^\W_]+", name))


def _without_unit(text: str, role: str) -> tuple[str, float]:
    """`params m` is (`params`, 1e6), and `total gflops` is (`total flops`, 1e9)."""
    if role not in _WITH_UNITS:
        return text, 1.0
    scale = 1.0
    if role in ("flops", "budget"):
        text, days = re.subn(r"\b(?:pf|pflops?|petaflops?)(?: s)? days?\b", "flops", text)
        scale = _PETAFLOP_DAY if days else 1.0
        if prefixed := re.search(rf"\b({'|'.join(_SI)}) ?flop", text):
            text, scale = text.replace(prefixed[0], "flop"), _SI[prefixed[1]]
        text = re.sub(r"\b(c|flops?|budget)( 1e\d+)? (?:in )?flops?$", r"\1\2", text)
    text = re.sub(r"^([mbt]|[mb]illions?)(?: of)? (tokens|param\w*)$", r"\2 \1", text)
    units = _TIMES if role == "seconds" else MAGNITUDES
    if unit := re.fullmatch(
        rf"(.+?) (?:in )?({'|'.join(units)}|1e\d\d?)s?(?: tokens| params)?", text
    ):
        rest = (
            f"{unit[1]} tokens" if role == "batch_tokens" and text.endswith("tokens") else unit[1]
        )
        return rest, scale * (units.get(unit[2]) or float(unit[2]))
    return text, scale
