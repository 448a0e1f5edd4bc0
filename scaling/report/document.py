"""A document as plain data, rendered as HTML and as Typst. All text is only ever text."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2

from scaling.laws.law import Law
from scaling.laws.notation import write_law

_MARKUP = re.compile(r"(?=[][\\*_`$#<>@~/]|-[-?]|\.\.\.)|^(?=[-+=]+(?: |$))|^\d+(?=\.(?: |$))")
"""Ends where Typst needs a backslash: before its signs and shorthands, and a list's marker."""
_RARE_SCRIPTS = re.compile("[\u0590-\u1dff\u2e80-\U0010ffff]")
"""Typst's own fonts lack these. Looking through the system's takes time."""


@dataclass(frozen=True)
class Text:
    text: str
    kind: str = "paragraph"
    """Or `heading`, `lead`, `notice` or `code`."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]
    kind: str = "bullets"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    prose: bool = False
    """Whether the last column holds sentences."""
    kind: str = "table"

    @property
    def width(self) -> int:
        """In letters, with the gaps between columns."""
        return sum(max(map(len, cells)) + 2 for cells in zip(self.header, *self.rows, strict=True))


@dataclass(frozen=True)
class Plots:
    captions: Mapping[str, str]
    """By the plot's name."""
    kind: str = "plots"


@dataclass(frozen=True)
class Equation:
    """`left` = the law, with `symbols` in place of its names."""

    law: Law
    symbols: Mapping[str, str]
    left: str = "L"
    kind: str = "formula"


Block = Text | Bullets | Table | Plots | Equation


@dataclass(frozen=True)
class Document:
    blocks: Sequence[Block]
    plots: Mapping[str, bytes]
    """By file name."""
    title: str = ""
    """Without one, the HTML is a fragment for a notebook."""
    author: str = ""
    subtitle: str = ""

    def html(self) -> str:
        def image(name: str) -> str:
            return base64.b64encode(self.plots[f"{name}.png"]).decode()

        return self._fill("report.html.j2", autoescape=True, image=image)

    def files(self) -> dict[str, bytes]:
        """The page, the PDF, and the source and figures from which Typst makes that PDF."""
        import typst

        source = self._fill("report.typ.j2", autoescape=False, text=_markup, string=_string)
        found = {f"plots/{name}": picture for name, picture in self.plots.items()}
        found["report.typ"] = source.encode(errors="replace")
        with TemporaryDirectory() as root:
            Path(root, "plots").mkdir()
            for name, content in found.items():
                Path(root, name).write_bytes(content)
            plain = not _RARE_SCRIPTS.search(source)
            pdf = typst.compile(Path(root, "report.typ"), ignore_system_fonts=plain)
        return found | {"report.html": self.html().encode(errors="replace"), "report.pdf": pdf}

    def _fill(self, name: str, autoescape: bool, **helpers: Any) -> str:
        source = (files("scaling.report") / name).read_text("utf-8")
        # Typst's own `{#` must not open a comment.
        template = jinja2.Template(
            source, autoescape=autoescape, trim_blocks=True, comment_start_string="{##"
        )
        return str(template.render(**vars(self), write_law=write_law, **helpers))


def _markup(text: str) -> str:
    return _MARKUP.sub(r"\g<0>\\", " ".join(text.split()))


def _string(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
