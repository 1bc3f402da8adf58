"""The terrain, from the ground class or else from the ground filter."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from sensors.compiled import kernel
from sensors.lidar.cloud import Cloud
from sensors.lidar.gridding import cells_of, keep_lowest, ratio
from sensors.lidar.ground import bare_earth, span_gaps
from sensors.lidar.patches import Patches
from sensors.lidar.points import GROUND, KEY_POINT, WATER
from sensors.lidar.surface import enclosed, square

TOLERANCE_METRES = 0.25
"""How far a ground point may lie from the filter's surface, besides the slope across a cell."""
_SIDE, _MARGIN = 256, 96
_VOID_REACH, _EDGE_REACH = 32, 2


def terrain_reach(resolution: float) -> float:
    """How far, in metres, heights at this spacing may bear on the terrain."""
    return (_SIDE + _MARGIN + 1) * max(resolution + 0.05, 1.0)


def cloud_terrain(cloud: Cloud, spacing: float) -> Patches:
    """On cells of 1 m, or larger ones if the pulses are far more than that apart."""
    resolution = max(spacing // 1.5, 1.0)
    return Patches(partial(_from_points, cloud), cloud.crs, resolution, _SIDE, _MARGIN)


def raster_terrain(read: Callable[[GeoBox], np.ndarray], crs: CRS, resolution: float) -> Patches:
    """The terrain under a surface model, which `read` gives as `(1, y, x)`."""
    return Patches(partial(_from_surface, read), crs, max(resolution, 1.0), _SIDE, _MARGIN)


def _from_surface(read: Callable[[GeoBox], np.ndarray], patch: GeoBox) -> np.ndarray | None:
    surface = read(patch)[0]
    if np.isnan(surface).all():
        return None
    floor, slack = _floor(surface, patch.resolution.x)
    return span_gaps(np.where(np.abs(surface - floor) <= slack, surface, np.nan))


def _from_points(cloud: Cloud, patch: GeoBox) -> np.ndarray | None:
    if not cloud.files_on(patch.pad(_VOID_REACH - _MARGIN)):
        return None
    size = patch.height * patch.width
    floor = slack = np.empty(0, np.float32)
    if not all(cloud.has_class(file, GROUND) for file in cloud.files_on(patch)):
        lowest = np.full(size, np.inf, np.float32)
        for _, points in cloud.points(patch):
            keep_lowest(points.records, cells_of(points, patch), lowest)
        lowest[np.isinf(lowest)] = np.nan
        floor, slack = map(np.ravel, _floor(lowest.reshape(patch.shape), patch.resolution.x))
    sums = np.zeros((size, 3))
    for file, points in cloud.points(patch):
        by_class = cloud.has_class(file, GROUND)
        _add_ground(points.records, cells_of(points, patch), by_class, floor, slack, sums)
    hits, count, total = sums.T.reshape(3, *patch.shape)
    covered = cv2.dilate(enclosed(hits > 0, _VOID_REACH).astype(np.uint8), square(_EDGE_REACH))
    return np.where(covered, span_gaps(ratio(total, count)), np.nan)


def _floor(lowest: np.ndarray, resolution: float) -> tuple[np.ndarray, np.ndarray]:
    """The filter's surface, and how far from it ground may lie."""
    floor = span_gaps(bare_earth(lowest, resolution))
    return floor, TOLERANCE_METRES + np.hypot(*np.gradient(floor)) * 1.5


@kernel
def _add_ground(
    records: np.ndarray,
    cells: np.ndarray,
    by_class: bool,
    floor: np.ndarray,
    slack: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add to `sums` `(cell, 3)`: points, ground points, and their heights."""
    for i, cell in enumerate(cells):
        if cell < 0:
            continue
        point = records[i]
        if by_class:
            is_ground = point.kind in (GROUND, KEY_POINT, WATER)
        else:
            is_ground = point.is_last and abs(point.z - floor[cell]) <= slack[cell]
        sums[cell, 0] += 1
        if is_ground:
            sums[cell, 1] += 1
            sums[cell, 2] += point.z
