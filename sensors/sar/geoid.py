"""The height of the geoid above the WGS 84 ellipsoid."""

from pathlib import Path

import numpy as np
from scipy.ndimage import map_coordinates

from sensors.errors import InputError
from sensors.grid import LONLAT
from sensors.raster import RasterFile

EGM96 = Path(__file__).with_name("geoid_egm96.tif")
"""NGA's and NASA's public-domain model, thinned to half a degree."""
_LARGEST_UNDULATION = 120


def undulation(geoid: RasterFile, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """What to add to heights above the geoid. It is NaN beyond a regional grid."""
    grid = geoid.grid
    x, y = LONLAT.transformer_to_crs(grid.crs)(lon, lat)
    if grid.crs.geographic:
        west = grid.boundingbox.left
        x = (x - west) % 360 + west
    at = np.array((~grid.transform @ (x, y))[::-1]) - 0.5
    is_inside = ((at >= -0.5) & (at <= np.array(grid.shape.yx)[:, None] - 0.5)).all(axis=0)
    metres = np.full(len(lon), np.nan)
    if is_inside.any():
        at = at[:, is_inside]
        first = at.min(axis=1).astype(int)
        last = np.minimum(at.max(axis=1).astype(int) + 2, grid.shape.yx)
        nodes = geoid.read_window(*map(slice, first, last))[0]
        metres[is_inside] = map_coordinates(nodes, at - first[:, None], order=1, mode="nearest")
    if (np.abs(metres) > _LARGEST_UNDULATION).any():
        raise InputError(
            f"{geoid.path} holds values up to {np.nanmax(np.abs(metres)):.0f}; expected a geoid's "
            f"height in metres, within {_LARGEST_UNDULATION}. Leave `geoid` out to use EGM96."
        )
    return metres
