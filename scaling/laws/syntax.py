"""The text of a formula, read against a short grammar. Nothing in it is executed."""

from __future__ import annotations

import math
import re
from functools import reduce
from typing import Any

import numpy as np

from scaling.errors import InputError
from scaling.laws.expression import Expression

LONGEST, MOST_TOKENS, DEEPEST = 2000, 400, 40
FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("exp", "log", "log2", "log10", "sqrt", "tanh", "abs")},
    **{name: getattr(np, name) for name in ("expm1", "log1p", "logaddexp", "square", "sign")},
    **{"ln": np.log, "min": np.minimum, "max": np.maximum, "pow": np.power},
    **{name: getattr(np, name) for name in ("minimum", "maximum", "power")},
}
OPERATORS: dict[str, tuple[np.ufunc, int]] = {
    "+": (np.add, 1),
    "-": (np.subtract, 1),
    "*": (np.multiply, 2),
    "/": (np.divide, 2),
    "^": (np.power, 4),
    "**": (np.power, 4),
}
"""Each one's function, and how tightly it binds. A sign binds at 3."""
_AS_PRINTED = str.maketrans("−–×·⋅÷[]{}\n\r\t", "--***/()()   ")
_LEFT_SIDE = re.compile(r"\s*(?:loss|L|y)\s*(?:\([\w\s,]*\))?\s*=(?!=)", re.IGNORECASE)
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?:(?:np|numpy|math)\.)?(?P<name>[^\W\d]\w*)|\*\*|\S|\Z"
)


class Formula:
    """A parsed formula, which remembers where each name first stood."""

    def __init__(self, text: str) -> None:
        self.text, plain = re.sub(r"\s", " ", text), text.translate(_AS_PRINTED)
        left = _LEFT_SIDE.match(plain[:LONGEST])
        self._tokens = list(_TOKEN.finditer(plain[:LONGEST], left.end() if left else 0))[::-1]
        if len(text) > LONGEST or len(self._tokens) > MOST_TOKENS + 1:
            raise InputError(
                f"A formula may have {LONGEST:,} characters and {MOST_TOKENS} names, numbers and "
                "signs. Simplify it, or write it as a Python function."
            )
        self.places: dict[str, re.Match[str]] = {}
        self.expression = self._operand(0, 0)
        if (token := self._tokens.pop())[0]:
            raise self._unexpected(token, "an operator such as * or +")

    def mistake(self, token: re.Match[str], message: str) -> InputError:
        """The message, over the formula with the token marked."""
        first = max(token.start() - 60, 0)
        mark = " " * (token.start() - first) + "^" * max(len(token[0]), 1)
        return InputError(f"{message}\n  {self.text[first : token.end() + 30]}\n  {mark}")

    def _operand(self, least: int, depth: int) -> Expression:
        """As much as is joined by operators that bind at least this tightly."""
        value: Expression = self._atom(depth)
        while (found := OPERATORS.get(self._tokens[-1][0])) and found[1] >= least:
            token, (function, binding) = self._tokens.pop(), found
            right = self._operand(3 if function is np.power else binding + 1, depth + 1)
            value = self._finite(token, function(value, right))
        return value

    def _atom(self, depth: int) -> Any:
        token = self._tokens.pop()
        if depth > DEEPEST:
            raise self.mistake(token, f"The formula is nested more than {DEEPEST} deep.")
        if token["number"]:
            return self._finite(token, Expression(float(token[0])))
        if token[0] in ("-", "+"):
            value = self._operand(3, depth + 1)
            return -value if token[0] == "-" else value
        if token[0] == "(":
            return self._bracket(token, depth, several=False)[0]
        if not (name := token["name"]):
            raise self._unexpected(token, "a name, a number or a bracket")
        if self._tokens[-1][0] == "(":
            return self._call(token, depth)
        if name in FUNCTIONS:
            raise self.mistake(token, f"{name} is a function: write {name}(...).")
        if not name.isidentifier():
            raise self.mistake(token, "Write a power with ^, such as N^2.")
        if name != token[0]:
            raise self.mistake(token, f"Write {token[0]} as a number.")
        self.places.setdefault(name, token)
        return Expression(name)

    def _call(self, token: re.Match[str], depth: int) -> Any:
        name = token["name"]
        if not (function := FUNCTIONS.get(name.lower())):
            raise self.mistake(
                token,
                f"{name} is not a function. To multiply, write {name} * (...). "
                f"The functions are {', '.join(FUNCTIONS)}.",
            )
        parts = self._bracket(self._tokens.pop(), depth, several=True)
        if function.__name__ in ("minimum", "maximum") and len(parts) > 2:
            return reduce(function, parts)
        if len(parts) != function.nin:
            wanted = "one argument" if function.nin == 1 else "two arguments"
            raise self.mistake(token, f"{name} takes {wanted}, and has {len(parts)}.")
        return self._finite(token, function(*parts))

    def _bracket(self, opening: re.Match[str], depth: int, several: bool) -> list[Expression]:
        parts = [self._operand(0, depth + 1)]
        while (token := self._tokens.pop())[0] == "," and several:
            parts.append(self._operand(0, depth + 1))
        if not token[0]:
            raise self.mistake(opening, "This bracket is never closed.")
        if token[0] != ")":
            raise self._unexpected(token, "an operator such as * or +")
        return parts

    def _finite(self, token: re.Match[str], value: Expression) -> Expression:
        if isinstance(value.head, float) and not math.isfinite(value.head):
            raise self.mistake(token, "This gives no finite number.")
        return value

    def _unexpected(self, token: re.Match[str], wanted: str) -> InputError:
        if token[0] == "=":
            return self.mistake(token, "Give the formula of the loss itself, or `loss = ...`.")
        found = f"has {self.text[token.start() : token.end()]!r}" if token[0] else "ends"
        return self.mistake(token, f"The formula {found} where it needs {wanted}.")
