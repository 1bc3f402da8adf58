"""Choosing scenes from a collection of radar products, through pyroSAR."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any

import shapely

from sensors.acquisition import OrbitState
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.sar.channels import POLARISATIONS


@dataclass(frozen=True)
class ArchivedScene:
    path: str
    sensor: str
    product: str
    time: datetime
    orbit_state: OrbitState
    relative_orbit: int | None
    polarisations: tuple[str, ...]
    outline: shapely.Geometry
    """In longitude and latitude."""


def is_archive(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".db", ".sqlite")


def select_scenes(
    archive: PathLike,
    *,
    area: tuple[float, float, float, float] | None = None,
    dates: tuple[date, date] | None = None,
    orbit_state: OrbitState | None = None,
    relative_orbit: int | None = None,
    polarisations: Sequence[str] | None = None,
) -> list[ArchivedScene]:
    """The scenes that match, oldest first, from a pyroSAR database or a folder of products.

    `area` is west, south, east and north in degrees, and `dates` the first and last day. A scene
    must have all the `polarisations`. If none is left, the error says which condition did it.
    """
    if not Path(archive).exists():
        raise InputError(f"{archive}: found no file or folder. Check the path.")
    try:
        import pyroSAR
    except ImportError as error:
        raise InputError(
            f"{archive}: a scene archive needs pyroSAR, which cannot be imported ({error}). "
            "Install geofuse with `conda env create -f environment.yml`, or name the products."
        ) from error
    # pyroSAR writes to any database that it opens, so it only ever gets a temporary one.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "scenes.db")
        if is_archive(archive):
            shutil.copyfile(archive, copy)
        scenes = _read(pyroSAR, copy, Path(archive))

    wanted = {name.upper() for name in polarisations or ()}
    conditions = [
        ("area", area, lambda scene: _overlaps(scene.outline, area)),
        ("dates", dates, lambda scene: dates and dates[0] <= scene.time.date() <= dates[1]),
        ("orbit_state", orbit_state, lambda scene: scene.orbit_state == orbit_state),
        ("relative_orbit", relative_orbit, lambda scene: scene.relative_orbit == relative_orbit),
        ("polarisations", polarisations, lambda scene: wanted <= set(scene.polarisations)),
    ]
    for option, value, holds in conditions:
        if value and not any(map(holds, scenes)):
            raise InputError(
                f"{archive} has no scene that also matches `{option}` "
                f"({', '.join(map(str, value)) if isinstance(value, list | tuple) else value}). "
                f"There are {_summary(scenes)}. Change that option or leave it out."
            )
        scenes = list(filter(holds, scenes)) if value else scenes
    return scenes


def _read(pyrosar: Any, database: Path, archive: Path) -> list[ArchivedScene]:
    from sqlalchemy.exc import SQLAlchemyError

    columns = ["scene", "sensor", "product", "start", "orbit", "orbitNumber_rel", "geometry_wkt"]
    try:
        with pyrosar.Archive(str(database), cleanup=False) as opened:
            if not is_archive(archive):
                opened.insert(_identify(pyrosar, archive))
            rows = opened.select(return_value=[*columns, *map(str.lower, POLARISATIONS)])
    except (RuntimeError, SQLAlchemyError) as error:
        raise InputError(
            f"{archive} cannot be read as a pyroSAR archive ({str(error).splitlines()[0]}). "
            "Name the folder of products instead."
        ) from error
    if not rows:
        raise InputError(f"{archive} holds no scene that pyroSAR identifies. Check the path.")
    scenes = [
        ArchivedScene(
            path,
            sensor,
            product,
            datetime.fromisoformat(start),
            "ascending" if orbit == "A" else "descending",
            int(number) if str(number).isdigit() else None,
            tuple(name for name, flag in zip(POLARISATIONS, flags, strict=True) if int(flag)),
            shapely.from_wkt(outline),
        )
        for path, sensor, product, start, orbit, number, outline, *flags in rows
    ]
    return sorted(scenes, key=lambda scene: scene.time)


def _identify(pyrosar: Any, path: Path) -> list[Any]:
    """The products at or under a path, without looking inside one."""
    found = pyrosar.identify_many([str(path.absolute())])
    # Some of pyroSAR's drivers accept any folder that has a product somewhere within.
    if path.is_dir() and not (found and found[0].sensor in path.name.upper()):
        inner = [scene for child in sorted(path.iterdir()) for scene in _identify(pyrosar, child)]
        return inner or found
    return found


def _overlaps(outline: shapely.Geometry, area: Any) -> bool:
    west, south, east, north = area
    sides = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    return any(outline.intersects(shapely.box(left, south, right, north)) for left, right in sides)


def _summary(scenes: Sequence[ArchivedScene]) -> str:
    tracks = sorted({f"{scene.orbit_state} {scene.relative_orbit}" for scene in scenes})
    bands = sorted({name for scene in scenes for name in scene.polarisations})
    bounds = ", ".join(f"{edge:.2f}" for edge in shapely.total_bounds([s.outline for s in scenes]))
    return (
        f"{len(scenes)} from {scenes[0].time:%Y-%m-%d} to {scenes[-1].time:%Y-%m-%d}, within "
        f"{bounds}, on the tracks {', '.join(tracks)}, in {', '.join(bands)}"
    )
