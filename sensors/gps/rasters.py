"""GeoTIFFs written by `rasterize`, read back in place of the traces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.gps.draw import BANDS
from sensors.raster import RasterFile

TIFF_SUFFIXES = (".tif", ".tiff")


@dataclass(frozen=True)
class GpsRaster(RasterFile):
    """On another grid, its counts follow the size of the pixels and its headings their axes."""

    def read(self, window: GeoBox, *, categorical: bool = False) -> np.ndarray:
        pixels = super().read(window)
        (a, b), (c, d) = jacobian = self._pixel_steps(window)
        if np.allclose(jacobian, np.eye(2), atol=1e-6):
            return pixels
        planes = dict(zip((self.names[band - 1] for band in self.bands), pixels, strict=True))
        area = abs(a * d - b * c)
        for name, factor in (("points", area), ("trips", np.sqrt(area))):
            if name in planes:
                planes[name] /= factor
        if "heading_cos2" in planes:
            axis = planes["heading_cos2"] + 1j * planes["heading_sin2"]
            right, down = np.cos(np.angle(axis) / 2), -np.sin(np.angle(axis) / 2)
            turned = abs(axis) * np.exp(
                2j * np.arctan2(-c * right - d * down, a * right + b * down)
            )
            planes["heading_cos2"][:], planes["heading_sin2"][:] = turned.real, turned.imag
        return pixels

    def _pixel_steps(self, window: GeoBox) -> np.ndarray:
        """The window's columns and rows for a step of one column and one row of this file."""
        columns = self.grid.width / 2 + np.array([0, 1, 0])
        rows = self.grid.height / 2 + np.array([0, 0, 1])
        x, y = self.grid.crs.transformer_to_crs(window.crs)(
            *(self.grid.transform @ (columns, rows))
        )
        moved = np.array(~window.transform @ (x, y))
        return moved[:, 1:] - moved[:, :1]


def is_gps_raster(path: str) -> bool:
    try:
        return set(RasterFile.open(path).names) <= BANDS.keys()
    except InputError:
        return False


def open_gps_raster(path: str, bands: Sequence[str]) -> RasterFile:
    raster = GpsRaster.open(path)
    if not set(bands) <= set(raster.names):
        found = ", ".join(name or "unnamed" for name in raster.names)
        raise InputError(
            f"{path} has the bands {found}; expected {', '.join(bands)}. "
            "Write it with `geofuse rasterize`, or give the traces themselves."
        )
    return replace(raster, bands=tuple(raster.names.index(band) + 1 for band in bands))
