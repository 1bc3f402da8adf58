"""A road graph: a GeoDataFrame of edges, in metres, that share their end points exactly."""

from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import shapely

from fusion.roads.chains import Chains, distinct
from sensors.files import PathLike, whole_or_nothing

SAME_POINT_DECIMALS = 3


def as_graph(lines: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """Lines in a metric CRS as edges, joined only at shared vertices, so bridges stay bridges.

    Lines that continue each other become one edge. A table with `u` and `v` is a graph already and
    keeps its edges. Either way, a road that is drawn twice counts once.
    """
    parts = line_parts(lines.geometry.to_numpy())
    if {"u", "v"} <= set(lines.columns):
        first = np.unique(shapely.to_wkb(shapely.normalize(parts)), return_index=True)[1]
        return edge_table(parts[np.sort(first)], lines.crs)
    vertices, owners = shapely.get_coordinates(parts, return_index=True)
    points, numbers = _number_points(vertices)
    links = np.column_stack([numbers[:-1], numbers[1:]])[owners[:-1] == owners[1:]]
    chains = Chains.of(distinct(links), len(points))
    return edge_table(shapely.linestrings(points[chains.points], indices=chains.owners), lines.crs)


def line_parts(geometries: np.ndarray) -> np.ndarray:
    """The single lines among any geometries, without those of no length."""
    parts = shapely.get_parts(shapely.get_parts(geometries))
    return parts[(shapely.get_dimensions(parts) == 1) & (shapely.length(parts) > 0)]


def edge_table(lines: np.ndarray, crs: object, **columns: np.ndarray) -> gpd.GeoDataFrame:
    """One edge a line, with `u` and `v` numbered by their end points."""
    u, v = _number_points(end_points(lines).reshape(-1, 2))[1].reshape(-1, 2).T
    columns = {"u": u, "v": v, "length": shapely.length(lines)} | columns
    return gpd.GeoDataFrame(columns, geometry=gpd.array.from_shapely(lines), crs=crs)


def end_points(lines: np.ndarray) -> np.ndarray:
    """The first and last vertex of each line, as `(line, end, xy)`."""
    sizes = shapely.get_num_coordinates(lines)
    stops = np.cumsum(sizes)
    return shapely.get_coordinates(lines)[np.column_stack([stops - sizes, stops - 1])]


def write_roads(edges: gpd.GeoDataFrame, path: PathLike) -> Path:
    """Write a GeoPackage with the layers `edges` and `nodes` (`id`, `degree`)."""
    ids, first, degree = np.unique(edges[["u", "v"]], return_index=True, return_counts=True)
    points = shapely.points(end_points(edges.geometry.to_numpy()).reshape(-1, 2)[first])
    nodes = gpd.GeoDataFrame({"id": ids, "degree": degree}, geometry=points, crs=edges.crs)
    with whole_or_nothing(path) as scratch:
        for layer, table, kind in (("edges", edges, "LineString"), ("nodes", nodes, "Point")):
            pyogrio.write_dataframe(table, scratch, layer=layer, driver="GPKG", geometry_type=kind)
    return Path(path)


def _number_points(vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points, and each vertex's number among them."""
    keys = np.round(vertices, SAME_POINT_DECIMALS) @ np.array([1, 1j])
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return vertices[first], numbers
