"""`scaling fit`: fit a law to a table of runs."""

from __future__ import annotations

import csv
import json
from collections.abc import Sequence
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from scaling.cli.common import (
    column_option,
    json_option,
    number,
    print_json,
    print_table,
    seed_option,
)
from scaling.model.words import describe_set_aside, describe_units
from scaling.report.describe import OPTIMUM_HEADER
from scaling.units import format_count, format_flops

if TYPE_CHECKING:
    from scaling.model.fitting import Fit

MOST_FORECASTS_SHOWN = 50


@click.command(context_settings={"show_default": True})
@click.argument("source", metavar="FILE|STUDY", type=click.Path(path_type=Path))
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
@column_option
@click.option("--resamples", type=int, default=200, help="Refits behind each interval.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write JSON, CSV and plots to this folder.",
)
@seed_option
@json_option
def fit(
    source: Path,
    targets: Sequence[float],
    forecast: Path | None,
    out: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a scaling law to a table of runs, and extrapolate it."""
    from scaling.model import fitting
    from scaling.model.summary import default_targets, summarise

    fitted = fitting.fit(source, **options)
    targets = targets or default_targets(fitted)
    summary = summarise(fitted, targets, forecast and _read_wanted(forecast, options["columns"]))
    for warning in describe_units(fitted.runs):
        click.echo(warning, err=True)
    if out:
        _write(fitted, targets, summary, out)
        click.echo(f"Wrote the fit, its optimal points and its plots to {out}.", err=True)
    if as_json:
        print_json(summary)
    else:
        _print(fitted, summary)


def _read_wanted(path: Path, columns: dict[str, str]) -> Any:
    """The file to forecast may use the table's column names or the usual ones."""
    from scaling.errors import InputError
    from scaling.runs.load import SIZES, load_runs

    sizes = {role: name for role, name in columns.items() if role in SIZES}
    try:
        return load_runs(path, sizes, need_loss=False)
    except InputError:
        if not sizes:
            raise
        return load_runs(path, need_loss=False)


def _write(fitted: Fit, targets: Sequence[float], summary: dict[str, Any], out: Path) -> None:
    from scaling.files import write_files
    from scaling.report.fit_plots import fit_plots
    from scaling.report.plots import draw_plots

    points = summary["minima"] or summary["optima"]
    names = [name for name in points[0] if not name.endswith("_interval")]
    writer = csv.DictWriter(table := StringIO(), names, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(points)
    files = {
        "fit.json": json.dumps(summary, indent=2) + "\n",
        "optimal_points.csv": table.getvalue(),
    }
    write_files(out, {**files, **draw_plots(fit_plots(fitted, targets))})


def _print(fitted: Fit, summary: dict[str, Any]) -> None:
    click.echo(f"Fitted {summary['runs']:,} runs{describe_set_aside(fitted.runs)}.")
    click.echo(summary["description"])
    click.echo(", ".join(f"{name} = {value:.6g}" for name, value in summary["law"].items()))
    if stuck := summary["at_bounds"]:
        click.echo(f"At a bound, so these runs do not determine: {', '.join(stuck)}.")
    click.echo("MSE {mse:.3g}, R² {r2:.4f}.\n".format(**summary["diagnostics"]))
    print_table(
        ("FLOPs", *OPTIMUM_HEADER),
        (
            (
                format_flops(best["flops"]),
                format_count(best["parameters"]),
                " to ".join(map(format_count, best["parameters_interval"])),
                format_count(best["tokens"]),
                *_loss(best),
            )
            for best in summary["optima"]
        ),
    )
    click.echo()
    last = format_flops(summary["optima"][-1]["flops"])
    print_table(
        ("Law", "Size exponent", f"Parameters at {last}", "Loss", "Backtest error"),
        (
            (
                law,
                f"{answer['exponent']:.4f}",
                format_count(answer["optima"][-1]["parameters"]),
                f"{answer['optima'][-1]['loss']:.4f}",
                f"{answer['backtest']['error']:.2%}" if answer["backtest"] else "too few runs",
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
    if forecasts := summary["forecasts"]:
        click.echo()
        print_table(
            ("Row", "Forecast loss", "90% interval"),
            (
                (str(row), *_loss(one))
                for row, one in enumerate(forecasts[:MOST_FORECASTS_SHOWN], 1)
            ),
        )
        if len(forecasts) > MOST_FORECASTS_SHOWN:
            click.echo(f"Use --json to see all {len(forecasts):,} forecasts.")


def _loss(answer: dict[str, Any]) -> tuple[str, str]:
    return f"{answer['loss']:.4f}", "{:.4f} to {:.4f}".format(*answer["loss_interval"])
