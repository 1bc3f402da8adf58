"""The extractors by name, and the way that they share from backscatter to a road graph."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import cv2
import geopandas as gpd
import numpy as np
import xarray as xr

from fusion.classical.annealing import anneal
from fusion.classical.dynamic import dynamic_programming
from fusion.classical.evidence import DEFAULTS, Evidence, common_looks, find_evidence
from fusion.classical.field import link_segments
from fusion.classical.fuzzy import fuzzy_connectedness
from fusion.classical.genetic import evolve
from fusion.classical.morphology import morphology
from fusion.roads import RoadSettings, extract_roads
from sensors import tiling
from sensors.errors import InputError, suggest
from sensors.grid import Footprint, Scene
from sensors.labels import masked
from sensors.layer import as_layer, grid_of
from sensors.sar.adapter import Sar
from sensors.sar.detectors import Detection
from sensors.stack import Stack

Extractor = Callable[[Evidence], np.ndarray]
"""Gives a plane from 0 to 1, in which roads have 0.5 or more."""

EXTRACTORS: dict[str, Extractor] = {
    "morphology": morphology,
    "mrf-annealing": partial(link_segments, anneal),
    "mrf-genetic": partial(link_segments, evolve),
    "dynamic-programming": dynamic_programming,
    "fuzzy-connectedness": fuzzy_connectedness,
}
BEST = "mrf-genetic"
TILE = 512
"""Extractors search tiles of this side whatever the chunk size, so no result depends on that."""
CONTEXT = 5
"""How many of the detector's lengths an extractor sees beyond its tile."""
SCRAP = 1.5
"""Isolated pieces that span fewer of those lengths are clutter."""


def extract(
    layers: Sequence[xr.DataArray], method: str = BEST, detection: Detection = DEFAULTS
) -> gpd.GeoDataFrame:
    """The road graph of one `(band, y, x)` layer of backscatter a scene."""
    probabilities = [road_probability(find_evidence(each, detection), method) for each in layers]
    resolution = Footprint.of(grid_of(layers[0])).resolution
    return extract_roads(probabilities, graph_settings(resolution, detection))


def road_probability(evidence: xr.DataArray, method: str = BEST) -> xr.DataArray:
    """One extractor's lazy layer from 0 to 1, in which roads have 0.5 or more."""
    if method not in EXTRACTORS:
        raise InputError(f"Unknown extractor '{method}'. {suggest(method, EXTRACTORS)}")
    length = evidence.attrs["length"]

    def search(planes: np.ndarray) -> np.ndarray:
        if not (is_seen := np.isfinite(planes[0])).any():
            return planes[:1]
        response, direction, width, cover = np.nan_to_num(planes)
        found = EXTRACTORS[method](Evidence(response, direction, width, cover, is_seen, length))
        found = _without_scraps(found, SCRAP * length)
        return np.where(is_seen, found, np.nan)[None].astype(np.float32)

    with tiling.chunked(TILE):
        tiles = tiling.map_chunks(search, evidence, halo=round(CONTEXT * length), bands=["road"])
    return tiles.chunk(y=tiling.chunk_size(), x=tiling.chunk_size())


def graph_settings(resolution: float, detection: Detection = DEFAULTS) -> RoadSettings:
    """How an extractor's layer becomes a graph, for backscatter in pixels of this size."""
    widest = detection.widths_at(resolution)[-1]
    return RoadSettings(
        threshold=0.5, bridge=2 * widest, spur=0.7 * widest, stub=0, speck=4 * widest, hole=widest
    )


def scene_probability(
    stack: Stack, name: str, method: str = BEST, *, windows: Sequence[Scene] = ()
) -> tuple[Callable[[Scene], xr.DataArray], RoadSettings]:
    """An extractor on a stack's SAR source: the layer of a scene, and the graph's settings.

    Each scene has its own looks, unless they are measured once, on `windows`.
    """
    source = cast(Sar, stack.sources[name])
    # Enlarged pixels add nothing, and a road needs no more than three across it.
    pixel = stack.detail(name)
    widths = source.detectors.widths_at(pixel)
    factor = int(max(pixel, widths[0] / 3) / stack.resolution + 0.1)
    detection = source.detectors.model_copy(update={"widths": widths})

    def power(scene: Scene) -> xr.DataArray:
        return stack.read(name, source.power, scene.grid.zoom_out(factor))

    looks = common_looks(map(power, windows)) if windows else None

    def layer(scene: Scene) -> xr.DataArray:
        found = road_probability(find_evidence(power(scene), detection, looks=looks), method)
        return _enlarged(found, factor, scene)

    return layer, graph_settings(pixel, detection)


def _enlarged(layer: xr.DataArray, factor: int, scene: Scene) -> xr.DataArray:
    (height, width), size = scene.grid.shape, tiling.chunk_size()
    pixels = layer.data.repeat(factor, axis=1).repeat(factor, axis=2)[:, :height, :width]
    return masked(as_layer(pixels.rechunk((1, size, size)), scene.grid, ["road"]), scene.outline)


def _without_scraps(plane: np.ndarray, span: float) -> np.ndarray:
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats((plane >= 0.5).view(np.uint8))
    is_scrap = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) < span
    return np.where(is_scrap[pieces.astype(int)] & (pieces > 0), 0.49 * plane, plane)
