"""Drawing cleaned fixes, and the segments between them, onto a window of any grid."""

import math
from collections.abc import Sequence

import numpy as np
from odc.geo.geobox import GeoBox

from sensors.compiled import kernel, subroutine
from sensors.gps.clean import METRES_PER_DEGREE, wrap
from sensors.gps.places import CELLS_PER_DEGREE, cells_within, centres, surroundings
from sensors.gps.traces import Traces
from sensors.grid import LONLAT

BANDS = {
    "points": "count",
    "trips": "count",
    "speed": "m/s",
    "heading_cos2": "1",
    "heading_sin2": "1",
    "interval": "s",
}
COVERAGE = 4000.0
"""Metres, from the middle of a cell with fixes, within which an empty pixel counts 0."""
TRUSTED_SEGMENT = 50.0
"""A segment longer than this many metres counts for this length divided by its own."""
_SUBPIXELS, _FRACTION = 256, 36
_TILE, _QUEUE = 128, 4096
_STROKE = np.dtype(
    [(name, "i4") for name in ("x", "y", "right", "down", "trip")]
    + [(name, "f4") for name in ("step", "speed", "interval")]
)
"""A fix and the segment that starts there, in subpixels from a tile's corner."""
_WEIGHTS = {band: band.partition("_")[0] + "_weight" for band in list(BANDS)[2:]}
_VISITS = np.dtype([("points", "f4"), ("trips", "f4"), ("last_weight", "f4"), ("last_trip", "i4")])
_SUMS = np.dtype([(name, "f4") for name in dict.fromkeys([*_WEIGHTS, *_WEIGHTS.values()])])


