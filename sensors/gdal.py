"""Opening rasters through GDAL, for paths that must start without xarray and dask."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from sensors.errors import InputError
from sensors.files import PathLike

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def gdal_settings() -> rasterio.Env:
    # Without the second setting, the missing part of a truncated JPEG reads as grey.
    return rasterio.Env(GDAL_CACHEMAX=64 * 2**20, GDAL_ERROR_ON_LIBJPEG_WARNING=True)


@contextmanager
def open_raster(path: PathLike) -> Iterator[rasterio.DatasetReader]:
    """`rasterio.open`, with any failure to open or read as an InputError."""
    try:
        with gdal_settings(), rasterio.open(path) as raster:
            yield raster
    except RasterioError as error:
        raise InputError(
            f"{path} cannot be read as a raster ({error.__cause__ or error}). "
            "If it is truncated or damaged, copy or download it again."
        ) from error
