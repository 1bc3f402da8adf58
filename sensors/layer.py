"""A layer: a float32 DataArray `(band, y, x)` on a grid, with NaN where data is missing.

A series has `time` in front. The `units` coordinate runs along `band`. Networks take the logarithm
of bands in `power`, `count` or `s`. A pair of bands named `*_cos2` and `*_sin2` holds an axis as
the cosine and sine of twice its angle, anticlockwise from grid east, and turns with the image.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords


def as_layer(
    pixels: Any, grid: GeoBox, bands: Sequence[str], units: str | Sequence[str] = "1"
) -> xr.DataArray:
    """Label a numpy or dask array of shape `(band, y, x)`."""
    each_unit = [units] * len(bands) if isinstance(units, str) else list(units)
    coords = _coords(grid) | {"band": list(bands), "units": ("band", each_unit)}
    layer = xr.DataArray(pixels, coords, dims=("band", "y", "x")).rename(None)
    layer.encoding["grid_mapping"] = "spatial_ref"
    return layer


def read_moved(
    read: Callable[[GeoBox], xr.DataArray], grid: GeoBox, east: float, north: float
) -> xr.DataArray:
    """`read(grid)`, moved by some metres. The grid moves instead, so pixels are resampled once."""
    if not (east or north):
        return read(grid)
    back = Affine.translation(-east, -north) @ grid.transform
    return read(GeoBox(grid.shape, back, grid.crs)).assign_coords(_coords(grid))


@lru_cache(maxsize=8)
def _coords(grid: GeoBox) -> dict[Any, xr.DataArray]:
    """Describing a CRS is slow, and a series asks for the same grid with each date."""
    return xr_coords(grid, dims=("y", "x"))


def grid_of(layer: xr.DataArray | xr.Dataset) -> GeoBox:
    return layer.odc.geobox


def band_names(layer: xr.DataArray) -> list[str]:
    return [str(name) for name in layer["band"].values]


def band_units(layer: xr.DataArray) -> list[str]:
    return [str(unit) for unit in layer["units"].values]
