"""Products that need a wide view, made on patches fixed to the map and sampled onto any grid.

Since the patches never move, the result depends neither on the chunks nor on the grid's extent.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from affine import Affine
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from sensors.compiled import inlined, kernel


@dataclass(frozen=True, eq=False)
class Patches:
    make: Callable[[GeoBox], np.ndarray | None]
    """The product `(y, x)` on a patch with its margin, or None if there is nothing."""
    crs: CRS
    resolution: float
    side: int
    margin: int

    def read(self, window: GeoBox) -> np.ndarray:
        """The product `(1, y, x)`, interpolated at the centres of the window's pixels."""
        result = np.full(window.shape, np.nan, np.float32)
        span = self.side * self.resolution
        left, bottom, right, top = (edge / span for edge in window.boundingbox)
        columns = range(math.floor(left), math.ceil(right))
        for column, row in itertools.product(columns, range(math.floor(bottom), math.ceil(top))):
            values = _patch(self, column, row)
            if values is not None:
                to_patch = ~self.grid(column, row).transform @ window.transform
                corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * self.side
                x, y = ~to_patch @ tuple(corners)
                rows = max(int(y.min()), 0), min(math.ceil(y.max()), window.height)
                across = max(int(x.min()), 0), min(math.ceil(x.max()), window.width)
                _sample(values, to_patch[:6], rows, across, result)
        return result[None]

    def grid(self, column: int, row: int) -> GeoBox:
        size, span = self.resolution, self.side * self.resolution
        transform = Affine(size, 0, column * span, 0, -size, (row + 1) * span)
        return GeoBox((self.side, self.side), transform, self.crs)


@lru_cache(maxsize=64)
def _patch(patches: Patches, column: int, row: int) -> np.ndarray | None:
    """The patch with one cell around it."""
    values = patches.make(patches.grid(column, row).pad(patches.margin))
    kept = slice(patches.margin - 1, patches.margin + patches.side + 1)
    return None if values is None else values[kept, kept].astype(np.float32)


@kernel
def _sample(
    patch: np.ndarray, to_patch: tuple, rows: tuple, columns: tuple, out: np.ndarray
) -> None:
    a, b, c, d, e, f = to_patch
    side = len(patch) - 2
    for row in range(*rows):
        for column in range(*columns):
            # Rounding gives a centre on the border of two patches to the same one in any window.
            x = np.rint((a * (column + 0.5) + b * (row + 0.5) + c) * 4096) / 4096
            y = np.rint((d * (column + 0.5) + e * (row + 0.5) + f) * 4096) / 4096
            if 0 <= x < side and 0 <= y < side and not np.isnan(patch[int(y) + 1, int(x) + 1]):
                out[row, column] = _interpolate(patch, x + 1, y + 1)


@inlined
def _interpolate(values: np.ndarray, x: float, y: float) -> float:
    """Bilinear among the valid cells; `x` and `y` count cells from the top left corner."""
    x = min(max(x - 0.5, 0.0), values.shape[1] - 1.000001)
    y = min(max(y - 0.5, 0.0), values.shape[0] - 1.000001)
    column, row = int(x), int(y)
    total = weights = 0.0
    for i in range(2):
        for j in range(2):
            value = values[row + i, column + j]
            if not np.isnan(value):
                weight = (y - row if i else 1 - y + row) * (x - column if j else 1 - x + column)
                total, weights = total + weight * value, weights + weight
    return total / weights
