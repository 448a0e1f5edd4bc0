"""What `evaluate` returns: scores that print as tables, save as files and meet thresholds."""

import json
from pathlib import Path

from scaling.files import write_files
from simulator.evaluation.limits import Limits
from simulator.evaluation.summary import Scoreboard
from simulator.evaluation.tables import as_text, tables

FILES = ("evaluation.json", "scores.png", "budget.png")


class Evaluation(Scoreboard):
    """Every study's score; `pandas.DataFrame(evaluation.scores)` makes a table of them."""

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        from scaling.report.document import Document, Plots, Table, Text
        from simulator.evaluation.plots import draw_plots

        blocks = [block for text, table in tables(self) for block in (Text(text), Table(*table))]
        if not self.scores:
            return Document(blocks, {}).html()
        return Document([*blocks, Plots({"scores": ""})], {FILES[1]: draw_plots(self)[0]}).html()

    def require(self, **limits: float | None) -> None:
        """Raise AssertionError unless those `judged` keep to limits such as `max_waste=0.1`."""
        __tracebackhide__ = True
        if breaches := list(Limits(**limits).breaches(self)):
            raise AssertionError("\n".join(breaches))

    def save(self, folder: Path | str) -> None:
        """Write `evaluation.json` and, if there were worlds, `scores.png` and `budget.png`."""
        contents = [json.dumps(self.to_json(), indent=2).encode()]
        if self.scores:
            from simulator.evaluation.plots import draw_plots

            contents += draw_plots(self)
        write_files(folder, dict(zip(FILES, contents, strict=False)))
