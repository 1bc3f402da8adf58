"""Cross-sections of a graph's edges, and what a layer shows along them."""

import math
from bisect import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from odc.geo import CRS
from odc.geo.geobox import GeoBox

from fusion.ruler import Ruler
from sensors import tiling
from sensors.compiled import kernel, subroutine
from sensors.grid import corner_in
from sensors.layer import grid_of
from sensors.spilling import sparing

SPACING, FEWEST, MOST = 4.0, 3, 25
"""Metres between sections, and how many an edge has."""
MOST_FOR_WIDTH = 11
WIDEST, MAX_HALO = 60.0, 160
"""In metres, and in pixels to either side."""
FAINTEST = 0.05
"""Under a lower probability there is nothing to measure: the edge bridges a gap there."""
BATCH_EDGES = 5000

Measure = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From a chunk's pixels and its sections' numbers, centres and steps of a metre across, both as
complex pixel positions, to a row for each section."""


@dataclass(frozen=True)
class Sections:
    edge: np.ndarray
    ends: np.ndarray
    """`(section, 2)` complex points: the centre, and a metre to its side."""
    crs: CRS

    @classmethod
    def of(cls, edges: gpd.GeoDataFrame, most: int = MOST) -> "Sections":
        lines = edges.geometry.to_numpy()
        counts = (shapely.length(lines) // SPACING).clip(FEWEST, most).astype(int)
        edge, starts = np.repeat(np.arange(len(lines)), counts), np.append(0, np.cumsum(counts))
        ends = np.empty((len(edge), 2), complex)
        for first in range(0, len(lines), BATCH_EDGES):
            ruler, stop = Ruler(lines[first:][:BATCH_EDGES]), min(first + BATCH_EDGES, len(lines))
            own = np.arange(starts[first], starts[stop])
            line = edge[own] - first
            at = (own - starts[edge[own]] + 1) * (ruler.length[line] / (counts[edge[own]] + 1))
            before, centre, after = (ruler.at(line, at + step) for step in (-SPACING, 0, SPACING))
            across = 1j * np.exp(1j * np.angle(after - before))
            ends[own] = np.column_stack([centre, centre + across])
        return cls(edge, ends, CRS(edges.crs))

    def measure(self, layers: Iterable[xr.DataArray], reach: float, how: Measure) -> pd.DataFrame:
        """The rows of `how` by edge, for the sections on the layers. `reach` is in metres."""
        indexes: dict[CRS, _Index] = {}
        parts = []
        for layer in layers:
            grid = grid_of(layer)
            if grid.crs not in indexes:
                indexes[grid.crs] = self._index(grid.crs)
            halo = min(math.ceil(reach / abs(grid.resolution.x)), MAX_HALO) + 2
            if len(indexes[grid.crs].near(grid)):
                chunk = partial(_measure_chunk, how, grid, halo, indexes[grid.crs])
                parts += tiling.collect(chunk, layer, halo=halo, reread=True)
        if not parts:
            return pd.DataFrame({0: []}, index=np.empty(0, int))
        numbers, rows = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(numbers, kind="stable")
        return pd.DataFrame(rows[order], index=self.edge[numbers[order]])

    def _index(self, crs: CRS) -> "_Index":
        ends = self.ends
        if crs != self.crs:
            x, y = self.crs.transformer_to_crs(crs)(ends.real, ends.imag)
            ends = np.stack([x, y], axis=-1).view(complex)[..., 0]
        return _Index(ends, np.argsort(ends[:, 0].imag))


@dataclass(frozen=True)
class _Index:
    ends: np.ndarray
    northward: np.ndarray
    """The sections' numbers, from south to north."""

    def near(self, grid: GeoBox) -> np.ndarray:
        centres, box = self.ends[:, 0], grid.pad(1).boundingbox
        first, stop = (bisect(self.northward, y, key=centres.imag.item) for y in box.range_y)
        band = self.northward[first:stop]
        return band[_within(centres[band], box)]


def with_widths(edges: gpd.GeoDataFrame, probabilities: Iterable[xr.DataArray]) -> gpd.GeoDataFrame:
    """Add `width`: the median over an edge of the metres across it at half its probability.

    An edge that cannot be measured, such as a bridged gap, takes the median of the others.
    """
    widths = pd.Series(np.nan, range(len(edges)))
    if len(edges):
        layers = [layer[:1] for layer in probabilities]
        reach = max(WIDEST / 2, 8 * abs(grid_of(layers[0]).resolution.x))
        sections = Sections.of(edges, MOST_FOR_WIDTH)
        with sparing():
            measured = sections.measure(layers, reach, partial(_half_widths, reach))
        widths = measured[0].groupby(level=0).median().reindex(widths.index)
        # Across a stub between two junctions lies the length of another road.
        widths = widths.where(widths < edges.geometry.length.to_numpy())
    typical = widths.median() if widths.notna().any() else np.nan
    return edges.assign(width=widths.fillna(typical).round(1).to_numpy())


def _within(points: np.ndarray, box: Iterable[float]) -> np.ndarray:
    left, low, right, high = box
    x, y = points.real, points.imag
    return np.flatnonzero((x >= left) & (x < right) & (y >= low) & (y < high))


def _measure_chunk(
    how: Measure,
    grid: GeoBox,
    halo: int,
    index: _Index,
    window: GeoBox,
    pixels: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    left, top = corner_in(window, grid)
    numbers = index.near(window)
    x, y = ~grid.transform @ (index.ends[numbers].real, index.ends[numbers].imag)
    ends = x + 1j * y
    own = _within(ends[:, 0], (left, top, left + window.width, top + window.height))
    centre, side = ends[own].T
    across = side - centre
    return numbers[own], how(
        pixels, numbers[own], centre - complex(left - halo, top - halo), across
    )


def _half_widths(
    reach: float, pixels: np.ndarray, _: np.ndarray, centres: np.ndarray, across: np.ndarray
) -> np.ndarray:
    probability, size = np.ascontiguousarray(pixels[0], np.float32), np.abs(across)
    steps = np.minimum(reach * size, MAX_HALO).astype(int)
    sides = np.full((2, len(centres)), np.nan)
    for side, distances in zip((-1, 1), sides, strict=True):
        _to_half(probability, centres, side * across / size, steps, distances)
    return (sides.sum(axis=0) / size)[:, None]


@kernel
def _to_half(
    probability: np.ndarray,
    centres: np.ndarray,
    directions: np.ndarray,
    steps: np.ndarray,
    distances: np.ndarray,
) -> None:
    """How many pixels from each centre the probability falls to half, where that is seen."""
    for section, centre in enumerate(centres):
        last = peak = _bilinear(probability, centre)
        for step in range(1, 2 * steps[section] if peak >= FAINTEST else 0):
            value = _bilinear(probability, centre + step / 2 * directions[section])
            if not value > peak / 2:
                distances[section] = (step - (peak / 2 - value) / (last - value)) / 2
                break
            last = value


@subroutine
def _bilinear(image: np.ndarray, at: complex) -> float:
    column, row = int(at.real - 0.5), int(at.imag - 0.5)
    x, y = at.real - 0.5 - column, at.imag - 0.5 - row
    above = (1 - x) * image[row, column] + x * image[row, column + 1]
    below = (1 - x) * image[row + 1, column] + x * image[row + 1, column + 1]
    return (1 - y) * above + y * below
