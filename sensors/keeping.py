"""Chunks as files under their fingerprints: how workers deliver, and how a rerun resumes."""

import io
import uuid
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from odc.geo.geobox import GeoBox

from sensors.fingerprint import fingerprint
from sensors.jobs import STEP, Step, compute
from sensors.origin import margin_of
from sensors.sending import Sendable
from sensors.store import Store

Index = tuple[int, ...]
Chunks = tuple[tuple[int, ...], ...]
Arrays = np.ndarray | tuple[np.ndarray, ...]
_ALONE = "array"


def map_kept(
    work: Callable[..., Any],
    arrays: Sequence[da.Array],
    grid: GeoBox,
    *,
    halo: int = 0,
    cores: Chunks | None = None,
    kind: str | None = None,
    facts: object = None,
    chunks: Chunks | None = None,
    dtype: Any = object,
) -> da.Array:
    """Lazily call `work(index, window, *blocks)` on each chunk of arrays that carry a `halo`.

    With a `kind`, in a step, each result is kept: an array, or a tuple of arrays of numbers. It
    may depend only on the step's origin within the halo, and on `facts`. `cores` are the heights
    and widths of the windows, where the first array lies on another grid.
    """
    first, name = arrays[0], f"{kind or 'chunk'}-{uuid.uuid4().hex}"
    cores = cores or tuple(tuple(n - 2 * halo for n in sizes) for sizes in first.chunks[-2:])
    windows, step = _windows(first.numblocks, grid, cores), STEP.get()
    files: Mapping[Index, Store] = {}
    finished: set[Index] = set()
    if kind and step:
        names = {at: step.origin.at(window, halo) for at, window in windows.items()}
        files, finished = _find(step, fingerprint(kind, grid), names, (facts, halo))
        # A lone chunk is not worth a file: what it becomes is kept a moment later.
        files = files if finished or step.on_cluster or len(windows) > 1 else {}

    work, tasks = Sendable(work), {}
    for at, window in windows.items():
        task: Any = partial(work, at, window)
        blocks = [
            (a.name, *(at[:-2] if a is first else [0] * (a.ndim - 2)), *at[-2:]) for a in arrays
        ]
        if at in finished:
            task, blocks = partial(_load, files[at]), []
        elif files:
            task = partial(_load_or_make, files[at], task)
        tasks[name, *at] = (task, *blocks)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=arrays)  # type: ignore[arg-type]
    return da.Array(graph, name, chunks or first.chunks, meta=np.empty((0,) * first.ndim, dtype))


def kept(pixels: da.Array, grid: GeoBox, kind: str) -> da.Array:
    """The same pixels, for this process to write to one file. A cluster computes them now.

    They may depend on the step's origin anywhere on the grid.
    """
    step = STEP.get()
    if step is None:
        return pixels
    facts = step.origin.at(grid, margin_of(grid)), pixels.chunks[:-2]
    keep = partial(map_kept, _same, [pixels], grid, kind=kind, facts=facts, dtype=pixels.dtype)
    if step.on_cluster:
        compute(finish(keep()))
    return keep()


def finish(results: da.Array) -> da.Array:
    """A byte for each chunk, so that computing them all gathers no pixels."""
    chunks = tuple((1,) * count for count in results.numblocks)
    meta = np.empty((0,) * results.ndim, bool)
    return results.map_blocks(partial(_done, results.ndim), chunks=chunks, meta=meta)


def next_kind(kind: str) -> str:
    """Tells apart the chunks of several calls in one step, such as those of an ensemble."""
    calls = step.calls if (step := STEP.get()) else Counter()
    calls[kind] += 1
    return f"{kind}{calls[kind]}"


def _windows(counts: Index, grid: GeoBox, cores: Chunks) -> dict[Index, GeoBox]:
    rows, columns = (np.cumsum([0, *sizes]).tolist() for sizes in cores)
    return {
        (*leading, i, j): grid[rows[i] : rows[i + 1], columns[j] : columns[j + 1]]
        for *leading, i, j in np.ndindex(counts)
    }


def _find(
    step: Step, folder: str, origins: Mapping[Index, str], facts: object
) -> tuple[dict[Index, Store], set[Index]]:
    """Each chunk's file, and the chunks that have theirs. Any that is out of date is removed."""
    common = fingerprint(facts)
    names = {at: f"{fingerprint(at, origin, common)}.npz" for at, origin in origins.items()}
    store = step.store / folder
    found = store.keep_only(set(names.values()))
    return {at: store / n for at, n in names.items()}, {at for at in names if names[at] in found}


def _load_or_make(file: Store, make: Callable[..., Arrays], *blocks: np.ndarray) -> Arrays:
    # A worker that dies takes its results with it, and dask then asks for them again.
    if file.exists():
        return _load(file)
    result = make(*blocks)
    with file.writing() as stream:
        np.savez(stream, *result) if isinstance(result, tuple) else np.savez(stream, array=result)
    return result


def _load(file: Store) -> Arrays:
    with file.reading() as stream:
        packed = io.BytesIO(stream.read())
    try:
        with np.load(packed) as saved:
            return saved[_ALONE] if _ALONE in saved else tuple(saved.values())
    except (zipfile.BadZipFile, EOFError, ValueError) as error:
        file.remove()
        raise OSError(f"{file.url} was damaged, and is now removed. Run this again.") from error


def _same(index: Index, window: GeoBox, pixels: np.ndarray) -> np.ndarray:
    return pixels


def _done(dimensions: int, result: object) -> np.ndarray:
    return np.ones((1,) * dimensions, bool)
