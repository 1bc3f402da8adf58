"""A web that explains every step of every trip with as little new road as it can."""

import numpy as np

from fusion.trips.fixes import Trips
from fusion.trips.points import Points, around, enter
from fusion.trips.waypoints import RADIUS, Waypoints
from fusion.trips.web import Search, Web, find_way
from sensors.compiled import kernel

EXPLAINED = 1.4
"""A step needs no new road if the web has a way of at most so many straight lines."""


def grow(trips: Trips, waypoints: Waypoints) -> Web:
    """Short steps on busy roads come first, so that long ones, which cut corners, find roads."""
    spacing, size = RADIUS * trips.noise, len(waypoints.xy)
    ends = np.sort(np.column_stack([waypoints.of_fix, np.roll(waypoints.of_fix, -1)]))
    moves = trips.joined & (ends[:, 0] != ends[:, 1])
    keys, kinds = np.unique(ends[moves] @ (size, 1), return_inverse=True)
    steps, counts = np.column_stack(np.divmod(keys, size)), np.bincount(kinds, trips.weight[moves])
    lengths = np.abs(np.diff(waypoints.xy[steps])[:, 0])
    support = np.sqrt(counts * waypoints.density[steps].min(axis=1))
    waiting = steps[np.argsort((lengths + 2 * spacing) / support, kind="stable")]

    web = Web(waypoints.xy, np.empty((0, 2), np.int64), np.empty(0))
    while len(waiting):
        room = 2 * len(web.xy) + 1000
        search = web.search(room)
        tips, following = (np.pad(each, (0, 2 * room)) for each in (search.tips, search.following))
        points = Points.of(web.xy, 3 * spacing, room)
        search = search._replace(xy=points.xy, tips=tips, following=following)
        sizes, found = (len(web.xy), web.links.size), np.empty(len(points.xy), np.int64)
        done, size, used = _build(search, points, found, *sizes, waiting, spacing)
        links, waiting = tips[:used].reshape(-1, 2), waiting[done:]
        web = Web(points.xy[:size], links, np.zeros(len(links)))
    _add_traffic(web.search(), steps, counts, web.traffic)
    return web


@kernel
def _build(
    web: Search,
    points: Points,
    found: np.ndarray,
    size: int,
    used: int,
    steps: np.ndarray,
    spacing: float,
) -> tuple[int, int, int]:
    """Add roads until the arrays are nearly full. Returns the numbers of steps, points and tips."""
    xy = web.xy
    for done in range(len(steps)):
        start, goal = steps[done, 0], steps[done, 1]
        length = abs(xy[goal] - xy[start])
        if find_way(web, start, goal, EXPLAINED * length, found[:0], spacing):
            continue
        stones = around(points, (xy[start] + xy[goal]) * 0.5, 0.75 * length + spacing, found)
        most = len(stones) + 3 * length / spacing
        if size + most > len(xy) or used + 2 * most > len(web.tips):
            return done, size, used
        find_way(web, start, goal, np.inf, stones, spacing)
        while goal != start:
            by = web.came_by[goal]
            before = web.tips[by] if by >= 0 else -1 - by
            pieces = max(int(abs(xy[before] - xy[goal]) / (1.5 * spacing) + 0.3), 1)
            for left in range(pieces if by < 0 else 0, 0, -1):
                point = before
                if left > 1:
                    point, size = size, size + 1
                    xy[point] = xy[goal] + (xy[before] - xy[goal]) * (1 / left)
                    enter(points, point)
                for end in (goal, point):
                    web.tips[used], web.following[used], web.first[end] = end, web.first[end], used
                    used += 1
                goal = point
            goal = before
    return len(steps), size, used


@kernel
def _add_traffic(web: Search, steps: np.ndarray, counts: np.ndarray, traffic: np.ndarray) -> None:
    for step, count in enumerate(counts):
        start, goal = steps[step, 0], steps[step, 1]
        find_way(web, start, goal, np.inf, web.tips[:0], 1.0)
        while goal != start:
            traffic[web.came_by[goal] // 2] += count
            goal = web.tips[web.came_by[goal]]
