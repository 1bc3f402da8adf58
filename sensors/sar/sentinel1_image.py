"""A GRD product's pixels in radar geometry: cleaned, calibrated and tied to the ground."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import maximum_filter1d

from sensors.errors import InputError
from sensors.gdal import gdal_settings, open_raster
from sensors.sar.sentinel1_orbit import RangeDoppler
from sensors.sar.sentinel1_tables import Radiometry
from sensors.sar.terrain_image import (
    RadarImage,
    Sighting,
    earth_fixed,
    kept_open,
    outline_through,
)

BORDER_WIDTH = 2000
_FAINT_DN = 30
_SIGNAL_RUN = 8
"""The border ends where this many pixels in a row hold signal."""


class GrdImage(RadarImage):
    floor = 1e-5
    CLEAN_BORDERS_SINCE = 2.9

    def __init__(
        self,
        path: str,
        bands: tuple[str, ...],
        rasters: dict[str, str],
        tables: dict[str, Radiometry],
        model: RangeDoppler,
        version: float,
        follows_control_points: bool,
    ) -> None:
        """`rasters` and `tables` hold the co-polarised band first, if there is one."""
        self.path, self.bands, self.rasters, self.tables = path, bands, rasters, tables
        self.model, self.shape, self.spacing = model, model.shape, model.spacing
        self.has_border_noise = version < self.CLEAN_BORDERS_SINCE
        self.follows_control_points = follows_control_points
        for band in rasters:
            self._check(band)

        points = model.control_points
        ring = np.vstack([points[0, :-1], points[:-1, -1], points[-1, :0:-1], points[:0:-1, 0]])
        self.outline = outline_through(ring[:, 2], ring[:, 3])
        row, column, lon, lat, height = points.reshape(-1, 5).T
        ground = earth_fixed(lon, lat)
        # Thin-plate splines, in the plane that fits the scene best.
        self._plane = np.linalg.svd(ground - ground.mean(axis=0), full_matrices=False)[2][:2].T
        self._heights = RBFInterpolator(ground @ self._plane, height)
        raised = earth_fixed(lon, lat, height)
        misfit = np.c_[row, column] - model.locate(raised).pixel
        self._misfit = RBFInterpolator(raised @ self._plane, misfit)

    def locate(self, points: np.ndarray) -> Sighting:
        sighting = self.model.locate(points)
        if self.follows_control_points:
            sighting.pixel[:] += self._misfit(points @ self._plane)
        return sighting

    def assumed_heights(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        return self._heights(earth_fixed(lon, lat) @ self._plane)

    def power(self, rows: slice, columns: slice) -> np.ndarray:
        power = np.stack([self._squared(band, rows, columns) for band in self.bands])
        for plane, band in zip(power, self.bands, strict=True):
            plane -= self.tables[band].noise(rows, columns)
            plane /= np.square(self.tables[band].gain.over(rows, columns))
        if self.has_border_noise:
            power[:, self._border(rows, columns)] = np.nan
        return power

    def _squared(self, band: str, rows: slice, columns: slice) -> np.ndarray:
        with self._raster(band) as raster:
            numbers = raster.read(1, window=Window.from_slices(rows, columns))
        squared = np.square(numbers, dtype=np.float32)
        squared[numbers == 0] = np.nan
        return squared

    def _border(self, *window: slice) -> np.ndarray:
        """Faint pixels that reach in from an edge. Dark ground further in is kept."""
        border = np.zeros([span.stop - span.start for span in window], bool)
        band = next(iter(self.rasters))
        for axis, (span, size) in enumerate(zip(window, self.shape, strict=True)):
            depth = min(BORDER_WIDTH, size // 2)
            for strip, inwards in ((slice(0, depth), 1), (slice(size - depth, size), -1)):
                first, last = max(span.start, strip.start), min(span.stop, strip.stop)
                if first >= last:
                    continue
                part = (strip, window[1]) if axis == 0 else (window[0], strip)
                least = np.maximum(self.tables[band].noise(*part) + 0.25, _FAINT_DN**2)
                is_faint = np.moveaxis(~(self._squared(band, *part) >= least), axis, 0)[::inwards]
                ahead = maximum_filter1d(is_faint, _SIGNAL_RUN, axis=0, origin=-_SIGNAL_RUN // 2)
                found = np.logical_and.accumulate(ahead)[::inwards]
                target = np.moveaxis(border, axis, 0)[first - span.start : last - span.start]
                target |= found[first - strip.start : last - strip.start]
        return border

    @contextmanager
    def _raster(self, band: str) -> Iterator[rasterio.DatasetReader]:
        path = self.rasters[band]
        if not path.startswith("/vsizip/"):
            with open_raster(path) as raster:
                yield raster
            return
        # An open handle remembers where to resume inflating; a new one starts from the top.
        try:
            with gdal_settings(), kept_open(rasterio.open, path, within=self.path) as raster:
                yield raster
        except RasterioError as error:
            raise InputError(f"{path} is damaged ({error}). Download it again.") from error

    def _check(self, band: str) -> None:
        with self._raster(band) as raster:
            if raster.shape != self.shape:
                raise InputError(
                    f"{self.rasters[band]} has {raster.height} x {raster.width} pixels, but its "
                    f"annotation describes {self.shape[0]} x {self.shape[1]}. Use the product as "
                    "it was downloaded, and choose a part with `area`."
                )
            if not self.rasters[band].startswith("/vsizip/"):
                # A truncated file fails now, not mid-job. A truncated zip has failed already.
                raster.read(1, window=Window(raster.width - 1, raster.height - 1, 1, 1))
