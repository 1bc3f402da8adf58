"""Pixel outlines to polygons with straight walls, square where the outline bears that out."""

import numpy as np
import shapely

from fusion.buildings.pieces import polygons_of
from fusion.buildings.walls import FREE_FEE, find_axis, fit_walls

SQUARE_SHARE = 0.6
"""The share of an outline that must follow two axes for it to be squared off."""
MAX_CHANGE = 0.25
"""The share of its area by which a polygon may differ from its pixels."""
SNAP = 0.6
"""Pixels within which the walls of two buildings become one."""


def square_off(outlines: np.ndarray, fee: float) -> np.ndarray:
    """An outline that straight walls would distort gets a finer try, and then keeps its pixels."""
    polygons, waiting = outlines.copy(), np.arange(len(outlines))
    for trial in (fee, fee / 5):
        pixels = outlines[waiting]
        fitted = _fit_polygons(pixels, trial)
        for index in np.flatnonzero(~shapely.is_valid(fitted)):
            fitted[index] = _untangled(fitted[index])
        is_close = _are_close(fitted, pixels)
        polygons[waiting[is_close]], waiting = fitted[is_close], waiting[~is_close]
    polygons = shapely.simplify(polygons, 0.05)
    is_simpler = shapely.get_num_coordinates(polygons) < shapely.get_num_coordinates(outlines)
    return np.where(is_simpler, polygons, outlines)


def share_walls(polygons: np.ndarray, pixel: float) -> tuple[np.ndarray, np.ndarray]:
    """Polygons without overlaps or slivers between them, and the index that each came from.

    `pixel` is in their units. One that a neighbour cuts in two becomes two.
    """
    own, other = shapely.STRtree(polygons).query(polygons, "dwithin", distance=SNAP * pixel)
    near, shared = np.unique(own[own != other]), polygons.copy()
    if len(near):
        shared[near] = shapely.coverage_clean(
            polygons[near], gap_width=SNAP * pixel, snapping_distance=SNAP * pixel
        )
    parts, owners = shapely.get_parts(shared, return_index=True)
    kept = shapely.area(parts) >= shapely.area(polygons)[owners] / 50
    return parts[kept], owners[kept]


def _are_close(fitted: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    allowed = MAX_CHANGE * shapely.area(pixels)
    # The difference lies in a band along the walls. Mostly, that settles it without an overlay.
    change = np.full(len(pixels), np.inf)
    few = shapely.get_num_coordinates(pixels) < 1000  # The distance takes quadratic time.
    change[few] = shapely.hausdorff_distance(fitted[few], pixels[few]) * shapely.length(fitted[few])
    unsure = ~(change <= allowed)
    change[unsure] = shapely.area(shapely.symmetric_difference(fitted[unsure], pixels[unsure]))
    return change <= allowed


def _fit_polygons(outlines: np.ndarray, fee: float) -> np.ndarray:
    rings, owners = shapely.get_rings(outlines, return_index=True)
    vertices = shapely.get_coordinates(rings).view(complex).ravel()
    each_ring = np.split(vertices, shapely.get_num_coordinates(rings).cumsum())[:-1]
    fitted = []
    for ring, is_outer in zip(each_ring, np.diff(owners, prepend=-1), strict=True):
        points = _edge_midpoints(ring)
        # A small ring pays less, or it could not afford four walls.
        own_fee = min(fee, (len(points) / 20) ** 3)
        if is_outer:
            axis = find_axis(points, own_fee)
        corners, share = fit_walls(points, axis, own_fee)
        if share < SQUARE_SHARE:
            corners, _ = fit_walls(points, 0j, own_fee / FREE_FEE)
        fitted.append((corners if len(corners) >= 3 else ring).view(float).reshape(-1, 2))
    return polygons_of(fitted, owners)


def _edge_midpoints(ring: np.ndarray) -> np.ndarray:
    """The middle of each pixel edge, starting furthest out, which is near a corner."""
    sides = ring[1:] - ring[:-1]
    steps = np.sign(sides).repeat(np.abs(sides).astype(int))
    ends = ring[0] + steps.cumsum()
    middles, start = ends - steps / 2, np.abs(ends - ends.sum() / len(ends)).argmax() + 1
    return np.concatenate([middles[start:], middles[:start]])


def _untangled(polygon: shapely.Polygon) -> shapely.Polygon:
    """Without the small loops where its walls cross; empty if there is more to it than those."""
    parts = shapely.get_parts(shapely.make_valid(polygon, method="structure"))
    main = parts[shapely.area(parts) > 0.98 * shapely.area(parts).sum()]
    return main[0] if len(main) else shapely.Polygon()
