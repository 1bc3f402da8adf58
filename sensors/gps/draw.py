"""Drawing cleaned fixes, and the segments between them, onto a window of any grid."""

import math
from collections.abc import Sequence

import numpy as np
from numba import njit
from odc.geo.geobox import GeoBox

from sensors.gps.clean import METRES_PER_DEGREE, wrap
from sensors.gps.places import CELLS_PER_DEGREE, cells_within, centres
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
_SUBPIXELS = 256
_POINTS, _TRIPS, _LAST_WEIGHT, _LAST_TRIP = range(4)
_SPEED, _COS2, _SIN2, _INTERVAL, _SPEED_WEIGHT, _AXIS_WEIGHT, _INTERVAL_WEIGHT = range(7)
_WEIGHT_OF = (_SPEED_WEIGHT, _AXIS_WEIGHT, _AXIS_WEIGHT, _INTERVAL_WEIGHT)


def draw(traces: Traces, bands: Sequence[str], max_segment: float, window: GeoBox) -> np.ndarray:
    """The bands as float32 `(band, y, x)`."""
    pixels = np.full((len(bands), *window.shape), np.nan, np.float32)
    cells = cells_within(traces.places.index.to_numpy(), _surroundings(window, 2 * COVERAGE))
    cells, maps = _pixel_maps(cells, window)
    if not len(cells):
        return pixels
    numbers = np.array([list(BANDS).index(band) for band in bands])
    for top, bottom, left, right in _boxes(maps, COVERAGE, window):
        pixels[numbers < 2, top:bottom, left:right] = 0

    counts = np.zeros((*window.shape, 4), np.float32)
    sums = np.zeros((*window.shape, 7) if numbers.max() >= 2 else (0, 0, 7), np.float32)
    top, bottom, left, right = _boxes(maps, max_segment, window, around_cell=True).T
    is_near = (top < bottom) & (left < right)
    cells, maps, first_trip = cells[is_near], maps[is_near], 1
    for part in traces.parts:
        runs = part.runs_in(cells)
        if len(runs):
            _draw_runs(part.fixes, runs, maps, first_trip, max_segment, counts, sums)
        first_trip += part.trips
    _finish(counts, sums, numbers, pixels)
    return pixels


def _surroundings(window: GeoBox, metres: float) -> tuple[float, float, float, float]:
    """A box of degrees that reaches at least this far beyond a window."""
    lattice = np.meshgrid(np.linspace(0, window.width, 17), np.linspace(0, window.height, 17))
    lon, lat = window.crs.transformer_to_crs(LONLAT)(*(window.transform @ tuple(lattice)))
    if not np.isfinite([lon, lat]).all():
        return -180, -90, 180, 90
    margin = metres / METRES_PER_DEGREE + np.ptp(lat) / 16
    south, north = max(lat.min() - margin, -90), min(lat.max() + margin, 90)
    offsets = (lon - lon[8, 8] + 180) % 360 - 180
    margin = margin / math.cos(math.radians(max(-south, north))) + np.ptp(offsets) / 16
    return lon[8, 8] + offsets.min() - margin, south, lon[8, 8] + offsets.max() + margin, north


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


