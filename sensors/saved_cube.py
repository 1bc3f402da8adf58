"""Reading a saved cube back, as the acquisitions of one of its sources."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from xarray.backends import CachingFileManager, NetCDF4DataStore

from sensors.acquisition import Acquisition
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.layer import grid_of
from sensors.raster import RasterFile, mosaic

FORMAT_VERSION = 1
CUBE_SUFFIXES = (".zarr", ".nc")
PER_DATE: dict[str, Any] = {
    "time": np.datetime64("NaT", "ns"),
    "orbit_state": "",
    "relative_orbit": np.int32(0),
}
"""What is recorded of each date of a source, with the value where it has none."""


def is_cube(path: PathLike) -> bool:
    """Whether this is meant as a saved cube. Any other NetCDF file is a raster for GDAL."""
    suffix = Path(path).suffix.lower()
    return "geofuse_cube" in open_dataset(path).attrs if suffix == ".nc" else suffix == ".zarr"


def sensors_in(path: PathLike) -> dict[str, str]:
    """The sensor of each variable of a saved cube. Any other file has none."""
    return _sensors(open_dataset(path)) if is_cube(path) else {}


def read_acquisitions(
    path: PathLike, sensor: str, variable: str | None = None
) -> list[Acquisition]:
    """The dates of a saved cube's variable of this sensor: one without a time if it is undated."""
    cube = open_dataset(path)
    name = _find_variable(cube, path, sensor, variable)
    grid, attrs = grid_of(cube[name]), cube[name].attrs
    bands, units = (list(map(str, cube[f"{name}_{key}"].values)) for key in ("band", "units"))
    count = len(bands)
    raster = partial(
        _SavedRaster, str(path), grid, "float32", tuple(bands), tuple(units), (1.0,) * count,
        (0.0,) * count, (), None, False, tuple(range(1, count + 1)),
    )  # fmt: skip
    footprint = raster().footprint
    # A source that was enlarged to fit the grid still has only the detail of its own pixels.
    if name != cube.attrs["reference"] and attrs["native_resolution"] > 1.25 * footprint.resolution:
        footprint = replace(footprint, resolution=float(attrs["native_resolution"]))
    kept = {key: attrs[key] for key in ("calibration", "despeckle", "bands") if key in attrs}

    def acquisition(pixels: xr.Variable, *when: Any) -> Acquisition:
        return Acquisition(
            str(path), [footprint], partial(_read, raster(pixels=pixels), kept), *when
        )

    if f"{name}_time" not in cube.coords:
        return [acquisition(cube[name].variable)]
    found = {}
    for part in {name, f"{name}_unpaired"} & set(cube.data_vars):
        axis = cube[f"{part}_time"].dims
        for date in (
            [cube[part].isel({axis[0]: i}) for i in range(len(cube[part]))]
            if axis
            else [cube[part]]
        ):
            time, state, orbit = (
                date[f"{part}_{key}"].values[()] if f"{part}_{key}" in date.coords else blank
                for key, blank in PER_DATE.items()
            )
            if not np.isnat(time):
                when = time.astype("M8[us]").item(), str(state) or None, int(orbit) or None
                found[when] = acquisition(date.variable, *when)
    return list(found.values())


@dataclass(frozen=True)
class _SavedRaster(RasterFile):
    pixels: Any = None
    """A lazy `(band, y, x)` variable."""

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        try:
            return np.array(self.pixels[:, rows, columns], np.float32)
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Copy or stack it again."
            ) from error


def _read(raster: _SavedRaster, attrs: dict[str, Any], grid: GeoBox) -> xr.DataArray:
    return mosaic([raster], grid, raster.names, raster.units).assign_attrs(attrs)


def open_dataset(path: PathLike) -> xr.Dataset:
    """It is closed once nothing refers to it."""
    read = partial(xr.open_dataset, cache=False, decode_coords="all", decode_timedelta=False)
    try:
        if Path(path).suffix.lower() == ".zarr":
            return read(path, engine="zarr")
        import netCDF4

        # All readers share one handle: with several on a file that holds text, HDF5 crashes.
        file = Path(path).resolve()
        version = file.stat().st_ino, file.stat().st_mtime_ns
        opener: Any = netCDF4.Dataset
        handle = CachingFileManager(opener, str(file), mode="r", manager_id=version)
        return read(NetCDF4DataStore(handle, mode="r"))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path} cannot be opened ({error}). If it is truncated or damaged, copy it again."
        ) from error


def _sensors(cube: xr.Dataset) -> dict[str, str]:
    return {
        str(name): each.attrs["sensor"] for name, each in cube.items() if "sensor" in each.attrs
    }


def _find_variable(cube: xr.Dataset, path: PathLike, sensor: str, variable: str | None) -> str:
    version = cube.attrs.get("geofuse_cube")
    if version is None:
        raise InputError(f"{path} is not a geofuse cube. Make one with `geofuse stack`.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} is a cube of format {version}; this release reads up to {FORMAT_VERSION}. "
            "Upgrade geofuse."
        )
    sensors = _sensors(cube)
    names = [name for name in sensors if sensors[name] == sensor and variable in (None, name)]
    if len(names) != 1:
        listing = ", ".join(f"{name} ({kind})" for name, kind in sensors.items())
        raise InputError(
            f"{path} holds {listing}; expected one {sensor} variable"
            + (f" called '{variable}'" if variable else "")
            + ". Choose it with `sensor` and `variable`."
        )
    return names[0]
