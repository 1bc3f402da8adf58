"""Straight walls along a ring of points: the cheapest split into lines, by dynamic programming.

A wall costs its squared distances to its points plus a fee, which is lower along the building's
axes. Points and directions are complex numbers, and an axis of 0 means none.
"""

import numpy as np
from numba import njit

FREE_FEE = 2.5
"""The fee of a wall in a direction of its own, in fees of one along an axis."""
LONGEST = 512
"""Points in one wall. The cap keeps the time linear in the length of the ring."""
AXIS_TRIALS = 3
SAME_CORNER = 0.5
"""Pixels within which the ends of two walls are one corner."""


@njit(nogil=True, cache=True)
def find_axis(points: np.ndarray, fee: float) -> complex:
    """The direction that most walls run along or across: that of one of the longest, refined."""
    sums = _running_sums(points)
    ends = _split(sums, 0j, fee / FREE_FEE)[0]
    best, lowest = 0j, np.inf
    lengths = ends[1:] - ends[:-1]
    for _ in range(min(AXIS_TRIALS, len(lengths))):
        wall = lengths.argmax()
        lengths[wall] = 0
        axis = _direction(_spread(sums, ends[wall], ends[wall + 1])[1])
        trial, is_square, cost = _split(sums, axis, fee)
        if cost < lowest:
            best, lowest = _refined(sums, trial, is_square, axis), cost
    return best


@njit(nogil=True, cache=True)
def fit_walls(points: np.ndarray, axis: complex, fee: float) -> tuple[np.ndarray, float]:
    """The corners of the walls, and the share of the points on walls that follow the axes."""
    # A split must begin somewhere. The first one finds a true corner for the second to begin at.
    ends = _split(_running_sums(points), axis, fee)[0]
    corner = ends[len(ends) // 2]
    points = np.concatenate((points[corner:], points[:corner]))
    sums = _running_sums(points)
    ends, is_square, _ = _split(sums, axis, fee)
    count, on_axes = len(is_square), 0
    centres, directions = np.empty(count, np.complex128), np.empty(count, np.complex128)
    for wall in range(count):
        centres[wall] = points[ends[wall] : ends[wall + 1]].mean()
        skew = _spread(sums, ends[wall], ends[wall + 1])[1]
        on_axes += is_square[wall] * (ends[wall + 1] - ends[wall])
        directions[wall] = _nearest_axis(skew, axis) if is_square[wall] else _direction(skew)

    corners = []
    for wall in range(count):
        joint = (points[ends[wall] - 1] + points[ends[wall]]) / 2
        before, after = directions[wall - 1], directions[wall]
        end = centres[wall - 1] + before * ((joint - centres[wall - 1]) / before).real
        start = centres[wall] + after * ((joint - centres[wall]) / after).real
        turn = (before / after).imag
        meeting = end + before * ((start - end) / after).imag / turn if turn else np.inf
        if abs(meeting - joint) <= 3 * max(fee, 1) ** (1 / 3):
            corners.append(meeting)
        elif abs(start - end) < SAME_CORNER:
            corners.append((start + end) / 2)
        else:
            corners.append(end)
            corners.append(start)
    return np.array(corners), on_axes / len(points)


@njit(nogil=True, cache=True)
def _split(sums: np.ndarray, axis: complex, fee: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Where the walls end, which of them follow the axes, and their cost."""
    count = len(sums) - 1
    costs, starts = np.full(count + 1, np.inf), np.zeros(count + 1, np.int64)
    is_square = np.zeros(count + 1, np.bool_)
    costs[0], first, unturn = 0, 0, np.conj(axis * axis)
    for stop in range(2, count + 1):
        first = max(first, stop - LONGEST)
        for start in range(first, stop - 1):
            total, skew = _spread(sums, start, stop)
            error = (total - np.sqrt(skew.real**2 + skew.imag**2)) / 2
            free = error + FREE_FEE * fee
            square = (total - abs((skew * unturn).real)) / 2 + fee if axis else np.inf
            if costs[start] + min(free, square) < costs[stop]:
                costs[stop], starts[stop] = costs[start] + min(free, square), start
                is_square[stop] = square <= free
        # A start that is already dearer than a new wall from here can never win.
        while first < stop - 2:
            total, skew = _spread(sums, first, stop)
            if costs[first] + (total - abs(skew)) / 2 <= costs[stop] + FREE_FEE * fee:
                break
            first += 1
    backwards = [count]
    while backwards[-1]:
        backwards.append(starts[backwards[-1]])
    ends = np.array(backwards[::-1])
    return ends, is_square[ends[1:]], costs[count]


@njit(nogil=True, cache=True)
def _refined(sums: np.ndarray, ends: np.ndarray, is_square: np.ndarray, axis: complex) -> complex:
    """The axis of least squares for all the walls that follow it."""
    pooled = 0j
    for wall in range(len(is_square)):
        skew = _spread(sums, ends[wall], ends[wall + 1])[1] * is_square[wall]
        pooled += skew if _nearest_axis(skew, axis) == axis else -skew
    return _direction(pooled) if pooled else axis


@njit(nogil=True, cache=True)
def _running_sums(points: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(points) + 1, 3), np.complex128)
    for index, point in enumerate(points - points[0]):
        for moment, value in enumerate((point, point * point, point * np.conj(point))):
            sums[index + 1, moment] = sums[index, moment] + value
    return sums


@njit(nogil=True, cache=True)
def _spread(sums: np.ndarray, start: int, stop: int) -> tuple[float, complex]:
    """Σ|z|² and Σz² about the mean of some points. The latter has twice their line's angle."""
    first, share = sums[stop, 0] - sums[start, 0], 1 / (stop - start)
    total = (sums[stop, 2] - sums[start, 2]).real - (first.real**2 + first.imag**2) * share
    return total, sums[stop, 1] - sums[start, 1] - first * first * share


@njit(nogil=True, cache=True)
def _direction(skew: complex) -> complex:
    return np.exp(0.5j * np.angle(skew))


@njit(nogil=True, cache=True)
def _nearest_axis(skew: complex, axis: complex) -> complex:
    return axis if (skew / (axis * axis)).real >= 0 else 1j * axis
