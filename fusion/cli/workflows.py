"""Commands that work on a project or a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fusion.cli.shared import Area, Overwrite, adapter_options, assignments, show

commands = typer.Typer()

ProjectFile = Annotated[Path, typer.Argument(metavar="PROJECT.yaml")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Device = Annotated[str | None, typer.Option(help="cuda, mps or cpu. Default: the best there is.")]
ChunkSize = Annotated[
    int | None, typer.Option(min=64, help="Pixels a chunk side. It changes memory, not results.")
]


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("geofuse-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Go the whole way on a simulated town. Downloads nothing."""
    from fusion.demo import demo

    for target, scores in demo(folder, overwrite=overwrite).items():
        typer.echo(f"\nSimulated {target}")
        show(scores)
    typer.echo(f"Open {folder / 'report.html'}")


@commands.command()
def run(
    project: ProjectFile,
    out: Out,
    chunk_size: ChunkSize = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Stack, train, predict, vectorise, score and report. Run it again to resume."""
    from fusion.run import run

    show(run(project, out, chunk_size=chunk_size, device=device, overwrite=overwrite))
    typer.echo(f"Open {out / 'report.html'}")


@commands.command()
def stack(
    project: ProjectFile, out: Out, chunk_size: ChunkSize = None, overwrite: Overwrite = False
) -> None:
    """Align the sources, and save each scene as a cube."""
    from fusion.stack import stack

    for path in stack(project, out, chunk_size=chunk_size, overwrite=overwrite):
        typer.echo(path)


@commands.command()
def train(
    project: ProjectFile, out: Out, device: Device = None, overwrite: Overwrite = False
) -> None:
    """Train the model only. Run it again to resume."""
    from fusion.training.train import train

    typer.echo(train(project, out, device=device, overwrite=overwrite))


@commands.command()
def predict(
    model: Path,
    sources: Annotated[list[str], typer.Argument(metavar="NAME=PATH...")],
    out: Out,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME.KEY=VALUE", help="An adapter option, as in gps.crs=EPSG:2100."),
    ] = None,
    area: Area = None,
    probability_only: Annotated[
        bool, typer.Option("--probability-only", help="Skip the vectors and the report.")
    ] = False,
    chunk_size: ChunkSize = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a model to new files. A source may be left out, or named more than once."""
    entries: dict[str, dict[str, Any]] = {}
    for name, path in assignments(sources, "NAME=PATH, as in image=tiles/*.tif"):
        entries.setdefault(name, {"path": []})["path"].append(path)
    for dotted, value in adapter_options(option).items():
        name, _, key = dotted.partition(".")
        entries.setdefault(name, {})[key] = value

    from fusion.predict import predict

    predict(
        model,
        entries,
        out,
        area=area,
        probability_only=probability_only,
        chunk_size=chunk_size,
        device=device,
        overwrite=overwrite,
    )
    typer.echo(out)
