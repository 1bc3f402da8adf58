"""Streaming a layer to a cloud-optimised GeoTIFF.

GDAL makes one only by copying a finished file, mostly on one core. Here each chunk's own task
reduces and compresses its tiles, and all that is left for the end is to put them in order.
"""

import struct
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO, Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from isal import isal_zlib
from rasterio.io import MemoryFile

from sensors import tiff, tiling
from sensors.files import PathLike, whole_or_nothing
from sensors.keeping import Index, kept
from sensors.layer import band_names, band_units, grid_of
from sensors.spilling import spilling_cache

BYTE_STEPS = 254
"""A fraction is stored as a byte from 0 to this; the next value marks missing data."""
TILE = 512
_CLASSIC_BYTES = 2**32 - 2**28
"""The most bytes of tiles that leave room for a header within a plain TIFF's 32-bit offsets."""
_STORAGE = {
    "tiled": True,
    "blockxsize": TILE,
    "blockysize": TILE,
    "compress": "deflate",
    "interleave": "pixel",
    "photometric": "minisblack",
    "sparse_ok": True,
}
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
"""By this, GDAL knows a COG."""


def write_cog(
    layer: xr.DataArray,
    path: PathLike,
    *,
    fraction: bool = False,
    tags: Mapping[str, object] | None = None,
) -> Path:
    """Write a layer as float32, or a `fraction` from 0 to 1 as bytes with a scale tag."""
    pixels = da.asarray(layer.data).astype(np.float32)
    size = max(tiling.chunk_size() // TILE, 1) * TILE
    if fraction:
        pixels = pixels.map_blocks(_to_bytes, meta=np.empty((0, 0, 0), np.uint8))
    levels = [kept(pixels, grid_of(layer), "pixels").rechunk((-1, size, size))]
    while max(levels[-1].shape[1:]) > TILE:
        bands, *sides = levels[-1].chunks
        halves = bands, *(tuple(-(-n // 2) for n in side) for side in sides)
        half = levels[-1].map_blocks(_halved, chunks=halves, meta=levels[-1]._meta)
        levels.append(half.rechunk((-1, size, size)))
    with whole_or_nothing(path) as finished:
        parts = [finished.with_name(f"{finished.name}-{number}") for number in range(len(levels))]
        with spilling_cache() as cache:
            sizes = dask.compute(*map(_compressed, levels, parts), cache=cache)
        with finished.open("wb") as file:
            file.write(_header(levels, sizes, _tags(layer, fraction, tags or {})))
            for level, own, folder in reversed(list(zip(levels, sizes, parts, strict=True))):
                _append(file, folder, own.shape[1], level.numblocks[2])
    return Path(path)


def _to_bytes(fractions: np.ndarray) -> np.ndarray:
    steps = fractions * BYTE_STEPS
    return np.fmin(np.rint(steps, out=steps), BYTE_STEPS + 1, out=steps).astype(np.uint8)


def _nodata(dtype: np.dtype) -> float:
    return BYTE_STEPS + 1 if dtype == np.uint8 else np.nan


def _halved(pixels: np.ndarray) -> np.ndarray:
    """The mean of those in each 2 x 2 pixels that are not missing."""

    def sums(values: np.ndarray, dtype: Any) -> np.ndarray:
        rows = np.add(values[:, ::2], values[:, 1::2], dtype=dtype)
        return rows[..., ::2] + rows[..., 1::2]

    if pixels.shape[1] % 2 or pixels.shape[2] % 2:
        pixels = np.pad(pixels, [(0, 0), *((0, n % 2) for n in pixels.shape[1:])], "edge")
    is_bytes, nodata = pixels.dtype == np.uint8, _nodata(pixels.dtype)
    valid = pixels != nodata if is_bytes else ~np.isnan(pixels)
    count = np.uint8(4) if (is_whole := valid.all()) else sums(valid, np.uint8)
    total = sums(pixels if is_whole else np.where(valid, pixels, 0), "u2" if is_bytes else "f4")
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = ((total + count // 2) // count).astype(np.uint8) if is_bytes else total / count
    return mean if is_whole else np.where(count, mean, nodata)


def _compressed(level: da.Array, folder: Path) -> da.Array:
    """Lazily write the tiles into a folder, and tell the size of each."""
    folder.mkdir()
    counts = tuple(tuple(-(-n // TILE) for n in side) for side in level.chunks[1:])
    return level.map_blocks(
        partial(_compress_chunk, folder, counts[0][0]),
        chunks=((1,), *counts),
        meta=np.empty((0, 0, 0), np.int64),
        name=tiling.unique_name("compress"),
    )


def _compress_chunk(
    folder: Path, most_rows: int, pixels: np.ndarray, block_id: Index = ()
) -> np.ndarray:
    """Each row of tiles gets a file, with the bytes that a COG has there."""
    if any(beyond := [-side % TILE for side in pixels.shape[1:]]):
        pixels = np.pad(pixels, [(0, 0), *((0, n) for n in beyond)], "edge")
    sizes = np.empty((1, pixels.shape[1] // TILE, pixels.shape[2] // TILE), np.int64)
    for row, strip in enumerate(np.split(pixels, sizes.shape[1], axis=1)):
        tiles = (tile.transpose(1, 2, 0) for tile in np.split(strip, sizes.shape[2], axis=2))
        packed = [isal_zlib.compress(np.ascontiguousarray(tile).data) for tile in tiles]
        with (folder / f"{block_id[1] * most_rows + row}-{block_id[2]}").open("wb") as file:
            for tile in packed:
                file.writelines([struct.pack("<I", len(tile)), tile, tile[-4:]])
        sizes[0, row] = list(map(len, packed))
    return sizes


def _append(file: IO[bytes], folder: Path, rows: int, chunks_across: int) -> None:
    for row, chunk in product(range(rows), range(chunks_across)):
        file.write((part := folder / f"{row}-{chunk}").read_bytes())
        part.unlink()


def _tags(layer: xr.DataArray, fraction: bool, metadata: Mapping[str, object]) -> tiff.Tags:
    """Those that GDAL gives a file of one such pixel."""
    grid, dtype = grid_of(layer), np.dtype("u1" if fraction else "f4")
    place = {"crs": grid.crs and grid.crs.to_wkt(), "transform": grid.transform}
    with MemoryFile() as memory:
        options = {"dtype": dtype, "nodata": _nodata(dtype), **place, **_STORAGE}
        with memory.open("GTiff", 1, 1, len(layer), **options) as raster:
            raster.descriptions, raster.units = band_names(layer), band_units(layer)
            raster.update_tags(**metadata)
            if fraction:
                raster.scales = [1 / BYTE_STEPS] * len(layer)
        return tiff.read_tags(memory.read())


def _header(levels: Sequence[da.Array], sizes: Sequence[np.ndarray], tags: tiff.Tags) -> bytes:
    """For tiles that follow it from the coarsest level to the finest."""
    framed = [own.ravel() + 8 for own in sizes]
    total = sum(own.sum() for own in framed)
    is_big = total > _CLASSIC_BYTES
    of_overview = {code: value for code, value in tags.items() if code not in tiff.GEOREFERENCING}
    of_overview[tiff.KIND] = np.array(1, "<u4")

    def ending_at(end: int) -> bytes:
        directories: list[tiff.Tags] = []
        for level, own in zip(levels, framed, strict=True):
            end -= own.sum()
            layout = {
                tiff.HEIGHT: np.array(level.shape[1], "<u4"),
                tiff.WIDTH: np.array(level.shape[2], "<u4"),
                tiff.TILE_OFFSETS: (end + own.cumsum() - own + 4).astype(
                    "<u8" if is_big else "<u4"
                ),
                tiff.TILE_BYTES: (own - 8).astype("<u4"),
            }
            directories.append({**(of_overview if directories else tags), **layout})
        preface = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%b" % (len(_LAYOUT), _LAYOUT)
        return tiff.header(directories, preface, is_big=is_big)

    return ending_at(len(ending_at(total)) + total)
