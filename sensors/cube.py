"""The cube: every source of a scene in one Dataset, saved as Zarr or NetCDF.

A source NAME is the variable `NAME (time, NAME_band, y, x)`, without `time` if it is undated.
"""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from pydantic import Field

from sensors.cube_chunks import fill_zarr, with_kept_pixels
from sensors.errors import InputError
from sensors.files import PathLike, check_suffix, whole_or_nothing
from sensors.gdal import write_failure
from sensors.grid import Scene
from sensors.jobs import Step
from sensors.layer import band_units
from sensors.saved_cube import CUBE_SUFFIXES, FORMAT_VERSION, PER_DATE
from sensors.source import Options

if TYPE_CHECKING:
    from sensors.stack import Stack

STORED_CHUNK = 512
_ONE_NETCDF_AT_A_TIME = threading.Lock()
_CF_UNITS = ("m", "s", "dB", "degree", "m/s")
_TIME_ENCODING = {"units": "microseconds since 1970-01-01", "dtype": "float64"}


class CubeOptions(Options):
    tolerance_days: float = Field(30, ge=0, le=36500)
    """How far a date of another source may lie from the optical date that it is paired with."""
    format: Literal["zarr", "netcdf"] = "zarr"

    @property
    def suffix(self) -> str:
        return ".zarr" if self.format == "zarr" else ".nc"


def build_cube(stack: "Stack", scene: Scene, options: CubeOptions | None = None) -> xr.Dataset:
    """The lazy cube of a scene, on the dates of the first dated optical source.

    Any other dated source gives its nearest date within the tolerance, or NaN. Those of its dates
    that pair with none are kept in `NAME_unpaired`, so that a cube loses nothing.
    """
    tolerance_days = (options or CubeOptions()).tolerance_days
    layers = {name: stack.layer(name, scene.grid) for name in stack.sources}
    dated = [name for name, layer in layers.items() if "time" in layer.dims]
    leader = min(dated, key=lambda name: stack.sources[name].sensor != "optical", default=None)
    coords: dict[Any, Any] = _map_coords(scene.grid)
    variables: dict[str, Any] = {}
    for name, layer in layers.items():
        band = f"{name}_band"
        own: dict[str, Any] = {
            band: (band, layer["band"].values),
            f"{name}_units": (band, band_units(layer)),
        }
        attrs = _attributes(stack, name, layer)
        pixels: dict[str, Any] = {}
        if name not in dated:
            pixels[name] = ((band, "y", "x"), layer.data, attrs)
        else:
            times = layer["time"].values
            picks = np.arange(len(times))
            if name == leader:
                own["time"] = ("time", times, {"standard_name": "time", "axis": "T"})
            else:
                # A composite of all dates has no time of its own to be near to.
                periods = [getattr(stack.sources[str(n)], "period", None) for n in (leader, name)]
                reach = np.inf if "all" in periods else tolerance_days
                picks = nearest_dates(layers[str(leader)]["time"].values, times, reach)
            parts = [(name, "time", picks, attrs)]
            if (left := np.setdiff1d(np.arange(len(times)), picks)).size:
                spare = {key: attrs[key] for key in ("units", "long_name", "grid_mapping")}
                parts.append((f"{name}_unpaired", f"{name}_unpaired_time", left, spare))
            for part, axis, indices, notes in parts:
                pixels[part] = ((axis, band, "y", "x"), _take(layer.data, indices), notes)
                own |= {
                    f"{part}_{key}": (
                        axis,
                        np.where(indices < 0, blank, layer[key].values[indices]),
                    )
                    for key, blank in PER_DATE.items()
                    if key == "time" or (key in layer.coords and (layer[key] != blank).any())
                }
        if taken := (own | pixels).keys() & (coords | variables).keys() or own.keys() & pixels:
            raise InputError(f"A cube already uses the name '{min(taken)}'. Rename the source.")
        coords |= own
        variables |= pixels
    facts = {"reference": stack.reference, "tolerance_days": tolerance_days}
    return xr.Dataset(
        variables, coords, {"Conventions": "CF-1.10", "geofuse_cube": FORMAT_VERSION, **facts}
    )


