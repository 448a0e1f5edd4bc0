"""One fit for each value of a column."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scaling.errors import NotIdentifiedError
from scaling.model.fitting import Fit, fit
from scaling.model.groups import split_by
from scaling.model.held_out import HeldOut, score_held_out
from scaling.model.method import Method
from scaling.runs.load import load_runs
from scaling.runs.table import Runs
from scaling.runs.where import Conditions


class Fits(dict[str, Fit]):
    """Each group's fit, by the group's value as text."""

    def __init__(self, by: str, table: Runs) -> None:
        self.by, self.table = by, table
        self.refused: dict[str, str] = {}
        """Why each of the other groups has no fit."""

    @property
    def held_out(self) -> HeldOut | None:
        """Over the test rows of every group."""
        return score_held_out(part for each in self.values() for part in each.unseen())


def fit_by(
    data: Any,
    by: str,
    *,
    columns: Mapping[str, str] | None = None,
    where: Conditions = (),
    checkpoints: str = "last",
    **options: Any,
) -> Fits:
    """Fit each group of a table apart, with `fit`'s options. At least one must give a fit."""
    words = Method(options.get("law", "auto"), options.get("inputs", ())).words
    table = load_runs(
        data, columns, where=where, checkpoints=checkpoints, need_sizes=False, inputs=words
    )
    fits = Fits(by, table)
    bare = replace(table, set_aside={}, set_aside_at={}, warnings=())
    for value, rows in split_by(table, by).items():
        runs = bare.take(rows)
        try:
            if runs.held_out is not None and (runs.held_out > 0).all():
                raise NotIdentifiedError("All its runs are held out.")
            fits[value] = fit(runs, checkpoints="all", **options)
        except NotIdentifiedError as error:
            fits.refused[value] = str(error)
    if not fits:
        value, reason = next(iter(fits.refused.items()))
        raise NotIdentifiedError(f"No group of {by!r} can be fitted. For {value!r}: {reason}")
    return fits
