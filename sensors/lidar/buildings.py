"""Buildings without labels: from the building class, or from height, planarity and returns."""

from functools import partial

import cv2
import numpy as np
from odc.geo.geobox import GeoBox
from scipy.special import expit

from sensors.compiled import kernel
from sensors.lidar.cloud import Cloud
from sensors.lidar.gridding import cells_of, ratio
from sensors.lidar.patches import Patches
from sensors.lidar.points import BUILDING, GROUND
from sensors.lidar.surface import Mending, square

MIN_HEIGHT_METRES = 2.0
PLANE_CELLS = 0.2
"""The RMS distance from a plane, in cell sides, up to which points are taken to lie on it."""
CONTEXT_CELLS = 4
RETURNS_WEIGHT = 0.4
BIAS = 0.3
MIN_AREA = 10.0
_VOTES = np.ones(256)
"""By class. Providers leave the overlap of flight lines unclassified, on roofs too; ground that is
seen under an eave lies outside the walls."""
_VOTES[[0, 1, 12]], _VOTES[GROUND] = 0.1, 3
_SIDE, _MARGIN = 256, 32


def building_patches(cloud: Cloud, terrain: Patches, spacing: float) -> Patches:
    """The probability of a building, on cells that hold a pulse or more."""
    resolution = max(0.5, round(spacing * 4) / 4)
    make = partial(_probability, cloud, terrain, Mending.of(spacing, resolution))
    return Patches(make, cloud.crs, resolution, _SIDE, _MARGIN)


def _probability(
    cloud: Cloud, terrain: Patches, mending: Mending, patch: GeoBox
) -> np.ndarray | None:
    if not cloud.files_on(patch.pad(-_MARGIN)):
        return None
    size, resolution = patch.height * patch.width, patch.resolution.x
    classed, returns, moments = np.zeros((size, 2)), np.zeros((size, 3)), np.zeros((size, 10))
    ground = None
    for file, points in cloud.points(patch):
        cells = cells_of(points, patch)
        if cloud.has_class(file, BUILDING):
            _count_classed(points.records, cells, classed)
            continue
        ground = terrain.read(patch).ravel() if ground is None else ground
        x, y = points.xy
        x, y = x - patch.transform.c, y - patch.transform.f
        _add_raised(points.records, cells, x, y, ground, returns, moments)
    last, on_roof = classed.T.reshape(2, *patch.shape)
    share = ratio(on_roof, last)
    if ground is not None:
        returns, moments = (sums.reshape(*patch.shape, -1) for sums in (returns, moments))
        share = np.where(last > 0, share, _from_shape(returns, moments, mending, resolution))
    return _smooth(mending.voids(share), 0.6)


def _from_shape(
    returns: np.ndarray, moments: np.ndarray, mending: Mending, resolution: float
) -> np.ndarray:
    """A roof stops pulses above head height, lies on planes, and seldom splits a pulse."""
    last, raised, split = np.moveaxis(returns, -1, 0)
    stopped = ratio(moments[..., 0], last)
    is_solid = mending.voids(stopped) >= 0.5
    # A cell at a ridge or an eave is planar if any window that holds it is.
    scatter = cv2.erode(
        _plane_scatter(cv2.boxFilter(moments, -1, (3, 3), normalize=False)), square(1)
    )
    evidence = expit(4 * (1 - scatter / (PLANE_CELLS * resolution))) - RETURNS_WEIGHT * ratio(
        split, raised
    )
    evidence = _smooth(np.where(is_solid, evidence, np.nan), CONTEXT_CELLS, everywhere=True)
    probability = np.minimum(stopped, np.nan_to_num(expit(10 * (evidence - BIAS))))
    return _without_specks(probability, mending, resolution)


def _without_specks(probability: np.ndarray, mending: Mending, resolution: float) -> np.ndarray:
    is_building = (mending.voids(probability) >= 0.5).view(np.uint8)
    _, labels, facts, _ = cv2.connectedComponentsWithStats(is_building, connectivity=4)
    is_speck = facts[:, cv2.CC_STAT_AREA] * resolution**2 < MIN_AREA
    return np.where(
        is_speck.take(labels.astype(int)) & (labels > 0), 0.4 * probability, probability
    )


def _smooth(values: np.ndarray, cells: float, *, everywhere: bool = False) -> np.ndarray:
    """The Gaussian mean of the valid cells: at those, or `everywhere` near them."""
    is_valid = np.isfinite(values)
    total, weight = (
        cv2.GaussianBlur(plane.astype(np.float32), (0, 0), cells)
        for plane in (np.where(is_valid, values, 0), is_valid)
    )
    return np.minimum(ratio(total, weight if everywhere else weight * is_valid), 1)


@kernel
def _count_classed(records: np.ndarray, cells: np.ndarray, sums: np.ndarray) -> None:
    """Add to `sums` `(cell, 2)`: the votes of roof and last returns, and those for a building."""
    for i, cell in enumerate(cells):
        if cell >= 0:
            kind = records[i].kind
            if records[i].is_last or kind == BUILDING:
                sums[cell, 0] += _VOTES[kind]
                sums[cell, 1] += kind == BUILDING


@kernel
def _add_raised(
    records: np.ndarray,
    cells: np.ndarray,
    east: np.ndarray,
    north: np.ndarray,
    ground: np.ndarray,
    returns: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Count last, raised and raised split returns; sum the moments of the raised last ones."""
    for i, cell in enumerate(cells):
        if cell < 0:
            continue
        point = records[i]
        returns[cell, 0] += point.is_last
        if point.z - ground[cell] >= MIN_HEIGHT_METRES:
            returns[cell, 1] += 1
            returns[cell, 2] += point.is_multiple
            if point.is_last:
                x, y, z = east[i], north[i], np.float64(point.z)
                for k, term in enumerate((1.0, x, y, z, x * x, x * y, y * y, x * z, y * z, z * z)):
                    moments[cell, k] += term


def _plane_scatter(moments: np.ndarray) -> np.ndarray:
    """The RMS distance of each cell's points from their plane; large if they are too few."""
    scatter = np.full(moments.shape[:2], 99, np.float32)
    has_enough = moments[..., 0] > 5.5
    count = moments[has_enough, 0]
    _, x, y, z, xx, xy, yy, xz, yz, zz = moments[has_enough].T / count
    xx, xy, yy = xx - x * x + 1e-6, xy - x * y, yy - y * y + 1e-6
    xz, yz, zz = xz - x * z, yz - y * z, zz - z * z
    east, north = np.array([xz * yy - yz * xy, yz * xx - xz * xy]) / (xx * yy - xy * xy)
    variance = np.maximum(zz - east * xz - north * yz, 0) * count / (count - 3)
    scatter[has_enough] = np.sqrt(variance / (1 + np.minimum(east**2 + north**2, 3)))
    return scatter
