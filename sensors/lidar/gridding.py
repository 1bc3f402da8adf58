"""Points into cells."""

import numpy as np
from odc.geo.geobox import GeoBox

from sensors.compiled import kernel
from sensors.grid import corner_in
from sensors.lidar.points import Points


def cells_of(points: Points, window: GeoBox, anchor: GeoBox | None = None) -> np.ndarray:
    """Each point's index into the flattened window, or -1.

    A point on an edge belongs to the cell east or north of it, as in PDAL. Edges are measured from
    the corner of `anchor`, a grid with the same pixels, so that all its windows round alike.
    """
    anchor = anchor or window
    column, row = corner_in(window, anchor)
    width, skew, left, shear, height, top = anchor.transform[:6]
    if skew or shear or width < 0 or height > 0:
        columns, rows = np.floor(~anchor.transform @ points.xy) - [[column], [row]]
        inside = (columns >= 0) & (columns < window.width) & (rows >= 0) & (rows < window.height)
        return np.where(inside, rows * window.width + columns, -1).astype(np.int64)
    corner = (round(float(edge), 6) for edge in (left, top + height * anchor.height))
    lattice = (*corner, float(width), float(-height))
    place = (column, anchor.height - 1 - row, window.width, window.height)
    cells = np.empty(len(points.records), np.int64)
    _locate(points.records, points.frame, lattice, place, cells)
    return cells


@kernel
def _locate(
    records: np.ndarray, frame: tuple, lattice: tuple, place: tuple, out: np.ndarray
) -> None:
    left, bottom, cell_width, cell_height = lattice
    first_column, top_row, width, height = place
    for i in range(len(records)):
        x, y = records[i].x * frame[0] + frame[2], records[i].y * frame[1] + frame[3]
        column = int(np.floor((x - left) / cell_width)) - first_column
        row = top_row - int(np.floor((y - bottom) / cell_height))
        out[i] = row * width + column if 0 <= column < width and 0 <= row < height else -1


@kernel
def keep_highest(records: np.ndarray, cells: np.ndarray, highest: np.ndarray) -> None:
    """`highest` is flat, and starts as minus infinity."""
    for i, cell in enumerate(cells):
        if cell >= 0:
            highest[cell] = max(highest[cell], records[i].z)


@kernel
def keep_lowest(records: np.ndarray, cells: np.ndarray, lowest: np.ndarray) -> None:
    """`lowest` is flat, and starts as infinity."""
    for i, cell in enumerate(cells):
        if cell >= 0:
            lowest[cell] = min(lowest[cell], records[i].z)


@kernel
def count_returns(
    records: np.ndarray, cells: np.ndarray, gains: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` `(cell, 3)`: points, those of pulses with several returns, and intensity."""
    for i, cell in enumerate(cells):
        if cell >= 0:
            sums[cell, 0] += 1
            sums[cell, 1] += records[i].is_multiple
            sums[cell, 2] += records[i].intensity * gains[records[i].line]


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """As float32, and NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(part.shape, np.nan, np.float32), where=whole > 0)
