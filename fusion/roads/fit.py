"""Choosing the threshold and the bridging on validation ground, by APLS."""

from collections.abc import Sequence

import numpy as np
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox
from scipy.ndimage import gaussian_filter

from fusion.metrics.apls import apls
from fusion.metrics.network import Network
from fusion.roads.extract import AS_DRAWN, DEFAULTS
from fusion.roads.graph import edge_table
from fusion.roads.settings import COARSE_PIXEL, PixelSettings, RoadSettings
from fusion.roads.skeleton import Skeleton
from fusion.roads.tidy import tidy_lines
from sensors.grid import Footprint
from sensors.layer import as_layer, grid_of

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.65)
BRIDGES = (0, 10, 20, 35, 55, 80)
"""In metres; like the defaults, they grow with coarse pixels."""
USUAL = (THRESHOLDS.index(0.5), BRIDGES.index(35))
"""What suits most networks. On a few small blocks, chance alone favours something else."""
LEAST_GAIN = 0.01
"""What each step away from that must add to the smoothed APLS."""
GUTTER = 16


def fit_road_settings(
    probabilities: Sequence[xr.DataArray], truths: Sequence[xr.DataArray]
) -> RoadSettings:
    """The settings whose graph best matches the one traced from `truths`.

    The layers are small, of one resolution, and in pairs on the same grid. Only ground that is
    valid in both counts. With no road in the truth, the result is the defaults.
    """
    if not truths:
        return DEFAULTS
    probability, labels = _one_sheet(probabilities, truths)
    resolution = Footprint.of(grid_of(truths[0])).resolution
    snap = max(4, 1.5 * resolution)
    bridges = np.array(BRIDGES) * max(resolution / COARSE_PIXEL, 1)

    def network(skeleton: Skeleton, settings: PixelSettings, bridge: float) -> Network:
        lines, _ = tidy_lines(skeleton.bridged(bridge / resolution).sketch(), settings)
        return Network(edge_table(shapely.transform(lines, lambda xy: xy * resolution), None))

    as_drawn = AS_DRAWN.in_pixels(resolution)
    truth = network(Skeleton.of(labels, as_drawn), as_drawn, 0)
    if len(truth.lines) == 0:
        return DEFAULTS
    scores = []
    for threshold in THRESHOLDS:
        settings = RoadSettings(threshold=threshold, bridge=bridges[-1]).in_pixels(resolution)
        skeleton = Skeleton.of(probability, settings)
        scores.append([apls(truth, network(skeleton, settings, b), snap=snap) for b in bridges])

    # One junction more or less moves a small sample's score, so a broad rise beats a lone peak.
    smoothed = gaussian_filter(np.array(scores), 0.8, mode="nearest")
    steps = np.abs(np.moveaxis(np.indices(smoothed.shape), 0, -1) - USUAL).sum(axis=-1)
    row, column = np.unravel_index(np.argmax(smoothed - LEAST_GAIN * steps), smoothed.shape)
    return RoadSettings(threshold=THRESHOLDS[row], bridge=round(float(bridges[column]), 1))


def _one_sheet(
    probabilities: Sequence[xr.DataArray], truths: Sequence[xr.DataArray]
) -> tuple[xr.DataArray, xr.DataArray]:
    """All blocks one below the other with unseen ground between, to be traced in one go."""
    width = max(truth.shape[-1] for truth in truths)
    blocks = []
    for probability, truth in zip(probabilities, truths, strict=True):
        pair = np.concatenate([probability.values, truth.values], dtype=np.float32)
        pair[:, np.isnan(pair).any(axis=0)] = np.nan
        padding = [(0, 0), (0, GUTTER), (0, width - pair.shape[-1])]
        blocks.append(np.pad(pair, padding, constant_values=np.nan))
    sheet, first = np.concatenate(blocks, axis=1), grid_of(truths[0])
    grid = GeoBox(sheet.shape[1:], first.transform, first.crs)
    return as_layer(sheet[:1], grid, ["road"]), as_layer(sheet[1:], grid, ["road"])
