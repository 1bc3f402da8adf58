"""Options and output that several commands have in common."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sensors.errors import InputError

Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Crs = Annotated[str | None, typer.Option(help="The CRS of files that state none.")]
Area = Annotated[Path | None, typer.Option(help="A vector file of the ground that counts.")]
AdapterOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="An option of the sensor, as in a project."),
]


def show(facts: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        typer.echo(json.dumps(facts, indent=2))
        return
    for key, value in facts.items():
        text = f"{value:.4g}" if isinstance(value, float) else value
        typer.echo(f"{key:<19} {text if isinstance(text, str) else json.dumps(text)}")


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
    import yaml

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"'{text}' is not a valid YAML value: {error}") from error
