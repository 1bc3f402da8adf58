"""The `elevation` adapter: ready-made surface, terrain and height rasters."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.errors import InputError
from sensors.files import find_files
from sensors.gdal import open_raster
from sensors.grid import Footprint, touching
from sensors.heights import Heights, HeightUnit, metres_in, vertical_unit
from sensors.origin import Locality, local_files
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Fitted, Paths, Source

Kind = Literal["dsm", "dtm", "height"]
_WORDS: dict[Kind, set[str]] = {
    "height": {"ndsm", "chm", "agl", "hag", "mnh", "ndom"},
    "dtm": {"dtm", "dem", "dgm", "mnt"},
    "dsm": {"dsm", "mns"},
}
_ANY_KIND = {"elevation", "height", "altitude"}.union(*_WORDS.values())
_SAMPLE_METRES, _SAMPLE_FILES = 100, 8
_TALLEST = 250
"""Metres above ground that the top of a typical hectare stays below, even downtown."""


class Elevation(Source):
    sensor = "elevation"
    suffixes = (*RASTER_SUFFIXES, ".asc", ".hgt", ".bil", ".dem")
    file_options = Source.file_options | {"kind", "dtm", "units", "nodata", "band"}

    kind: Kind | None = None
    """Default: as the name says, else `height` if the ground lies at 0 throughout, else `dsm`."""
    dtm: Paths | None = None
    """The terrain under a DSM. Default: estimated by the LiDAR ground filter."""
    units: HeightUnit | None = None
    """Default: the band's, else the vertical CRS's, else those of a projected CRS, else metres."""
    nodata: float | None = None
    band: int | None = None
    """Counted from 1. Needed only in files with several."""

    def footprints(self) -> list[Footprint]:
        if self.dtm:
            self._check_terrain()
        return [raster.footprint for raster in self.rasters]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        stored = mosaic(self.rasters, grid, [self.found_kind], "m")
        if not self.dtm:
            return stored
        terrain = mosaic(self.terrain, grid, ["dtm"], "m")
        return tiling.map_chunks(
            _with_height, stored, terrain, bands=["dsm", "dtm", "height"], units="m"
        )

    def features(self, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        """Height above ground or, of a terrain model, its shape: never the altitude."""
        height = self.height_above_ground(grid)
        if height is not None:
            return height
        from sensors.lidar.surface import slope_and_roughness

        resolution = abs(grid.transform.determinant) ** 0.5
        return tiling.map_chunks(
            lambda dtm: slope_and_roughness(dtm[0], resolution),
            self.layer(grid),
            halo=1,
            bands=["slope", "roughness"],
            units=["degree", "m"],
        )

    def height_above_ground(self, grid: GeoBox) -> xr.DataArray | None:
        """One band, `height`, in metres. None for a terrain model, on which nothing stands."""
        if self.found_kind == "height" and not self.units and self._typical_top > _TALLEST:
            raise InputError(
                f"{self.files[0]} typically rises {self._typical_top:,.0f} m above the ground, so "
                "it is in another unit or holds altitudes. State `units: cm` or `kind: dsm`, or "
                "tag its unit (gdal_edit -units cm). If it is right, state `units: m`."
            )
        if self.found_kind == "height" or self.dtm:
            return self.layer(grid).sel(band=["height"])
        if self.found_kind == "dtm":
            return None
        from sensors.lidar.terrain import raster_terrain

        resolution = min(raster.footprint.resolution for raster in self.rasters[:_SAMPLE_FILES])
        terrain = raster_terrain(self._read_surface, grid.crs, round(resolution, 1))
        ground = tiling.generate(terrain.read, grid, ["dtm"], "m")
        return tiling.map_chunks(_height, self.layer(grid), ground, bands=["height"], units="m")

    def describe(self) -> dict[str, Any]:
        return {"kind": self.found_kind, "dtype": self.rasters[0].dtype}

    def locality(self) -> Locality:
        local = local_files([*self.rasters, *self.terrain])
        if self.found_kind != "dsm" or self.dtm:
            return Locality(local, self.found_kind)
        from sensors.lidar.terrain import terrain_reach

        resolution = min(raster.footprint.resolution for raster in self.rasters[:_SAMPLE_FILES])
        return Locality(local, round(resolution, 1), terrain_reach(resolution))

    @classmethod
    def recognises(cls, path: str) -> bool:
        """One band that has a unit of length, a vertical CRS or a telling name or folder."""
        if not super().recognises(path):
            return False
        try:
            with open_raster(path) as raster:
                if raster.count != 1:
                    return False
                is_length = metres_in(raster.units[0] or "") or vertical_unit(raster.crs)
                words = _words(path, raster.descriptions[0] or "") | {
                    Path(path).parent.name.lower()
                }
                return bool(is_length or words & _ANY_KIND) or raster.driver == "SRTMHGT"
        except InputError:
            return False

    @cached_property
    def rasters(self) -> list[RasterFile]:
        return [self._open(path, self.band) for path in self.files]

    @cached_property
    def terrain(self) -> list[RasterFile]:
        return [self._open(path, None) for path in find_files(self.dtm or (), self.suffixes)]

    @cached_property
    def found_kind(self) -> Kind:
        if self.kind or self.dtm:
            return self.kind or "dsm"
        first = self.rasters[0]
        words = _words(first.path, first.names[first.bands[0] - 1])
        named = [kind for kind, telling in _WORDS.items() if words & telling]
        if len(named) == 1 and not words & {"normalized", "normalised", "norm"}:
            return named[0]
        return "height" if _ground_is_zero(self.rasters) else "dsm"

    @cached_property
    def _typical_top(self) -> float:
        return float(np.median([np.nanmax(metres) for _, metres in _hectares(self.rasters)] or 0))

    def _read_surface(self, window: GeoBox) -> np.ndarray:
        return mosaic(self.rasters, window, ["dsm"]).data.compute(scheduler="synchronous")

    def _open(self, path: str, band: int | None) -> RasterFile:
        raster = Heights.open(path, crs=self.crs)
        if band not in raster.bands and (band is not None or len(raster.bands) > 1):
            raise InputError(
                f"{path} has {len(raster.bands)} band(s); expected one of heights. "
                f"Choose it with `band`, from 1 to {len(raster.bands)}."
            )
        band = band or 1
        stated = self.units or raster.units[band - 1]
        factor = metres_in(stated) if stated else vertical_unit(raster.grid.crs, or_across=True)
        if factor is None:
            raise InputError(
                f"{path} has values in '{stated}'; expected a length. If they are heights, "
                "state their unit, as in `units: m`."
            )
        return replace(
            raster,
            bands=(band,),
            scales=tuple(scale * factor for scale in raster.scales),
            offsets=tuple(offset * factor for offset in raster.offsets),
            nodata=raster.nodata if self.nodata is None else self.nodata,
        )

    def _check_terrain(self) -> None:
        if self.found_kind != "dsm":
            raise InputError(
                f"{self.path[0]} is of kind {self.kind}, but `dtm` goes with a DSM. Remove one."
            )
        outlines = [raster.grid.extent for raster in self.terrain]
        if not any(touching(outlines, raster.grid) for raster in self.rasters):
            raise InputError(
                f"The DTM {self.terrain[0].path} does not overlap the DSM {self.files[0]}. "
                "Give the DTM of the same ground, or leave `dtm` out to have it estimated."
            )


def _words(path: str, band: str) -> set[str]:
    return set(re.findall("[a-z]+", f"{Path(path).stem} {band}".lower()))


def _hectares(rasters: list[RasterFile]) -> Iterator[tuple[RasterFile, np.ndarray]]:
    """Some hectares of some files. A flat sea at 0 says nothing about the land, and is left out."""
    for raster in rasters[:: -(-len(rasters) // _SAMPLE_FILES)]:
        side = int(np.clip(_SAMPLE_METRES / raster.footprint.resolution, 4, 512))
        windows = tiling.windows(raster.grid, side)
        for index in np.random.default_rng(0).permutation(len(windows))[:16]:
            metres = raster.read_window(*windows[index])
            if np.nan_to_num(metres).any():
                yield raster, metres


def _ground_is_zero(rasters: list[RasterFile]) -> bool:
    """Whether nearly every sampled hectare reaches down to 0, and no further."""
    reaches = []
    for raster, metres in _hectares(rasters):
        low = np.nanpercentile(metres, 1)
        # A nodata tag of 0 hides the ground, and leaves only what stands on it.
        is_hidden = raster.nodata == 0 and np.isnan(metres).mean() > 1 / 3 and 0 < low < 10
        reaches.append(abs(low) < 0.5 or is_hidden)
    return not reaches or bool(np.mean(reaches) >= 0.8)


def _height(surface: np.ndarray, terrain: np.ndarray) -> np.ndarray:
    return np.maximum(surface - terrain, 0)


def _with_height(surface: np.ndarray, terrain: np.ndarray) -> np.ndarray:
    return np.concatenate([surface, terrain, _height(surface, terrain)])
