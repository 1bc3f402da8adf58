"""The `lidar` adapter: LAS, LAZ and COPC files, and whatever PDAL reads."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from pydantic import Field

from sensors import tiling
from sensors.errors import InputError
from sensors.files import is_remote
from sensors.grid import Footprint
from sensors.heights import HeightUnit, metres_in
from sensors.lidar import pipelines
from sensors.lidar.buildings import building_patches
from sensors.lidar.cloud import Cloud
from sensors.lidar.las import LasFile
from sensors.lidar.patches import Patches
from sensors.lidar.products import UNITS, Band, Products
from sensors.lidar.surface import Mending
from sensors.lidar.terrain import cloud_terrain, terrain_reach
from sensors.origin import LocalFile, Locality
from sensors.source import Fitted, Source

MAX_POINTS_A_CELL = 10**7
"""Cells count in float32, which stops at 2 ** 24."""


class Lidar(Source):
    sensor = "lidar"
    suffixes = (".las", ".laz", *pipelines.CLOUD_SUFFIXES)
    file_options = Source.file_options | {"units", "classes"}

    bands: list[Band] = Field(list(UNITS), min_length=1)
    fill: bool = True
    """Whether pits and small voids are filled."""
    classes: bool = True
    """Whether the stored ground and building classes are used. Noise is dropped either way."""
    units: HeightUnit | None = None
    """Of the heights. Default: the files' own, else that of a projected CRS, else metres."""

    def footprints(self) -> list[Footprint]:
        return [file.footprint for file in self.opened]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        return self._layer(grid, self.bands)

    def features(self, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        """Height above ground stands in for the altitudes, which say nothing elsewhere."""
        self._check_not_all_noise(grid.crs)
        return self._layer(grid, ["height" if b in ("dsm", "dtm") else b for b in self.bands])

    def height_above_ground(self, grid: GeoBox) -> xr.DataArray | None:
        """One band, `height`, in metres."""
        return self._layer(grid, ["height"])

    def building_probability(self, grid: GeoBox) -> xr.DataArray:
        """One band, `building`: 0.5 or more on a building, and NaN where there are no points."""
        self._check_not_all_noise(grid.crs)
        patches = building_patches(*self._in_crs(grid.crs), self.spacing)
        return tiling.generate(patches.read, grid, ["building"])

    def describe(self) -> dict[str, Any]:
        header, up = self.opened[0].header, self.opened[0].place.up
        lowest = min(file.header.mins[2] * file.place.up for file in self.opened)
        highest = max(file.header.maxs[2] * file.place.up for file in self.opened)
        return {
            "format": f"LAS {header.version}, point format {header.point_format.id}",
            "points": sum(file.count for file in self.opened),
            "pulses_per_m2": float(f"{self.spacing**-2:.3g}"),
            "height_unit_m": round(up, 9),
            "altitude_m": [round(float(lowest), 2), round(float(highest), 2)],
        }

    def locality(self) -> Locality:
        if "intensity" in self.bands:  # The gains of the flight lines are fitted to all files.
            return Locality()
        local = [LocalFile(file.name, file.footprint) for file in self.opened]
        return Locality(local, self.spacing, terrain_reach(self.spacing))

    @classmethod
    def recognises(cls, path: str) -> bool:
        return super().recognises(path) or pipelines.is_pipeline(path)

    @cached_property
    def opened(self) -> list[LasFile]:
        """The files that have points."""
        opened = [file for file in map(self._open, self.files) if file]
        if not opened:
            raise InputError(f"{self.files[0]} is empty: it has no points. Check its export.")
        return opened

    @cached_property
    def spacing(self) -> float:
        """The metres between pulses in the file of the median point."""
        spacings = [file.footprint.resolution for file in self.opened]
        counts = [file.count for file in self.opened]
        return float(np.quantile(spacings, 0.5, weights=counts, method="inverted_cdf"))

    def _open(self, path: str) -> LasFile | None:
        if is_remote(path):
            raise InputError(f"{path} is not a local file. Download the cloud first.")
        up = metres_in(self.units or "")
        if pipelines.needs_pdal(path):
            return pipelines.open_with_pdal(path, self.crs, up)
        return LasFile.open(path, path, self.crs, up)

    def _check_not_all_noise(self, crs: CRS) -> None:
        """Decodes one block, unless that has nothing to keep."""
        cloud, _ = self._in_crs(crs)
        if not any(block.size for file in self.opened for block in cloud.overview(file)):
            raise only_noise(self.files[0])

    def _check_points_a_cell(self, resolution: float) -> None:
        """By the headers, as if each file's points were spread evenly."""
        density, count = self._densest
        if (points := min(density * resolution**2, count)) > MAX_POINTS_A_CELL:
            raise InputError(
                f"{self.files[0]} has about {points:,.0f} points in a cell of {resolution:g} m; "
                f"the limit is {MAX_POINTS_A_CELL:,}. Give a finer resolution, or thin the cloud."
            )

    @cached_property
    def _densest(self) -> tuple[float, int]:
        """The most points a square metre in any file, and the points of all files."""
        densities = (file.count / max(file.ground.area, 1e-6) for file in self.opened)
        return max(densities), sum(file.count for file in self.opened)

    def _layer(self, grid: GeoBox, bands: Sequence[Band]) -> xr.DataArray:
        bands = list(dict.fromkeys(bands))
        resolution = abs(grid.transform.determinant) ** 0.5
        self._check_points_a_cell(resolution)
        mending = Mending.of(self.spacing, resolution) if self.fill else None
        products = Products(*self._in_crs(grid.crs), grid, bands, mending)
        return tiling.generate(products.read, grid, bands, [UNITS[band] for band in bands])

    def _in_crs(self, crs: CRS) -> tuple[Cloud, Patches]:
        """The cloud and its terrain, which all grids in one CRS share."""
        if crs.geographic:
            raise InputError(f"A cloud cannot be gridded in degrees ({crs}). Choose a metric CRS.")
        if crs not in self._clouds:
            brightness = "intensity" in self.bands
            cloud = Cloud(self.opened, crs, use_classes=self.classes, brightness=brightness)
            self._clouds[crs] = cloud, cloud_terrain(cloud, self.spacing)
        return self._clouds[crs]

    @cached_property
    def _clouds(self) -> dict[CRS, tuple[Cloud, Patches]]:
        return {}


def only_noise(path: str) -> InputError:
    return InputError(f"{path} is empty but for noise and withheld points. Check its classes.")