@njit(nogil=True, cache=True)
def _draw_runs(
    fixes: np.ndarray,
    runs: np.ndarray,
    maps: np.ndarray,
    first_trip: int,
    max_segment: float,
    counts: np.ndarray,
    sums: np.ndarray,
) -> None:
    height, width = counts.shape[:2]
    last_trips, has_sums = counts.view(np.int32), sums.size > 0

    def visit(row, column, trip, weight):  # type: ignore[no-untyped-def]
        # Trips come one after another, so the last one seen is enough to count each once.
        if last_trips[row, column, _LAST_TRIP] != trip:
            last_trips[row, column, _LAST_TRIP] = trip
            counts[row, column, _LAST_WEIGHT] = 0
        gain = weight - counts[row, column, _LAST_WEIGHT]
        if gain > 0:
            counts[row, column, _TRIPS] += gain
            counts[row, column, _LAST_WEIGHT] = weight

    def add(row, column, band, value, weight):  # type: ignore[no-untyped-def]
        if not math.isnan(value):
            sums[row, column, band] += weight * value
            sums[row, column, _WEIGHT_OF[band]] += weight

    for run in range(len(runs)):
        cell = maps[runs[run, 2]]
        for index in range(runs[run, 0], runs[run, 1]):
            fix = fixes[index]
            trip = first_trip + fix.trip
            x, y = _to_pixel(cell, fix.lon, fix.lat)
            if 0 <= x < width and 0 <= y < height:
                counts[int(y), int(x), _POINTS] += 1
                visit(int(y), int(x), trip, np.float32(1))
                if has_sums:
                    add(int(y), int(x), _SPEED, fix.speed, 1.0)
                    add(int(y), int(x), _INTERVAL, fix.interval, 1.0)
            if not 0 < fix.step <= max_segment:
                continue

            after = fixes[index + 1]
            end_x, end_y = _to_pixel(cell, after.lon, after.lat)
            right, up = end_x - x, y - end_y
            if right == 0 and up == 0:
                continue
            weight = np.float32(min(1, TRUSTED_SEGMENT / fix.step))
            cos2, sin2 = (
                (right**2 - up**2) / (right**2 + up**2),
                2 * right * up / (right**2 + up**2),
            )
            is_steep = abs(up) > abs(right)
            a, b, end_a, slope = (
                (y, x, end_y, -right / up) if is_steep else (x, y, end_x, -up / right)
            )
            size_a, size_b = (height, width) if is_steep else (width, height)
            # One pixel for each whose centre the segment passes along its longer axis; a segment
            # that passes none marks its own start.
            first, stop = math.ceil(min(a, end_a) - 0.5), math.ceil(max(a, end_a) - 0.5)
            if first == stop:
                first, stop, slope = math.floor(a), math.floor(a) + 1, 0.0
            whole_b = math.floor(b)
            for along in range(max(first, 0), min(stop, size_a)):
                across = whole_b + math.floor(b - whole_b + (along + 0.5 - a) * slope)
                if 0 <= across < size_b:
                    row, column = (along, across) if is_steep else (across, along)
                    visit(row, column, trip, weight)
                    if has_sums:
                        add(row, column, _SPEED, fix.speed, weight)
                        add(row, column, _INTERVAL, fix.interval, weight)
                        add(row, column, _COS2, cos2, weight)
                        sums[row, column, _SIN2] += weight * sin2


@njit(nogil=True, cache=True, inline="always")
def _to_pixel(cell: np.ndarray, lon: float, lat: float) -> tuple[float, float]:
    u, v = wrap(lon - cell[0, 6]), lat - cell[1, 6]
    x = cell[0, 0] + u * (cell[0, 1] + u * cell[0, 3] + v * cell[0, 4])
    y = cell[1, 0] + u * (cell[1, 1] + u * cell[1, 3] + v * cell[1, 4])
    x, y = x + v * (cell[0, 2] + v * cell[0, 5]), y + v * (cell[1, 2] + v * cell[1, 5])
    # On a lattice, the arithmetic that follows is the same wherever the window starts.
    return np.rint(x * _SUBPIXELS) / _SUBPIXELS, np.rint(y * _SUBPIXELS) / _SUBPIXELS


@njit(nogil=True, cache=True)
def _finish(counts: np.ndarray, sums: np.ndarray, bands: np.ndarray, out: np.ndarray) -> None:
    for row in range(counts.shape[0]):
        for column in range(counts.shape[1]):
            if counts[row, column, _TRIPS] == 0:
                continue
            for index in range(len(bands)):
                band = bands[index]
                if band < 2:
                    out[index, row, column] = counts[row, column, band]
                    continue
                weight = sums[row, column, _WEIGHT_OF[band - 2]]
                if weight > 0:
                    out[index, row, column] = sums[row, column, band - 2] / weight
