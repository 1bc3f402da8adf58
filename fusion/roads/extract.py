"""Probability layers and masks to one road graph."""

from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from fusion.roads.graph import edge_table
from fusion.roads.settings import RoadSettings
from fusion.roads.skeleton import Skeleton
from fusion.roads.tidy import tidy_lines
from sensors import jobs
from sensors.grid import Footprint, metric_crs
from sensors.layer import grid_of

DEFAULTS = RoadSettings()
AS_DRAWN = RoadSettings(threshold=0.5, bridge=0, spur=2)


def extract_roads(
    probabilities: Sequence[xr.DataArray], settings: RoadSettings = DEFAULTS
) -> gpd.GeoDataFrame:
    """The road graph of one `(1, y, x)` layer a scene, in which NaN is unseen ground.

    Edges have `u`, `v`, `length` in metres and `confidence`, the mean probability along them. They
    are in the first layer's CRS, or in its UTM zone if that CRS is not in true metres.
    """
    common = metric_crs([grid_of(probabilities[0]).extent])
    scenes = jobs.each(lambda layer: _extract_scene(layer, settings, common), probabilities)
    lines, length, confidence = map(np.concatenate, zip(*scenes, strict=True))
    return edge_table(lines, common.proj, length=length, confidence=confidence)


def trace_mask(masks: Sequence[xr.DataArray]) -> gpd.GeoDataFrame:
    """The road graph of label layers (1, 0 or NaN), with no gap bridged."""
    return extract_roads(masks, AS_DRAWN)


def _extract_scene(
    layer: xr.DataArray, settings: RoadSettings, crs: CRS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid = grid_of(layer)
    in_pixels = settings.in_pixels(Footprint.of(grid).resolution)
    sketch = Skeleton.of(layer, in_pixels).bridged(in_pixels.bridge).sketch()
    lines, confidence = tidy_lines(sketch, in_pixels)
    del sketch  # It is larger than the lines, which are about to be copied.
    # Lengths are measured in the scene's own zone: another scene's may be far from true here.
    own = metric_crs([grid.extent])
    placed = _place(lines, grid, own)
    return placed if own == crs else _place(lines, grid, crs), shapely.length(placed), confidence


def _place(lines: np.ndarray, grid: GeoBox, crs: CRS) -> np.ndarray:
    def to_map(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = grid.transform @ (x, y)
        return (x, y) if crs == grid.crs else grid.crs.transformer_to_crs(crs)(x, y)

    return shapely.transform(lines, to_map, interleaved=False)
