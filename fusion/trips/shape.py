"""Moving a web's points onto its fixes, with straight roads, sharp corners and exact junctions."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree

from fusion.trips.fixes import Trips
from fusion.trips.points import as_columns
from fusion.trips.pruning import prune
from fusion.trips.web import Web

ROUNDS = 4
STIFFNESS, GENTLE = 15.0, 0.1
"""What a bend costs, in fixes. Past `GENTLE` radians the cost grows no faster than the angle."""
ANCHOR, SPRING = 0.3, 0.7
"""What holds a point in place, and what stops it from sliding past its neighbour."""
ENOUGH = 20.0
"""The fixes of a link together weigh no more than so many."""
ONE_JUNCTION = 4.0
"""Junctions that are linked and closer than this many times the noise are one."""


def fit_shape(web: Web, trips: Trips) -> Web:
    """Robust least squares on the distance of fixes from links, and on the bends between links.

    Roads that this draws together are pruned on the way.
    """
    for _ in range(ROUNDS):
        web = _merge_junctions(prune(web, trips), ONE_JUNCTION * trips.noise)
        if not len(web.links):
            break
        (across, misses), (bends, angles) = _fit_rows(web, trips), _bend_rows(web, trips.noise)
        along = np.exp(1j * np.angle(np.diff(web.xy[web.links])[:, 0]))
        springs = _rows(web, web.links, np.array([-1, 1]), SPRING * along)
        rows = sparse.vstack([across, bends, springs])
        normal = rows.T @ rows + ANCHOR * sparse.eye_array(rows.shape[1])
        pull = across.T @ misses + bends.T @ angles
        web = Web(web.xy + spsolve(normal.tocsc(), pull).view(complex), web.links, web.traffic)
    return web


def _fit_rows(web: Web, trips: Trips) -> tuple[sparse.csr_array, np.ndarray]:
    """For each fix near a link: how the link's ends move it, and how far it has to go."""
    start, stop = web.xy[web.links].T
    middles = KDTree(as_columns((start + stop) / 2))
    near = middles.query(as_columns(trips.xy), range(1, min(len(start), 3) + 1))[1]
    line = (stop - start + 1e-9)[near]
    share = ((trips.xy[:, None] - start[near]) / line).real.clip(0, 1)
    offset, along = trips.xy[:, None] - start[near] - share * line, line / np.abs(line)
    askew = trips.sureness[:, None] * (trips.axis[:, None] / along).imag
    misfit = np.abs(offset / trips.noise) ** 2 + (3 * askew) ** 2
    best = np.arange(len(near)), misfit.argmin(axis=1)
    weight = trips.weight / (1 + misfit[best] / 9) ** 2
    weight = np.sqrt(weight / (1 + np.bincount(near[best], weight)[near[best]] / ENOUGH))
    shares = np.column_stack([1 - share[best], share[best]])
    rows = _rows(web, web.links[near[best]], weight[:, None] * shares, 1j * along[best])
    return rows, weight * (offset[best] / along[best]).imag


def _bend_rows(web: Web, noise: float) -> tuple[sparse.csr_array, np.ndarray]:
    """For each two links that continue each other: how their points bend them, and the remedy."""
    tips = web.links.ravel()
    at_point = sparse.csr_array((np.ones(len(tips)), (np.arange(len(tips)), tips)))
    one, other = sparse.triu(at_point @ at_point.T, 1).coords
    points = np.column_stack([tips[one ^ 1], tips[one], tips[other ^ 1]])
    before, after = np.diff(web.xy[points]).T + 1e-9
    angle = np.angle(after / before)
    is_through = (web.chains.degree[points[:, 1]] == 2) | (np.abs(angle) < 0.7)
    weight = is_through * noise * np.sqrt(STIFFNESS / np.hypot(1, angle / GENTLE))
    turn_before, turn_after = (1j * leg / np.abs(leg).clip(noise) ** 2 for leg in (before, after))
    turns = np.column_stack([turn_before, -turn_before - turn_after, turn_after])
    return _rows(web, points, turns, weight), -weight * angle


def _rows(web: Web, points: np.ndarray, terms: np.ndarray, factor: np.ndarray) -> sparse.csr_array:
    """A row for each row of `points`: the dot products of their moves with `terms * factor`."""
    values = np.ascontiguousarray(terms * factor[:, None]).view(float)
    columns = (2 * points[:, :, None] + (0, 1)).ravel()
    starts = np.arange(len(points) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns, starts), (len(points), 2 * len(web.xy)))


def _merge_junctions(web: Web, within: float) -> Web:
    """Draw together pairs of junctions, each of which is the other's nearest."""
    ends, lengths = web.chains.ends, web.chain_lengths
    lengths = np.where((web.chains.degree[ends] > 2).all(axis=1), lengths, np.inf)
    nearest = np.full(len(web.xy), within)
    np.minimum.at(nearest, ends, lengths[:, None])
    is_inner = (nearest[ends] == lengths[:, None]).all(axis=1)
    kept, gone = ends[is_inner].T
    xy, numbers = web.xy.copy(), np.arange(len(web.xy))
    xy[kept], numbers[gone] = (xy[kept] + xy[gone]) / 2, kept
    return Web(xy, numbers[web.links], web.traffic).only(~is_inner[web.chains.of_link])
