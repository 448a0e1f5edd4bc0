"""`scaling fit`: fit a law to a table of runs."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scaling.cli.common import (
    json_option,
    number,
    print_json,
    print_lines,
    print_table,
    seed_option,
    table_options,
)
from scaling.model.words import describe_held_out, describe_reading, describe_set_aside
from scaling.report.describe import OPTIMUM_HEADER
from scaling.units import format_count, format_flops

if TYPE_CHECKING:
    from scaling.model.fitting import Fit
    from scaling.model.grouped import Fits

MOST_FORECASTS_SHOWN = 50


@click.command(context_settings={"show_default": True})
@table_options()
@click.option("--by", metavar="NAME", help="One fit for each value of this column.")
@click.option("--law", type=click.Choice(["auto", "chinchilla", "isoflop"]), default="auto")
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
    help="What chinchilla minimises, on log residuals.",
)
@click.option(
    "--at",
    "--target",
    "targets",
    type=number,
    multiple=True,
    metavar="FLOPS",
    help="Give the optimum here.",
)
@click.option("--forecast", type=click.Path(path_type=Path), help="Forecast this file's runs.")
@click.option("--resamples", type=int, default=200, help="Refits behind each interval.")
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
    forecast: Path | None,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a scaling law to a table of runs, and extrapolate it."""
    from scaling.model import fitting, summary
    from scaling.model.grouped import Fits, fit_by
    from scaling.model.intake import read_beside

    fitted = fit_by(sources, by, **options) if by else fitting.fit(sources, **options)
    targets = targets or summary.default_targets(fitted.table)
    shared = options["columns"], options["where"]
    wanted = read_beside(forecast, fitted.table, "runs to forecast", *shared) if forecast else None
    if isinstance(fitted, Fits):
        found = summary.summarise_groups(fitted, targets, wanted)
    else:
        found = summary.summarise(fitted, targets, wanted)
    if out:
        from scaling.files import write_files

        write_files(out, _files(fitted, targets, found))
        click.echo(f"Wrote the fit, its optimal points and its plots to {out}.", err=True)
    if as_json:
        print_lines(*found["warnings"], err=True)
        print_json(found)
    elif isinstance(fitted, Fits):
        _print_groups(fitted, found)
    else:
        _print(fitted, found)


def _files(
    fitted: Fit | Fits, targets: Sequence[float], summary: dict[str, Any]
) -> dict[str, str | bytes]:
    """What `--out` holds. Each group has a numbered folder."""
    from scaling.report.fit_plots import fit_plots
    from scaling.report.plots import draw_plots

    files: dict[str, str | bytes] = {"fit.json": json.dumps(summary, indent=2) + "\n"}
    if isinstance(fitted, dict):
        for place, (value, own) in enumerate(summary["groups"].items(), 1):
            folder = "-".join([str(place), *re.findall(r"\w+", value[:40])])
            for name, content in _files(fitted[value], targets, own).items():
                files[f"{folder}/{name}"] = content
        return files
    points = summary["minima"] or summary["optima"]
    names = [name for name in points[0] if not name.endswith("_interval")]
    writer = csv.DictWriter(table := StringIO(), names, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(points)
    return {
        **files,
        "optimal_points.csv": table.getvalue(),
        **draw_plots(fit_plots(fitted, targets)),
    }


def _print_groups(fits: Fits, summary: dict[str, Any]) -> None:
    print_lines(*describe_reading(fits.table))
    click.echo(f"Fitted {summary['runs']:,} runs in {len(fits):,} groups of {fits.by!r}.\n")
    groups = summary["groups"].items()
    print_table(
        (fits.by, "Runs", "FLOPs", *OPTIMUM_HEADER, "Backtest error"),
        (
            (value, f"{own['runs']:,}", *_optimum(best), _backtest(own))
            for value, own in groups
            for best in own["optima"]
        ),
    )
    _print_doubts(summary)
    for value, own in groups:
        _print_forecasts(own["forecasts"], f"Row of {value}")


def _print(fitted: Fit, summary: dict[str, Any]) -> None:
    print_lines(*describe_reading(fitted.runs))
    click.echo(f"Fitted {summary['runs']:,} runs{describe_set_aside(fitted.runs)}.")
    click.echo(summary["description"])
    click.echo(", ".join(f"{name} = {value:.6g}" for name, value in summary["law"].items()))
    if stuck := summary["at_bounds"]:
        click.echo(f"At a bound, so these runs do not determine: {', '.join(stuck)}.")
    click.echo("MSE {mse:.3g}, R² {r2:.4f}.\n".format(**summary["diagnostics"]))
    print_table(("FLOPs", *OPTIMUM_HEADER), map(_optimum, summary["optima"]))
    _print_doubts(summary)
    click.echo()
    last = format_flops(summary["optima"][-1]["flops"])
    print_table(
        ("Law", "Size exponent", f"Parameters at {last}", "Loss", "Backtest error"),
        (
            (
                law,
                f"{answer['exponent']:.4f}",
                _optimum(answer["optima"][-1])[1],
                f"{answer['optima'][-1]['loss']:.4f}",
                _backtest(answer),
            )
            for law, answer in {summary["method"]: summary, **summary["others"]}.items()
        ),
    )
    for name, law in summary["settings"].items():
        formula = "{coefficient:.4g} × N^{parameters_exponent:.3f} × D^{tokens_exponent:.3f}"
        click.echo(f"\nBest {name} = {formula.format(**law)}")
        best = summary["optima"][-1]
        low, high = best[f"{name}_interval"]
        click.echo(f"At {last} FLOPs that is {best[name]:.4g} ({low:.4g} to {high:.4g}).")
    _print_forecasts(summary["forecasts"], "Row")


def _print_doubts(summary: dict[str, Any]) -> None:
    from scaling.model.held_out import HeldOut

    score = summary["held_out"] and HeldOut(**summary["held_out"])
    if lines := [*summary["warnings"], *describe_held_out(score)]:
        print_lines("", *lines)


def _print_forecasts(forecasts: list[dict[str, Any]], heading: str) -> None:
    if not forecasts:
        return
    click.echo()
    print_table(
        (heading, "Forecast loss", "90% interval"),
        ((str(row), *_loss(one)) for row, one in enumerate(forecasts[:MOST_FORECASTS_SHOWN], 1)),
    )
    if len(forecasts) > MOST_FORECASTS_SHOWN:
        click.echo(f"Use --json to see all {len(forecasts):,} forecasts.")


def _optimum(best: dict[str, Any]) -> tuple[str, ...]:
    from scaling.model.checks import is_determined

    ends = best["parameters_interval"]
    sizes = "not determined", "", ""
    if is_determined(ends):
        interval = " to ".join(map(format_count, ends))
        sizes = format_count(best["parameters"]), interval, format_count(best["tokens"])
    return format_flops(best["flops"]), *sizes, *_loss(best)


def _backtest(answer: dict[str, Any]) -> str:
    return f"{answer['backtest']['error']:.2%}" if answer["backtest"] else "too few runs"


def _loss(answer: dict[str, Any]) -> tuple[str, str]:
    return f"{answer['loss']:.4f}", "{:.4f} to {:.4f}".format(*answer["loss_interval"])