def nearest_dates(wanted: np.ndarray, offered: np.ndarray, tolerance_days: float) -> np.ndarray:
    """For each wanted time, the index of the nearest offered one (the first of equals), or -1."""
    gaps = np.abs(wanted[:, None] - offered) / np.timedelta64(1, "D")
    return np.where(gaps.min(axis=1) <= tolerance_days, gaps.argmin(axis=1), -1)


def write_cube(cube: xr.Dataset, path: PathLike, steps: Mapping[str, Step] | None = None) -> Path:
    """Stream a cube to a `.zarr` folder or a `.nc` file, whole or not at all.

    In a job, `steps` has one for each variable, which keeps its chunks.
    """
    suffix = check_suffix(path, CUBE_SUFFIXES, "a cube is saved as Zarr or NetCDF")
    cube = cube.drop_encoding()
    encoding: dict[Any, dict[str, Any]] = {axis: {"_FillValue": None} for axis in "yx"}
    for name, variable in list(cube.variables.items()):
        if variable.dtype.kind == "M":
            encoding[name] = _TIME_ENCODING | ({"_FillValue": None} if name in cube.dims else {})
        elif variable.dtype.kind in "UO" and suffix == ".nc":
            # As characters: HDF5's own strings can crash a program that opens the file twice.
            encoding[name] = {"dtype": "S1"}
        elif variable.dims[-2:] == ("y", "x"):
            # A task must own whole stored chunks, or two tasks would write to the same one.
            held = variable.chunks[-1][0] if variable.chunks else STORED_CHUNK
            side = -(-held // STORED_CHUNK) * STORED_CHUNK
            cube[name] = variable.chunk({"y": side, "x": side})
            sides = (min(size, STORED_CHUNK) for size in variable.shape[-2:])
            chunks = (1,) * (variable.ndim - 2) + tuple(sides)
            as_netcdf = {"chunksizes": chunks, "zlib": True, "complevel": 1}
            encoding[name] = {"chunks": chunks} if suffix == ".zarr" else as_netcdf
    with whole_or_nothing(path) as scratch:
        if suffix == ".zarr":
            # Version 3 of Zarr specifies neither fixed-width text nor consolidated metadata.
            layout = {"encoding": encoding, "zarr_format": 2, "consolidated": True}
            cube.to_zarr(scratch, compute=not steps, **layout)  # type: ignore[call-overload]
            if steps:
                fill_zarr(cube, scratch, steps)
        else:
            cube = with_kept_pixels(cube, steps or {})
            with _ONE_NETCDF_AT_A_TIME:
                try:
                    cube.to_netcdf(scratch, encoding=encoding, engine="netcdf4")
                except RuntimeError as error:  # All that HDF5 says of a full disk.
                    if "HDF error" not in str(error):
                        raise
                    raise write_failure(path) from error
    return Path(path)


def _take(series: da.Array, indices: np.ndarray) -> da.Array:
    blank = da.full_like(series[0], np.nan)
    return da.stack([series[index] if index >= 0 else blank for index in indices])


def _map_coords(grid: GeoBox) -> dict[Any, Any]:
    coords = xr_coords(grid, dims=("y", "x"))
    for axis in "yx":
        coords[axis].attrs = {
            "standard_name": f"projection_{axis}_coordinate",
            "units": "m",
            "axis": axis.upper(),
        }
    return coords


def _attributes(stack: "Stack", name: str, layer: xr.DataArray) -> dict[str, Any]:
    units = list(dict.fromkeys(band_units(layer)))
    plain = {key: value for key, value in layer.attrs.items() if type(value) in (str, int, float)}
    shift = stack.shifts.get(name)
    if shift is not None:
        plain |= {
            "shift_east": shift.east if shift.applied else 0.0,
            "shift_north": shift.north if shift.applied else 0.0,
            "shift": str(shift),
        }
    return plain | {
        "long_name": f"{stack.sources[name].sensor} in {', '.join(units)}",
        # CF knows no reflectance or power: they are ratios, and `NAME_units` tells which.
        "units": units[0] if len(units) == 1 and units[0] in _CF_UNITS else "1",
        "grid_mapping": "spatial_ref",
        "native_resolution": stack.native_resolutions[name],
    }
