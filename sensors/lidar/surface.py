"""Mending a gridded surface, and measuring its shape. Each looks only a few cells around."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from sensors.compiled import kernel

PIT_METRES = 1.0
_MAX_REACH = 48


@dataclass(frozen=True)
class Mending:
    """How far, in cells, voids are filled and pits are compared with their surroundings."""

    void_reach: int
    pit_reach: int

    @classmethod
    def of(cls, spacing: float, resolution: float) -> "Mending":
        """For pulses `spacing` metres apart."""
        voids, pits = max(2 * spacing, 1) / resolution, spacing / resolution
        return cls(min(math.ceil(voids), _MAX_REACH), min(math.ceil(pits), _MAX_REACH // 4))

    @property
    def halo(self) -> int:
        return 2 * self.void_reach + self.pit_reach

    def surface(self, highest: np.ndarray) -> np.ndarray:
        """Without small voids, or pits, where pulses slipped through a canopy."""
        return self._fill(_without_pits(highest, self.pit_reach), np.isfinite(highest))

    def voids(self, values: np.ndarray) -> np.ndarray:
        return self._fill(values.copy(), np.isfinite(values))

    def _fill(self, values: np.ndarray, is_hit: np.ndarray) -> np.ndarray:
        gaps = np.flatnonzero(enclosed(is_hit, self.void_reach) & np.isnan(values))
        _grow(values, gaps, self.void_reach)
        return values


def square(reach: int) -> np.ndarray:
    return np.ones((2 * reach + 1,) * 2, np.uint8)


def enclosed(mask: np.ndarray, reach: int) -> np.ndarray:
    """The mask with its gaps of up to twice `reach` closed. Its outline does not grow."""
    padded = np.pad(mask, reach).view(np.uint8)
    closed = cv2.morphologyEx(padded, cv2.MORPH_CLOSE, square(reach))
    return closed[reach:-reach, reach:-reach].view(bool)


@kernel
def _without_pits(surface: np.ndarray, reach: int) -> np.ndarray:
    """NaN where seven eighths of the cells around are higher by `PIT_METRES`."""
    result = surface.copy()
    most = (2 * reach + 1) ** 2 // 8 + 1
    for row in range(reach, surface.shape[0] - reach):
        for column in range(reach, surface.shape[1] - reach):
            limit, higher, level = surface[row, column] + PIT_METRES, 0, 0
            if np.isnan(limit):
                continue
            for i in range(row - reach, row + reach + 1):
                for j in range(column - reach, column + reach + 1):
                    higher += surface[i, j] > limit
                    level += surface[i, j] <= limit
                if level > most:
                    break
            if level <= most and higher >= max(5, 7 * (level - 1)):
                result[row, column] = np.nan
    return result


@kernel
def _grow(values: np.ndarray, gaps: np.ndarray, steps: int) -> None:
    """Fill gaps ring by ring with the median neighbour, which keeps a roof's edge sharp."""
    height, width = values.shape
    around, flat = np.empty(9, values.dtype), values.reshape(-1)
    for _ in range(steps):
        found = np.full(len(gaps), np.nan, values.dtype)
        for index, gap in enumerate(gaps):
            row, column, count = gap // width, gap % width, 0
            for i in range(max(row - 1, 0), min(row + 2, height)):
                for j in range(max(column - 1, 0), min(column + 2, width)):
                    if not np.isnan(values[i, j]):
                        at = count
                        while at and around[at - 1] > values[i, j]:
                            around[at] = around[at - 1]
                            at -= 1
                        around[at] = values[i, j]
                        count += 1
            if count:
                found[index] = around[(count - 1) // 2]
        flat[gaps] = found
        gaps = gaps[np.isnan(found)]


@kernel
def slope_and_roughness(surface: np.ndarray, resolution: float) -> np.ndarray:
    """Of the plane through 3 x 3 cells: its slope in degrees, and their RMS height above it."""
    height, width = surface.shape
    result = np.full((2, height, width), np.nan, np.float32)
    rise = np.empty((3, 3))
    for row in range(1, height - 1):
        for column in range(1, width - 1):
            centre = surface[row, column]
            if np.isnan(centre):
                continue
            total = east = south = squares = 0.0
            for i in range(3):
                for j in range(3):
                    rise[i, j] = surface[row + i - 1, column + j - 1] - centre
            for i in range(3):
                for j in range(3):
                    # At the edge of the data, a missing cell continues the one opposite.
                    step = -rise[2 - i, 2 - j] if np.isnan(rise[i, j]) else rise[i, j]
                    if not np.isnan(step):
                        total, squares = total + step, squares + step**2
                        east, south = east + step * (j - 1), south + step * (i - 1)
            tilt = east**2 + south**2
            result[0, row, column] = math.degrees(math.atan(math.sqrt(tilt) / 6 / resolution))
            result[1, row, column] = math.sqrt(max(squares - total**2 / 9 - tilt / 6, 0) / 9)
    return result
