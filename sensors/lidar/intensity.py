"""One gain for each flight line, so that lines agree where they see the same ground."""

import threading
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array, eye_array, vstack
from scipy.sparse.linalg import spsolve

from sensors.lidar.cloud import Cloud

LINES = 2**16
_CELL_METRES = 7
_MAX_CELLS = 200_000
_BLOCK_SAMPLE = 100_000
_FITTING = threading.Lock()
_LEVEL_WEIGHT = 0.1
"""A weak pull of all lines towards one median, which places those that overlap no other."""


def line_gains(cloud: Cloud) -> np.ndarray:
    """Factors by point source ID that also bring the typical single return to 1."""
    with _FITTING:
        return _fit(cloud)


@lru_cache(maxsize=16)
def _fit(cloud: Cloud) -> np.ndarray:
    area = np.nansum(np.prod(cloud.bounds[:, 2:] - cloud.bounds[:, :2], axis=1))
    stride = int(np.sqrt(area / _CELL_METRES**2 / _MAX_CELLS)) + 1
    keys, sums = np.empty(0, np.int64), np.empty((2, 0))
    for file in cloud.files:
        parts = [(keys, sums)]
        for block in cloud.overview(file):
            points = block.read()
            sample = points.records[:: len(points.records) // _BLOCK_SAMPLE + 1]
            sample = sample[~sample["is_multiple"] & (sample["intensity"] > 0)]
            x, y = np.floor_divide(replace(points, records=sample).xy, _CELL_METRES).astype(int)
            is_kept = (x % stride == 0) & (y % stride == 0)
            found = ((x % 2**23 << 23) + y % 2**23) * LINES + sample["line"]
            values = np.array([np.ones(len(sample)), np.log(sample["intensity"], dtype=float)])
            parts.append(_totals([(found[is_kept], values[:, is_kept])]))
        keys, sums = _totals(parts)
    if not len(keys):
        return np.ones(LINES, np.float32)
    lines, line = np.unique(keys % LINES, return_inverse=True)
    levels = _levels(keys // LINES, line, sums[1] / sums[0])
    gains = np.full(LINES, np.exp(-np.median(levels)), np.float32)
    gains[lines] = np.exp(-levels)
    return gains


def _totals(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    keys, values = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    distinct, index = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(index, row) for row in values])


def _levels(cell: np.ndarray, line: np.ndarray, brightness: np.ndarray) -> np.ndarray:
    """Each line's log brightness, by least squares on the median differences between lines."""
    count = line.max() + 1
    shared = np.flatnonzero(cell[1:] == cell[:-1])
    pairs, pair, cells = np.unique(
        line[shared] * count + line[shared + 1], return_inverse=True, return_counts=True
    )
    rows, weights = np.arange(len(pairs)), np.sqrt(cells)
    links = coo_array(
        (np.r_[-weights, weights], (np.r_[rows, rows], np.r_[pairs // count, pairs % count])),
        shape=(len(pairs), count),
    )
    steps = _medians(brightness[shared + 1] - brightness[shared], pair)
    system = vstack([links, eye_array(count) * _LEVEL_WEIGHT]).tocsc()
    wanted = np.r_[weights * steps, _LEVEL_WEIGHT * _medians(brightness, line)]
    levels = np.atleast_1d(spsolve(system.T @ system, system.T @ wanted))
    return levels + np.median(brightness - levels[line])


def _medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)
    return values[np.lexsort((values, groups))][sizes.cumsum() - (sizes + 1) // 2]
