"""Pixel outlines to polygons with straight walls, square where the outline bears that out."""

import numpy as np
import shapely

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
        fitted = np.array([_fit_polygon(outline, trial) for outline in pixels], object)
        for index in np.flatnonzero(~shapely.is_valid(fitted)):
            fitted[index] = _untangled(fitted[index])
        change = shapely.area(shapely.symmetric_difference(fitted, pixels))
        is_close = change <= MAX_CHANGE * shapely.area(pixels)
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


def _fit_polygon(outline: shapely.Polygon, fee: float) -> shapely.Polygon:
    rings = [shapely.get_coordinates(r).view(complex).ravel() for r in shapely.get_rings(outline)]
    points = [_edge_midpoints(ring) for ring in rings]
    # A small ring pays less, or it could not afford four walls.
    fees = [min(fee, (len(each) / 20) ** 3) for each in points]
    axis = find_axis(points[0], fees[0])
    fitted = []
    for ring, own_points, own_fee in zip(rings, points, fees, strict=True):
        corners, share = fit_walls(own_points, axis, own_fee)
        if share < SQUARE_SHARE:
            corners, _ = fit_walls(own_points, 0j, own_fee / FREE_FEE)
        kept = corners if len(corners) >= 3 else ring
        fitted.append(shapely.linearrings(kept.real, kept.imag))
    return shapely.polygons(fitted[0], fitted[1:] or None)


def _edge_midpoints(ring: np.ndarray) -> np.ndarray:
    """The middle of each pixel edge, starting furthest out, which is near a corner."""
    sides = np.diff(ring)
    steps = np.repeat(np.sign(sides), np.abs(sides).astype(int))
    ends = ring[0] + np.cumsum(steps)
    return np.roll(ends - steps / 2, -1 - np.abs(ends - ends.mean()).argmax())


def _untangled(polygon: shapely.Polygon) -> shapely.Polygon:
    """Without the small loops where its walls cross; empty if there is more to it than those."""
    parts = shapely.get_parts(shapely.make_valid(polygon, method="structure"))
    main = parts[shapely.area(parts) > 0.98 * shapely.area(parts).sum()]
    return main[0] if len(main) else shapely.Polygon()
