"""What `evaluate` returns: scores that print as tables and save as files."""

import json
from pathlib import Path

from scaling.files import write_files
from simulator.evaluation.summary import Scoreboard
from simulator.evaluation.tables import as_text

FILES = ("evaluation.json", "scores.png", "budget.png")


class Evaluation(Scoreboard):
    """Every study's score; `pandas.DataFrame(evaluation.scores)` makes a table of them."""

    def __repr__(self) -> str:
        return as_text(self)

    def save(self, folder: Path | str) -> None:
        """Write `evaluation.json`, `scores.png` and `budget.png`."""
        from simulator.evaluation.plots import draw_plots

        contents = json.dumps(self.to_json(), indent=2).encode(), *draw_plots(self)
        write_files(folder, dict(zip(FILES, contents, strict=True)))
