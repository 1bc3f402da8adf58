"""Removing the roads whose trips are better explained as errors of position on another."""

import math

import numpy as np

from fusion.roads.nearby import project
from fusion.trips.fixes import Trips
from fusion.trips.web import Search, Web, find_way
from sensors.compiled import kernel

NEAR, TAIL, DETOUR, SPUR = 3.0, 3.0, 1.5, 5.0
"""A side way is an error if it keeps within `NEAR` of another way that is at most `DETOUR` times
as long, or further by `TAIL` for each factor e by which that is busier. A dead end is one if it is
shorter than `SPUR`, and 1 more for each such factor. Lengths are in units of the noise."""


def prune(web: Web, trips: Trips) -> Web:
    noise = trips.noise_at(web.xy)
    is_kept = web.traffic > 0
    while True:
        web = web.only(is_kept)
        chains, traffic = web.chains, web.traffic
        mean = np.bincount(chains.of_link, traffic) / np.bincount(chains.of_link)
        is_cut = _spurs(web, mean, noise)
        if not is_cut.any():
            order = np.lexsort((-web.chain_lengths, mean))
            members = np.argsort(chains.of_link, kind="stable")
            outline = chains.points, chains.starts, members, web.chain_lengths
            is_cut, scratch = np.zeros(len(chains), bool), np.empty(len(web.xy), np.int64)
            _find_side_ways(web.search(), outline, order, traffic, noise, scratch, is_cut)
            is_cut = is_cut[chains.of_link]
        if not is_cut.any():
            return web
        is_kept = ~is_cut


def _spurs(web: Web, mean: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The links of short dead ends, and the quietest of each small loop, which leaves a fork."""
    chains, lengths, busiest = web.chains, web.chain_lengths, np.zeros(len(web.xy))
    ends, degree = chains.ends, chains.degree[chains.ends]
    np.maximum.at(busiest, web.links, web.traffic[:, None])
    roots = np.where(degree[:, 0] > degree[:, 1], *ends.T)
    reach = noise[roots] * (SPUR + np.log(busiest[roots] / mean).clip(0))
    spurs = np.flatnonzero((degree.min(axis=1) == 1) & (lengths < reach))
    loops = np.flatnonzero(((ends[:, 0] == ends[:, 1]) & (lengths < np.pi * reach))[chains.of_link])
    # One a junction at a time, so that of a road that ends in a fork the stronger prong stays.
    is_cut = np.isin(chains.of_link, _least(spurs, lengths * mean, roots))
    is_cut[_least(loops, web.traffic, chains.of_link)] = True
    return is_cut


def _least(candidates: np.ndarray, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    ranked = candidates[np.argsort(values[candidates], kind="stable")]
    return ranked[np.unique(groups[ranked], return_index=True)[1]]


@kernel
def _find_side_ways(
    web: Search,
    chains: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    traffic: np.ndarray,
    noise: np.ndarray,
    way: np.ndarray,
    is_cut: np.ndarray,
) -> None:
    """Try the chains in turn. The traffic of one that is cut moves to the other way."""
    (points, starts, members, lengths), xy, tips = chains, web.xy, web.tips
    for chain in order:
        own = points[starts[chain] : starts[chain + 1]]
        links = members[starts[chain] - chain : starts[chain + 1] - chain - 1]
        start, goal, count, size = own[0], own[-1], 0.0, 0
        for link in links:
            count += traffic[link]
            # A link is closed by leading it back to where it came from.
            tips[2 * link], tips[2 * link + 1] = tips[2 * link + 1], tips[2 * link]
        count /= len(links)
        limit = DETOUR * lengths[chain] + 2 * NEAR * noise[start]
        is_error = start != goal and find_way(web, start, goal, limit, own[:0], 1.0)
        while is_error and goal != start:
            way[size], goal, size = web.came_by[goal], tips[web.came_by[goal]], size + 1
        for point in own:
            is_near = False
            for tip in way[: size * is_error]:
                reach = NEAR + TAIL * max(math.log(traffic[tip // 2] / count), 0.0)
                apart = project(xy[point], xy[tips[tip]], xy[tips[tip ^ 1]])[1]
                is_near |= apart < reach * noise[point]
            is_error &= is_near
        is_cut[chain] = is_error
        for tip in way[: size * is_error]:
            traffic[tip // 2] += count
        for link in links[: len(links) * (not is_error)]:
            tips[2 * link], tips[2 * link + 1] = tips[2 * link + 1], tips[2 * link]
