"""What a network learns of buildings: where they are, their walls, and the distance to those."""

from functools import partial

import cv2
import geopandas as gpd
import numpy as np
import rasterio.features
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.errors import InputError
from sensors.grid import Footprint
from sensors.labels import Labels

HEADS = ("building", "boundary", "distance")
WALL = 0.4
"""Metres to either side of an outline that are boundary; at least one pixel."""
REACH = 3.0
"""Metres at which the signed distance is cut off; from 2 to 32 pixels."""


def heads_layer(labels: Labels, grid: GeoBox) -> xr.DataArray:
    """The three heads, NaN where unlabelled. `distance` is 0 far outside and 1 deep inside."""
    resolution = Footprint.of(grid).resolution
    reach = int(np.clip(round(REACH / resolution), 2, 32))
    wall = int(np.clip(round(WALL / resolution), 1, reach))
    layers = [labels.layer(grid)]
    if labels.is_vector:
        footprints = shapely.STRtree(footprints_of(labels).to_crs(grid.crs.proj).geometry.values)
        layers.append(tiling.generate(partial(_draw_numbers, footprints), grid, ["number"]))
    return tiling.map_chunks(partial(_heads, wall, reach), *layers, halo=reach + 1, bands=HEADS)


def footprints_of(labels: Labels) -> gpd.GeoDataFrame:
    kinds = set(labels.vectors.geom_type)
    if "Polygon" not in kinds:
        raise InputError(
            f"{labels.path[0]} holds only {', '.join(sorted(kinds))}; expected the polygons of "
            "buildings. If the lines are outlines, convert them to polygons."
        )
    return labels.vectors[labels.vectors.geom_type == "Polygon"]


def _draw_numbers(footprints: shapely.STRtree, window: GeoBox) -> np.ndarray:
    """Each footprint in a number of its own that float32 holds exactly, and 0 between them."""
    near = np.sort(footprints.query(window.extent.geom))
    numbers = np.zeros(window.shape, np.float32)
    if len(near):
        shapes = zip(footprints.geometries[near], near % 2**24 + 1, strict=True)
        rasterio.features.rasterize(shapes, out=numbers, transform=window.transform)
    return numbers[None]


def _heads(
    wall: int, reach: int, label: np.ndarray, numbers: np.ndarray | None = None
) -> np.ndarray:
    if numbers is not None:
        label = label * (numbers > 0)
    present, is_unknown = label[0] >= 0.5, np.isnan(label[0])
    owner = np.where(is_unknown, np.nan, present if numbers is None else numbers[0])
    # A difference with NaN is not above 0, so the edge of the labelled ground is no outline.
    down, across = (np.abs(np.diff(owner, axis=axis)) > 0 for axis in (0, 1))
    beside = np.zeros(owner.shape, bool)
    beside[1:] |= down
    beside[:-1] |= down
    beside[:, 1:] |= across
    beside[:, :-1] |= across
    steps = cv2.distanceTransform((~beside).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    depth = np.minimum(steps.round(2) + 0.5, reach)
    distance = 0.5 + np.where(present, depth, -depth) / (2 * reach)
    heads = np.stack([label[0], depth < wall + 0.25, distance], dtype=np.float32)
    heads[:, is_unknown] = np.nan
    return heads