def draw(traces: Traces, bands: Sequence[str], max_segment: float, window: GeoBox) -> np.ndarray:
    """The bands as float32 `(band, y, x)`."""
    cells = cells_within(traces.places.index.to_numpy(), surroundings(window, 2 * COVERAGE))
    cells, maps = _pixel_maps(cells, window)
    if not len(cells):
        return np.full((len(bands), *window.shape), np.nan, np.float32)
    rows, columns = tiles = [-(-side // _TILE) for side in window.shape]
    is_covered = np.zeros((rows * _TILE, columns * _TILE), bool)
    for top, bottom, left, right in _boxes(maps, COVERAGE, window):
        is_covered[top:bottom, left:right] = True

    queues, sizes = np.empty((*tiles, _QUEUE), _STROKE), np.zeros(tiles, np.int64)
    visits = np.zeros((*tiles, _TILE**2), _VISITS)
    sums = np.zeros((*tiles, _TILE**2 if _WEIGHTS.keys() & bands else 0), _SUMS)
    top, bottom, left, right = _boxes(maps, max_segment, window, around_cell=True).T
    is_near = (top < bottom) & (left < right)
    cells, maps, first_trip = cells[is_near], maps[is_near], 1
    for part in traces.parts:
        if len(runs := part.runs_in(cells)):
            _draw_runs(part.fixes, runs, maps, first_trip, max_segment, queues, sizes, visits, sums)
        first_trip += part.trips
    for tile in zip(*np.nonzero(sizes), strict=True):
        _draw_tile(queues[tile][: sizes[tile]], visits[tile], sums[tile])

    def untiled(values: np.ndarray) -> np.ndarray:
        return values.reshape(*tiles, _TILE, _TILE).swapaxes(1, 2)

    pixels = np.full((len(bands), *is_covered.shape), np.nan, np.float32)
    for band, plane in zip(bands, pixels.reshape(-1, rows, _TILE, columns, _TILE), strict=True):
        if band in _WEIGHTS:
            weights = untiled(sums[_WEIGHTS[band]])
            np.divide(untiled(sums[band]), weights, out=plane, where=weights > 0)
        else:
            np.copyto(plane, untiled(visits[band]), where=is_covered.reshape(plane.shape))
    return np.ascontiguousarray(pixels[:, : window.height, : window.width])


def _pixel_maps(cells: np.ndarray, window: GeoBox) -> tuple[np.ndarray, np.ndarray]:
    """The cells that have a place in the window's CRS, and for each a map to its pixels.

    A map's two rows, for columns and for rows, hold a quadratic in degrees from the cell's centre
    and then that centre. Over a cell it is right to a millimetre, and far faster than PROJ.
    """
    u, v = (
        axis.ravel() for axis in np.meshgrid(*[np.array([-0.4, 0, 0.4]) / CELLS_PER_DEGREE] * 2)
    )
    lon, lat = centres(cells)
    x, y = LONLAT.transformer_to_crs(window.crs)(lon[:, None] + u, lat[:, None] + v)
    is_placed = np.isfinite(x + y).all(axis=1)
    x, y = x[is_placed], y[is_placed]
    if window.crs.geographic:
        middle = (window.transform @ (window.width / 2, window.height / 2))[0]
        x = x - 360 * np.round((x[:, 4:5] - middle) / 360)
    samples = np.stack(~window.transform @ (x, y), axis=1)
    fit = np.linalg.pinv(np.column_stack([u**0, u, v, u * u, u * v, v * v]))
    terms = (samples - samples[..., 4:5]) @ fit.T
    terms[..., 0] += samples[..., 4]
    return cells[is_placed], np.dstack([terms, np.column_stack([lon, lat])[is_placed]])


def _boxes(
    maps: np.ndarray, metres: float, window: GeoBox, *, around_cell: bool = False
) -> np.ndarray:
    """Top, bottom, left and right of the pixels within some distance of each cell's centre."""
    north = np.full(len(maps), metres / METRES_PER_DEGREE)
    reach = np.column_stack([north / np.cos(np.radians(maps[:, 1, 6])), north])
    reach += around_cell * 0.6 / CELLS_PER_DEGREE
    half = (np.abs(maps[:, :, 1:3]) * reach[:, None]).sum(axis=2) + around_cell
    low, high = np.floor(maps[:, :, 0] - half), np.ceil(maps[:, :, 0] + half)
    limits = np.repeat(window.shape, 2)
    return (
        np.column_stack([low[:, 1], high[:, 1], low[:, 0], high[:, 0]]).clip(0, limits).astype(int)
    )


@kernel
def _draw_runs(
    fixes: np.ndarray,
    runs: np.ndarray,
    maps: np.ndarray,
    first_trip: int,
    max_segment: float,
    queues: np.ndarray,
    sizes: np.ndarray,
    visits: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Strokes queue by tile: a tile fits in the processor's cache, and a window does not."""
    (rows, columns), side = sizes.shape, _TILE * _SUBPIXELS
    for run in range(len(runs)):
        cell, is_joined, end_x, end_y = maps[runs[run, 2]], False, 0, 0
        for index in range(runs[run, 0], runs[run, 1]):
            fix = fixes[index]
            x, y = (end_x, end_y) if is_joined else _to_subpixel(cell, fix)
            is_joined = 0 < fix.step <= max_segment
            end_x, end_y = _to_subpixel(cell, fixes[index + 1]) if is_joined else (x, y)
            left, right = min(x, end_x) // side, max(x, end_x) // side
            top, bottom = min(y, end_y) // side, max(y, end_y) // side
            for row in range(max(top, 0), min(bottom + 1, rows)):
                for column in range(max(left, 0), min(right + 1, columns)):
                    stroke = queues[row, column, sizes[row, column]]
                    stroke.x, stroke.y = x - column * side, y - row * side
                    stroke.right, stroke.down = end_x - x, end_y - y
                    stroke.trip, stroke.step = first_trip + fix.trip, fix.step
                    stroke.speed, stroke.interval = fix.speed, fix.interval
                    sizes[row, column] = (sizes[row, column] + 1) % _QUEUE
                    if not sizes[row, column]:
                        _draw_tile(queues[row, column], visits[row, column], sums[row, column])


@kernel
def _draw_tile(strokes: np.ndarray, visits: np.ndarray, sums: np.ndarray) -> None:
    """A segment marks a pixel for each centre that it passes along `a`, its longer axis."""
    for stroke in strokes:
        column, row, trip = stroke.x // _SUBPIXELS, stroke.y // _SUBPIXELS, stroke.trip
        if 0 <= column < _TILE and 0 <= row < _TILE:
            visits[row * _TILE + column].points += 1
            _visit(visits[row * _TILE + column], trip, np.float32(1))
            if len(sums):
                _add(sums[row * _TILE + column], stroke, np.nan, np.nan, np.float32(1))
        right, down = stroke.right, stroke.down
        if right == 0 and down == 0:
            continue
        weight, cos2, sin2 = np.float32(min(1.0, TRUSTED_SEGMENT / stroke.step)), 0.0, 0.0
        if len(sums):
            square = right * right + down * down
            cos2, sin2 = (right * right - down * down) / square, -2 * right * down / square
        if abs(down) > abs(right):
            a, b, span, slope, stride_a, stride_b = stroke.y, stroke.x, down, right / down, _TILE, 1
        else:
            a, b, span, slope, stride_a, stride_b = (
                stroke.x,
                stroke.y,
                right,
                down / right,
                1,
                _TILE,
            )
        half = _SUBPIXELS // 2
        first = (a + min(span, 0) + half - 1) // _SUBPIXELS
        stop = (a + max(span, 0) + half - 1) // _SUBPIXELS
        if first == stop:  # it passes none, and marks its own start
            first, stop, slope = a // _SUBPIXELS, a // _SUBPIXELS + 1, 0.0
        # In fixed point, so that a tile which starts part of the way along gets the same pixels.
        first, rise = max(first, 0), int(slope * 2**_FRACTION / _SUBPIXELS)
        at = b * (2**_FRACTION // _SUBPIXELS) + (first * _SUBPIXELS + half - a) * rise
        for along in range(first, min(stop, _TILE)):
            across, at = at >> _FRACTION, at + rise * _SUBPIXELS
            if 0 <= across < _TILE:
                pixel = np.uint64(along * stride_a + across * stride_b)
                _visit(visits[pixel], trip, weight)
                if len(sums):
                    _add(sums[pixel], stroke, cos2, sin2, weight)


@subroutine
def _visit(pixel: np.record, trip: int, weight: np.float32) -> None:
    # Trips come one after another, so the last one seen is enough to count each once.
    if pixel.last_trip != trip:
        pixel.last_trip, pixel.last_weight = trip, weight
        pixel.trips += weight
    elif weight > pixel.last_weight:
        pixel.trips += weight - pixel.last_weight
        pixel.last_weight = weight


@subroutine
def _add(pixel: np.record, fix: np.record, cos2: float, sin2: float, weight: np.float32) -> None:
    if not math.isnan(fix.speed):
        pixel.speed += weight * fix.speed
        pixel.speed_weight += weight
    if not math.isnan(fix.interval):
        pixel.interval += weight * fix.interval
        pixel.interval_weight += weight
    if not math.isnan(cos2):
        pixel.heading_cos2 += weight * cos2
        pixel.heading_sin2 += weight * sin2
        pixel.heading_weight += weight


@subroutine
def _to_subpixel(cell: np.ndarray, fix: np.record) -> tuple[int, int]:
    u, v = wrap(fix.lon - cell[0, 6]), fix.lat - cell[1, 6]
    x = cell[0, 0] + u * (cell[0, 1] + u * cell[0, 3] + v * cell[0, 4])
    y = cell[1, 0] + u * (cell[1, 1] + u * cell[1, 3] + v * cell[1, 4])
    x, y = x + v * (cell[0, 2] + v * cell[0, 5]), y + v * (cell[1, 2] + v * cell[1, 5])
    # On a lattice, the arithmetic that follows is the same wherever the window starts.
    return int(np.rint(x * _SUBPIXELS)), int(np.rint(y * _SUBPIXELS))
