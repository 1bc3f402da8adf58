"""Every score of one set of road lines against another."""

import geopandas as gpd
import numpy as np
import shapely
from odc.geo import CRS
from odc.geo.geom import Geometry

from fusion.metrics.apls import apls, apls_sat2graph, estimate_apls
from fusion.metrics.network import Network
from fusion.metrics.pace import with_pace
from fusion.metrics.ratios import harmonic_mean, ratio
from fusion.metrics.topo import topo
from fusion.roads.graph import as_graph, line_parts
from sensors.errors import InputError
from sensors.grid import metric_crs, reproject

FAR_APART = 1000.0
"""Metres between two maps beyond which they are taken for different places."""


def score_lines(
    truth: gpd.GeoDataFrame,
    proposal: gpd.GeoDataFrame,
    *,
    area: Geometry | None = None,
    snap: float = 4.0,
    buffer: float | None = None,
    travel_time: bool = False,
) -> dict[str, float]:
    """Length, APLS and TOPO scores of lines in any CRS, both clipped to `area`.

    `snap` is how far APLS looks for a control point's twin, and `buffer` (default: `snap`) how far
    a line may be from its match; both are in metres. Tables without a CRS are in metres too.
    With `travel_time`, APLS is also weighed by that (see `with_pace`).
    """
    buffer = snap if buffer is None else buffer
    if not (0 < snap < np.inf and 0 < buffer < np.inf):
        raise InputError(f"snap is {snap} and buffer is {buffer}. Give both in metres, above 0.")
    crs = common_crs(truth, proposal)
    graphs = []
    for name, table in (("truth", truth), ("proposal", proposal)):
        lines = table.to_crs(crs.proj) if crs and len(table) else table
        lines = with_pace(lines, name) if travel_time else lines
        graphs.append(as_graph(_clip(lines, area, crs), means=["pace"] * travel_time))
    true, proposed = map(Network, graphs)

    found = _length_near(true.lines, proposed.lines, buffer)
    correct = _length_near(proposed.lines, true.lines, buffer)
    completeness, correctness = (
        ratio(found, true.length.sum()),
        ratio(correct, proposed.length.sum()),
    )
    topo_precision, topo_recall = topo(true, proposed)
    by_length = estimate_apls(true, proposed, snap=snap)
    scores = {
        "completeness": completeness,
        "correctness": correctness,
        "quality": ratio(correct, proposed.length.sum() + true.length.sum() - found),
        "line_f1": harmonic_mean(completeness, correctness),
        "apls": by_length.value,
        **({"apls_error": by_length.error} if by_length.error else {}),
        "apls_sat2graph": apls_sat2graph(true, proposed),
        "topo_precision": topo_precision,
        "topo_recall": topo_recall,
        "topo_f1": harmonic_mean(topo_precision, topo_recall),
    }
    if travel_time:
        timed = (Network(graph, graph["pace"].to_numpy()) for graph in graphs)
        scores["apls_travel_time"] = apls(*timed, snap=snap)
    # Rounding keeps the noise of summing from showing as 1.0000000002.
    scores = {name: round(value, 6) for name, value in scores.items()}
    return scores | {"snap": float(snap), "buffer": float(buffer)}


def common_crs(*tables: gpd.GeoDataFrame) -> CRS | None:
    """One in true metres at the first table that has a place on the map, if any has."""
    placed = [table for table in tables if len(table) and table.crs]
    return metric_crs([bounding_box(placed[0])]) if placed else None


def bounding_box(features: gpd.GeoDataFrame) -> Geometry:
    return Geometry(shapely.box(*features.total_bounds), CRS(features.crs))


def _clip(lines: gpd.GeoDataFrame, area: Geometry | None, crs: CRS | None) -> gpd.GeoDataFrame:
    if crs is None or area is None or lines.empty:
        return lines
    outline, shapes = reproject(area, crs).geom, lines.geometry.to_numpy().copy()
    shapely.prepare(outline)
    shapes[~shapely.intersects(outline, shapes)] = None
    crossing = np.flatnonzero(shapely.crosses(outline, shapes) | shapely.touches(outline, shapes))
    # An overlay also cuts a line wherever it touches the outline, which is no junction.
    for index in crossing:
        pieces = line_parts(np.array([shapely.intersection(shapes[index], outline)]))
        shapes[index] = shapely.line_merge(shapely.MultiLineString(list(pieces)))
    return lines.set_geometry(gpd.array.from_shapely(shapes, lines.crs))


def _length_near(lines: np.ndarray, others: np.ndarray, buffer: float) -> float:
    """The exact length of `lines` that lies within `buffer` of `others`."""
    own, other = _segments(lines), _segments(others)
    tree = shapely.STRtree(shapely.linestrings(other))
    index, near = tree.query(shapely.linestrings(own), "dwithin", distance=buffer)
    (start, stop), (first, last) = (ends.view(complex)[..., 0].T for ends in (own, other))
    lengths = np.abs(stop - start)
    # In each segment's own frame, it runs along the real axis from 0 to its length.
    turn = (lengths / (stop - start))[index]
    first, last = ((end[near] - start[index]) * turn for end in (first, last))
    enters, leaves = _crossing(first, last, buffer)
    # Laid end to end, the stretches of all segments are united in one sweep.
    before = (np.cumsum(lengths) - lengths)[index]
    enters, leaves = (before + at.clip(0, lengths[index]) for at in (enters, leaves))
    order = np.argsort(enters)
    covered_to = np.maximum.accumulate(np.append(0, leaves[order]))[:-1]
    return float((leaves[order] - np.maximum(enters[order], covered_to)).clip(0).sum())


def _crossing(first: np.ndarray, last: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the real axis enters and leaves the buffers of segments, given as complex ends."""
    side = 1j * radius * (last - first) / np.abs(last - first)
    with np.errstate(invalid="ignore", divide="ignore"):
        hits = [
            end.real + sign * np.sqrt(radius**2 - end.imag**2)
            for end in (first, last)
            for sign in (-1, 1)
        ]
        for begin in (first + side, first - side):
            share = begin.imag / (first - last).imag
            along = begin.real + share * (last - first).real
            hits.append(np.where((share >= 0) & (share <= 1), along, np.nan))
    return np.nan_to_num(np.fmin.reduce(hits)), np.nan_to_num(np.fmax.reduce(hits))


def _segments(lines: np.ndarray) -> np.ndarray:
    """The straight pieces of lines, as `(segment, end, xy)`."""
    vertices, owners = shapely.get_coordinates(lines, return_index=True)
    is_segment = (owners[:-1] == owners[1:]) & (vertices[:-1] != vertices[1:]).any(axis=1)
    return np.stack([vertices[:-1], vertices[1:]], axis=1)[is_segment]
