"""`scaling fit`: fit a law to a table of runs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scaling.cli.common import (
    Command,
    json_option,
    law_options,
    number,
    print_json,
    print_lines,
    print_table,
    question_options,
    seed_option,
    signed,
    space_option,
    table_options,
)
from scaling.model.words import (
    describe_free,
    describe_held_out,
    describe_reading,
    describe_score,
    describe_set_aside,
)
from scaling.units import format_count

if TYPE_CHECKING:
    from scaling.model.fitting import Fit
    from scaling.model.grouped import Fits
    from scaling.model.question import Question
    from scaling.model.summary import Targets

MOST_FORECASTS_SHOWN = 50
INTERVAL = "90% interval"
NOT_SETTINGS = {"flops", "parameters", "tokens", "loss", "cost", "training_flops", "free"}
NOT_SETTINGS |= {"determined", "law_loss", "correction", "score"}


@click.command(context_settings={"show_default": True})
@table_options()
@click.option("--by", metavar="NAME", help="One fit for each value of this column.")
@law_options
@click.option(
    "--minimum",
    type=click.Choice(["akima", "parabola", "argmin"]),
    default="akima",
    help="How isoflop finds the bottom of a profile.",
)
@click.option(
    "--objective",
    type=click.Choice(["huber", "squares"]),
    default="huber",
    help="What a formula minimises, on log residuals.",
)
@click.option(
    "--at",
    "--target",
    "targets",
    type=number,
    multiple=True,
    metavar="BUDGET",
    help="Give the best run for this budget. May be repeated.  [default: about 10, 100 and 1,000 "
    "times the largest run]",
)
@click.option(
    "--for-loss",
    "losses",
    type=signed,
    multiple=True,
    metavar="L",
    help="Find the cheapest run that reaches this loss.",
)
@question_options
@space_option
@click.option("--forecast", type=click.Path(path_type=Path), help="Forecast this file's runs.")
@click.option("--score", metavar="NAME", help="Also forecast this accuracy or error rate.")
@click.option(
    "--resamples", type=int, default=200, help="Refits behind a formula's intervals; not for auto."
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write JSON, CSV and plots to this folder.",
)
@seed_option
@json_option
def fit(
    sources: Any,
    by: str | None,
    targets: Sequence[float],
    losses: Sequence[float],
    forecast: Path | None,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a scaling law to a table of runs, and extrapolate it."""
    from scaling.model import fitting, summary
    from scaling.model.grouped import Fits, fit_by
    from scaling.model.intake import read_beside

    if options["space"]:
        from scaling.services.trainer import read_space

        options["space"] = read_space(options["space"])
    fitted = fit_by(sources, by, **options) if by else fitting.fit(sources, **options)
    each = list(fitted.values()) if isinstance(fitted, Fits) else [fitted]
    asked = summary.Targets(targets, losses).or_usual(*each)
    shared = options["columns"], options["where"], each[0].needs
    wanted = read_beside(forecast, fitted.table, "runs to forecast", *shared) if forecast else None
    if isinstance(fitted, Fits):
        found = summary.summarise_groups(fitted, asked, wanted)
    else:
        found = summary.summarise(fitted, asked, wanted)
    if out:
        from scaling.files import write_files

        write_files(out, _files(fitted, asked, found))
        click.echo(f"Wrote the fit, its optimal points and its plots to {out}.", err=True)
    if as_json:
        print_lines(*found["warnings"], err=True)
        print_json(found)
    elif isinstance(fitted, Fits):
        _print_groups(fitted, found)
    else:
        _print(fitted, found)


def _files(fitted: Fit | Fits, targets: Targets, summary: dict[str, Any]) -> dict[str, str | bytes]:
    """What `--out` holds. Each group has a numbered folder."""
    from scaling.report.fit_plots import fit_plots
    from scaling.report.plots import draw_plots
    from scaling.report.score_plot import score_plots
    from scaling.runs.export import write_csv

    files: dict[str, str | bytes] = {"fit.json": json.dumps(summary, indent=2) + "\n"}
    if isinstance(fitted, dict):
        for place, (value, own) in enumerate(summary["groups"].items(), 1):
            folder = "-".join([str(place), *re.findall(r"\w+", value[:40])])
            for name, content in _files(fitted[value], targets, own).items():
                files[f"{folder}/{name}"] = content
        return files
    if points := summary["minima"] or summary["optima"]:
        names = [name for name in points[0] if not name.endswith("_interval") and name != "free"]
        write_csv(names, points, table := StringIO())
        files["optimal_points.csv"] = table.getvalue()
    optima = targets.optima(fitted, priced=False)
    return files | draw_plots(fit_plots(fitted, optima)) | draw_plots(score_plots(fitted, optima))


def _print_groups(fits: Fits, summary: dict[str, Any]) -> None:
    print_lines(*describe_reading(fits.table))
    question, groups = next(iter(fits.values())).question, summary["groups"].items()
    click.echo(f"Fitted {summary['runs']:,} runs in {len(fits):,} groups of {fits.by!r}.")
    print_lines(*question.describe(), "")
    _print_rows(
        {fits.by: value, "Runs": f"{own['runs']:,}", **cells, "Backtest error": _backtest(own)}
        for value, own in groups
        for cells in [_optimum(best, question) for best in own["optima"]]
        or [{"Constants": _constants(own)}]
    )
    _print_doubts(summary)
    for value, own in groups:
        _print_forecasts(own["forecasts"], f"Row of {value}")


