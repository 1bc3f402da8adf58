"""Reading a cube through a linear map, in pieces, so that only the result is held and warped."""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.hyperspectral.bands import Bands
from sensors.hyperspectral.calibration import Cube
from sensors.raster import WARP_BLOCK, RasterFile

PIECE_BYTES = 2**26
_BRIDGED_BANDS = 3
"""A value missing from one pixel is interpolated if a valid one lies within this many widths."""


def side_for(bands: float) -> int:
    """The side, a power of two, of a square of float32 pixels that fits in `PIECE_BYTES`."""
    return 2 ** max(int(math.log2(PIECE_BYTES / 4 / bands) / 2), 0)


@dataclass(frozen=True, eq=False)
class MappedCube(RasterFile):
    """A raster whose bands are `weights @ spectrum + bias`."""

    cube: Cube = field(kw_only=True)
    weights: np.ndarray = field(kw_only=True)
    bias: np.ndarray = field(kw_only=True)

    @classmethod
    def of(cls, cube: Cube, grid: GeoBox, weights: np.ndarray, bias: np.ndarray) -> "MappedCube":
        count = len(weights)
        return cls(
            cube.path, grid, "float32", (), (), (), (), (), None, False, tuple(range(1, count + 1)),
            cube=cube, weights=weights, bias=bias,
        )  # fmt: skip

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        is_selection = np.isin(self.weights, (0, 1)).all() and (self.weights.sum(1) == 1).all()
        if is_selection and not self.bias.any():
            return self.cube.read(self.weights.argmax(axis=1), rows, columns)
        used = np.flatnonzero(self.weights.any(axis=0))
        weights, bands = self.weights[:, used], self.cube.bands[used]
        height, width = rows.stop - rows.start, columns.stop - columns.start
        across = width if self.cube.stored.is_striped else min(side_for(len(used)), width)
        down = max(side_for(len(used)) ** 2 // across, 1)
        result = np.empty((len(weights), height, width), np.float32)
        for top, left in product(range(0, height, down), range(0, width, across)):
            pixels = self.cube.read(used, _part(rows, top, down), _part(columns, left, across))
            mapped = _apply(weights, pixels.reshape(len(used), -1), bands) + self.bias[:, None]
            result[:, top : top + down, left : left + across] = mapped.reshape(
                -1, *pixels.shape[1:]
            )
        return result

    def read(self, window: GeoBox, *, categorical: bool = False) -> np.ndarray:
        # On a coarser grid, many bands of the file's own pixels under one block would not fit.
        shrink = abs(window.resolution.x) / self.footprint.resolution
        side = side_for(len(self.bands) * shrink**2 / 2)
        if shrink < 1.25 or side >= WARP_BLOCK:
            return super().read(window)
        pixels = np.empty((len(self.bands), *window.shape), np.float32)
        for piece in tiling.windows(window, side):
            pixels[:, *piece] = super().read(window[piece])
        return pixels


def _part(span: slice, start: int, length: int) -> slice:
    return slice(span.start + start, min(span.start + start + length, span.stop))


def _apply(weights: np.ndarray, spectra: np.ndarray, bands: Bands) -> np.ndarray:
    """`weights @ spectra`, NaN only where a band that counts is missing and cannot be bridged."""
    result = weights @ spectra
    holed = np.flatnonzero(np.isnan(result).any(axis=0))
    holed = holed[~np.isnan(np.fmax.reduce(spectra)[holed])] if holed.size else holed
    for start in range(0, len(holed), 4096):
        some = holed[start : start + 4096]
        bridged = _bridge(spectra[:, some], bands)
        is_lost = np.abs(weights) @ np.isnan(bridged) > 0
        result[:, some] = np.where(is_lost, np.nan, weights @ np.nan_to_num(bridged))
    return result


def _bridge(spectra: np.ndarray, bands: Bands) -> np.ndarray:
    """Interpolate `(band, pixel)` along the spectrum over short runs of NaN."""
    index, is_missing = np.arange(len(bands))[:, None], np.isnan(spectra)
    below = np.maximum.accumulate(np.where(is_missing, -1, index))
    above = np.minimum.accumulate(np.where(is_missing, len(bands), index)[::-1])[::-1]
    band, pixel = np.nonzero(is_missing)
    sides = np.array([below[band, pixel], above[band, pixel]])
    distances = np.abs(np.r_[bands.centres, np.inf][sides] - bands.centres[band])
    values = np.nan_to_num(spectra[sides % len(bands), pixel])
    between = (values / distances).sum(axis=0) / (1 / distances).sum(axis=0)
    is_near = distances.min(axis=0) <= _BRIDGED_BANDS * bands.widths[band]
    spectra[band, pixel] = np.where(is_near, between, np.nan)
    return spectra
