"""A document as plain data, and its two renderings. All text is only ever text."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import jinja2
import typst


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


@dataclass(frozen=True)
class Plots:
    captions: dict[str, str]
    """By the plot's name."""
    kind: str = "plots"


Block = Text | Bullets | Table | Plots


def render(title: str, blocks: Sequence[Block], plots: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files report.html and report.pdf, each with its plots inside it."""

    def image(name: str) -> str:
        return base64.b64encode(plots[f"{name}.png"]).decode()

    templates = files("scaling.report")
    page = jinja2.Template((templates / "report.html.j2").read_text("utf-8"), autoescape=True)
    html = page.render(title=title, blocks=blocks, image=image)
    content = json.dumps({"title": title, "blocks": [asdict(block) for block in blocks]})
    with TemporaryDirectory() as root:
        for name, picture in plots.items():
            Path(root, name).write_bytes(picture)
        pdf = typst.compile(  # type: ignore[type-var]  # Its stubs want the root as bytes too.
            (templates / "report.typ").read_bytes(),
            root=root,
            ignore_system_fonts=True,
            sys_inputs={"document": content},
        )
    return {"report.html": html.encode(), "report.pdf": pdf}
