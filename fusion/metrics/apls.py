"""APLS: how far the shortest paths of two road graphs agree in length."""

import numpy as np

from fusion.metrics.network import Network, Places, batches, sample
from fusion.metrics.ratios import harmonic_mean, ratio

SPACING = 50.0
"""Metres between control points, at most."""
MAX_PAIRS = 10**9
MIN_SOURCES = 2000
"""Past `MAX_PAIRS`, paths start from a sample of control points, of at least this size."""


def apls(truth: Network, proposal: Network, *, snap: float = 4.0) -> float:
    """The score of CosmiQ/apls, with control points on straight edges too."""
    return harmonic_mean(*_both_ways(truth, proposal, snap, shortest=0.001))


def apls_sat2graph(truth: Network, proposal: Network) -> float:
    """With Sat2Graph's parameters: 10 m snapping, paths over 100 m, the arithmetic mean."""
    return sum(_both_ways(truth, proposal, snap=10, shortest=100)) / 2


def _both_ways(truth: Network, proposal: Network, snap: float, shortest: float) -> list[float]:
    if len(truth.lines) == 0 or len(proposal.lines) == 0:
        return [0.0, 0.0]
    return [_one_way(*pair, snap, shortest) for pair in ((truth, proposal), (proposal, truth))]


def _control_points(network: Network) -> Places:
    """Nodes and points along the edges, sorted by connected piece."""
    counts = np.maximum(np.ceil(network.length / SPACING) - 1, network.length >= 0.75 * SPACING)
    nodes, between = network.nodes(), network.spread(counts, margin=1)
    places = Places(np.append(nodes.edge, between.edge), np.append(nodes.offset, between.offset))
    return places[np.lexsort((places.edge, network.component[places.edge]))]


def _one_way(own: Network, other: Network, snap: float, shortest: float) -> float:
    """The mean agreement, over pairs of control points that `own` connects."""
    places = _control_points(own)
    twins, is_matched = other.snap(own.points(places), snap)
    component = own.component[places.edge]
    chosen = sample(len(places), max(MAX_PAIRS // len(places), MIN_SOURCES))
    agreement, pairs = 0.0, 0
    for batch in batches(len(chosen), max(len(places), other.node_count)):
        sources = chosen[batch]
        first, last = component[sources[[0, -1]]]
        targets = np.arange(*np.searchsorted(component, [first, last + 1]))
        length = own.distances(places[sources], places[targets], own.reach(places[sources]))
        twin_length = other.distances(twins[sources], twins[targets], other.reach(twins[sources]))
        length[sources - targets[0], np.arange(len(sources))] = np.inf
        both_matched = is_matched[targets, None] & is_matched[sources]
        # A pair with an unmatched point counts against the score however short its path.
        counts = (length < np.inf) & ((length >= shortest) | ~both_matched)
        with np.errstate(invalid="ignore", divide="ignore"):
            similarity = np.fmax(1 - np.abs(length - twin_length) / length, 0)
        agreement += (similarity * (counts & both_matched)).sum(dtype=np.float64)
        pairs += int(np.count_nonzero(counts))
    return ratio(agreement, pairs)
