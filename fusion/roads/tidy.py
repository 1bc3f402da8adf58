"""Linked pixels to smooth lines: spurs cut, specks dropped, junctions merged and placed."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely
from dask.system import CPU_COUNT

from fusion.roads.chains import Chains
from fusion.roads.settings import PixelSettings
from fusion.roads.strands import Sketch
from sensors.compiled import kernel
from sensors.groups import linked_groups

MERGE_RADII = 1.2
"""Junctions that are closer than this many half widths of the road are one junction."""
DOUBTFUL = 0.2
"""A dead end with less doubt than this is kept like one of a mask."""
SMOOTHING = 3
"""Each vertex is the mean of so many pixels to either side."""
TOLERANCE = 0.35
"""In pixels, for simplifying the smoothed lines."""
BATCH_PIXELS = 100_000


class _Smoothed(NamedTuple):
    """A batch of chains."""

    probability: np.ndarray
    aims: np.ndarray
    """`(chain, end, 2)` complex points, near the end and further in, that give its direction."""
    vertices: np.ndarray
    starts: np.ndarray


def tidy_lines(sketch: Sketch, settings: PixelSettings) -> tuple[np.ndarray, np.ndarray]:
    """The edges in pixel coordinates, and the mean probability along each. Uses up the sketch."""
    _merge_junctions(sketch, _cut_spurs(sketch, settings))
    chains = _cut_spurs(sketch, settings)
    if not len(chains):
        return np.empty(0, object), np.empty(0)
    sizes, ends = sketch.sizes(chains), chains.ends
    firsts = np.unique(np.cumsum(sizes) // BATCH_PIXELS, return_index=True)[1]
    batches = list(map(slice, firsts, [*firsts[1:], len(chains)]))
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        smoothed = list(pool.map(partial(_smooth, sketch, chains, ends, sizes), batches))
        _place_junctions(sketch, chains, np.concatenate([each.aims for each in smoothed]))
        placed = [sketch.xy[ends[batch]] for batch in batches]
        lines = np.concatenate(list(pool.map(_as_lines, smoothed, placed)))
    is_kept = ~_are_specks(sketch, chains, shapely.length(lines), settings.speck)
    return lines[is_kept], np.concatenate([each.probability for each in smoothed])[is_kept]


def _cut_spurs(sketch: Sketch, settings: PixelSettings) -> Chains:
    """Cut short or faint dead ends and tiny loops until none is left. Returns the rest."""
    while True:
        chains = Chains.of(sketch.links, len(sketch.xy))
        ends, lengths = chains.ends, sketch.lengths(chains)
        degree = chains.degree[ends]
        root = np.where(degree[:, 0] > degree[:, 1], *ends.T)
        doubts = sketch.doubts(chains)
        certain = lengths * (1 - doubts)
        is_short = (lengths < settings.spur + sketch.radius[root]) & (degree.max(axis=1) > 2)
        is_faint = (certain < settings.stub) & (doubts > DOUBTFUL)
        is_cut = (degree.min(axis=1) == 1) & (is_short & ~sketch.is_exit[ends].any(1) | is_faint)

        # Where a road ends in a fork, the surest prong stays, so that the road does not shrink.
        spurs = np.flatnonzero(is_cut & (degree.max(axis=1) > 2))
        spurs = spurs[np.argsort(-certain[spurs], kind="stable")]
        roots, longest, counts = np.unique(root[spurs], return_index=True, return_counts=True)
        is_cut[spurs[longest[chains.degree[roots] - counts < 2]]] = False

        is_cut |= (ends[:, 0] == ends[:, 1]) & (lengths < 4 * sketch.radius[root] + 8)
        # Of two short edges between the same junctions, one is enough.
        short = np.flatnonzero(lengths < 4 * sketch.radius[root] + 4)
        first = np.unique(np.sort(ends[short]) @ (len(sketch.xy), 1), return_index=True)[1]
        is_cut[np.delete(short, first)] = True
        if not is_cut.any():
            return chains
        sketch.keep(~is_cut[chains.of_link])


def _merge_junctions(sketch: Sketch, chains: Chains) -> None:
    """Thinning splits a crossroads in two; draw such junctions together at their mean."""
    ends = chains.ends
    is_short = sketch.lengths(chains) <= MERGE_RADII * sketch.radius[ends].max(axis=1) + 1
    is_inner = is_short & (chains.degree[ends] > 2).all(axis=1)
    junctions, groups = _groups(ends[is_inner])
    leaders = junctions[np.unique(groups, return_index=True)[1]]
    for axis in sketch.xy.T:
        axis[leaders] = np.bincount(groups, axis[junctions]) / np.bincount(groups)
    np.maximum.at(sketch.radius, leaders[groups], sketch.radius[junctions])
    renumbered = np.arange(len(sketch.xy))
    renumbered[junctions] = leaders[groups]
    sketch.links = renumbered[sketch.links]
    sketch.keep(~is_inner[chains.of_link])


def _place_junctions(sketch: Sketch, chains: Chains, aims: np.ndarray) -> None:
    """Move each junction to where its roads point, since thinning bends them as they meet."""
    ends = chains.ends
    is_junction = chains.degree[ends] > 2
    junctions, owner = np.unique(ends[is_junction], return_inverse=True)
    radius = sketch.radius[junctions]
    near, far = aims[is_junction].view(float).reshape(-1, 2, 2).swapaxes(0, 1)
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


def _smooth(
    sketch: Sketch, chains: Chains, ends: np.ndarray, sizes: np.ndarray, batch: slice
) -> _Smoothed:
    """Lines without the pixel staircase, which would add up to 8% to their length."""
    ends, sizes = ends[batch], sizes[batch]
    xy, probability = sketch.unroll(chains, batch.start, batch.stop, sizes.sum())
    starts, radius = np.append(0, np.cumsum(sizes)), sketch.radius[ends]
    steps = np.minimum(radius[..., None] * (1.5, 4) + (1, 6), sizes[:, None, None] // 2).astype(int)
    aims = xy[np.stack([starts[:-1, None] + steps[:, 0], starts[1:, None] - 1 - steps[:, 1]], 1)]
    # Within a junction the pixels say little, so the line runs straight to its centre.
    skipped = np.where(chains.degree[ends] > 2, radius + 1, 0).astype(int)
    vertices, stops = np.zeros(len(xy) // 3 + 2 * len(sizes), np.complex64), np.zeros_like(starts)
    _average(xy, starts, skipped, vertices, stops)
    return _Smoothed(np.add.reduceat(probability, starts[:-1]) / sizes, aims, vertices, stops)


@kernel
def _average(
    xy: np.ndarray, starts: np.ndarray, skipped: np.ndarray, vertices: np.ndarray, stops: np.ndarray
) -> None:
    """Every third pixel as a vertex. Those at the ends are left to be filled in."""
    count = 0
    for chain in range(len(skipped)):
        count += 1
        first, last = starts[chain], starts[chain + 1] - 1
        for at in range(first, last, 3):
            reach = min(at - first - skipped[chain, 0], last - at - skipped[chain, 1], SMOOTHING)
            if reach > 0:
                total = 0j
                for offset in range(-SMOOTHING, SMOOTHING + 1):
                    total += xy[at + min(max(offset, -reach), reach)]
                vertices[count], count = total * (1 / (2 * SMOOTHING + 1)), count + 1
        stops[chain + 1] = count = count + 1


def _as_lines(smoothed: _Smoothed, ends: np.ndarray) -> np.ndarray:
    starts = smoothed.starts
    vertices = smoothed.vertices[: starts[-1], None].astype(complex).view(float)
    vertices[starts[:-1]], vertices[starts[1:] - 1] = ends[:, 0], ends[:, 1]
    lines = shapely.linestrings(vertices, indices=np.repeat(np.arange(len(ends)), np.diff(starts)))
    return shapely.simplify(lines, TOLERANCE, preserve_topology=False)


def _are_specks(sketch: Sketch, chains: Chains, lengths: np.ndarray, least: float) -> np.ndarray:
    """Edges of small pieces of network. One that leaves the data need be only half as long."""
    nodes, groups = _groups(chains.ends)
    group = groups[np.searchsorted(nodes, chains.ends[:, 0])]
    goes_on = np.bincount(groups, sketch.is_exit[nodes]) > 0
    is_small = np.bincount(group, lengths) * (1 + goes_on) < least
    return is_small[group] | (lengths == 0)


def _groups(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that occur in pairs, and the connected group of each."""
    points, numbers = np.unique(pairs, return_inverse=True)
    return points, linked_groups(numbers[:, 0], numbers[:, 1], len(points))
