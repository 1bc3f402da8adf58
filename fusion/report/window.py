"""Choosing what to show of scenes of any size, at a bounded cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import shapely
from geopandas import GeoDataFrame, GeoSeries
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from xarray import DataArray

from fusion.report.content import Result, SceneView
from sensors.grid import reproject
from sensors.layer import grid_of

WINDOW_SIZE = 1024
_STEP = WINDOW_SIZE // 2
_MAX_TRIES = 5
_WELL_FILLED = 0.8
_MAX_SHAPES = 20_000
_MAX_SCENES = 32
Candidate = tuple[int, slice, slice]
"""About how many shapes a window holds, its rows and its columns."""


@dataclass(frozen=True)
class Window:
    """A part of a scene, with its `(y, x)` probability and truth in memory."""

    scene: SceneView
    rows: slice
    columns: slice
    probability: np.ndarray
    truth: np.ndarray | None

    @classmethod
    def read(cls, scene: SceneView, rows: slice, columns: slice) -> "Window":
        def band(layer: DataArray) -> np.ndarray:
            pixels = layer.isel(y=rows, x=columns).values
            return pixels.reshape(pixels.shape[-2:])

        truth = None if scene.truth is None else band(scene.truth)
        return cls(scene, rows, columns, band(scene.probability), truth)

    @property
    def grid(self) -> GeoBox:
        return grid_of(self.scene.probability)[self.rows, self.columns]

    @property
    def fill(self) -> float:
        """The share of pixels that have a prediction and, if there is any, a label."""
        known = [self.probability] if self.truth is None else [self.probability, self.truth]
        return float(np.isfinite(known).mean())


def choose_windows(result: Result, count: int) -> list[Window]:
    """A well-filled window of each of `count` scenes, those with the most to see first."""
    largest = sorted(result.scenes, key=lambda scene: -scene.probability.size)[:_MAX_SCENES]
    options = [(scene, _candidates(grid_of(scene.probability), result)) for scene in largest]
    options.sort(key=lambda option: -option[1][0][0])
    windows = (_choose_window(*option) for option in options[: 2 * count])
    return list(islice((w for w in windows if np.isfinite(w.probability).any()), count))


def in_pixels(vectors: GeoDataFrame | None, grid: GeoBox, *, limit: int | None = None) -> GeoSeries:
    """The shapes that reach a grid, in its columns and rows; past `limit`, an even sample."""
    if vectors is None or vectors.empty:
        return GeoSeries()
    west, south, east, north = reproject(grid.extent, CRS(vectors.crs)).geom.bounds
    left, bottom, right, top = shapely.bounds(vectors.geometry.values).T
    near = np.flatnonzero((left <= east) & (right >= west) & (bottom <= north) & (top >= south))
    if limit is not None:
        near = near[:: len(near) // limit + 1]
    shapes = vectors.geometry.iloc[near].to_crs(str(grid.crs)).to_numpy()
    return GeoSeries(shapely.transform(shapes, lambda xy: np.transpose(~grid.transform @ xy.T)))


def _choose_window(scene: SceneView, candidates: Sequence[Candidate]) -> Window:
    tried = []
    for shapes, rows, columns in candidates:
        window = Window.read(scene, rows, columns)
        tried.append(((shapes + 1) * window.fill**2, window))
        if window.fill >= _WELL_FILLED:
            break
    return max(tried, key=lambda pair: pair[0])[1]


def _candidates(grid: GeoBox, result: Result) -> list[Candidate]:
    """Windows, likeliest first. Vectors tell where the data is without a pixel being read."""
    shapes = [in_pixels(v, grid, limit=_MAX_SHAPES) for v in (result.vectors, result.truth_vectors)]
    bounds = np.concatenate([each.bounds.to_numpy() for each in shapes])
    centres = (bounds[:, [1, 0]] + bounds[:, [3, 2]]) / 2
    # A shape votes for the four half-overlapping windows around it; the scene's middle and
    # corners come last, for when there are no shapes.
    cells = centres // _STEP - np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[:, None]
    cells, votes = np.unique(cells.reshape(-1, 2), axis=0, return_counts=True)
    last = np.maximum(np.array(grid.shape.yx) - WINDOW_SIZE, 0)
    fallbacks = last * np.array([(0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1)])
    corners = np.r_[_STEP * cells[np.argsort(-votes, kind="stable")], fallbacks]
    distinct = dict.fromkeys(map(tuple, corners.clip(0, last).astype(int).tolist()))
    candidates = []
    for corner in islice(distinct, _MAX_TRIES):
        end = np.minimum(np.add(corner, WINDOW_SIZE), grid.shape.yx).tolist()
        count = int(((centres >= corner) & (centres < end)).all(axis=1).sum())
        candidates.append((count, slice(corner[0], end[0]), slice(corner[1], end[1])))
    return candidates
