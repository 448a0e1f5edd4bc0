"""`scaling calibrate`."""

from pathlib import Path

import click

from scaling.cli.common import column_option, json_option, print_json, print_table, seed_option
from scaling.errors import InputError
from scaling.units import format_flops


def _toml(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() != ".toml":
        raise click.BadParameter("a world file's name must end in .toml.")
    return path


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_toml,
    help="Where to save the world.  [default: NAME.world.toml, after FILE]",
)
@click.option(
    "--plot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also plot simulated against real losses, to this PNG file.",
)
@column_option
@seed_option
@json_option
def calibrate(
    file: Path,
    out: Path | None,
    plot: Path | None,
    columns: dict[str, str],
    seed: int,
    as_json: bool,
) -> None:
    """Fit a world to recorded runs, print its cross-validated error, and save it for --world."""
    from scaling.files import check_files, write_file
    from simulator.calibration.calibrate import calibrate as fit_world

    out = out or Path(f"{file.absolute().stem}.world.toml")
    if plot and plot.suffix.lower() != ".png":
        raise InputError(f"The plot is a PNG file, so {plot} must end in .png.")
    for path in filter(None, (out, plot)):
        check_files(path.parent, [path.name])
    fitted = fit_world(file, columns, seed=seed)
    fitted.save(out)
    if plot:
        from simulator.calibration.plot import draw_plot

        write_file(plot, draw_plot(fitted))
    bands = fitted.bands()
    if as_json:
        print_json(
            {
                "runs": len(fitted.runs),
                "set_aside": dict(fitted.runs.set_aside),
                "space": fitted.spec.space,
                "world": str(out),
                "loss_error": fitted.loss_error(),
                "loss_error_by_flops": [band._asdict() for band in bands],
                "runtime_error": fitted.runtime_error,
                "constants": dict(fitted.spec.constants),
            }
        )
        return
    click.echo(f"Fitted a world to {len(fitted.runs):,} runs. Cross-validated by shape or size:\n")
    rows = [(format_flops(b.least_flops), f"{b.runs:,}", f"{b.loss_error:.4f}") for b in bands]
    print_table(("From FLOPs", "Runs", "Mean error (nats)"), rows)
    if fitted.runtime_error is not None:
        click.echo(f"\nMedian runtime error: {fitted.runtime_error:.1%}.")
    for reason, count in fitted.runs.set_aside.items():
        click.echo(f"Left out {count:,}: {reason}.")
    click.echo(f"\nNothing above {format_flops(fitted.runs.flops.max())} FLOPs is observed.")
    click.echo(f"Saved {out}; use it with --world {out} or --service sim:{out}.")
