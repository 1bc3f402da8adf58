"""Running a kernel of unbounded reach, such as a network, over overlapping tiles without seams."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.keeping import Index, map_kept, next_kind
from sensors.layer import as_layer

ALIGNMENT = 32
_FIXED_POINT, _MISSING = 65_000, 2**16 - 1
"""Weighted results are whole numbers of this fraction, so that their sum is exact in any order."""

TileKernel = Callable[[Sequence[Sequence[np.ndarray]]], Sequence[np.ndarray]]
"""For each tile, each layer's pixels; to a `(band, y, x)` of values from 0 to 1 for each tile."""


@dataclass(frozen=True)
class Axis:
    """So many tiles along one side of a grid, each `step` on from the one before."""

    count: int
    step: int
    overlap: int

    @classmethod
    def along(cls, length: int, largest_step: int, overlap: int) -> "Axis":
        count = max(math.ceil((length - overlap) / largest_step), 1)
        overlap *= count > 1
        return cls(count, ALIGNMENT * math.ceil((length - overlap) / count / ALIGNMENT), overlap)

    @property
    def chunk(self) -> int:
        """The step from chunk to chunk. An overlap never reaches past the next one."""
        return self.step * max(tiling.chunk_size() // self.step, -(-self.overlap // self.step), 1)

    def spans(self, length: int, is_first: bool, is_last: bool) -> list[tuple[slice, np.ndarray]]:
        """Each tile's place in a chunk, and its weights, which add up to one."""
        # The outer quarter of an overlap has seen too little, and gets no weight at all.
        rise = np.clip((np.arange(self.overlap, dtype="f4") + 0.5) * 2 / self.overlap - 0.5, 0, 1)
        starts, spans = range(0, length - self.overlap, self.step), []
        for start in starts:
            fade = np.ones(self.step + self.overlap, np.float32)
            if not (is_first and start == starts[0]):
                fade[: self.overlap] *= rise
            if not (is_last and start == starts[-1]):
                fade[self.step :] *= rise[::-1]
            spans.append((slice(start, start + len(fade)), fade))
        return spans


@dataclass(frozen=True)
class Tiles:
    """Equal tiles from a grid's corner. They follow from the grid alone, never the chunk size."""

    grid: GeoBox
    largest_step: int
    overlap: int

    @property
    def axes(self) -> list[Axis]:
        return [Axis.along(length, self.largest_step, self.overlap) for length in self.grid.shape]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.step + axis.overlap for axis in self.axes)

    @property
    def cover(self) -> GeoBox:
        """The grid, extended to whole tiles."""
        return self.grid.crop(tuple(axis.count * axis.step + axis.overlap for axis in self.axes))


def blend_tiles(
    kernel: TileKernel, layers: Sequence[xr.DataArray], tiles: Tiles, bands: Sequence[str]
) -> xr.DataArray:
    """Lazily apply `kernel` to tiles, and fade each result into the next.

    Layers lie on `tiles.cover`, or on that coarsened by a power of two. The kernel gets all the
    tiles of a chunk at once, so that it can batch them, and answers at full resolution.
    """
    overlap, cover, (down, across) = tiles.overlap, tiles.cover, tiles.axes
    strides = [cover.width // layer.sizes["x"] for layer in layers]
    steps, overlaps = np.array([[down.chunk, across.chunk], [down.overlap, across.overlap]])
    arrays = [
        tiling.with_overlap(layer, (steps // stride).tolist(), (overlaps // stride).tolist())
        for layer, stride in zip(layers, strides, strict=True)
    ]
    sizes = [tuple(size * strides[0] for size in axis) for axis in arrays[0].chunks[1:]]
    cores = tuple((*(size - overlap for size in axis[:-1]), axis[-1]) for axis in sizes)
    sums = map_kept(
        partial(_weighted_sum, kernel, tiles, strides, arrays[0].numblocks),
        arrays,
        cover,
        cores=cores,
        halo=overlap,
        kind=next_kind("tiles"),
        facts=(tiles, bands),
        chunks=((len(bands),), *sizes),
        dtype=np.uint16,
    )
    blended = da.overlap.overlap_internal(sums, {1: (overlap, 0), 2: (overlap, 0)}).map_blocks(
        partial(_add_neighbours, overlap, sums.numblocks),
        chunks=((len(bands),), *cores),
        meta=np.empty((0, 0, 0), np.float32),
        name=tiling.unique_name("blend"),
    )
    return as_layer(blended[:, : tiles.grid.height, : tiles.grid.width], tiles.grid, bands)


def _weighted_sum(
    kernel: TileKernel,
    tiles: Tiles,
    strides: Sequence[int],
    counts: Index,
    location: Index,
    _: GeoBox,
    *chunks: np.ndarray,
) -> np.ndarray:
    shape = [length * strides[0] for length in chunks[0].shape[1:]]
    axes = zip(tiles.axes, shape, location[1:], counts[1:], strict=True)
    places = list(product(*(a.spans(n, at == 0, at == count - 1) for a, n, at, count in axes)))
    inputs = [
        [
            chunk[:, y.start // stride : y.stop // stride, x.start // stride : x.stop // stride]
            for chunk, stride in zip(chunks, strides, strict=True)
        ]
        for (y, _), (x, _) in places
    ]
    results = kernel(inputs)
    total = np.zeros((len(results[0]), *shape), np.uint16)
    weighted = np.empty(results[0].shape, np.float32)
    for ((y, y_fade), (x, x_fade)), result in zip(places, results, strict=True):
        np.multiply(result, y_fade[:, None] * _FIXED_POINT, out=weighted)
        weighted *= x_fade
        np.fmin(np.rint(weighted, out=weighted), _MISSING, out=weighted)
        _add(total[:, y, x], weighted.astype(np.uint16))
    return total


def _add_neighbours(
    overlap: int, counts: Index, sums: np.ndarray, block_id: Index = ()
) -> np.ndarray:
    """Fold the ends of the chunks before, which lie above and left of a chunk, onto its start."""
    for at, count in zip(block_id[1:], counts[1:], strict=True):
        if at:
            _add(sums[:, overlap : 2 * overlap], sums[:, :overlap])
        sums = sums[:, overlap * (at > 0) : -overlap if at < count - 1 else None].swapaxes(1, 2)
    fractions = np.divide(sums.clip(0, _FIXED_POINT), _FIXED_POINT, dtype=np.float32)
    if sums.max() == _MISSING:
        np.copyto(fractions, np.nan, where=sums == _MISSING)
    return fractions


def _add(total: np.ndarray, part: np.ndarray) -> None:
    """What is missing in either stays missing."""
    total += np.minimum(part, _MISSING - total)
