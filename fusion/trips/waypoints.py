"""Points on the ridges of the fixes' density, each of which stands for the fixes around it."""

import math
from typing import NamedTuple

import numpy as np

from fusion.trips.fixes import Trips
from fusion.trips.points import Points, around
from sensors.compiled import kernel, subroutine

RADIUS, BANDWIDTH, TAIL = 2.5, 1.5, 1.5
"""In units of the noise: how far a waypoint claims fixes, how widely it averages them across the
road, and how much further it claims parallel ones for each factor e by which it is busier."""


class Waypoints(NamedTuple):
    xy: np.ndarray
    density: np.ndarray
    of_fix: np.ndarray


class _Fixes(NamedTuple):
    points: Points
    axis: np.ndarray
    sureness: np.ndarray
    weight: np.ndarray
    radius: float
    bandwidth: float


def find_waypoints(trips: Trips) -> Waypoints:
    radius = RADIUS * trips.noise
    # In the order of place, a fix's neighbours are also near it in memory.
    by_place = np.lexsort((trips.xy.imag, trips.xy.real // radius))
    columns = (column[by_place] for column in (trips.axis, trips.sureness, trips.weight))
    points = Points.of(trips.xy[by_place], radius)
    fixes = _Fixes._make((points, *columns, radius, BANDWIDTH * trips.noise))
    size = len(trips.xy)
    density, found = np.empty(size), np.empty(size, np.int64)
    _measure_density(fixes, found, density)
    order = np.argsort(-density * fixes.sureness, kind="stable")
    out = Waypoints(np.empty(size, complex), np.empty(size), np.full(size, -1))
    count = _claim(fixes, found, density, order, TAIL * trips.noise, np.full(size, np.inf), out)
    return Waypoints(out.xy[:count], out.density[:count], out.of_fix[np.argsort(by_place)])


@kernel
def _measure_density(fixes: _Fixes, found: np.ndarray, density: np.ndarray) -> None:
    for fix, at in enumerate(fixes.points.xy):
        density[fix] = _climb(fixes, at, fixes.axis[fix], fixes.sureness[fix], found)[0]


@kernel
def _claim(
    fixes: _Fixes,
    found: np.ndarray,
    density: np.ndarray,
    order: np.ndarray,
    tail: float,
    distance: np.ndarray,
    out: Waypoints,
) -> int:
    """Each fix that is still unclaimed climbs to its ridge and founds a waypoint there."""
    xy, radius, (places, totals, owner), count = fixes.points.xy, fixes.radius, out, 0
    for seed in order:
        if owner[seed] >= 0:
            continue
        total, at, axis = 0.0, xy[seed], fixes.axis[seed]
        for _ in range(3):
            total, at, axis = _climb(fixes, at, axis, fixes.sureness[seed], found)
        places[count], totals[count], owner[seed] = at, total, count
        back = axis.conjugate()
        for fix in around(fixes.points, at, 1.5 * radius + tail * math.log1p(total), found):
            offset, turn = (xy[fix] - at) * back, fixes.axis[fix] * back
            parallel = fixes.sureness[fix] * max(1 - 2 * turn.imag**2, 0)
            reach = radius + tail * parallel * math.log(total / density[fix])
            is_stray = abs(offset.real) < 0.8 * radius and abs(offset.imag) < reach
            if abs(offset) < distance[fix] and (abs(offset) < radius or is_stray):
                owner[fix], distance[fix] = count, abs(offset)
        count += 1
    return count


@subroutine
def _climb(
    fixes: _Fixes, at: complex, axis: complex, sureness: float, found: np.ndarray
) -> tuple[float, complex, complex]:
    """One step of mean shift across the road: the density, the new place and the new axis."""
    total, across, doubled = 1e-9, 0.0, 1e-9 + 0j
    for fix in around(fixes.points, at, 2 * fixes.radius, found):
        offset = (fixes.points.xy[fix] - at) * axis.conjugate()
        turn = fixes.axis[fix] * axis.conjugate()
        away = (offset.real / fixes.radius) ** 2 + (offset.imag / fixes.bandwidth) ** 2
        askew = 8 * sureness * fixes.sureness[fix] * turn.imag**2
        weight = fixes.weight[fix] * math.exp(-(away + askew) / 2)
        total += weight
        across += weight * offset.imag
        doubled += weight * fixes.sureness[fix] * turn * turn
    angle = math.atan2(doubled.imag, doubled.real) / 2
    return (
        total,
        at + 1j * axis * (across / total),
        axis * complex(math.cos(angle), math.sin(angle)),
    )
