"""Joining the dates of a series into one layer. Missing pixels never take part."""

from functools import cache, partial
from typing import Literal

import numpy as np
import xarray as xr

from sensors import tiling
from sensors.compiled import kernel
from sensors.layer import band_names, band_units

Method = Literal["median", "mean", "best"]
_RUN = 512
"""Pixels that are worked on together: few enough to stay in the cache with all their dates."""
_STRIP_BYTES = 2**22


def composite(series: xr.DataArray, *, method: Method = "median") -> xr.DataArray:
    """A lazy `(band, y, x)` layer from a `(time, band, y, x)` one.

    `best` is the medoid: the date whose bands lie nearest to those of all other dates. Radar tracks
    see a place from different sides, so a pixel comes from the one that saw it most often.
    """
    labels = [
        series[name].values for name in ("orbit_state", "relative_orbit") if name in series.coords
    ]
    keys = np.stack(labels).astype(str) if labels else np.zeros((1, len(series)))
    tracks = np.unique(keys, axis=1, return_inverse=True)[1].ravel()
    join = partial(_composite_chunk, method=method, tracks=tracks)
    joined = tiling.map_chunks(join, *series, bands=band_names(series), units=band_units(series))
    return joined.assign_attrs(series.attrs)


def _composite_chunk(*dates: np.ndarray, method: Method, tracks: np.ndarray) -> np.ndarray:
    """In strips, since stacking whole chunks would take longer than their median."""
    result = np.empty_like(dates[0], np.float32)
    height = max(_STRIP_BYTES // (len(dates) * result[:, 0].nbytes), 1)
    for top in range(0, result.shape[1], height):
        strip = np.s_[:, top : top + height]
        result[strip] = _composite_strip(np.stack([date[strip] for date in dates]), method, tracks)
    return result


def _composite_strip(pixels: np.ndarray, method: Method, tracks: np.ndarray) -> np.ndarray:
    if not tracks.any():
        return _reduce(pixels, method)
    parts = [pixels[tracks == track] for track in np.unique(tracks)]
    counts = [np.isfinite(part).any(axis=1).sum(axis=0) for part in parts]
    results = np.stack([_reduce(part, method) for part in parts])
    return np.take_along_axis(results, np.argmax(counts, axis=0)[None, None], axis=0)[0]


def _reduce(pixels: np.ndarray, method: Method) -> np.ndarray:
    flat = np.ascontiguousarray(pixels).reshape(*pixels.shape[:2], -1)
    result = np.empty(flat.shape[1:], np.float32)
    if method == "median":
        _median(flat, _sorting_network(len(flat)), result)
    else:
        (_mean if method == "mean" else _medoid)(flat, result)
    return result.reshape(pixels.shape[1:])


@cache
def _sorting_network(count: int) -> np.ndarray:
    """Batcher's merge exchange: pairs that sort `count` values when each is put in order."""
    pairs = []
    top = 1 << max(count - 1, 1).bit_length() - 1
    for bit in (top >> shift for shift in range(top.bit_length())):
        span, wanted, distance = top, 0, bit
        while distance:
            pairs += [(i, i + distance) for i in range(count - distance) if i & bit == wanted]
            span, wanted, distance = span // 2, bit, span - bit
    return np.array(pairs, np.int64).reshape(-1, 2)


@kernel
def _median(pixels: np.ndarray, network: np.ndarray, out: np.ndarray) -> None:
    # A network has no branches, so neighbouring pixels are sorted in one SIMD instruction.
    dates, bands, size = pixels.shape
    ranked, counts = np.empty((dates, _RUN), np.float32), np.empty(_RUN, np.int32)
    for band in range(bands):
        for start in range(0, size, _RUN):
            width = min(_RUN, size - start)
            counts[:] = 0
            for date in range(dates):
                values, row = pixels[date, band, start : start + width], ranked[date]
                for i in range(width):
                    is_valid = values[i] == values[i]
                    row[i] = values[i] if is_valid else np.float32(np.inf)
                    counts[i] += is_valid
            for pair in range(len(network)):
                low, high = ranked[network[pair, 0]], ranked[network[pair, 1]]
                for i in range(width):
                    a, b = low[i], high[i]
                    low[i], high[i] = (a if a < b else b), (b if a < b else a)
            for i in range(width):
                n = counts[i]
                middle = (ranked[(n - 1) // 2, i] + ranked[n // 2, i]) * np.float32(0.5)
                out[band, start + i] = middle if n else np.nan


@kernel
def _mean(pixels: np.ndarray, out: np.ndarray) -> None:
    dates, bands, size = pixels.shape
    for band in range(bands):
        for i in range(size):
            total, count = 0.0, 0
            for date in range(dates):
                if not np.isnan(pixels[date, band, i]):
                    total += pixels[date, band, i]
                    count += 1
            out[band, i] = total / count if count else np.nan


@kernel
def _medoid(pixels: np.ndarray, out: np.ndarray) -> None:
    dates, bands, size = pixels.shape
    spectra, distances = np.empty((dates, bands), np.float32), np.empty(dates)
    for i in range(size):
        # Only the dates with the most valid bands compete.
        count, most = 0, 1
        for date in range(dates):
            valid = 0
            for band in range(bands):
                spectra[count, band] = pixels[date, band, i]
                valid += not np.isnan(spectra[count, band])
            if valid > most:
                spectra[0], count, most = spectra[count], 0, valid
            count += valid == most
        distances[:] = 0
        for a in range(count):
            for b in range(a):
                square = 0.0
                for band in range(bands):
                    difference = spectra[a, band] - spectra[b, band]
                    square += 0.0 if np.isnan(difference) else difference**2
                distances[a] += np.sqrt(square)
                distances[b] += np.sqrt(square)
        if count:
            out[:, i] = spectra[np.argmin(distances[:count])]
        else:
            out[:, i] = np.nan
