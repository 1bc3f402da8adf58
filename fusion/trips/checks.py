"""Edges and junctions against the trips that map matching sends through them."""

import numpy as np
import pandas as pd

from fusion.roads.graph import edge_table
from fusion.roads.matching import Matcher
from fusion.trips.fixes import STRAIGHT_STEP, Trips
from fusion.trips.web import Web

MOTORWAY = 18.0
"""Metres a second. A road this fast has no crossroads at which nobody turns."""
BUSY = 20
"""Neither have two roads with so many trips each."""
FALSE_TURNS = 0.02
"""The share of trips that noise may seem to turn."""


def confidence(web: Web, trips: Trips) -> np.ndarray:
    """For each chain, (n + 1) / (n + 2) of its n trips. Those with long steps count for less."""
    passes = _passes(web, trips)
    trusted = passes["metres"] * passes["weight"] / (1 + passes["step"] / STRAIGHT_STEP)
    count = np.bincount(passes["edge"], trusted, len(web.chains)) / web.chain_lengths
    return (count + 1) / (count + 2)


def without_undriven(web: Web, trips: Trips) -> Web:
    return web.only(np.isin(web.chains.of_link, _passes(web, trips)["edge"]))


def with_bridges(web: Web, trips: Trips) -> Web:
    """Part the roads of each crossroads where trips would have turned, and none does."""
    chains, passes = web.chains, _passes(web, trips)
    edge, is_forward = passes["edge"].to_numpy(), (passes["stop"] > passes["start"]).to_numpy()
    # An arm is one end of a chain.
    arriving, leaving = np.roll(2 * edge + is_forward, 1), 2 * edge + ~is_forward
    node = chains.ends.ravel()
    is_move = passes["follows"].to_numpy() & (arriving != leaving)
    moves = passes.assign(arriving=arriving, leaving=leaving, node=node[leaving])[is_move]
    moves = moves[chains.degree[moves["node"]] == 4]
    speed = (passes["metres"] / passes["seconds"]).groupby(edge).median()
    inward = chains.points[np.column_stack([chains.starts[:-1] + 1, chains.starts[1:] - 2])].ravel()

    ways = moves.groupby(["node", *np.sort(moves[["arriving", "leaving"]]).T])["weight"].sum()
    xy, links = list(web.xy), web.links.copy()
    for point, counts in ways[ways.groupby("node").transform("size") > 1].groupby("node"):
        counts = counts.nlargest(len(counts))
        arms = np.array([way[1:] for way in counts.index[:2]])
        legs, (_, fewer, *turns) = web.xy[inward[arms]] - web.xy[point], counts
        is_crossing = len(np.unique(arms)) == 4 and (np.real(legs[:, 0] / legs[:, 1]) < 0).all()
        is_fast = (speed.reindex(arms.ravel() // 2) >= MOTORWAY).any()
        if is_crossing and sum(turns) <= FALSE_TURNS * fewer and (is_fast or fewer >= BUSY):
            is_lifted = np.isin(chains.of_link, arms[0] // 2)[:, None] & (links == point)
            links[is_lifted] = len(xy)
            xy.append(web.xy[inward[arms[0]]].mean())
    return Web(np.array(xy), links, web.traffic)


def _passes(web: Web, trips: Trips) -> pd.DataFrame:
    """The passes of `Matcher.match` along the web's chains, with their `weight` and `metres`."""
    passes = Matcher(edge_table(web.lines, None), 1.5 * trips.noise).match(trips.table())
    metres = (passes["stop"] - passes["start"]).abs()
    return passes.assign(weight=trips.weight[passes["fix"]], metres=metres)
