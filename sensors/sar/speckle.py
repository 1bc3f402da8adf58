"""Speckle filters and multilooking on layers."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords

from sensors import tiling
from sensors.errors import InputError
from sensors.layer import band_names, band_units, grid_of
from sensors.sar.scales import parse_scale
from sensors.sar.speckle_filters import (
    BIN_COUNT,
    Looks,
    SpeckleFilter,
    all_cores,
    histogram,
    measure_looks,
)
from sensors.sar.units import band_scales, in_scale, rescale


def despeckle(
    layer: xr.DataArray,
    *,
    filter: str = "lee",
    size: int = 7,
    looks: Looks = 1.0,
    damping: float | None = None,
    coverage: float = 0.9,
    scale: str | None = None,
) -> xr.DataArray:
    """Filter a layer or a series in power, and return it in the scale that it came in.

    Bands in power, amplitude or dB are filtered, and others pass through. `scale` is for a layer
    whose units name none. A lazy layer stays lazy, though `looks="auto"` and `lee-sigma` read it
    once beforehand. `multilook` returns a grid that is `size` times coarser.
    """
    settings = SpeckleFilter.of(filter, size, looks, damping, coverage)
    layer = _labelled(layer, scale)
    power = in_scale(layer, "power")
    settings = settings.fitted(partial(_count, power))
    if settings.name == "multilook":
        result = _multilook(power, settings)
    elif settings.name == "quegan":
        result = _per_track(power, partial(_filter, settings=settings))
    else:
        result = _filter(power, settings)
    return rescale(result, band_scales(layer))


def estimate_looks(layer: xr.DataArray, *, scale: str | None = None) -> float:
    """The equivalent number of looks, from the layer's uniform ground."""
    return measure_looks(partial(_count, in_scale(_labelled(layer, scale), "power")))


def _labelled(layer: xr.DataArray, scale: str | None) -> xr.DataArray:
    """The layer as float32, with the scale of its backscatter in its units."""
    if "band" not in layer.dims[-3:-2] or "units" not in layer.coords:
        raise InputError(
            f"Found an array with dimensions {layer.dims}; expected a layer (band, y, x) with "
            "`units` along `band`. Make one with `sensors.layer.as_layer`."
        )
    layer, stated = layer.astype(np.float32, copy=False), band_scales(layer)
    found = ", ".join(map(" in ".join, zip(band_names(layer), band_units(layer), strict=True)))
    if not any(stated):
        if scale is None:
            raise InputError(
                f"The layer has {found}; expected power, amplitude or dB. Give `scale`."
            )
        return layer.assign_coords(units=("band", [parse_scale(scale)] * len(stated)))
    if scale is not None and set(stated) - {None, parse_scale(scale)}:
        raise InputError(f"The layer has {found}, but `scale` is {scale}. Leave `scale` out.")
    return layer


def _backscatter_bands(layer: xr.DataArray) -> list[int]:
    return [band for band, scale in enumerate(band_scales(layer)) if scale]


def _apply(kernel: Callable[..., np.ndarray], layer: xr.DataArray, halo: int = 0) -> xr.DataArray:
    if layer.chunks is None:
        return layer.copy(deep=False, data=kernel(layer.values))
    # Keep smaller chunks: those of a long series are sized so that all its dates fit in memory.
    with tiling.chunked(min(tiling.chunk_size(), max(*layer.chunks[-2], *layer.chunks[-1], 64))):
        return tiling.map_chunks(kernel, layer, halo=halo)


def _filter(power: xr.DataArray, settings: SpeckleFilter) -> xr.DataArray:
    threads = all_cores() if power.chunks is None else 1
    bands = _backscatter_bands(power)

    def kernel(pixels: np.ndarray) -> np.ndarray:
        if len(bands) == pixels.shape[-3]:
            return settings(pixels, threads)
        result = pixels.copy()
        result[..., bands, :, :] = settings(pixels[..., bands, :, :], threads)
        return result

    return _apply(kernel, power, settings.halo)


def _count(power: xr.DataArray, measure: Callable[..., np.ndarray], halo: int) -> np.ndarray:
    values = _apply(measure, power.isel(band=_backscatter_bands(power)), halo).data
    if power.chunks is None:
        return histogram(values)
    counts = values.map_blocks(
        lambda chunk: histogram(chunk)[..., None, None, :],
        new_axis=values.ndim,
        chunks=(*values.chunks[:-2], 1, 1, BIN_COUNT),
        meta=np.empty((0,) * (values.ndim + 1), np.int64),
    )
    return counts.sum(axis=(-3, -2)).compute()


def _per_track(series: xr.DataArray, apply: Callable[[xr.DataArray], xr.DataArray]) -> xr.DataArray:
    """Dates from different passes or orbits see the ground differently, so they are not mixed."""
    if "time" not in series.dims:
        raise InputError(
            "The quegan filter needs several dates, but the layer has no time axis. Put a date "
            "such as 2024-05-31 in each file's name, or choose a spatial filter such as lee."
        )
    names = [name for name in ("orbit_state", "relative_orbit") if name in series.coords]
    tracks = [str([date[name].item() for name in names]) for date in series["time"]]
    groups = [np.flatnonzero(np.array(tracks) == track) for track in dict.fromkeys(tracks)]
    pixels = np.concatenate([apply(series[group]).data for group in groups])
    return series.copy(data=pixels[np.argsort(np.concatenate(groups))])


def _multilook(power: xr.DataArray, settings: SpeckleFilter) -> xr.DataArray:
    size, fine = settings.size, grid_of(power)
    shape = -(-fine.height // size), -(-fine.width // size)
    grid = GeoBox(shape, fine.transform @ Affine.scale(size), fine.crs)
    if power.chunks is None:
        pixels = settings(power.values)
    else:
        step = max(tiling.chunk_size() // size, 1)
        whole_blocks = tiling.with_halo(power, 0, (step * size,) * 2)
        chunks = (*whole_blocks.chunks[:-2], *da.core.normalize_chunks(step, shape))
        pixels = whole_blocks.map_blocks(
            settings.__call__,
            chunks=chunks,
            meta=whole_blocks._meta,
            name=tiling.unique_name("look"),
        )
    labels = {name: at for name, at in power.coords.items() if not {"y", "x"} & set(at.dims)}
    result = xr.DataArray(pixels, labels | xr_coords(grid, dims=("y", "x")), power.dims)
    result.encoding = power.encoding
    return result.rename(power.name).assign_attrs(power.attrs)
