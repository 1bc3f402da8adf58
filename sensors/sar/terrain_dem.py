"""A DEM as heights above the ellipsoid, on any grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
import shapely
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors.errors import InputError
from sensors.files import find_files
from sensors.grid import LONLAT, centre_lonlat, reproject, touching
from sensors.heights import Heights, metres_in, vertical_unit
from sensors.raster import RASTER_SUFFIXES, RasterFile, warp
from sensors.sar.geoid import EGM96, undulation

Datum = Literal["geoid", "ellipsoid"]
LATTICE_STEP = 32
"""What varies slowly is computed every so many pixels, and interpolated."""


@dataclass(frozen=True)
class Dem:
    tiles: Sequence[RasterFile]
    geoid: RasterFile | None
    """None if the tiles hold ellipsoidal heights."""

    @classmethod
    def open(cls, paths: Sequence[str], datum: Datum | None, geoid: str | None) -> "Dem":
        """`datum` overrules the files. Naming a `geoid` says that heights are above it."""
        files = find_files(paths, (*RASTER_SUFFIXES, ".hgt", ".dt1", ".dt2"))
        tiles, stated = zip(*map(_open_tile, files), strict=True)
        datums = [datum or each or ("geoid" if geoid else None) for each in stated]
        if None in datums:
            raise InputError(
                f"{files[datums.index(None)]} does not say what its heights are measured from, and "
                "the wrong choice moves the image by up to 180 m. Set `dem_heights: geoid` (SRTM, "
                "Copernicus DEM, most national models) or `dem_heights: ellipsoid`."
            )
        if len(set(datums)) > 1:
            raise InputError(
                f"{files[datums.index('geoid')]} has heights above the geoid, but "
                f"{files[datums.index('ellipsoid')]} above the ellipsoid. Use tiles of one DEM."
            )
        is_ellipsoidal = datums[0] == "ellipsoid"
        return cls(tiles, None if is_ellipsoidal else RasterFile.open(geoid or EGM96, crs="4326"))

    def heights(self, grid: GeoBox) -> np.ndarray:
        """Metres above the ellipsoid as `(y, x)`, NaN where unknown."""
        extents = [tile.grid.extent for tile in self.tiles]
        near = [self.tiles[index] for index in touching(extents, grid)]
        metres = _joined(near, grid)
        if near and self.geoid:
            metres += smooth(partial(undulation, self.geoid), grid)
        return metres

    def check_covers(self, grid: GeoBox, imaged: Sequence[Geometry], product: str) -> None:
        """Refuse a grid with imaged ground that the DEM lacks, but for slivers at its edge."""
        seen = shapely.union_all([reproject(outline, grid.crs).geom for outline in imaged])
        wanted = seen & grid.extent.geom
        for name, files in (("DEM", self.tiles), ("geoid", [self.geoid] if self.geoid else [])):
            is_global = any(
                f.grid.crs.geographic and f.grid.boundingbox.span_x > 359 for f in files
            )
            if not files or is_global:
                continue
            cover = shapely.union_all([reproject(f.grid.extent, grid.crs).geom for f in files])
            # A grid around the DEM's own area has corners that stick out.
            corners = cover.envelope - cover.convex_hull
            pixel = abs(grid.resolution.x)
            missing = (wanted - (cover | corners).buffer(2 * pixel)).area
            if missing > 16 * pixel**2 or (wanted.area > 16 * pixel**2 and cover.disjoint(wanted)):
                lon, lat = centre_lonlat(Geometry(wanted - cover, grid.crs))
                raise InputError(
                    f"{files[0].path}: the {name} lacks {(wanted - cover).area / wanted.area:.0%} "
                    f"of the area wanted from {Path(product).name}, around longitude {lon:.3f}, "
                    f"latitude {lat:.3f}. Give one that covers it all, or a smaller `area`."
                )


def lattice(grid: GeoBox, shift: tuple[int, int] = (0, 0)) -> tuple[np.ndarray, np.ndarray]:
    """Longitudes and latitudes of the lattice's pixels, moved by some rows and columns."""
    rows, columns = (
        np.arange(0, size + LATTICE_STEP, LATTICE_STEP) + 0.5 + by
        for size, by in zip(grid.shape, shift, strict=True)
    )
    x, y = grid.transform @ tuple(np.meshgrid(columns, rows))
    return grid.crs.transformer_to_crs(LONLAT)(x, y)


def smooth(function: Callable[[np.ndarray, np.ndarray], np.ndarray], grid: GeoBox) -> np.ndarray:
    """A slowly varying function of longitude and latitude, at each pixel."""
    lon, lat = lattice(grid)
    values: np.ndarray = function(lon.ravel(), lat.ravel()).reshape(lon.shape).astype(np.float32)
    share = np.arange(LATTICE_STEP, dtype=np.float32)[:, None] / LATTICE_STEP
    for size in grid.shape:
        between = values[:-1, None] + np.diff(values, axis=0)[:, None] * share
        values = between.reshape(-1, values.shape[1])[:size].T
    return np.ascontiguousarray(values)


def _open_tile(path: str) -> tuple[RasterFile, Datum | None]:
    with rasterio.Env(GTIFF_REPORT_COMPD_CS=True):
        file = Heights.open(path)
    crs = file.grid.crs.proj
    has_heights = len(crs.axis_info) == 3
    metres = vertical_unit(crs) or metres_in(file.units[0]) or vertical_unit(crs, or_across=True)
    assert metres is not None
    tile = replace(
        file,
        grid=GeoBox(file.grid.shape, file.grid.transform, CRS(crs.to_2d())),
        bands=(1,),
        scales=(file.scales[0] * metres,),
        offsets=(file.offsets[0] * metres,),
    )
    return tile, ("geoid" if crs.is_compound else "ellipsoid") if has_heights else None


def _joined(tiles: Sequence[RasterFile], grid: GeoBox) -> np.ndarray:
    """Tiles are joined on their own pixels first: a step at a seam would be flattened as a wall."""
    source = grid
    if len(tiles) > 1:
        native = tiles[0].grid.enclosing(reproject(grid.extent, tiles[0].grid.crs)).pad(2)
        source = native if native.width < 1.5 * grid.width + 8 else grid
    metres = np.full((1, *source.shape), np.nan, np.float32)
    for tile in tiles:
        np.copyto(metres, tile.read(source), where=np.isnan(metres))
    return (metres if source is grid else warp(metres, source, grid, shrink=1))[0]
