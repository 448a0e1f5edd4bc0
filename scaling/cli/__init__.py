"""The `scaling` command. Subcommands import the numerical libraries only when they run."""

import atexit
import gc
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from scaling.errors import ScalingError

COMMANDS = (
    "run",
    "fit",
    "compare",
    "predict",
    "suggest",
    "report",
    "sweep",
    "query",
    "export",
    "submit",
)
"""Each lives in the module of its name. Plug-ins add theirs as `scaling.commands` entry points."""


def _plug_ins() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group="scaling.commands")


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # Redirected output is cp1252 on Windows, which lacks α, and tables are read as UTF-8.
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        # Collecting among the libraries' objects, above all at exit, is a tenth of a short command.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, *sorted(_plug_ins().names)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command: click.Command | None = None
        if cmd_name in COMMANDS:
            command = getattr(import_module(f"scaling.cli.{cmd_name}"), cmd_name)
        elif cmd_name in (plug_ins := _plug_ins()).names:
            command = plug_ins[cmd_name].load()
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (ScalingError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            # Ctrl-C during an import may arrive wrapped, as when Python 3.11 makes a class.
            cause: BaseException | None = error
            while cause := cause and cause.__cause__:
                if isinstance(cause, KeyboardInterrupt):
                    raise click.Abort from None
            raise


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="scaling-lab")
def main() -> None:
    """Choose the model for the big run, and forecast its loss, from a small budget of runs."""
