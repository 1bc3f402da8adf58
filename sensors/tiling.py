"""The one dask tiling layer: chunks, halos and streamed results.

Nothing built on it may depend on the chunk size, or need memory that grows with the area.
"""

import uuid
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import dask
import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors.grid import corner_in
from sensors.jobs import compute
from sensors.keeping import Chunks, Index, map_kept
from sensors.layer import as_layer, grid_of
from sensors.sending import Sendable

DEFAULT_CHUNK_SIZE = 2048
Result = TypeVar("Result")
_READERS: "WeakValueDictionary[tuple[str, int], _Reader]" = WeakValueDictionary()
"""Those that may be asked for any window, by the name and the chunk size of their array."""


def chunk_size() -> int:
    return int(dask.config.get("geofuse.chunk-size", DEFAULT_CHUNK_SIZE))


def chunked(size: int | None) -> AbstractContextManager[Any]:
    """Layers made inside this block have chunks of `size` x `size` pixels."""
    return dask.config.set({"geofuse.chunk-size": size}) if size else nullcontext()


def generate(
    read: Callable[[GeoBox], np.ndarray],
    grid: GeoBox,
    bands: Sequence[str],
    units: str | Sequence[str] = "1",
    *,
    block: int = 1,
    compact: Callable[[GeoBox], np.ndarray] | None = None,
) -> xr.DataArray:
    """A lazy layer whose chunks come from `read(window)`, as float32 `(band, y, x)`.

    Windows start at multiples of `block`, for readers that work in blocks anchored to the grid.
    `compact` is `read` for `with_overlap`: it may give the same numbers as integers.
    """
    size = chunk_size()
    step = -(-size // block) * block
    chunks = da.core.normalize_chunks((-1, step, step), (len(bands), *grid.shape))
    reader = _Reader(grid, Sendable(read), Sendable(compact or read))
    pixels = reader.array(chunks)
    if block == 1:
        _READERS[pixels.name, size] = reader
    return as_layer(pixels.rechunk((-1, size, size)), grid, bands, units)


def map_chunks(
    kernel: Callable[..., np.ndarray],
    *layers: xr.DataArray,
    halo: int = 0,
    bands: Sequence[str] | None = None,
    units: str | Sequence[str] | None = None,
) -> xr.DataArray:
    """Lazily apply `kernel(*pixels)` to layers on one grid, with `halo` pixels of context.

    The kernel gets each layer whole along `time` and `band`, with NaN beyond the grid's edge. It
    returns float32 of the same height and width, halo included, with the leading axes of the first
    layer; if `bands` is given, `(band, y, x)` with those bands.
    """
    first = layers[0]
    arrays = [with_halo(layer, halo) for layer in layers]
    leading = first.shape[:-2] if bands is None else (len(bands),)
    axes = [f"out{axis}" for axis in range(len(leading))]
    indexed: list[Any] = []
    for number, array in enumerate(arrays):
        indexed += [array, (*(f"in{number}.{axis}" for axis in range(array.ndim - 2)), "y", "x")]

    result = da.blockwise(
        partial(_trimmed, Sendable(kernel), halo),
        (*axes, "y", "x"),
        *indexed,
        new_axes=dict(zip(axes, leading, strict=True)),
        adjust_chunks=dict.fromkeys("yx", lambda size: size - 2 * halo),
        concatenate=True,
        meta=np.empty((0,) * (len(leading) + 2), np.float32),
        name=unique_name("map"),
    )
    if bands is None and units is None:
        return first.copy(data=result)
    if bands is None:
        each_unit = np.broadcast_to(np.array(units), first.sizes["band"])
        return first.copy(data=result).assign_coords(units=("band", each_unit))
    return as_layer(result, grid_of(first), bands, units or "1")


def _trimmed(kernel: Callable[..., np.ndarray], halo: int, *pixels: np.ndarray) -> np.ndarray:
    result = kernel(*pixels)
    return result[..., halo : result.shape[-2] - halo, halo : result.shape[-1] - halo]


def collect(
    measure: Callable[..., Result],
    *layers: xr.DataArray,
    halo: int = 0,
    keep: tuple[str, object] | None = None,
    reread: bool = False,
) -> list[Result]:
    """Compute `measure(window, *pixels)` for each chunk, row by row, and return the results.

    `window` is the chunk's own grid. The pixels reach `halo` beyond it, as in `map_chunks`.
    With `keep`, a name and the settings of a measure that returns a tuple of arrays, a job keeps
    each result for a rerun. For `reread`, see `with_halo`.
    """
    arrays = [with_halo(layer, halo, reread=reread) for layer in layers]
    (kind, facts), work = keep or (None, None), partial(_measure, measure)
    results = map_kept(work, arrays, grid_of(layers[0]), halo=halo, kind=kind, facts=facts)
    return compute(*results.to_delayed().ravel())


def _measure(measure: Callable[..., Result], _: Index, window: GeoBox, *pixels: Any) -> Result:
    return measure(window, *pixels)


def windows(grid: GeoBox, size: int) -> list[tuple[slice, slice]]:
    """Rows and columns of the `size` x `size` windows that cover a grid."""
    height, width = grid.shape
    return [
        (slice(top, min(top + size, height)), slice(left, min(left + size, width)))
        for top in range(0, height, size)
        for left in range(0, width, size)
    ]


def with_halo(
    layer: xr.DataArray, halo: int, chunk: tuple[int, int] | None = None, *, reread: bool = False
) -> da.Array:
    """A layer's pixels in chunks that each reach `halo` further, with NaN beyond the grid.

    With `reread`, for a `(band, y, x)` layer that is cheap to read, no chunk waits for its
    neighbours. The pixels may then be a view of the layer's own.
    """
    if reread and isinstance(layer.data, np.ndarray):
        grid = grid_of(layer)
        layer = generate(partial(_view, layer.data, grid), grid, [""] * len(layer))
    sizes = chunk or (max(chunk_size(), halo),) * 2
    leading = (-1,) * (layer.ndim - 2)
    array = layer.data
    if not isinstance(array, da.Array):
        array = da.from_array(array, (*leading, *sizes), name=False)
    reader = _READERS.get((array.name, chunk_size())) if reread else None
    array = array.rechunk((*leading, *sizes))
    if halo == 0:
        return array
    # dask takes a halo from direct neighbours only, so a sliver at the end joins the chunk before.
    axes = (array.ndim - 2, array.ndim - 1)
    array = array.rechunk({axis: _without_sliver(array.chunks[axis], halo) for axis in axes})
    depth = {axis: halo if array.numblocks[axis] > 1 else 0 for axis in axes}
    if reader:
        inner = reader.array(array.chunks, (halo, halo), before=halo)
    else:
        inner = da.overlap.overlap_internal(array, dict.fromkeys(range(axes[0]), 0) | depth)
    return inner.map_blocks(
        _pad_edges,
        halo,
        array.numblocks[-2:],
        chunks=(*array.chunks[:-2], *(tuple(n + 2 * halo for n in array.chunks[a]) for a in axes)),
        meta=array._meta,
    )


def with_overlap(layer: xr.DataArray, steps: Sequence[int], overlaps: Sequence[int]) -> da.Array:
    """A layer's pixels in chunks that start `steps` apart, and share `overlaps` with the next.

    A chunk in which nothing is missing may come in the integers that its file holds.
    """
    cores = da.core.normalize_chunks(tuple(steps), np.subtract(layer.shape[1:], overlaps).tolist())
    array = da.asarray(layer.data)
    # To read the overlap twice costs less than to join chunks, and none waits for its neighbours.
    if reader := _READERS.get((array.name, chunk_size())):
        return reader.array(((len(layer),), *cores), overlaps, is_compact=True)
    chunks = ((*sizes[:-1], sizes[-1] + more) for sizes, more in zip(cores, overlaps, strict=True))
    depths = {1: (0, overlaps[0]), 2: (0, overlaps[1])}
    return da.overlap.overlap_internal(array.rechunk((-1, *chunks)), depths)


def _view(pixels: np.ndarray, grid: GeoBox, window: GeoBox) -> np.ndarray:
    left, top = corner_in(window, grid)
    return pixels[:, top : top + window.height, left : left + window.width]


def _without_sliver(sizes: tuple[int, ...], halo: int) -> tuple[int, ...]:
    return (*sizes[:-2], sizes[-2] + sizes[-1]) if len(sizes) > 1 and sizes[-1] < halo else sizes


def _pad_edges(
    pixels: np.ndarray, halo: int, counts: tuple[int, int], block_id: tuple[int, ...] = ()
) -> np.ndarray:
    edges = [
        (halo * (index == 0), halo * (index == count - 1))
        for index, count in zip(block_id[-2:], counts, strict=True)
    ]
    if not np.any(edges):
        return pixels
    return np.pad(pixels, [(0, 0)] * (pixels.ndim - 2) + edges, constant_values=np.nan)


@dataclass(frozen=True, eq=False)
class _Reader:
    grid: GeoBox
    read: Sendable
    compact: Sendable

    def array(
        self,
        chunks: Chunks,
        overlaps: Sequence[int] = (0, 0),
        *,
        before: int = 0,
        is_compact: bool = False,
    ) -> da.Array:
        """Each of these chunks with `overlaps` more rows and columns after it, and some before."""
        rows, columns = (
            [
                slice(max(start - before, 0), min(stop + more, size))
                for start, stop in pairwise(accumulate(axis, initial=0))
            ]
            for axis, more, size in zip(chunks[1:], overlaps, self.grid.shape, strict=True)
        )
        name = unique_name("read")
        sizes = (tuple(span.stop - span.start for span in axis) for axis in (rows, columns))
        tasks = {
            (name, 0, i, j): (partial(self._window, y, x, is_compact),)
            for (i, y), (j, x) in product(enumerate(rows), enumerate(columns))
        }
        return da.Array(tasks, name, (chunks[0], *sizes), meta=np.empty((0, 0, 0), np.float32))

    def _window(self, rows: slice, columns: slice, is_compact: bool) -> np.ndarray:
        return (self.compact if is_compact else self.read)(self.grid[rows, columns])


def unique_name(step: str) -> str:
    """A task name that spares dask from hashing what a kernel holds, such as a network."""
    return f"{step}-{uuid.uuid4().hex}"
