"""The ground filter: which of a raster's lowest heights are terrain, and what lies between.

It opens the surface with ever wider windows, as the simple morphological filter does (Pingel,
Clarke and McBride, 2013): what one more step removes abruptly is an object.
"""

import cv2
import numpy as np

from sensors.lidar.surface import enclosed, square

_REACHES_METRES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 21, 24, 28, 32, 36, 40)
_STRAY_METRES, _STRAY_REACH = 2.0, 5
_RELAXATIONS = 8
_NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]], np.float32) / 4


def bare_earth(lowest: np.ndarray, resolution: float) -> np.ndarray:
    """The lowest height in each cell, with NaN in place of objects and of strays underground."""
    surface = np.where(np.isnan(lowest), np.inf, lowest)
    surface[_are_strays(surface)] = np.inf
    is_ground = np.isfinite(surface)
    # Windows are centred on the data only, or a roof at its edge would never be seen as raised.
    is_beyond = ~enclosed(is_ground, 3)
    eroded, reached = surface, 0
    for reach in sorted({max(round(metres / resolution), 1) for metres in _REACHES_METRES}):
        eroded, reached = cv2.erode(eroded, square(reach - reached)), reach
        opened = cv2.dilate(np.where(is_beyond | np.isinf(eroded), -np.inf, eroded), square(reach))
        is_ground &= surface <= opened + _least_object_height(reach * resolution)
        surface = opened
    return np.where(is_ground, lowest, np.nan)


def _least_object_height(reach_metres: float) -> float:
    """Generous to banks and terraces, yet under the height of a hall of that size."""
    return min(0.25 * reach_metres, 1 + 0.1 * reach_metres)


def _are_strays(surface: np.ndarray) -> np.ndarray:
    others = square(_STRAY_REACH)
    others[_STRAY_REACH, _STRAY_REACH] = 0
    around = cv2.erode(surface, others)
    return (surface < around - _STRAY_METRES) & (around < np.finfo(np.float32).max)


def span_gaps(heights: np.ndarray) -> np.ndarray:
    """Stretch a membrane over the NaN cells, from coarse to fine."""
    is_known = np.isfinite(heights)
    if is_known.all() or not is_known.any():
        return heights
    rows, columns = heights.shape
    half = (-(-columns // 2), -(-rows // 2))
    total, weight = (
        cv2.resize(plane, half, interpolation=cv2.INTER_AREA)
        for plane in (np.where(is_known, heights, 0), is_known.astype(np.float32))
    )
    coarse = span_gaps(total / np.where(weight > 0, weight, np.nan))
    result, mask = cv2.resize(coarse, (columns, rows)), is_known.view(np.uint8)
    for _ in range(_RELAXATIONS):
        result = cv2.copyTo(heights, mask, result)
        result = cv2.filter2D(result, -1, _NEIGHBOURS, borderType=cv2.BORDER_REPLICATE)
    return cv2.copyTo(heights, mask, result)
