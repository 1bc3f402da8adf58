"""The `geofuse` command. Each command imports its function when called, so that help is quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from fusion.cli import diff, exchange, files, trace, workflows
from sensors.errors import InputError

app = typer.Typer(
    help="Fuse optical, SAR, hyperspectral, LiDAR and GPS data into roads and buildings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(workflows.commands)
app.add_typer(files.commands)
app.add_typer(diff.commands)
app.add_typer(trace.commands)
app.add_typer(exchange.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(version("geofuse"))
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
]


@app.callback()
def _options(version: Version = False) -> None:
    pass


def main() -> None:
    # Imports make many objects that never die. Sweeping them takes a third of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # dask imports this, for a fifth of a second, only to learn that there is no cluster.
    sys.modules.setdefault("distributed", None)  # type: ignore[arg-type]
    try:
        app()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2)
    finally:
        if sys.modules.get("distributed", sys) is None:
            del sys.modules["distributed"]
