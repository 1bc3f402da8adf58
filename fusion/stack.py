"""`geofuse stack`: a project's sources as aligned cubes."""

from pathlib import Path

import xarray as xr

from fusion.project import Project, load_project
from fusion.results import result_folder
from sensors import tiling
from sensors.cube import build_cube, write_cube
from sensors.files import PathLike
from sensors.progress import progress, say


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
    """Save each scene as a cube in `out/cubes`, and return their paths."""
    project = load_project(project)
    with (
        tiling.chunked(chunk_size),
        result_folder(out, ["cubes"], inputs=project.files, overwrite=overwrite) as work,
    ):
        cubes = {name + project.cube.suffix: cube for name, cube in open_cubes(project).items()}
        for name, shift in project.stack.shifts.items():
            say(f"Shift of '{name}' to '{project.stack.reference}': {shift}")
        for name, cube in progress(cubes.items(), "Stacking"):
            _say_unpaired(name, cube)
            write_cube(cube, work / "cubes" / name)
    return [Path(out, "cubes", name) for name in cubes]


def _say_unpaired(scene: str, cube: xr.Dataset) -> None:
    for name in cube.data_vars:
        if f"{name}_time" in cube.coords and (count := int(cube[f"{name}_time"].isnull().sum())):
            say(
                f"{scene}: '{name}' is empty at {count} of {cube.sizes['time']} times, having no "
                f"date within {cube.attrs['tolerance_days']:g} days (`cube: tolerance_days`)."
            )
