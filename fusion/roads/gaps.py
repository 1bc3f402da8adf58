"""Where each dead end would go on: the cheapest way ahead to a road or to the edge of the data.

A step costs its length on ground with no sign of a road, less as the probability nears the
threshold, and more the further it lies off the road's direction.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np
from numba import njit

from fusion.roads.settings import PixelSettings
from fusion.roads.thinning import onward, ring, walk_back

ROAD_COST = 0.15
"""The cost of a step at or above the threshold."""
NO_EVIDENCE = 0.004
"""A probability that says nothing: about the lowest that a byte can hold."""
CONE = math.cos(math.radians(50))
TURN_COST = 4.0
ONE_SIDED_COST = 1.5
"""A factor on ways that no second dead end confirms."""
STEPS = np.array([(-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)])
"""Rows and columns, in the order of `ring`."""
TO_ROAD = -1


class Ways(NamedTuple):
    """Paths that begin at dead ends."""

    pixels: np.ndarray
    """The flat indices of all paths, one after the other."""
    probability: np.ndarray
    sizes: np.ndarray
    costs: np.ndarray
    """The cost of each path's part outside the mask."""
    exits: np.ndarray
    """`TO_ROAD`, or the index in `STEPS` of the side on which the data ends."""


def find_ways(
    probability: np.ndarray,
    skeleton: np.ndarray,
    pixels: np.ndarray,
    widths: np.ndarray,
    settings: PixelSettings,
) -> Ways:
    """The ways on from the dead ends among some `pixels` of a skeleton, far enough from its rim."""
    paths, sizes, costs, exits = _find_ways(
        probability,
        skeleton,
        pixels,
        widths,
        ring(skeleton.shape[1]),
        float(np.float32(settings.threshold)),  # Rounded as it was for the mask.
        settings.bridge,
        settings.max_gap,
        settings.look_back,
    )
    return Ways(paths, probability.ravel()[paths], sizes, costs, exits)


