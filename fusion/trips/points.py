"""A hash grid of points, which compiled code can search and add to."""

import math
from typing import NamedTuple

import numpy as np

from sensors.compiled import kernel, subroutine

_STIR = 73_856_093


class Points(NamedTuple):
    xy: np.ndarray
    """Complex, with room for the points to come."""
    cell: float
    first: np.ndarray
    following: np.ndarray

    @classmethod
    def of(cls, xy: np.ndarray, cell: float, room: int = 0) -> "Points":
        size = len(xy) + room
        index = cls(np.resize(xy, size), cell, np.full(2 * size + 1, -1), np.full(size, -1))
        _enter_all(index, len(xy))
        return index


@subroutine
def enter(index: Points, point: int) -> None:
    at = index.xy[point]
    column, row = math.floor(at.real / index.cell), math.floor(at.imag / index.cell)
    bucket = (column * _STIR + row) % len(index.first)
    index.following[point], index.first[bucket] = index.first[bucket], point


@subroutine
def around(index: Points, centre: complex, radius: float, found: np.ndarray) -> np.ndarray:
    """The points within `radius`, as a view of the buffer `found`."""
    x, y, cell, count = centre.real, centre.imag, index.cell, 0
    for column in range(math.floor((x - radius) / cell), math.floor((x + radius) / cell) + 1):
        for row in range(math.floor((y - radius) / cell), math.floor((y + radius) / cell) + 1):
            point = index.first[(column * _STIR + row) % len(index.first)]
            while point >= 0:
                east, north = index.xy[point].real, index.xy[point].imag
                is_own = (math.floor(east / cell) == column) & (math.floor(north / cell) == row)
                if is_own & (
                    (east - x) * (east - x) + (north - y) * (north - y) <= radius * radius
                ):
                    found[count] = point
                    count += 1
                point = index.following[point]
    return found[:count]


@kernel
def _enter_all(index: Points, count: int) -> None:
    for point in range(count):
        enter(index, point)


def as_columns(xy: np.ndarray) -> np.ndarray:
    return np.column_stack([xy.real, xy.imag])
