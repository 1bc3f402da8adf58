"""The `optical` adapter: imagery in any format that GDAL reads."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from pydantic import Field
from rasterio.enums import ColorInterp

from sensors.errors import InputError, suggest
from sensors.grid import Footprint
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Source

_COLOUR_NAMES = {ColorInterp.red: "red", ColorInterp.green: "green", ColorInterp.blue: "blue"}


class Optical(Source):
    sensor = "optical"
    suffixes = RASTER_SUFFIXES
    file_options = Source.file_options | {"nodata", "alpha"}

    bands: list[int | str] | None = Field(None, min_length=1)
    """Names, or numbers counted from 1. Default: all but an alpha band."""
    nodata: float | None = None
    """Default: the files' tag, or else integer pixels that are 0 in every band."""
    alpha: bool | None = None
    """Whether a band marked as alpha is one. Default: if it is nearly all opaque or clear."""

    def footprints(self) -> list[Footprint]:
        return [raster.footprint for raster in self.rasters]

    def layer(self, grid: GeoBox) -> xr.DataArray:
        first = self.rasters[0]
        units = [first.units[band - 1] or _default_unit(first, band) for band in first.bands]
        return mosaic(self.rasters, grid, _chosen_names(first), units)

    def describe(self) -> dict[str, Any]:
        return {"dtype": self.rasters[0].dtype, "nodata": self.rasters[0].nodata}

    @cached_property
    def rasters(self) -> list[RasterFile]:
        opened = [RasterFile.open(path, crs=self.crs) for path in self.files]
        has_alpha = self.alpha if self.alpha is not None else all(map(_may_be_alpha, opened[:8]))
        rasters = [self._configure(raster, has_alpha) for raster in opened]
        for raster in rasters[1:]:
            _check_alike(rasters[0], raster)
        return rasters

    def _configure(self, raster: RasterFile, has_alpha: bool) -> RasterFile:
        if ColorInterp.palette in raster.colours:
            raise InputError(
                f"{raster.path} holds indices into a colour table; expected brightness values. "
                "Convert it with `gdal_translate -expand rgb`."
            )
        alpha = _alpha_band(raster) if has_alpha else None
        nodata = raster.nodata if self.nodata is None else self.nodata
        is_untagged = nodata is None and not raster.has_mask and not alpha and "int" in raster.dtype
        bands = [_band_number(raster, band) for band in self.bands or ()]
        return replace(
            raster,
            bands=tuple(bands or (band for band in raster.bands if band != alpha)),
            alpha=alpha,
            nodata=0 if is_untagged else nodata,
            # In 8 bits, a single band at 0 or 255 is only dark or saturated.
            nodata_in_all_bands=is_untagged or raster.dtype == "uint8",
        )


def _all_names(raster: RasterFile) -> list[str]:
    names = [
        name or _COLOUR_NAMES.get(colour, f"band{number}")
        for number, (name, colour) in enumerate(zip(raster.names, raster.colours, strict=True), 1)
    ]
    is_distinct = len(set(names)) == len(names)
    return names if is_distinct else [f"band{number + 1}" for number in range(len(names))]


def _chosen_names(raster: RasterFile) -> list[str]:
    names = _all_names(raster)
    return [names[band - 1] for band in raster.bands]


def _default_unit(raster: RasterFile, band: int) -> str:
    if "int" not in raster.dtype or raster.scales[band - 1] != 1:
        return "1"
    return f"DN{np.dtype(raster.dtype).itemsize * 8}"


def _band_number(raster: RasterFile, band: int | str) -> int:
    names = [name.lower() for name in _all_names(raster)]
    if isinstance(band, str):
        if band.lower() not in names:
            raise InputError(f"{raster.path} has no band '{band}'. {suggest(band, names)}")
        return names.index(band.lower()) + 1
    if not 1 <= band <= len(names):
        raise InputError(
            f"{raster.path} has bands 1 to {len(names)}, but band {band} was asked for. "
            "Check `bands` and the file."
        )
    return band


def _alpha_band(raster: RasterFile) -> int | None:
    is_marked = ColorInterp.alpha in raster.colours
    return raster.colours.index(ColorInterp.alpha) + 1 if is_marked else None


def _may_be_alpha(raster: RasterFile) -> bool:
    """GDAL marks any fourth 8-bit band as alpha, near infrared too, so only its values can tell."""
    band = _alpha_band(raster)
    if band is None:
        return True
    plain = replace(raster, bands=(band,), nodata=None, has_mask=False)
    rows, columns = (
        [slice(start, min(start + 32, size)) for start in (size // 8, size // 2, size * 7 // 8)]
        for size in raster.grid.shape
    )
    values = np.concatenate([plain.read_window(r, c).ravel() for r in rows for c in columns])
    return bool(np.isin(values, (0, 255, 65535)).mean() > 0.9)


def _check_alike(first: RasterFile, other: RasterFile) -> None:
    names, other_names = _chosen_names(first), _chosen_names(other)
    are_named = all(first.names) and all(other.names)
    units = [_default_unit(raster, raster.bands[0]) for raster in (first, other)]
    if (
        len(names) != len(other_names)
        or (are_named and names != other_names)
        or len(set(units)) > 1
    ):
        raise InputError(
            f"{other.path} has bands {', '.join(other_names)} ({other.dtype}), but {first.path} "
            f"has {', '.join(names)} ({first.dtype}). Choose common `bands`, or make two sources."
        )
