"""Commands that work on a project or a model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fusion.cli.shared import (
    Area,
    Overwrite,
    Scheduler,
    Scratch,
    Workers,
    adapter_options,
    assignments,
    on_cluster,
    show,
    yaml_value,
)

if TYPE_CHECKING:
    from fusion.project import Project

commands = typer.Typer()

ProjectFile = Annotated[
    Path,
    typer.Argument(metavar="PROJECT.yaml", help="Or a folder with one, or of a known dataset."),
]
_OUT_HELP = "The folder for the results."
Out = Annotated[Path, typer.Option(metavar="DIR", help=_OUT_HELP)]
Device = Annotated[str | None, typer.Option(help="cuda, mps or cpu. Default: the best there is.")]
ChunkSize = Annotated[
    int | None, typer.Option(min=64, help="Pixels a chunk side. It changes memory, not results.")
]
Crops = Annotated[
    int | None, typer.Option(min=1, help="The training budget. Default: the project's.")
]
TownSize = Annotated[int, typer.Option(help="The town's side in metres, from 256.")]


@commands.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("geofuse-demo"),
    size: TownSize = 1024,
    crops: Annotated[
        int, typer.Option(min=1, help="Each model's training budget. Fewer: sooner, and worse.")
    ] = 1500,
    overwrite: Overwrite = False,
) -> None:
    """Go the whole way on a simulated town. Downloads nothing."""
    from fusion.demo import demo

    for target, scores in demo(folder, size=size, crops=crops, overwrite=overwrite).items():
        typer.echo(f"\nSimulated {target}")
        _show_scores(scores)
    typer.echo(f"Open {folder / 'report.html'}")


@commands.command()
def simulate(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    sensors: Annotated[
        str,
        typer.Option(
            metavar="A,B", help="Of optical, gps, sar, lidar and hyperspectral; or sentinel alone."
        ),
    ] = "optical,gps",
    size: TownSize = 1024,
    seed: int = 0,
    overwrite: Overwrite = False,
) -> None:
    """Write a made-up town as each sensor's raw files, with exact labels."""
    from sensors.simulate import simulate_sentinel, simulate_town

    if sensors == "sentinel":
        simulate_sentinel(folder, size=size, seed=seed, overwrite=overwrite)
    else:
        names = sensors.replace(",", " ").split()
        simulate_town(folder, size=size, seed=seed, sensors=names, overwrite=overwrite)
    typer.echo(f"Wrote simulated data to {folder}")


@commands.command()
def run(
    project: ProjectFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT_HELP)] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the grid, the sizes and the steps.")
    ] = False,
    crops: Crops = None,
    chunk_size: ChunkSize = None,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
    overwrite: Overwrite = False,
) -> None:
    """Stack, train, predict, vectorise, score and report. Run it again to resume."""
    if dry_run:
        from fusion.plan import as_text, plan

        typer.echo(as_text(plan(_budgeted(project, crops), out or ".")))
        return
    if out is None:
        raise typer.BadParameter("name a folder for the results.", param_hint="--out")

    from fusion.run import run

    with on_cluster(workers, scheduler, scratch):
        loaded = _budgeted(project, crops)
        _show_scores(run(loaded, out, chunk_size=chunk_size, device=device, overwrite=overwrite))
    typer.echo(f"Open {out / 'report.html'}")


@commands.command()
def stack(
    project: ProjectFile,
    out: Out,
    chunk_size: ChunkSize = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
    overwrite: Overwrite = False,
) -> None:
    """Align the sources, and save each scene as a cube. Run it again to resume."""
    from fusion.stack import stack

    with on_cluster(workers, scheduler, scratch):
        for path in stack(project, out, chunk_size=chunk_size, overwrite=overwrite):
            typer.echo(path)


@commands.command()
def train(
    project: ProjectFile,
    out: Out,
    crops: Crops = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the model only. Run it again to resume."""
    from fusion.training.train import train

    typer.echo(train(_budgeted(project, crops), out, device=device, overwrite=overwrite))


@commands.command()
def compare(
    project: ProjectFile,
    models: Annotated[
        str,
        typer.Option(
            metavar="A,B",
            help="Networks, SAR extractors, or `classical` for all of those. "
            "With options: '{name: unet, encoder: ...}'.",
        ),
    ],
    out: Out,
    sources: Annotated[
        str | None,
        typer.Option(metavar="A,B,A+B", help="Subsets of the sources. Default: all together."),
    ] = None,
    filters: Annotated[
        str, typer.Option(metavar="none,lee", help="Speckle filters. Default: the project's.")
    ] = "",
    seeds: Annotated[int, typer.Option(min=1, help="How many seeds to train each with.")] = 1,
    crops: Crops = None,
    buffer: Annotated[float | None, typer.Option(help="For line scores, in metres.")] = None,
    snap: Annotated[float | None, typer.Option(help="How far APLS snaps, in metres.")] = None,
    chunk_size: ChunkSize = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Score networks and classical methods on one split. Run it again to resume."""
    from fusion.compare import compare
    from fusion.compare.table import markdown

    subsets = sources.replace(" ", "").split(",") if sources else []
    table = compare(
        project,
        out,
        models=yaml_value(f"[{models}]"),
        sources=[subset.split("+") for subset in subsets],
        filters=yaml_value(f"[{filters}]"),
        seeds=seeds,
        crops=crops,
        buffer=buffer,
        snap=snap,
        chunk_size=chunk_size,
        device=device,
        overwrite=overwrite,
    )
    typer.echo(f"{markdown(table)}Open {out / 'report.html'}")


@commands.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model, or the folder of a run.")],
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
    flips: Annotated[
        bool, typer.Option("--flips", help="Average over flips and quarter turns: 8 passes.")
    ] = False,
    ensemble: Annotated[
        list[Path] | None,
        typer.Option(metavar="MODEL", help="A further model to average with. Repeat for more."),
    ] = None,
    chunk_size: ChunkSize = None,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    scratch: Scratch = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply a model to new files. A source may be left out, or named more than once."""
    form = "NAME=PATH, as in image=tiles/*.tif, with a source's name from the model's project"
    entries: dict[str, dict[str, Any]] = {}
    for name, path in assignments(sources, form):
        entries.setdefault(name, {"path": []})["path"].append(path)
    for dotted, value in adapter_options(option).items():
        name, _, key = dotted.partition(".")
        entries.setdefault(name, {})[key] = value

    from fusion.predict import predict

    with on_cluster(workers, scheduler, scratch):
        predict(
            model,
            entries,
            out,
            area=area,
            probability_only=probability_only,
            flips=flips,
            ensemble=ensemble or (),
            chunk_size=chunk_size,
            device=device,
            overwrite=overwrite,
        )
    typer.echo(out)


def _budgeted(path: Path, crops: int | None) -> "Project":
    from fusion.project import load_project

    project = load_project(path)
    training = project.training.model_copy(update={"crops": crops})
    return replace(project, training=training) if crops else project


def _show_scores(scores: Mapping[str, Any]) -> None:
    where = " (sample)" if "without_sample" in scores else ""
    absences = {f"iou without {n}{where}": s["iou"] for n, s in scores.get("without", {}).items()}
    show({key: value for key, value in scores.items() if not isinstance(value, dict)} | absences)
