"""Two road maps to a ranked table of the stretches that are new, gone or moved."""

from dataclasses import replace

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo import CRS
from odc.geo.geom import Geometry

from fusion.diff import confidence
from fusion.diff.maps import RoadMap
from fusion.diff.pairing import REACH, Pairing, shared
from fusion.diff.samples import Samples, Stretches
from fusion.metrics.lines import FAR_APART
from sensors.errors import InputError
from sensors.grid import Footprint, metric_crs, reproject
from sensors.layer import grid_of
from sensors.osm import are_above_ground, are_drivable, road_classes
from sensors.stack import whereabouts

THRESHOLD = 0.5
TOLERANCE, GPS_TOLERANCE = 6.0, 15.0
KINDS = ("new", "gone", "moved")
_UNBUILT = ("proposed", "planned", "construction", "abandoned", "razed")
_NAMES = ("name", "ref", "fullname", "street")


def find_changes(
    existing: RoadMap,
    new: RoadMap,
    *,
    area: Geometry | None = None,
    threshold: float = THRESHOLD,
    tolerance: float | None = None,
) -> gpd.GeoDataFrame:
    """Lines with `rank`, `change`, `confidence`, `length`, `offset` and `name`, surest first.

    Lines within `tolerance` metres of each other are the same road. A moved road is drawn at its
    new place, `offset` metres from the old one.
    """
    tolerance = tolerance or default_tolerance(existing, new)
    ground = ground_of(new, existing, area)
    crs = metric_crs(ground)
    wanted = [area] if area else ground
    existing, new = (within(side, wanted, crs, 2 * REACH * tolerance) for side in (existing, new))
    before, after = (Samples.of(side.roads.geometry.to_numpy()) for side in (existing, new))
    is_known = shared(after, before, tolerance)
    is_lost = ~shared(before, after, tolerance) & existing.roads["is_road"].to_numpy()[before.line]

    def counts(samples: Samples) -> np.ndarray:
        if area is None:
            return np.ones(len(samples), bool)
        outline = reproject(area, crs).geom
        shapely.prepare(outline)
        return shapely.contains_xy(outline, samples.xy)

    # Each map's probability under the roads of both.
    places = np.concatenate([before.xy, after.xy])
    now_at_old, now_at_new = np.split(new.probability(places, crs), [len(before)])
    then_at_new = existing.probability(after.xy, crs)
    is_watched = new.covers(before.xy, crs, area)
    if new.probabilities:
        is_watched &= np.isfinite(now_at_old)
    if new.is_traced:  # To call a road moved is to call it gone from its old place.
        is_lost &= is_watched
    vanished = confidence.absence(now_at_old) * existing.confidence[before.line]
    is_unseen = np.isnan(now_at_new)
    present = np.where(is_unseen, new.confidence[after.line], now_at_new)
    was_absent = confidence.absence(then_at_new)

    differs = ~is_known & new.roads["is_road"].to_numpy()[after.line] & counts(after)
    back = Pairing.of(after, before, tolerance, differs, is_lost)
    is_moved = back.runs_beside()
    is_left = Pairing.of(before, after, tolerance, is_lost, is_moved).runs_beside()
    added, moved = after.stretches(differs & ~is_moved), after.stretches(is_moved)
    gone = before.stretches(is_lost & ~is_left & is_watched & counts(before))

    is_at_edge = is_unseen & (new.probabilities is not None)
    support = confidence.support_at_ends(added, before.lines, is_at_edge, tolerance)
    doubts = added.mean(confidence.doubt(present))
    offset = moved.mean(back.distance, back.is_parallel)
    old_names = _names(existing)
    tables = [
        _table(
            "new",
            added,
            confidence.of_new(added, doubts, support, new.is_traced) * added.mean(was_absent),
            _names(new)[added.line],
        ),
        _table(
            "gone",
            gone,
            confidence.of_gone(gone, gone.mean(vanished), new.is_traced),
            old_names[gone.line],
        ),
        _table(
            "moved",
            moved,
            confidence.of_moved(
                moved,
                moved.mean(present * was_absent * back.of_partner(vanished), back.is_parallel),
                offset / tolerance,
            ),
            back.of_partner(old_names[before.line])[(moved.first + moved.last) // 2],
            offset,
        ),
    ]
    table = pd.concat(tables, ignore_index=True)
    table = table[(table["confidence"] >= threshold) & (table["length"] > 0)]
    table = table.sort_values(["confidence", "length"], ascending=False, ignore_index=True)
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return gpd.GeoDataFrame(table, geometry=gpd.array.from_shapely(table["geometry"]), crs=crs.proj)


def totals(changes: gpd.GeoDataFrame) -> dict[str, tuple[int, float]]:
    """The number of stretches and their metres, by kind of change."""
    lengths = {kind: changes["length"][changes["change"] == kind] for kind in KINDS}
    return {kind: (len(each), float(each.sum())) for kind, each in lengths.items()}


def default_tolerance(*sides: RoadMap) -> float:
    """More for lines from coarse pixels or from GPS alone, which lie further from the road."""
    pixels = [Footprint.of(grid_of(side.layers[0])).resolution for side in sides if side.layers]
    least = GPS_TOLERANCE if any(side.is_gps_only for side in sides) else TOLERANCE
    return max(least, 2 * max(pixels, default=0))


def ground_of(new: RoadMap, existing: RoadMap, area: Geometry | None) -> list[Geometry]:
    """Boxes around all that the new map speaks of. Refuses maps of different places."""
    ground, old = _boxes(new), _boxes(existing)
    if not (ground or old):
        raise InputError(f"Neither {existing.name} nor {new.name} holds a road. Check the files.")
    for name, others in ((existing.name, old), ("The area", [area] if area else [])):
        if ground and others:
            crs = metric_crs(ground)
            here, there = (_union(boxes, crs) for boxes in (ground, others))
            if not shapely.dwithin(here, there, FAR_APART):
                raise InputError(
                    f"{name} ({whereabouts(others[0])}) is not where {new.name} is "
                    f"({whereabouts(ground[0])}). Check the files, their CRS and their axes' order."
                )
    return ground or old


def within(side: RoadMap, ground: list[Geometry], crs: CRS, margin: float) -> RoadMap:
    """A map in `crs`, with only the lines near some ground, as a country's map has far more.

    `is_road` is false for tunnels, paths and driveways, which can match a road but never change.
    """
    roads = side.roads.assign(is_road=are_drivable(side.roads) & are_above_ground(side.roads))
    roads = roads[~road_classes(roads).isin(_UNBUILT)].to_crs(crs.proj)
    roads = roads[roads.length > 0]
    outline = shapely.buffer(_union(ground, crs), margin)
    shapely.prepare(outline)
    roads = roads[shapely.intersects(outline, roads.geometry.to_numpy())]
    # OSMnx and routers save a two-way street once for each direction.
    return replace(side, roads=roads[~roads.normalize().to_wkb().duplicated()])


def _boxes(side: RoadMap) -> list[Geometry]:
    if side.layers or side.roads.empty:
        return [grid_of(layer).extent for layer in side.layers]
    # The buffer gives an area even to one straight road.
    box = shapely.box(*side.roads.total_bounds).buffer(1e-6, join_style="mitre")
    return [Geometry(box, CRS(side.roads.crs))]


def _union(outlines: list[Geometry], crs: CRS) -> shapely.Geometry:
    """Of their parts' boxes, since an outline that follows pixels takes seconds to buffer."""
    parts = shapely.get_parts([reproject(outline, crs).geom for outline in outlines])
    return shapely.union_all(shapely.envelope(parts))


def _names(side: RoadMap) -> np.ndarray:
    columns = {name.lower(): name for name in side.roads.columns}
    names = pd.Series("", side.roads.index, dtype=object)
    for key in reversed([key for key in _NAMES if key in columns]):
        values = side.roads[columns[key]]
        names = names.mask(values.notna(), values.astype(str))
    return names.to_numpy(object)


def _table(
    kind: str,
    stretches: Stretches,
    sureness: np.ndarray,
    names: np.ndarray,
    offset: np.ndarray | float = np.nan,
) -> pd.DataFrame:
    sureness = sureness * confidence.unless_sliver(stretches)
    return pd.DataFrame(
        {
            "change": kind,
            "confidence": sureness.round(3),
            "length": stretches.length.round(1),
            "offset": np.round(offset, 1),
            "name": np.array([name or None for name in names], object),
            "geometry": stretches.shapes,
        }
    )
