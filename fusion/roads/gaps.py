"""Where each dead end would go on: the cheapest way ahead to a road or to the edge of the data.

A step costs its length on ground with no sign of a road, less as the probability nears the
threshold, and more the further it lies off the road's direction.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from fusion.roads.settings import PixelSettings
from fusion.roads.thinning import onward, ring, walk_back
from sensors.compiled import kernel, subroutine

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
    probability: np.ndarray, skeleton: np.ndarray, pixels: np.ndarray, settings: PixelSettings
) -> Ways:
    """The ways on from the dead ends among some `pixels` that `thin` left, far from the rim."""
    window = (2 * settings.max_gap + 3,) * 2
    paths, facts = _find_ways(
        probability,
        skeleton,
        pixels,
        ring(skeleton.shape[1]),
        float(np.float32(settings.threshold)),  # Rounded as it was for the mask.
        float(settings.bridge),
        np.empty(settings.look_back + 1, np.int64),
        np.full(window, np.inf),
        np.zeros(window, np.int8),
        np.empty((3, math.prod(window), 2), np.int64),
    )
    sizes, costs, exits = facts.reshape(-1, 3).T
    return Ways(paths, probability.ravel()[paths], sizes.astype(int), costs, exits.astype(int))


@kernel
def _find_ways(
    probability: np.ndarray,
    skeleton: np.ndarray,
    pixels: np.ndarray,
    around: np.ndarray,
    threshold: float,
    budget: float,
    walk: np.ndarray,
    best: np.ndarray,
    came_by: np.ndarray,
    scratch: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels of all paths, and the size, cost and exit of each."""
    on, width, centre = skeleton.reshape(-1), skeleton.shape[1], len(best) // 2
    paths, facts = [0][:0], [0.0][:0]  # Typed, empty lists.
    for end in pixels:
        if onward(on, end, -1, around)[0] != 1:
            continue
        behind = walk[walk_back(on, end, around, walk) - 1]
        row, column = divmod(end, width)
        heading = complex(row - behind // width, column - behind % width)
        # A branch that stays within the road is only a bump on its side.
        is_branch = onward(on, behind, -1, around)[0] > 2
        if abs(heading) < max(2.0, is_branch * on[behind] / 2):
            continue
        rows = slice(row - centre, row + centre + 1)
        columns = slice(column - centre, column + centre + 1)
        near = probability[rows, columns]
        # Thinning drew the end back from the rim of the mask; that stretch is free.
        limit = budget + ROAD_COST * (3 * on[end] + 6)
        heading = complex(heading.real / abs(heading), heading.imag / abs(heading))
        path, side = _search(
            near, skeleton[rows, columns], heading, threshold, limit, best, came_by, scratch[0]
        )
        if len(path) == 0:
            continue
        path = _straighten(path, near, threshold, scratch[1])
        cost = _gap_cost(path, near, heading, threshold)
        if side != TO_ROAD:
            # The cheapest way out bends towards the nearest edge, which the road does not.
            room = scratch[2, : min(3 * len(path), centre)]
            ray, ray_side = _ray(near, skeleton[rows, columns], heading, room)
            if len(ray) and _gap_cost(ray, near, heading, threshold) <= 1.5 * cost:
                path, side = ray, ray_side
        for step in range(len(path)):
            paths.append(end + (path[step, 0] - centre) * width + path[step, 1] - centre)
        is_confirmed = side == TO_ROAD and onward(on, paths[-1], -1, around)[0] == 1
        cost *= 1 if is_confirmed else ONE_SIDED_COST
        facts.extend((1.0 * len(path), cost, 1.0 * side))
    return np.array(paths), np.array(facts)


@subroutine
def _ground_cost(probability: float, threshold: float) -> float:
    if probability >= threshold:
        return ROAD_COST
    if not probability > NO_EVIDENCE:
        return 1.0
    doubt = math.log(threshold / probability) / math.log(threshold / NO_EVIDENCE)
    return ROAD_COST + (1 - ROAD_COST) * doubt


@subroutine
def _alignment(rows: int, columns: int, heading: complex) -> float:
    return (rows * heading.real + columns * heading.imag) / math.sqrt(
        rows * rows + columns * columns
    )


@subroutine
def _search(
    probability: np.ndarray,
    skeleton: np.ndarray,
    heading: complex,
    threshold: float,
    limit: float,
    best: np.ndarray,
    came_by: np.ndarray,
    path: np.ndarray,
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
    first = len(path)
    while arrived:
        first, side, arrived = first - 1, came_by[row, column], row != centre or column != centre
        path[first, 0], path[first, 1] = row, column
        row, column = row - STEPS[side, 0], column - STEPS[side, 1]
    return path[first:], exit_side


@subroutine
def _straighten(
    path: np.ndarray, probability: np.ndarray, threshold: float, room: np.ndarray
) -> np.ndarray:
    """The straight line instead, unless the evidence is for the bends."""
    rows, columns = path[-1, 0] - path[0, 0], path[-1, 1] - path[0, 1]
    steps = max(abs(rows), abs(columns))
    line = room[: steps + 1]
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


@subroutine
def _ray(
    probability: np.ndarray, skeleton: np.ndarray, heading: complex, room: np.ndarray
) -> tuple[np.ndarray, int]:
    """Straight on from the centre to the edge of the data, if no road is in the way."""
    centre, longer = len(probability) // 2, max(abs(heading.real), abs(heading.imag))
    row = column = centre
    for step in range(1, len(room) + 1):
        room[step - 1, 0], room[step - 1, 1] = row, column
        y = centre + round(step * heading.real / longer)
        x = centre + round(step * heading.imag / longer)
        if np.isnan(probability[y, column]):
            return room[:step], 4 if y > row else 0
        if np.isnan(probability[row, x]):
            return room[:step], 2 if x > column else 6
        is_crossed = y != row and x != column and skeleton[y, column] and skeleton[row, x]
        if np.isnan(probability[y, x]) or skeleton[y, x] or is_crossed:
            break
        row, column = y, x
    return room[:0], TO_ROAD


@subroutine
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
