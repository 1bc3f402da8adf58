"""Opening rasters through GDAL, for paths that must start without xarray and dask."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import rasterio
from rasterio.enums import Interleaving
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from sensors.errors import InputError
from sensors.files import PathLike, is_remote

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def gdal_settings() -> rasterio.Env:
    # Without the second setting, the missing part of a truncated JPEG reads as grey.
    return rasterio.Env(GDAL_CACHEMAX=64 * 2**20, GDAL_ERROR_ON_LIBJPEG_WARNING=True)


@contextmanager
def open_raster(path: PathLike) -> Iterator[rasterio.DatasetReader]:
    """`rasterio.open`, with any failure to open or read as an InputError."""
    # Listing a server's folder is slow. Side files are then asked for by name.
    may_list = is_remote(path) and "empty_dir=yes" not in str(path)
    listing = rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=True) if may_list else nullcontext()
    try:
        with gdal_settings(), listing, rasterio.open(path) as raster:
            yield raster
    except RasterioError as error:
        raise InputError(
            f"{path} cannot be read as a raster ({error.__cause__ or error}). "
            "If it is truncated or damaged, copy or download it again."
        ) from error


def check_written(path: Path, name: PathLike) -> None:
    """Make sure that every tile of a GeoTIFF reached the disk: GDAL closes the file regardless."""
    with suppress(RasterioError, TypeError), rasterio.open(path) as tiff:
        bands = tiff.indexes if tiff.interleaving == Interleaving.band else (1,)
        ends = (
            sum(
                int(tiff.get_tag_item(f"BLOCK_{k}_{x}_{y}", "TIFF", band))
                for k in ("OFFSET", "SIZE")
            )
            for band in bands
            for (y, x), _ in tiff.block_windows()
        )
        if max(ends) <= path.stat().st_size:
            return
    raise write_failure(name)


def write_failure(name: PathLike) -> OSError:
    return OSError(f"{name} could not be written in full. Check the free space on its disk.")
