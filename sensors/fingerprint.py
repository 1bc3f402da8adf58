"""Short names that change whenever a setting or a file does."""

import hashlib
import json
import os
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from datetime import date
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pydantic import BaseModel

from sensors.files import PathLike, is_remote
from sensors.gdal import open_raster

_PINNED: ContextVar[dict[str, object] | None] = ContextVar("pinned", default=None)
_SAMPLE_BYTES = 4096


def fingerprint(*facts: object) -> str:
    """Of anything that JSON holds, and of options, dataclasses, arrays, grids and outlines."""
    text = json.dumps(facts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def stamp(path: Path) -> list[tuple[str, int, int]]:
    """The size and time of a file, or of each file deep inside a folder, whose own say nothing."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    stats = ((str(file.relative_to(path)), file.stat()) for file in files if file.is_file())
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]


def stamps(paths: Iterable[PathLike]) -> dict[str, object]:
    """For each input, what changes with it or with a file that is read along with it.

    That is None if a change would not show, as on a server.
    """
    listing = cache(lambda folder: sorted(os.listdir(folder)))  # noqa: PTH208

    def of(path: str) -> object:
        if path.startswith("vrt://"):  # GDAL's way to read a file with options.
            path = path.removeprefix("vrt://").partition("?")[0]
        file = Path(path).absolute()
        if is_remote(path) or not file.exists():
            return None
        # World files, headers and masks share the name, up to its ending.
        names, start = listing(file.parent), f"{file.stem}."
        later = (names[index] for index in range(bisect_left(names, start), len(names)))
        beside = [file.with_name(n) for n in takewhile(lambda n: n.startswith(start), later)]
        found: list[object] = [(each.name, stamp(each)) for each in beside if each.is_file()]
        if file.suffix.lower() == ".vrt":
            with open_raster(file) as raster:
                found += map(of, raster.files[1:])
        return None if None in found else [str(file), stamp(file), _sample(file), found]

    pinned = _PINNED.get() or {}
    return {path: pinned[path] if path in pinned else of(path) for path in map(str, paths)}


@contextmanager
def pinned_stamps(paths: Iterable[PathLike]) -> Iterator[None]:
    """In this block, these files keep the stamps that they have now.

    Else one that changed after it was read would lend its new stamp to a result of its old content.
    """
    token = _PINNED.set(stamps(paths))
    try:
        yield
    finally:
        _PINNED.reset(token)


def _sample(file: Path) -> list[int]:
    """Tiles out of one archive may have the same size and time, and be moved over each other."""
    if not file.is_file() or not os.access(file, os.R_OK):  # Its reader will say what is wrong.
        return []
    with file.open("rb") as stream:
        starts = np.linspace(0, max(file.stat().st_size - _SAMPLE_BYTES, 0), 3).astype(int)
        return [zlib.crc32(stream.read(_SAMPLE_BYTES)) for _ in map(stream.seek, starts)]


@cache
def code_version() -> str:
    """Changes with any edit of geofuse, which the number of a release does not."""
    root = Path(__file__).parents[1]
    files = sorted(file for name in ("sensors", "fusion") for file in (root / name).rglob("*.py"))
    return fingerprint([zlib.crc32(file.read_bytes()) for file in files])


def _plain(thing: Any) -> object:
    if isinstance(thing, BaseModel):
        return thing.model_dump(mode="json")
    if isinstance(thing, GeoBox):
        return list(thing.shape), thing.transform[:6], str(thing.crs)
    if isinstance(thing, Geometry):
        return thing.geom.wkb_hex, str(thing.crs)
    if isinstance(thing, np.ndarray | np.generic):
        if thing.dtype.hasobject:
            return thing.tolist()
        return thing.shape, thing.dtype.str, zlib.crc32(thing.tobytes())
    if isinstance(thing, date):
        return thing.isoformat()
    if is_dataclass(thing):
        return vars(thing)
    raise TypeError(f"A {type(thing).__name__} has no fingerprint.")
