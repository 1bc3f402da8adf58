"""Linked pixels to smooth lines: spurs cut, specks dropped, junctions merged and placed."""

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fusion.roads.chains import Chains
from fusion.roads.settings import PixelSettings
from fusion.roads.skeleton import Sketch

MERGE_RADII = 1.2
"""Junctions that are closer than this many half widths of the road are one junction."""
SMOOTHING = 3
"""Each vertex is the mean of so many pixels to either side."""
TOLERANCE = 0.35
"""In pixels, for simplifying the smoothed lines."""


def tidy_lines(sketch: Sketch, settings: PixelSettings) -> tuple[np.ndarray, np.ndarray]:
    """The edges in pixel coordinates, and the mean probability along each. Uses up the sketch."""
    _merge_junctions(sketch, _cut_spurs(sketch, settings))
    chains = _cut_spurs(sketch, settings)
    _place_junctions(sketch, chains)
    lines = _smooth(sketch, chains)
    totals = np.bincount(chains.owners, sketch.probability[chains.points], len(chains))
    is_kept = ~_are_specks(sketch, chains, shapely.length(lines), settings.speck)
    return lines[is_kept], (totals / np.diff(chains.starts)).clip(0, 1)[is_kept]


def _cut_spurs(sketch: Sketch, settings: PixelSettings) -> Chains:
    """Cut short dead ends and tiny loops until none is left. Returns the chains that remain."""
    while True:
        chains = Chains.of(sketch.links, len(sketch.xy))
        ends, lengths = chains.ends, _lengths(sketch, chains)
        degree = chains.degree[ends]
        root = np.where(degree[:, 0] > degree[:, 1], *ends.T)
        is_cut = (degree.min(axis=1) == 1) & (degree.max(axis=1) > 2)
        is_cut &= (lengths < settings.spur + sketch.radius[root]) & ~sketch.is_exit[ends].any(1)

        # Where a road ends in a fork, the longest prong stays, so that the road does not shrink.
        spurs = np.flatnonzero(is_cut)
        spurs = spurs[np.argsort(-lengths[spurs], kind="stable")]
        roots, longest, counts = np.unique(root[spurs], return_index=True, return_counts=True)
        is_cut[spurs[longest[chains.degree[roots] - counts < 2]]] = False

        is_cut |= (ends[:, 0] == ends[:, 1]) & (lengths < 4 * sketch.radius[root] + 8)
        # Of two short edges between the same junctions, one is enough.
        short = np.flatnonzero(lengths < 4 * sketch.radius[root] + 4)
        first = np.unique(np.sort(ends[short]) @ (len(sketch.xy), 1), return_index=True)[1]
        is_cut[np.delete(short, first)] = True
        if not is_cut.any():
            return chains
        sketch.links = np.compress(~is_cut[chains.of_link], sketch.links, axis=0)


def _merge_junctions(sketch: Sketch, chains: Chains) -> None:
    """Thinning splits a crossroads in two; draw such junctions together at their mean."""
    ends = chains.ends
    is_short = _lengths(sketch, chains) <= MERGE_RADII * sketch.radius[ends].max(axis=1) + 1
    is_inner = is_short & (chains.degree[ends] > 2).all(axis=1)
    junctions, groups = _groups(ends[is_inner])
    leaders = junctions[np.unique(groups, return_index=True)[1]]
    for axis in sketch.xy.T:
        axis[leaders] = np.bincount(groups, axis[junctions]) / np.bincount(groups)
    np.maximum.at(sketch.radius, leaders[groups], sketch.radius[junctions])
    renumbered = np.arange(len(sketch.xy))
    renumbered[junctions] = leaders[groups]
    sketch.links = renumbered[np.compress(~is_inner[chains.of_link], sketch.links, axis=0)]


