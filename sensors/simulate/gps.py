"""Vehicle trips routed through a town, with the faults of real traces."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import shapely
from scipy.signal import lfilter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra

from sensors.simulate.streets import MAIN
from sensors.simulate.town import CRS, Town

CLOSED_SHARE = 0.2
"""Of the minor roads. No trip uses them, and others happen to lie on no route."""
ERROR_METRES, ERROR_SECONDS = 2.5, 25.0
"""Standard deviation along each axis, and the time over which the error is correlated."""
_INTERVALS = (1, 2, 3, 3, 5, 5, 10, 15)
_FIRST_DAY = np.datetime64("2024-06-03T00:00:00")


def write_gps(town: Town, path: Path, rng: np.random.Generator) -> None:
    trips = [_drive(route, rng) for route in _routes(town, rng)]
    trip_ids = np.repeat(np.arange(len(trips)) + 1, [len(trip) for trip in trips])
    seconds, x, y = np.concatenate(trips).T
    jumps = rng.normal(0, 250, (2, len(x))) * (rng.random(len(x)) < 0.003)
    to_lonlat = pyproj.Transformer.from_crs(CRS, "EPSG:4326", always_xy=True)
    lonlat = np.array(to_lonlat.transform(x + jumps[0], y + jumps[1]))
    lonlat[:, rng.choice(len(x), len(x) // 500 + 1)] = 0
    times = np.datetime_as_string(_FIRST_DAY + seconds.astype("timedelta64[s]"), timezone="UTC")
    fixes = pd.DataFrame({"trip_id": trip_ids, "time": times, "lon": lonlat[0], "lat": lonlat[1]})
    fixes = fixes.loc[fixes.index.repeat(1 + (rng.random(len(fixes)) < 0.005))]
    fixes.round(6).to_csv(path, index=False, compression={"method": "gzip", "compresslevel": 3})


def _routes(town: Town, rng: np.random.Generator) -> Iterator[shapely.LineString]:
    """The quickest ways between random junctions; wide roads are quicker."""
    roads = town.roads
    roads = roads[(roads["width"] == MAIN) | (rng.random(len(roads)) > CLOSED_SHARE)]
    u, v = roads["u"].to_numpy(np.int32), roads["v"].to_numpy(np.int32)
    costs = (roads.length / np.sqrt(roads["width"])).to_numpy()
    links = coo_array((costs, (u, v)), shape=(max(u.max(), v.max()) + 1,) * 2)
    previous = dijkstra(links, directed=False, return_predecessors=True)[1]
    vertices = {}
    for start, end, line in zip(u, v, roads.geometry, strict=True):
        vertices[start, end] = shapely.get_coordinates(line)
        vertices[end, start] = vertices[start, end][::-1]
    pairs = np.argwhere(previous >= 0)
    for goal, node in rng.choice(pairs, 3 * len(town.roads)):
        legs = []
        while node != goal:
            legs.append(vertices[node, previous[goal, node]])
            node = previous[goal, node]
        yield shapely.LineString(np.concatenate(legs))


def _drive(route: shapely.LineString, rng: np.random.Generator) -> np.ndarray:
    """Fixes `(second, x, y)` in the right-hand lane. Some vehicles then park beside the road."""
    interval = _INTERVALS[rng.integers(len(_INTERVALS))]
    step = rng.uniform(6, 12) * interval
    stations = np.arange(rng.uniform(0, min(step, route.length)), route.length, step)
    stations += rng.normal(0, 0.08 * step, len(stations))
    behind, ahead = (
        shapely.get_coordinates(route.interpolate((stations + shift).clip(0))) for shift in (-1, 1)
    )
    points = (behind + ahead) / 2 + 0.75 * (ahead - behind)[:, ::-1] * (1, -1)
    if rng.random() < 0.08:
        bay = points[-1] + rng.normal(0, 12, 2)
        points = np.r_[points, np.tile(bay, (240 // interval, 1))]
    memory = np.exp(-interval / ERROR_SECONDS)
    kicks = rng.normal(0, ERROR_METRES, points.shape)
    kicks[1:] *= np.sqrt(1 - memory**2)
    seconds = rng.integers(7 * 86_400) + interval * np.arange(len(points))
    return np.c_[seconds, points + lfilter([1], [1, -memory], kicks, axis=0)]
