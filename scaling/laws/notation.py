"""A law written out: as plain text, as Typst math, or as MathML."""

from __future__ import annotations

import re
from collections.abc import Mapping
from html import escape
from typing import Literal

import numpy as np

from scaling.laws.expression import Expression, nodes
from scaling.laws.law import Law

Notation = Literal["text", "typst", "mathml"]

_NAMES = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi rho sigma tau phi psi"
GREEK = dict(zip(_NAMES.split(), "αβγδεζηθκλμνξρστφψ", strict=True))

_FORMS = {  # In the order of Notation.
    "add": ("{} + {}", "{} + {}", "{}<mo>+</mo>{}"),
    "subtract": ("{} - {}", "{} - {}", "{}<mo>−</mo>{}"),
    "multiply": ("{} * {}", "{} dot {}", "{}<mo>·</mo>{}"),
    "divide": ("{} / {}", "frac({}, {})", "<mfrac><mrow>{}</mrow><mrow>{}</mrow></mfrac>"),
    "power": ("{}^{}", "attach({}, tr: {})", "<msup><mrow>{}</mrow><mrow>{}</mrow></msup>"),
    "negative": ("-{}", "-{}", '<mo form="prefix">−</mo>{}'),
    "bracket": ("({})", "({})", "<mrow><mo>(</mo>{}<mo>)</mo></mrow>"),
    "call": ("{}{}", 'op("{}"){}', "<mi>{}</mi>{}"),
    "comma": (", ", ", ", "<mo>,</mo>"),
    "number": ("{}", "{}", "<mn>{}</mn>"),
    "scientific": (
        "{}e{}",
        "{} times 10^({})",
        "<mn>{}</mn><mo>×</mo><msup><mn>10</mn><mn>{}</mn></msup>",
    ),
    "whole": ("{}", "{}", '<math display="block">{}</math>'),
}
_SUM, _PRODUCT, _POWER, _ATOM = range(4)
"""How tightly a part holds together. One that is looser than its place needs is bracketed."""
_CALLED = {"minimum": "min", "maximum": "max", "absolute": "abs", "log": "ln", "positive": ""}


def write_law(
    law: Law,
    constants: Mapping[str, float] | None = None,
    notation: Notation = "text",
    *,
    symbols: Mapping[str, str] | None = None,
    digits: int = 5,
) -> str:
    """The formula, with the given constants as numbers and with `symbols` in place of names.

    The text reads back as the same law. Typst math goes between dollar signs.
    """
    writer = _Writer(notation)
    done: dict[Expression, tuple[str, int, bool]] = {}
    for node in nodes([law.formula]):
        head = node.head
        if isinstance(head, np.ufunc):
            done[node] = writer.function(head.__name__, *(done[part] for part in node.arguments))
        elif isinstance(head, float):
            done[node] = writer.number(head, 12)
        elif constants and head in constants:
            done[node] = writer.number(constants[head], digits)
        else:
            done[node] = writer.name((symbols or {}).get(head, head)), _ATOM, False
    return writer.form("whole", writer.held(done[law.formula], _SUM))


_Part = tuple[str, int, bool]
"""Its writing, how tightly it holds, and whether a minus sign is still to be put before it."""


class _Writer:
    def __init__(self, notation: Notation) -> None:
        self.notation = notation

    def form(self, kind: str, *parts: str) -> str:
        return _FORMS[kind][("text", "typst", "mathml").index(self.notation)].format(*parts)

    def name(self, name: str) -> str:
        if self.notation == "text":
            return re.sub(r"\W+", "_", name)
        name = GREEK.get(name, name)
        if self.notation == "mathml":
            return f"<mi>{escape(name)}</mi>"
        quoted = re.sub(r'(["\\])', r"\\\1", name)
        return name if len(name) == 1 and name.isalpha() else f'"{quoted}"'

    def number(self, value: float, digits: int) -> _Part:
        size = abs(value)
        lead, _, power = f"{size:.{digits}{'e' if size >= 1e6 else 'g'}}".partition("e")
        if not power:
            return self.form("number", lead), _ATOM, value < 0
        written = self.form("scientific", f"{float(lead):.{digits}g}", str(int(power)))
        return written, _ATOM if self.notation == "text" else _PRODUCT, value < 0

    def held(self, part: _Part, least: int) -> str:
        written, hold, minus = part
        if minus:
            inner = self.held((written, hold, False), _PRODUCT)
            written, hold = self.form("negative", inner), _SUM
        return written if hold >= least else self.form("bracket", written)

    def function(self, name: str, *parts: _Part) -> _Part:
        first, last, flat = parts[0], parts[-1], self.notation == "text"
        left, right = (*first[:2], False), (*last[:2], False)
        if name == "negative":
            return *first[:2], not first[2]
        if name in ("add", "subtract"):
            minus = (name == "subtract") != last[2]
            terms = self.held(first, _SUM), self.held(right, _PRODUCT if minus else _SUM)
            return self.form("subtract" if minus else "add", *terms), _SUM, False
        if name in ("multiply", "divide"):
            needs = (_PRODUCT, _POWER) if flat else (_SUM, _SUM)
            needs = (_PRODUCT, _PRODUCT) if name == "multiply" else needs
            written = self.form(name, self.held(left, needs[0]), self.held(right, needs[1]))
            return written, _PRODUCT, first[2] != last[2]
        if name == "power":
            exponent = self.held(last, _ATOM if flat else _SUM)
            return self.form(name, self.held(first, _ATOM), exponent), _POWER, False
        inside = self.form("comma").join(self.held(part, _SUM) for part in parts)
        return (
            self.form("call", _CALLED.get(name, name), self.form("bracket", inside)),
            _ATOM,
            False,
        )
