"""Options and output that several commands have in common."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sensors.errors import InputError

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result.")]
OutGpkg = Annotated[Path, typer.Argument(metavar="OUT.gpkg")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Crs = Annotated[str | None, typer.Option(help="The CRS of files that state none.")]
Area = Annotated[Path | None, typer.Option(help="A vector file of the ground that counts.")]
AdapterOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="An option of the sensor, as in a project."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Start so many worker processes. Default: threads.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Join the workers of a dask scheduler.")
]
Scratch = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Where a cluster keeps finished chunks. Default: the output."),
]


def on_cluster(workers: int | None, scheduler: str | None, scratch: str | None) -> Any:
    """The block in which a command uses the cluster that its options ask for, if any."""
    from sensors.cluster import cluster

    if (workers or scheduler) and sys.modules.get("distributed", sys) is None:
        del sys.modules["distributed"]  # `main` hides it.
    return cluster(workers, scheduler, scratch=scratch)


def show(facts: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
        return
    for key, value in facts.items():
        for line in filter(None, map(_plain, value if key == "problems" else [value])):
            typer.echo(f"{key:<19} {line}")


def _plain(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {text}" for key in value if (text := _plain(value[key])))
    if isinstance(value, list | tuple):
        return ", ".join(f"({_plain(x)})" if isinstance(x, dict) else _plain(x) for x in value)
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1 else str(round(value, 4)).removesuffix(".0")
    return "" if value is None else str(value)


def assignments(words: Sequence[str], form: str) -> list[tuple[str, str]]:
    """Split each `key=value`."""
    for word in words:
        if not all(word.partition("=")):
            raise InputError(f"'{word}' is not of the form {form}.")
    return [word.partition("=")[::2] for word in words]


def adapter_options(words: Sequence[str] | None) -> dict[str, Any]:
    return {key: yaml_value(value) for key, value in assignments(words or (), "KEY=VALUE")}


def yaml_value(text: str) -> Any:
    """A value as it would be read from a project file."""
    from fusion.typed_yaml import read_yaml

    try:
        return read_yaml(text)
    except ValueError as error:
        raise InputError(f"'{text}' is not a valid YAML value: {error}") from error
