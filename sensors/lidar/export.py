"""Clouds to a surface model, in one pass over the points."""

import tempfile
import threading
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import dask
import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.cog import write_cog
from sensors.compiled import kernel
from sensors.errors import InputError
from sensors.files import AnyPaths, PathLike, check_output, check_suffix
from sensors.grid import check_resolution, metric_crs, reproject
from sensors.lidar.adapter import Lidar, only_noise
from sensors.lidar.gridding import cells_of
from sensors.lidar.las import Block, LasFile
from sensors.lidar.store import save_scratch
from sensors.lidar.surface import Mending
from sensors.scratch import scratch_folder
from sensors.source import parse_options

MAX_PIXELS = 4 * 10**9
_TILE, _TILES_AT_ONCE = 256, 256


def dsm(
    inputs: AnyPaths,
    out: PathLike,
    *,
    resolution: float,
    crs: str | None = None,
    fill: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the highest point in each cell of `resolution` metres as a COG; return the facts.

    `crs` is that of files which state none. The result keeps the first file's CRS if that is in
    true metres, and is otherwise in UTM. Heights are in metres.
    """
    source = parse_options(Lidar, {"path": inputs, "crs": crs}, "The lidar source")
    check_output(out, inputs=source.files, overwrite=overwrite)
    check_suffix(out, (".tif", ".tiff"), "the output, which is given last, is a GeoTIFF")
    check_resolution(resolution, source.spacing, source.files[0])
    grid = _grid_over_points(source, resolution)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        canvas = _Canvas(Path(folder), grid)
        blocks = [(file, block) for file in source.opened for block in file.blocks]
        name = tiling.unique_name("grid")
        tasks = [
            dask.delayed(partial(canvas.add, *each), name=f"{name}-{number}")()
            for number, each in enumerate(blocks)
        ]
        if not sum(dask.compute(*tasks, scheduler="threads")):
            raise only_noise(source.files[0])
        mending = Mending.of(source.spacing, resolution) if fill else None
        layer = tiling.generate(partial(canvas.read, mending), grid, ["dsm"], "m")
        with dask.config.set(scheduler="threads"):
            write_cog(layer, out)
    return source.describe()


def _grid_over_points(source: Lidar, resolution: float) -> GeoBox:
    """On multiples of the resolution, with a cell for points on the north and east edges too."""
    crs = metric_crs([footprint.outline for footprint in source.footprints()])
    bounds = np.array(
        [
            file.bounds
            if file.place.crs == crs
            else reproject(file.footprint.outline, crs).geom.bounds
            for file in source.opened
        ]
    )
    corner = np.floor(bounds[:, :2].min(axis=0) / resolution) * resolution
    width, height = np.floor((bounds[:, 2:].max(axis=0) - corner) / resolution) + 1
    if not width * height <= MAX_PIXELS:
        raise InputError(
            f"{source.files[0]} and the other inputs span {width:,.0f} x {height:,.0f} pixels of "
            f"{resolution:g} m; the limit is {MAX_PIXELS:.0e}. Give a coarser resolution in "
            "metres, or fewer files."
        )
    transform = Affine(resolution, 0, corner[0], 0, -resolution, corner[1] + height * resolution)
    return GeoBox((int(height), int(width)), transform, crs)


class _Canvas:
    """The highest points so far, as a file for each tile that has any.

    A mapped file would be simpler, but the system kills a process that fills its disk through one.
    """

    def __init__(self, folder: Path, grid: GeoBox) -> None:
        self.folder, self.grid, self.lock = folder, grid, threading.Lock()
        self.down, self.across = (-(-size // _TILE) for size in grid.shape)

    def add(self, file: LasFile, block: Block) -> int:
        points = file.read(block, brightness=False).move(file.place.crs, self.grid.crs)
        cells, is_hit = cells_of(points, self.grid), np.zeros(self.down * self.across, bool)
        _number_by_tile(cells, self.grid.width, self.across, is_hit)
        hit = np.flatnonzero(is_hit)
        for start in range(0, len(hit), _TILES_AT_ONCE):
            tiles, slots = hit[start : start + _TILES_AT_ONCE], np.full(len(is_hit), -1)
            slots[tiles] = range(len(tiles))
            with self.lock:
                highest = np.stack([self._load(tile) for tile in tiles])
                _paint(points.records, cells, slots, highest)
                for tile, heights in zip(tiles, highest, strict=True):
                    save_scratch(self.folder / str(tile), heights)
        return len(cells)

    def read(self, mending: Mending | None, window: GeoBox) -> np.ndarray:
        padded = window.pad(mending.halo if mending else 0)
        highest = np.full(padded.shape, np.nan, np.float32)
        spans = (
            range(at.start // _TILE, -(-at.stop // _TILE)) for at in self.grid.overlap_roi(padded)
        )
        for row, column in product(*spans):
            tile = self.grid[row * _TILE :, column * _TILE :][:_TILE, :_TILE]
            heights = self._load(row * self.across + column).reshape(_TILE, _TILE)
            highest[padded.overlap_roi(tile)] = heights[tile.overlap_roi(padded)]
        highest[np.isinf(highest)] = np.nan
        surface = mending.surface(highest) if mending else highest
        return surface[padded.overlap_roi(window)][None]

    def _load(self, tile: int) -> np.ndarray:
        path = self.folder / str(tile)
        return np.fromfile(path, "f4") if path.exists() else np.full(_TILE**2, -np.inf, "f4")


@kernel
def _number_by_tile(cells: np.ndarray, width: int, across: int, is_hit: np.ndarray) -> None:
    """Renumber cells from row by row to tile by tile, and mark their tiles."""
    for i, cell in enumerate(cells):
        if cell >= 0:
            row, column = divmod(cell, width)
            tile = row // _TILE * across + column // _TILE
            cells[i] = (tile * _TILE + row % _TILE) * _TILE + column % _TILE
            is_hit[tile] = True


@kernel
def _paint(records: np.ndarray, cells: np.ndarray, slots: np.ndarray, highest: np.ndarray) -> None:
    for i, cell in enumerate(cells):
        if cell >= 0 and slots[cell // _TILE**2] >= 0:
            at = slots[cell // _TILE**2], cell % _TILE**2
            highest[at] = max(highest[at], records[i].z)
