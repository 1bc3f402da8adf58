"""Which files and options decide the pixels at a place."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors.files import PathLike
from sensors.fingerprint import code_version, fingerprint, stamps
from sensors.grid import Footprint, touching

if TYPE_CHECKING:
    from sensors.raster import RasterFile
    from sensors.stack import Stack

REACH = 32
"""How many pixels beyond a file, its own or the grid's, resampling may carry its values."""


class LocalFile(NamedTuple):
    path: str
    footprint: Footprint
    reading: object = None
    """How it is read, where other files have a say in that."""


@dataclass(frozen=True)
class Locality:
    """Which files of a source bear only on the ground near them, and so spare the rest a rerun."""

    files: Sequence[LocalFile] = ()
    shared: object = None
    """All that they decide for any other ground, such as the names of the bands."""
    reach: float = 0.0
    """Metres beyond its footprint, besides those of resampling, that a file bears on."""
    whole_scenes: bool = False
    """Whether it bears on all of each scene that it reaches, as through a statistic."""


def local_files(rasters: Iterable["RasterFile"]) -> list[LocalFile]:
    return [LocalFile(raster.path, raster.footprint, raster) for raster in rasters]


@dataclass(frozen=True)
class _Placed:
    """Fingerprints that each bear on an outline, and on `reach` metres around it."""

    keys: Sequence[str]
    outlines: Sequence[Geometry]
    reach: float

    def near(self, window: GeoBox, margin: int) -> list[str]:
        margin += REACH + math.ceil(self.reach / abs(window.resolution.x))
        found = touching(self.outlines, window.pad(margin)) if self.outlines else []
        return [self.keys[index] for index in found]

    def over(self, grids: Sequence[GeoBox]) -> "_Placed":
        keys = [fingerprint(self.near(grid, margin_of(grid))) for grid in grids]
        return _Placed(keys, [grid.extent for grid in grids], 0)


@dataclass(frozen=True)
class Origin:
    common: str
    """The fingerprint of what bears on all ground."""
    is_watched: bool
    """Whether every change would show. If not, only an interrupted job may trust a fingerprint."""
    placed: Sequence[_Placed]

    @classmethod
    def of_files(
        cls, files: Iterable[PathLike], rasters: Sequence["RasterFile"] = (), *facts: object
    ) -> "Origin":
        """Of the `files`, those among the `rasters` bear only on their own ground."""
        return cls._of(stamps(files), Locality(local_files(rasters), facts))

    @classmethod
    def of_sources(cls, stack: "Stack", names: Iterable[str] | None = None) -> "Origin":
        origins = {name: cls._of_source(stack, name) for name in names or stack.sources}
        return cls(
            fingerprint([(name, origin.common) for name, origin in origins.items()]),
            all(origin.is_watched for origin in origins.values()),
            [placed for origin in origins.values() for placed in origin.placed],
        )

    def given(self, *facts: object) -> "Origin":
        """The origin of what is made from these pixels, with these further facts."""
        return replace(self, common=fingerprint(self.common, facts))

    def at(self, window: GeoBox, margin: int = 0) -> str:
        """The fingerprint of the pixels of a window, and of those in a margin around it."""
        near = [placed.near(window, margin) for placed in self.placed]
        return fingerprint(code_version(), self.common, window, near)

    @classmethod
    def _of_source(cls, stack: "Stack", name: str) -> "Origin":
        source, move = stack.sources[name], stack.move(name)
        locality = source.locality()
        locality = replace(locality, reach=locality.reach + math.hypot(*move))
        origin = cls._of(stamps(source.all_files()), locality)
        if locality.whole_scenes:
            grids = [scene.grid for scene in stack.scenes]
            origin = replace(origin, placed=[placed.over(grids) for placed in origin.placed])
        options = source.model_dump(mode="json", exclude={"path"})
        origin = origin.given(source.sensor, options, move, source.moved_dates())
        return replace(origin, is_watched=origin.is_watched and not source.has_hidden_files())

    @classmethod
    def _of(cls, found: Mapping[str, object], locality: Locality) -> "Origin":
        local, paths = locality.files, {file.path for file in locality.files}
        others = [(path, stamp) for path, stamp in found.items() if path not in paths]
        coarsest = max((file.footprint.resolution for file in local), default=0)
        placed = _Placed(
            [fingerprint(file.path, found.get(file.path), file.reading) for file in local],
            [file.footprint.outline for file in local],
            locality.reach + REACH * coarsest,
        )
        return cls(fingerprint(others, locality.shared), None not in found.values(), [placed])


def margin_of(grid: GeoBox) -> int:
    """How far a scene may be read beyond its grid, to make up whole tiles for a network."""
    return max(grid.shape) // 32 + 64
