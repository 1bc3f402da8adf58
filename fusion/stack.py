"""`geofuse stack`: a project's sources as aligned cubes."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr

from fusion.project import Project, load_project
from fusion.results import result_folder
from fusion.scenes import scene_files
from sensors import jobs, tiling
from sensors.cube import build_cube, write_cube
from sensors.files import PathLike
from sensors.fingerprint import fingerprint
from sensors.layer import grid_of
from sensors.origin import Origin
from sensors.progress import progress, say
from sensors.stack import Stack


def open_cubes(project: PathLike | Project) -> dict[str, xr.Dataset]:
    """Each scene of a project as a lazy cube, by name."""
    project = load_project(project)
    return {s.name: build_cube(project.stack, s, project.cube) for s in project.stack.scenes}


def stack(
    project: PathLike | Project,
    out: PathLike,
    *,
    chunk_size: int | None = None,
    overwrite: bool = False,
) -> list[Path]:
    """Save each scene as a cube in `out/cubes`, and return their paths. A rerun resumes."""
    project = load_project(project)
    with (
        tiling.chunked(chunk_size),
        result_folder(out, ["cubes"], inputs=project.files, overwrite=overwrite) as work,
    ):
        cubes = {name + project.cube.suffix: cube for name, cube in open_cubes(project).items()}
        for name, shift in project.stack.shifts.items():
            say(f"Shift of '{name}' to '{project.stack.anchor}': {shift}")
        _write_cubes(cubes, project.stack, work / "cubes")
    return [Path(out, "cubes", name) for name in cubes]


def _write_cubes(cubes: Mapping[str, xr.Dataset], stack: Stack, folder: Path) -> None:
    origins = {name: Origin.of_sources(stack, [name]) for name in stack.sources}

    def make(name: str) -> None:
        cube, grid = cubes[name], grid_of(cubes[name])
        _say_unpaired(name, cube)
        own = {str(variable): _origin(cube[variable], origins) for variable in cube}
        notes = [cube.attrs, *(cube[variable].attrs for variable in own)]
        key = fingerprint(Path(name).suffix, notes, [each.at(grid) for each in own.values()])
        steps = {v: jobs.step(fingerprint(grid, v), origin) for v, origin in own.items()}
        if not files.fetch(name, key):
            write_cube(cube, folder / name, steps)
        files.keep(name, key)
        for step in steps.values():
            step.discard()

    with scene_files(folder, is_watched=all(o.is_watched for o in origins.values())) as files:
        jobs.each(make, progress(cubes, "Stacking"), own_steps=True)


def _origin(variable: xr.DataArray, origins: Mapping[str, Origin]) -> Origin:
    """That of its source, and its dates, which other sources have a say in."""
    source = str(variable.dims[-3]).removesuffix("_band")
    labels = {str(key): c.values for key, c in variable.coords.items() if key not in ("y", "x")}
    return origins[source].given(labels)


def _say_unpaired(scene: str, cube: xr.Dataset) -> None:
    for name in cube.data_vars:
        if f"{name}_time" in cube.coords and (count := int(cube[f"{name}_time"].isnull().sum())):
            say(
                f"{scene}: '{name}' is empty at {count} of {cube.sizes['time']} times, having no "
                f"date within {cube.attrs['tolerance_days']:g} days (`cube: tolerance_days`)."
            )
