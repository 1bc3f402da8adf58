"""The per-pixel loops of geocoding and terrain correction."""

import math

import numpy as np

from sensors.compiled import kernel


@kernel
def at_heights(
    table: np.ndarray, step: int, lowest: float, interval: float, heights: np.ndarray
) -> np.ndarray:
    """Interpolate `table[row // step, column // step, level, field]` to `(field, y, x)`."""
    _, nodes, levels, count = table.shape
    result = np.full((count, *heights.shape), np.nan, np.float32)
    for row in range(heights.shape[0]):
        above = table[row // step]
        line = above + (table[row // step + 1] - above) * (row % step / step)
        for node in range(nodes - 1):
            for column in range(node * step, min((node + 1) * step, heights.shape[1])):
                rise = (heights[row, column] - lowest) / interval
                if math.isnan(rise):
                    continue
                level = min(max(int(rise), 0), levels - 2)
                along = column / step - node
                for field in range(count):
                    low, high = line[node, level, field], line[node, level + 1, field]
                    low += (line[node + 1, level, field] - low) * along
                    high += (line[node + 1, level + 1, field] - high) * along
                    result[field, row, column] = low + (high - low) * (rise - level)
    return result


@kernel
def bilinear(planes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Sample `(band, y, x)`. A sample is missing if under half of its weight falls on data."""
    count, height, width = planes.shape
    result = np.full((count, *rows.shape), np.nan, np.float32)
    for band in range(count):
        for y in range(rows.shape[0]):
            for x in range(rows.shape[1]):
                row, column = rows[y, x], columns[y, x]
                if not (-1 < row < height and -1 < column < width):
                    continue
                top, left = math.floor(row), math.floor(column)
                total = weights = 0.0
                for i in (top, top + 1):
                    for j in (left, left + 1):
                        if 0 <= i < height and 0 <= j < width and not np.isnan(planes[band, i, j]):
                            weight = (1 - abs(row - i)) * (1 - abs(column - j))
                            total += weight * planes[band, i, j]
                            weights += weight
                if weights >= 0.5:
                    result[band, y, x] = total / weights
    return result


@kernel
def cast_shadows(heights: np.ndarray, drift: float, fall: float) -> np.ndarray:
    """What is hidden from rays that, with each row, `drift` in columns and `fall` in metres."""
    height, width = heights.shape
    hidden = np.zeros(heights.shape, np.bool_)
    horizon = heights[0].copy()
    for row in range(1, height):
        before = horizon.copy()
        for column in range(width):
            origin = min(max(column - drift, 0), width - 1)
            left = int(origin)
            right = min(left + 1, width - 1)
            ray = before[left] + (before[right] - before[left]) * (origin - left) - fall
            hidden[row, column] = ray > heights[row, column]
            horizon[column] = ray if hidden[row, column] else heights[row, column]
    return hidden


@kernel
def spread(
    areas: np.ndarray, rows: np.ndarray, columns: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Sum each cell's `areas[kind, y, x]` into the image pixels that it falls in.

    A cell that is stretched over several pixels is cut up, so that it leaves no gaps.
    """
    sums = np.zeros((len(areas), height, width), np.float32)
    for y in range(1, rows.shape[0] - 1):
        for x in range(1, rows.shape[1] - 1):
            down = (rows[y + 1, x] - rows[y - 1, x], columns[y + 1, x] - columns[y - 1, x])
            across = (rows[y, x + 1] - rows[y, x - 1], columns[y, x + 1] - columns[y, x - 1])
            if math.isnan(rows[y, x] + down[0] + across[0]):
                continue
            cuts_down = int(max(abs(down[0]), abs(down[1])) / 2.5) + 1
            cuts_across = int(max(abs(across[0]), abs(across[1])) / 2.5) + 1
            share = 1 / (cuts_down * cuts_across)
            for cut_y in range(cuts_down):
                for cut_x in range(cuts_across):
                    v = (cut_y + 0.5) / (2 * cuts_down) - 0.25
                    u = (cut_x + 0.5) / (2 * cuts_across) - 0.25
                    row = rows[y, x] + v * down[0] + u * across[0]
                    column = columns[y, x] + v * down[1] + u * across[1]
                    top, left = math.floor(row), math.floor(column)
                    for i in (top, top + 1):
                        for j in (left, left + 1):
                            if 0 <= i < height and 0 <= j < width:
                                weight = (1 - abs(row - i)) * (1 - abs(column - j)) * share
                                for kind in range(len(areas)):
                                    sums[kind, i, j] += weight * areas[kind, y, x]
    return sums
