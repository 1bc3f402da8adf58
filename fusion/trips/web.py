"""Points joined by straight links, and the cheapest way through them."""

import heapq
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from fusion.roads.chains import Chains, list_links
from fusion.roads.nearby import norm
from fusion.trips.points import as_columns
from sensors.compiled import subroutine

NEW_ROAD, HOPPING = 1.6, 0.15
"""A metre of new road costs as much as driving so many, times a power of its length, so that a
long step is built through the waypoints that other trips left along it."""


@dataclass(frozen=True)
class Web:
    xy: np.ndarray
    """Complex, in metres."""
    links: np.ndarray
    traffic: np.ndarray
    """How often each link was driven."""

    def only(self, links: np.ndarray) -> "Web":
        return Web(self.xy, self.links[links], self.traffic[links])

    @cached_property
    def chains(self) -> Chains:
        return Chains.of(self.links, len(self.xy))

    @cached_property
    def chain_lengths(self) -> np.ndarray:
        lengths = np.abs(np.diff(self.xy[self.links])[:, 0])
        return np.bincount(self.chains.of_link, lengths, len(self.chains))

    @property
    def lines(self) -> np.ndarray:
        vertices = as_columns(self.xy[self.chains.points])
        return shapely.linestrings(vertices, indices=self.chains.owners)

    def search(self, room: int = 0) -> "Search":
        """With `room` for that many more points."""
        size, tips = len(self.xy) + room, self.links.flatten()
        scratch = np.empty(size), np.empty(size, np.int64), np.full(size + 1, 0)
        return Search(np.resize(self.xy, size), tips, *list_links(tips, size), *scratch)


class Search(NamedTuple):
    """A web as compiled code reads it (see `list_links`), and what the last search found."""

    xy: np.ndarray
    tips: np.ndarray
    first: np.ndarray
    following: np.ndarray
    cost: np.ndarray
    came_by: np.ndarray
    """The tip from which each point was reached, or `-1 - point` for a new road from there."""
    seen: np.ndarray
    """The number of the search that last reached each point; at the end, the latest number."""


@subroutine
def find_way(
    web: Search, start: int, goal: int, limit: float, stones: np.ndarray, spacing: float
) -> bool:
    """Whether A* reaches `goal` within `limit`, by links and by new roads to any of `stones`."""
    xy, cost, seen = web.xy, web.cost, web.seen
    seen[-1] += 1
    cost[start], seen[start] = 0.0, seen[-1]
    heap = [(0.0, 0.0, start)]
    while heap:
        _, so_far, point = heapq.heappop(heap)
        if point == goal:
            return True
        if so_far > cost[point]:
            continue
        tip, stone = web.first[point], 0
        while tip >= 0 or stone < len(stones):
            if tip >= 0:
                other, by, tip = web.tips[tip ^ 1], tip, web.following[tip]
            else:
                other, by, stone = stones[stone], -1 - point, stone + 1
            known = cost[other] if seen[other] == seen[-1] else np.inf
            length = norm(xy[other] - xy[point])
            if by < 0:
                if so_far + NEW_ROAD * length >= min(known, limit):
                    continue
                length *= NEW_ROAD * (1 + length / spacing) ** HOPPING
            total = so_far + length
            bound = total + norm(xy[goal] - xy[other])
            if total < known and bound <= limit:
                cost[other], web.came_by[other], seen[other] = total, by, seen[-1]
                heapq.heappush(heap, (bound, total, other))
                limit = bound if other == goal else limit
    return False
