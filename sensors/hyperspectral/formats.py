"""What ENVI, GeoTIFF and NetCDF files state about a cube, and access to its stored numbers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from sensors.errors import InputError
from sensors.gdal import open_raster
from sensors.grid import parse_crs
from sensors.hyperspectral import envi
from sensors.layer import grid_of
from sensors.raster import RasterFile
from sensors.saved_cube import CUBE_SUFFIXES, open_dataset

_IN_NAME = re.compile(r"(\d+(?:\.\d+)?)[ _]*(nm|nanomet|[uµμ]m|micro)", re.IGNORECASE)
_WAVELENGTH = re.compile(r"^(?!good).*wavelength|^(wl|wvl|lambda)$")


@dataclass(frozen=True, eq=False)
class Stored:
    """One file, with its bands in its own order. Lists are as stated, and empty if they are not."""

    path: str
    shape: tuple[int, int, int]
    dtype: str
    read: Callable[[np.ndarray, slice, slice], np.ndarray]
    """Some bands, rows and columns as float32, with NaN where the file marks them as missing."""
    locate: Callable[[str | None], GeoBox]
    """The grid, given the CRS to use if there is none. Bands can be described without it."""
    wavelengths: Sequence[Any]
    wavelength_unit: str
    widths: Sequence[Any]
    is_good: Sequence[Any]
    gains: Sequence[Any]
    offsets: Sequence[Any]
    reflectance_scale: Sequence[Any]
    unit: str
    is_striped: bool = False
    """Whether whole rows are stored together, and so are best read together."""
    native_resolution: float = 0.0
    """Of a cube that `geofuse stack` may have enlarged."""


def open_stored(path: str, variable: str | None = None) -> Stored:
    if path.lower().endswith(CUBE_SUFFIXES):
        return _open_array(path, variable)
    header = envi.read_header(path)
    is_raw = Path(path).suffix.lower() in ("", ".bsq", ".bil", ".bip", ".dat", ".raw")
    if header:
        envi.check_data(path, header)
    elif is_raw and Path(path).is_file() and not Path(path).with_suffix(".hdr").exists():
        raise InputError(
            f"{path} has no ENVI header: expected {Path(path).stem}.hdr beside it. Copy it too."
        )
    return _open_raster(path, header)


def _open_raster(path: str, header: dict[str, str]) -> Stored:
    with envi.for_gdal(path) as name, open_raster(name) as raster:
        tags = {k.lower(): v for k, v in (raster.tags() | raster.tags(ns="ENVI")).items()} | header
        of_bands = [
            {k.lower(): v for k, v in (raster.tags(n) | raster.tags(n, ns="IMAGERY")).items()}
            for n in raster.indexes
        ]

        def listed(key: str) -> list[str]:
            if key in tags:
                return re.findall(r"[^\s,{}\[\]]+", tags[key])
            return [band[key] for band in of_bands if key in band]

        wavelengths, widths = listed("wavelength"), listed("fwhm")
        unit = "".join(listed("wavelength_units")[:1])
        if not wavelengths and (wavelengths := listed("central_wavelength_um")):
            unit, widths = "um", listed("fwhm_um")
        if not wavelengths:
            wavelengths, unit = _in_names(raster.descriptions)
        return Stored(
            path=path,
            shape=(raster.count, *raster.shape),
            dtype=raster.dtypes[0] if raster.count else "",
            read=partial(_read_raster, path),
            locate=partial(_locate_raster, path),
            wavelengths=wavelengths,
            wavelength_unit=unit,
            widths=widths,
            is_good=listed("bbl"),
            gains=listed("data_reflectance_gain_values") or raster.scales,
            offsets=listed("data_reflectance_offset_values") or raster.offsets,
            reflectance_scale=listed("reflectance_scale_factor"),
            unit=next(iter(raster.units), None) or "",
            is_striped=all(width == raster.width for _, width in raster.block_shapes),
        )


def _in_names(names: Sequence[Any]) -> tuple[list[str], str]:
    """Wavelengths and their unit from band names such as "band 1 (418.24 Nanometers)"."""
    found = [match for name in names if (match := _IN_NAME.search(str(name)))]
    return ([m[1] for m in found], found[0][2]) if 0 < len(found) == len(names) else ([], "")


def _read_raster(path: str, bands: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    window = Window.from_slices(rows, columns)
    with envi.for_gdal(path) as name, open_raster(name) as raster:
        stored = raster.read((bands + 1).tolist(), window=window)
        pixels = stored.astype(np.float32, copy=False)
        if raster.nodata is not None:
            np.copyto(pixels, np.nan, where=stored == raster.nodata)
        if MaskFlags.per_dataset in raster.mask_flag_enums[0]:
            pixels[:, raster.read_masks(1, window=window) == 0] = np.nan
    return pixels


def _locate_raster(path: str, crs: str | None) -> GeoBox:
    with envi.for_gdal(path) as name:
        return RasterFile.open(name, crs=crs).grid


def _open_array(path: str, variable: str | None) -> Stored:
    """NetCDF through xarray, as GDAL takes a trailing band axis for the image's width."""
    dataset = open_dataset(path)
    cubes = {
        str(name): data
        for name, data in dataset.data_vars.items()
        if data.ndim - data.shape.count(1) <= 3 <= data.ndim
        and data.attrs.get("sensor", "hyperspectral") == "hyperspectral"
    }
    names = [name for name in cubes if variable in (None, name)]
    if len(names) != 1:
        raise InputError(
            f"{path} has the cubes {', '.join(cubes) or '(none)'}; expected one variable with "
            "wavelength, y and x axes" + (f", called '{variable}'" if variable else "")
            + ". Choose it with `variable`."
        )  # fmt: skip
    cube = cubes[names[0]]
    cube = cube.squeeze([axis for axis, n in cube.sizes.items() if n == 1][: cube.ndim - 3])
    vectors = {
        str(name).lower(): values
        for name, values in dataset.variables.items()
        if values.ndim == 1 and values.dims[0] in cube.dims
    }
    stated = next((values for name, values in vectors.items() if _WAVELENGTH.search(name)), None)
    if stated is not None:
        cube = cube.transpose(stated.dims[0], ...)
    cube = cube.transpose(..., *cube.odc.spatial_dims or ())
    if stated is None and not cube.attrs.keys() & {"wavelength", "sensor"}:
        _locate_array(path, cube, "EPSG:4326")  # A swath is the cause to name first.

    def listed(*keys: str) -> list[Any]:
        for key in keys:
            if key in vectors:
                return vectors[key].values.tolist()
            if key in cube.attrs:
                return re.findall(r"[^\s,{}]+", " ".join(map(str, np.ravel(cube.attrs[key]))))
        return []

    wavelengths, unit = listed("wavelength"), cube.attrs.get("wavelength_units", "")
    if stated is not None:
        wavelengths, unit = stated.values.tolist(), stated.attrs.get("units", "")
    return Stored(
        path=path,
        shape=(cube.shape[0], cube.shape[1], cube.shape[2]),
        dtype=str(cube.dtype),
        read=partial(_read_array, path, cube.variable),
        locate=partial(_locate_array, path, cube),
        wavelengths=wavelengths,
        wavelength_unit=unit,
        widths=listed("fwhm"),
        is_good=listed("bbl", "good_wavelengths"),
        gains=[],
        offsets=[],
        reflectance_scale=listed("reflectance_scale_factor"),
        unit=next(iter(listed(f"{names[0]}_units".lower())), cube.attrs.get("units", "")),
        native_resolution=float(cube.attrs.get("native_resolution", 0)),
    )


def _read_array(
    path: str, cube: xr.Variable, bands: np.ndarray, rows: slice, columns: slice
) -> np.ndarray:
    first = bands.min()
    try:
        run = cube[first : bands.max() + 1, rows, columns].values
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again.") from error
    return np.ascontiguousarray(run[bands - first], np.float32)


def _locate_array(path: str, cube: xr.DataArray, crs: str | None) -> GeoBox:
    grid = grid_of(cube) if set(cube.dims[1:]) <= set(cube.coords) else None
    if not isinstance(grid, GeoBox):
        raise InputError(
            f"{path} has the axes {', '.join(map(str, cube.dims))} and no map coordinates; "
            "expected a map grid, not a swath. Orthorectify it."
        )
    if grid.crs is None and crs is None:
        raise InputError(f"{path} has no CRS. State it, as in `crs: EPSG:32633`.")
    return GeoBox(grid.shape, grid.transform, grid.crs or parse_crs(crs))
