"""One product of a sensor, and joining the layers of several."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import reduce
from typing import Literal

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.grid import Footprint, find_scenes
from sensors.layer import as_layer, band_names, band_units
from sensors.raster import RasterFile, mosaic

OrbitState = Literal["ascending", "descending"]
Track = tuple[str, int]
"""A pass and a relative orbit, "" and 0 where unknown. Only dates of one track look alike."""


@dataclass(frozen=True)
class Acquisition:
    """One product, or several undated files, readable on any grid."""

    path: str
    """For messages."""
    footprints: Sequence[Footprint]
    read: Callable[[GeoBox], xr.DataArray]
    """The lazy `(band, y, x)` layer on exactly that grid."""
    time: datetime | None = None
    """In UTC, without a zone."""
    orbit_state: OrbitState | None = None
    relative_orbit: int | None = None

    @property
    def track(self) -> Track:
        return self.orbit_state or "", self.relative_orbit or 0


Overpass = Sequence[Acquisition]
"""The tiles or slices that make one date."""


def as_series(
    layers: Sequence[xr.DataArray], times: Sequence[np.datetime64], tracks: Sequence[Track]
) -> xr.DataArray:
    """Layers with the same bands as one `(time, band, y, x)` layer."""
    first, (states, orbits) = layers[0], zip(*tracks, strict=True)
    coords = {
        "time": np.array(times, "M8[ns]"),
        "orbit_state": ("time", list(states)),
        "relative_orbit": ("time", np.array(orbits, np.int32)),
    }
    pixels = da.stack([layer.data for layer in layers])
    series = xr.DataArray(pixels, {**first.coords, **coords}, ("time", *first.dims))
    series.encoding = first.encoding
    return series.rename(None).assign_attrs(first.attrs)


def stack_bands(
    parts: Sequence[Sequence[RasterFile]],
    grid: GeoBox,
    bands: Sequence[str],
    units: str | Sequence[str],
) -> xr.DataArray:
    """Mosaics, each of some bands and with pixels of any size, as one layer."""
    pixels = da.concatenate(
        [mosaic(files, grid, [""] * len(files[0].bands)).data for files in parts]
    )
    return as_layer(pixels.rechunk({0: -1}), grid, bands, units)


def overlay(acquisitions: Sequence[Acquisition], grid: GeoBox) -> xr.DataArray:
    """One layer in which the first valid pixel wins."""
    first, *others = (each.read(grid) for each in acquisitions)
    if not others:
        return first
    arrays = [layer.data for layer in (first, *others)]
    return first.copy(data=reduce(lambda top, under: da.where(da.isnan(top), under, top), arrays))


def distinct_footprints(acquisitions: Iterable[Acquisition]) -> list[Footprint]:
    every = (footprint for each in acquisitions for footprint in each.footprints)
    return list({(f.outline.geom, f.resolution): f for f in every}.values())


def probe(acquisition: Acquisition) -> xr.DataArray:
    """The lazy layer of a few pixels, for its bands and units."""
    footprint = acquisition.footprints[0]
    grid = find_scenes([footprint], footprint.resolution)[0].grid
    return acquisition.read(grid[grid.height // 2 :, grid.width // 2 :][:2, :2])


def check_alike(acquisitions: Sequence[Acquisition]) -> None:
    def contents(acquisition: Acquisition) -> str:
        layer = probe(acquisition)
        units = ", ".join(dict.fromkeys(band_units(layer)))
        calibration = f" ({layer.attrs['calibration']})" if "calibration" in layer.attrs else ""
        return f"{', '.join(band_names(layer))} in {units}{calibration}"

    first, *others = acquisitions
    expected = contents(first) if others else ""
    for other in others:
        if (found := contents(other)) != expected:
            raise InputError(
                f"{other.path} has {found}, but {first.path} has {expected}. One source cannot mix "
                "bands or units. Choose common bands, or make two sources."
            )