def _place_junctions(sketch: Sketch, chains: Chains) -> None:
    """Move each junction to where its roads point, since thinning bends them as they meet."""
    ends = chains.ends
    chain, side = np.nonzero(chains.degree[ends] > 2)
    junctions, owner = np.unique(ends[chain, side], return_inverse=True)
    radius, half = sketch.radius[junctions], np.diff(chains.starts)[chain] // 2
    root, inward = chains.starts[chain + side] - side, 1 - 2 * side
    near, far = (
        sketch.xy[chains.points[root + inward * np.minimum(steps.astype(int), half)]]
        for steps in (1.5 * radius[owner] + 1, 4 * radius[owner] + 6)
    )
    across = (far - near)[:, ::-1] * (1, -1)
    across /= np.linalg.norm(across, axis=1, keepdims=True).clip(4)
    projection = across[:, :, None] * across[:, None, :]
    # Least squares on the distance to each road's line, with a weak pull to stay put.
    matrix, pull = (
        np.tile(0.15 * np.eye(2), (len(junctions), 1, 1)),
        np.zeros((len(junctions), 2, 1)),
    )
    np.add.at(matrix, owner, projection)
    np.add.at(pull, owner, projection @ (near - sketch.xy[junctions][owner])[:, :, None])
    shift = np.linalg.solve(matrix, pull)[:, :, 0]
    shift /= (np.linalg.norm(shift, axis=1) / (0.7 * radius)).clip(1)[:, None]
    sketch.xy[junctions] += shift


def _smooth(sketch: Sketch, chains: Chains) -> np.ndarray:
    """Lines without the pixel staircase, which would add up to 8% to their length."""
    ends, starts = chains.ends, chains.starts
    # Within a junction the pixels say little, so the line runs straight to its centre.
    skipped = np.where(chains.degree[ends] > 2, sketch.radius[ends] + 1, 0).astype(int)
    is_end = np.zeros(len(chains.points), bool)
    is_end[starts[:-1]] = is_end[starts[1:] - 1] = True
    at = np.flatnonzero(is_end | ((np.arange(len(is_end)) - starts[chains.owners]) % 3 == 0))
    owner = chains.owners[at]
    room = np.minimum(
        at - starts[owner] - skipped[owner, 0], starts[owner + 1] - 1 - at - skipped[owner, 1]
    )
    is_kept = is_end[at] | (room > 0)
    at, owner, reach = at[is_kept], owner[is_kept], room[is_kept].clip(0, SMOOTHING)
    vertices = sum(
        sketch.xy.take(chains.points[at + np.clip(offset, -reach, reach)], axis=0)
        for offset in range(-SMOOTHING, SMOOTHING + 1)
    ) / (2 * SMOOTHING + 1)
    lines = shapely.linestrings(vertices, indices=owner)
    return shapely.simplify(lines, TOLERANCE, preserve_topology=False)


def _are_specks(sketch: Sketch, chains: Chains, lengths: np.ndarray, least: float) -> np.ndarray:
    """Edges of small pieces of network. One that leaves the data need be only half as long."""
    nodes, groups = _groups(chains.ends)
    group = groups[np.searchsorted(nodes, chains.ends[:, 0])]
    goes_on = np.bincount(groups, sketch.is_exit[nodes]) > 0
    is_small = np.bincount(group, lengths) * (1 + goes_on) < least
    return is_small[group] | (lengths == 0)


def _lengths(sketch: Sketch, chains: Chains) -> np.ndarray:
    points = sketch.xy.view(complex)[:, 0]
    steps = np.abs(points[sketch.links[:, 0]] - points[sketch.links[:, 1]])
    return np.bincount(chains.of_link, steps, len(chains))


def _groups(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that occur in pairs, and the connected group of each."""
    points, numbers = np.unique(pairs, return_inverse=True)
    joined = coo_array((np.ones(len(pairs)), tuple(numbers.T)), shape=(len(points),) * 2)
    return points, connected_components(joined, directed=False)[1]