def _print(fitted: Fit, summary: dict[str, Any]) -> None:
    question, optima = fitted.question, summary["optima"]
    print_lines(*describe_reading(fitted.runs))
    click.echo(f"Fitted {summary['runs']:,} runs{describe_set_aside(fitted.runs)}.")
    click.echo(summary["description"])
    if summary["formula"]:
        click.echo(f"loss = {summary['formula']}{'' if fitted.core.whole else ' + correction'}")
    click.echo(_constants(summary))
    if stuck := summary["at_bounds"]:
        click.echo(f"At a bound, so these runs do not determine: {', '.join(stuck)}.")
    click.echo("MSE {mse:.3g}, R² {r2:.4f}.".format(**summary["diagnostics"]))
    print_lines(*describe_score(summary["score"]), *question.describe(), "")
    _print_rows(_optimum(best, question) for best in optima)
    if settings := [_settings(best) for best in optima if _settings(best)]:
        click.echo()
        costs = ({question.heading: question.format(best["cost"])} for best in optima)
        _print_rows(cost | cells for cost, cells in zip(costs, settings, strict=True))
    if prices := [describe_free(b["free"], question, b["cost"]) for b in optima if "free" in b]:
        print_lines("", *prices)
    _print_doubts(summary)
    click.echo()
    _print_rows(
        _rival(law, answer, question)
        for law, answer in {summary["method"]: summary, **summary["others"]}.items()
    )
    for name, law in summary["settings"].items():
        formula = "{coefficient:.4g} × N^{parameters_exponent:.3f} × D^{tokens_exponent:.3f}"
        click.echo(f"Best {name} by Step Law's rule = {formula.format(**law)}")
    _print_forecasts(summary["forecasts"], "Row")


def _print_rows(rows: Iterable[dict[str, str]]) -> None:
    """A heading may be followed by a colon and a word that keeps it apart from others like it."""
    if listed := list(rows):
        known = dict.fromkeys(name for row in listed for name in row)
        names = [name for name in known if any(row.get(name) for row in listed)]
        header = [name.partition(":")[0] if name.startswith(INTERVAL) else name for name in names]
        print_table(header, ([row.get(name, "") for name in names] for row in listed))


def _print_doubts(summary: dict[str, Any]) -> None:
    from scaling.model.held_out import HeldOut

    score = summary["held_out"] and HeldOut(**summary["held_out"])
    if lines := [*summary["warnings"], *describe_held_out(score)]:
        print_lines("", *lines)


def _print_forecasts(forecasts: list[dict[str, Any]], heading: str) -> None:
    if not forecasts:
        return
    click.echo()
    _print_rows(
        {heading: str(row), **_loss(one, "Forecast loss"), **_settings(one)}
        for row, one in enumerate(forecasts[:MOST_FORECASTS_SHOWN], 1)
    )
    if len(forecasts) > MOST_FORECASTS_SHOWN:
        click.echo(f"Use --json to see all {len(forecasts):,} forecasts.")


def _optimum(best: dict[str, Any], question: Question) -> dict[str, str]:
    cells = _cells(best, "cost", question.heading, question.format)
    cells.setdefault(f"{INTERVAL}:cost", "")
    if best["parameters"] is not None:
        cells |= _cells(best, "parameters", "Parameters", format_count)
        cells["Tokens"] = format_count(best["tokens"])
        if not best["determined"]:
            cells["Parameters"] += " (not determined)"
    return cells | _loss(best, "Loss")


def _rival(law: str, answer: dict[str, Any], question: Question) -> dict[str, str]:
    cells = {"Law": law}
    if answer["exponent"] is not None:
        cells["Size exponent"] = f"{answer['exponent']:.4f}"
    for best in answer["optima"][-1:]:
        own = _optimum(best, question)
        cells |= {
            name: own[name] for name in (question.heading, "Parameters", "Loss") if name in own
        }
    return cells | {"Backtest error": _backtest(answer)}


def _constants(answer: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value:.6g}" for name, value in answer["law"].items())


def _backtest(answer: dict[str, Any]) -> str:
    return f"{answer['backtest']['error']:.2%}" if answer["backtest"] else "too few runs"


def _loss(answer: dict[str, Any], heading: str) -> dict[str, str]:
    cells = _cells(answer, "loss", heading, "{:.4f}".format)
    if answer.get("correction") is not None:
        cells["Correction"] = f"{answer['correction']:+z.4f}"
    if "score" in answer:
        cells |= _cells(answer, "score", "Score", "{:#.3g}".format)
    return cells


def _settings(answer: dict[str, Any]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for name in answer:
        if name not in NOT_SETTINGS and not name.endswith("_interval"):
            cells |= _cells(answer, name, f"Best {name}", _setting)
    return cells


def _setting(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.0f}" if value > 99 else f"{value:.3g}"


def _cells(answer: dict[str, Any], key: str, heading: str, show: Command) -> dict[str, str]:
    cells = {heading: show(answer[key])}
    if ends := answer.get(f"{key}_interval"):
        cells[f"{INTERVAL}:{key}"] = " to ".join(map(show, ends))
    return cells