@njit(nogil=True, cache=True)
def _find_ways(
    probability: np.ndarray,
    skeleton: np.ndarray,
    pixels: np.ndarray,
    widths: np.ndarray,
    around: np.ndarray,
    threshold: float,
    budget: float,
    reach: int,
    look_back: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    on, width = skeleton.ravel(), skeleton.shape[1]
    # Typed, empty lists.
    paths, sizes, costs, exits = [0][:0], [0][:0], [0.0][:0], [0][:0]
    best = np.full((2 * reach + 3, 2 * reach + 3), np.inf)
    came_by = np.zeros(best.shape, np.int8)
    for end in pixels:
        if onward(on, end, -1, around)[0] != 1:
            continue
        behind = walk_back(on, end, around, look_back)[-1]
        row, column = divmod(end, width)
        heading = complex(row - behind // width, column - behind % width)
        # A branch that stays within the road is only a bump on its side.
        is_branch = onward(on, behind, -1, around)[0] > 2
        if abs(heading) < max(2, is_branch * widths[behind] / 2):
            continue
        rows = slice(row - reach - 1, row + reach + 2)
        columns = slice(column - reach - 1, column + reach + 2)
        near = probability[rows, columns]
        # Thinning drew the end back from the rim of the mask; that stretch is free.
        limit = budget + ROAD_COST * (3 * widths[end] + 6)
        heading /= abs(heading)
        path, side = _search(
            near, skeleton[rows, columns], heading, threshold, limit, best, came_by
        )
        if len(path) == 0:
            continue
        path = _straighten(path, near, threshold)
        flat = end + (path[:, 0] - reach - 1) * width + path[:, 1] - reach - 1
        is_confirmed = side == TO_ROAD and onward(on, flat[-1], -1, around)[0] == 1
        cost = _gap_cost(path, near, heading, threshold) * (1 if is_confirmed else ONE_SIDED_COST)
        paths.extend(flat)
        sizes.append(len(flat))
        costs.append(cost)
        exits.append(side)
    return np.array(paths), np.array(sizes), np.array(costs), np.array(exits)


@njit(nogil=True, cache=True, inline="always")
def _ground_cost(probability: float, threshold: float) -> float:
    if probability >= threshold:
        return ROAD_COST
    if not probability > NO_EVIDENCE:
        return 1.0
    doubt = math.log(threshold / probability) / math.log(threshold / NO_EVIDENCE)
    return ROAD_COST + (1 - ROAD_COST) * doubt


@njit(nogil=True, cache=True, inline="always")
def _alignment(rows: int, columns: int, heading: complex) -> float:
    return (rows * heading.real + columns * heading.imag) / math.sqrt(rows**2 + columns**2)


@njit(nogil=True, cache=True)
def _search(
    probability: np.ndarray,
    skeleton: np.ndarray,
    heading: complex,
    threshold: float,
    limit: float,
    best: np.ndarray,
    came_by: np.ndarray,
) -> tuple[np.ndarray, int]:
    """Dijkstra from the centre of a window. Returns the path's rows and columns, and its exit."""
    centre = len(best) // 2
    heap, seen = [(0.0, centre, centre)], [(centre, centre)]
    best[centre, centre] = 0
    arrived, exit_side, row, column = False, TO_ROAD, centre, centre
    while heap and not arrived:
        cost, row, column = heapq.heappop(heap)
        if cost > best[row, column]:
            continue
        if cost > 0 and skeleton[row, column]:
            arrived = True
            break
        for side in range(8):
            down, right = STEPS[side, 0], STEPS[side, 1]
            y, x = row + down, column + right
            if best[y, x] <= cost or (y - centre) ** 2 + (x - centre) ** 2 >= centre**2:
                continue
            if np.isnan(probability[y, x]):
                if side % 2 == 0 and _alignment(down, right, heading) > 0.1:
                    arrived, exit_side = True, side
                continue
            alignment = _alignment(y - centre, x - centre, heading)
            # A diagonal step could slip between two pixels of a diagonal road.
            if alignment < CONE or (side % 2 and skeleton[y, column] and skeleton[row, x]):
                continue
            step = _ground_cost(probability[y, x], threshold) * (1 + TURN_COST * (1 - alignment))
            total = cost + step * (math.sqrt(2) if side % 2 else 1)
            if total <= limit and total < best[y, x]:
                best[y, x], came_by[y, x] = total, side
                heapq.heappush(heap, (total, y, x))
                seen.append((y, x))
    for y, x in seen:
        best[y, x] = np.inf
    if not arrived:
        return np.empty((0, 2), np.int64), exit_side
    path = [(row, column)]
    while row != centre or column != centre:
        side = came_by[row, column]
        row, column = row - STEPS[side, 0], column - STEPS[side, 1]
        path.append((row, column))
    return np.array(path[::-1]), exit_side


@njit(nogil=True, cache=True)
def _straighten(path: np.ndarray, probability: np.ndarray, threshold: float) -> np.ndarray:
    """The straight line instead, unless the evidence is for the bends."""
    rows, columns = path[-1, 0] - path[0, 0], path[-1, 1] - path[0, 1]
    steps = max(abs(rows), abs(columns))
    line = np.empty((steps + 1, 2), np.int64)
    along_line = along_path = 0.0
    for step in range(steps + 1):
        y = line[step, 0] = path[0, 0] + round(rows * step / max(steps, 1))
        x = line[step, 1] = path[0, 1] + round(columns * step / max(steps, 1))
        if np.isnan(probability[y, x]):
            return path
        along_line += _ground_cost(probability[y, x], threshold) / len(line)
    for step in range(len(path)):
        along_path += _ground_cost(probability[path[step, 0], path[step, 1]], threshold) / len(path)
    return line if along_line <= 1.05 * along_path else path


@njit(nogil=True, cache=True)
def _gap_cost(
    path: np.ndarray, probability: np.ndarray, heading: complex, threshold: float
) -> float:
    cost = 0.0
    for step in range(1, len(path)):
        y, x = path[step, 0], path[step, 1]
        if probability[y, x] < threshold:
            turn = 1 + TURN_COST * (1 - _alignment(y - path[0, 0], x - path[0, 1], heading))
            length = math.hypot(y - path[step - 1, 0], x - path[step - 1, 1])
            cost += length * turn * _ground_cost(probability[y, x], threshold)
    return cost
