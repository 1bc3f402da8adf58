"""`geofuse run --dry-run`: the grids, sizes and steps of a run, without running it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fusion.label_free import source_without_labels
from fusion.project import Project, labelled_scenes, load_project
from fusion.targets import TARGETS
from sensors.files import PathLike
from sensors.grid import Scene, crs_name
from sensors.source import Files
from sensors.stack import Stack, whereabouts

LISTED_SCENES = 8


def plan(project: PathLike | Project, out: PathLike = ".") -> dict[str, Any]:
    """What `run` would do. Nothing is written, and what `run` refuses on opening is refused here.

    A project without a `target` gets the plan of `stack`. `bytes` are before compression. Only
    `read` passes through without being stored.
    """
    project = replace(load_project(project), coregister=False)
    stack = project.test_stack if project.target else project.stack
    sources = {name: _describe(stack, name) for name in stack.sources}
    mapped = _pixels(stack.scenes)
    steps = [f"Align {', '.join(sources)} on the grid of {stack.reference}"]
    if project.target is None:
        sizes = {"cubes": 4.0 * mapped * sum(s["bands"] * s["dates"] for s in sources.values())}
        steps += ["Save a cube a scene. This is `geofuse stack`: `run` needs a `target`"]
    else:
        heads = len(TARGETS[project.target].heads)
        taught = project.taught_by
        trained = _pixels(labelled_scenes(project.stack, *taught)) if taught else 0
        # A coarser source is read, and cached, at about its own resolution.
        finest = stack.detail(stack.reference)
        planes = {n: s["bands"] * min(finest / s["resolution"], 1) ** 2 for n, s in sources.items()}
        sizes = {
            "read": 4
            * sum(planes[n] * s["dates"] for n, s in sources.items())
            * (trained + mapped),
            "training cache": 2 * (sum(planes.values()) + heads) * trained,
            "probabilities": heads * mapped,
        }
        steps += _mapping_steps(project, trained)
    folder = next(each for each in (Path(out), *Path(out).absolute().parents) if each.exists())
    sizes["free disk"] = shutil.disk_usage(folder).free
    return {
        "resolution": stack.resolution,
        "sources": sources,
        "scenes": [_place(scene) for scene in stack.scenes],
        "pixels": mapped,
        "bytes": {name: round(size) for name, size in sizes.items() if size},
        "steps": steps,
    }


def _mapping_steps(project: Project, trained: int) -> Iterator[str]:
    def named(files: Files) -> str:
        return files.path[0].removeprefix(f"{project.path.parent}{os.sep}")

    if project.teachers:
        yield "Make labels from the GPS trips and a first, shorter training"
    if project.trains:
        lessons = f"{trained:,} pixels labelled by {named(project.taught_by[0])}"
        yield f"Train '{project.model.name}' for {project.training.crops:,} crops on {lessons}"
        yield "Predict"
    else:
        yield f"Find the {project.target} in {source_without_labels(project)}, without a model"
    yield "Vectorise"
    if project.truth is not None and labelled_scenes(project.test_stack, project.truth):
        held_out = "held-out blocks of " * project.holds_out_test
        yield f"Score against {held_out}{named(project.truth)}"
    yield "Report"


def as_text(planned: dict[str, Any]) -> str:
    from rich.filesize import decimal

    scenes = sorted(planned["scenes"], key=lambda scene: -scene["width"] * scene["height"])
    rest = len(scenes) - LISTED_SCENES
    area = planned["pixels"] * planned["resolution"] ** 2 / 1e6
    source = "{}: {sensor}, {resolution:.3g} m, files {files:,}, dates {dates}, bands {bands}"
    scene = "{name}: {width:,} x {height:,} in {crs}, {place}"
    sections = {
        "Sources": [source.format(name, **each) for name, each in planned["sources"].items()],
        f"Grid: {planned['pixels']:,} pixels of {planned['resolution']:g} m, {area:,.1f} km²": [
            *(scene.format(**each) for each in scenes[:LISTED_SCENES]),
            *[f"and {rest:,} more, none larger"] * (rest > 0),
        ],
        "Sizes, about, before compression": [
            f"{name}: {decimal(size)}" for name, size in planned["bytes"].items()
        ],
        "Steps": [f"{number}. {step}" for number, step in enumerate(planned["steps"], 1)],
    }
    return "\n".join("\n  ".join([title, *lines]) for title, lines in sections.items())


def _describe(stack: Stack, name: str) -> dict[str, Any]:
    source = stack.sources[name]
    sizes = source.layer(stack.scenes[0].grid[:64, :64]).sizes
    return {
        "sensor": source.sensor,
        "resolution": stack.native_resolutions[name],
        "files": len(source.files),
        "dates": sizes.get("time", 1),
        "bands": sizes["band"],
    }


def _place(scene: Scene) -> dict[str, Any]:
    height, width = scene.grid.shape
    where = {"crs": crs_name(scene.grid.crs), "place": whereabouts(scene.outline)}
    return {"name": scene.name, "width": width, "height": height, **where}


def _pixels(scenes: Sequence[Scene]) -> int:
    return sum(scene.grid.height * scene.grid.width for scene in scenes)
