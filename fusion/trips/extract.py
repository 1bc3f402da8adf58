"""Traces to one road graph, and that graph as a probability."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio.features
import shapely
import xarray as xr
from odc.geo.geobox import GeoBox

from fusion.roads.graph import edge_table
from fusion.trips import checks
from fusion.trips.ahead import compiling_matcher
from fusion.trips.fixes import LEAST_STEP, LONGEST_STEP, Trips
from fusion.trips.growth import grow
from fusion.trips.pruning import prune
from fusion.trips.shape import fit_shape
from fusion.trips.waypoints import find_waypoints
from sensors import tiling
from sensors.errors import InputError
from sensors.gps import Gps
from sensors.grid import LONLAT, Scene, metric_crs, reproject
from sensors.labels import masked
from sensors.progress import progress
from sensors.stack import Stack

TOLERANCE = 0.3
"""In metres, for simplifying the lines."""
MARGIN = 500.0
"""Fixes so many metres beyond a scene are used, so that its roads run up to the edge."""
DRAWN_WIDTH = 7.0


def roads_from_traces(stack: Stack, *names: str) -> gpd.GeoDataFrame:
    """The graph of the roads that these GPS sources drove, in the CRS of `extract_roads`."""
    crs = metric_crs([stack.scenes[0].grid.extent]).proj
    scenes = progress(stack.scenes, "Following the trips")
    edges = pd.concat([_scene_roads(stack, names, scene).to_crs(crs) for scene in scenes])
    if edges.empty:
        source = stack.sources[names[0]]
        raise InputError(
            f"{source.path[0]}: no trip follows a road on the mapped ground; expected fixes "
            f"{LEAST_STEP:g} to {LONGEST_STEP[1]:g} m apart. If the fixes are unconnected points, "
            "name their trip and time, as in `columns: {trip: ID, time: WHEN}`, or add `labels`."
        )
    columns = {column: edges[column].to_numpy() for column in ("length", "confidence")}
    # How far fixes scatter says more about the receivers than about the road.
    return edge_table(edges.geometry.to_numpy(), crs, **columns, width=np.full(len(edges), np.nan))


def roads_from_trips(trips: Trips) -> gpd.GeoDataFrame:
    """Edges with `u`, `v`, `length` and `confidence`, in the trips' own metres."""
    if len(trips.xy):
        with compiling_matcher():
            web = fit_shape(grow(trips, find_waypoints(trips)), trips)
        for stage in (checks.without_undriven, prune, checks.with_bridges):
            web = stage(web, trips) if len(web.links) else web
        if len(web.links):
            lines = shapely.simplify(web.lines, TOLERANCE)
            return edge_table(lines, None, confidence=checks.confidence(web, trips))
    return edge_table(np.empty(0, object), None, confidence=np.empty(0))


def road_probability(edges: gpd.GeoDataFrame, scene: Scene) -> xr.DataArray:
    """Each edge's confidence along it, and 0 elsewhere in the scene."""
    grid = scene.grid
    near = edges.sindex.query(reproject(grid.extent, edges.crs).geom)
    edges = edges.iloc[near].to_crs(grid.crs.proj).sort_values("confidence", kind="stable")
    half_width = max(DRAWN_WIDTH, 1.5 * abs(grid.resolution.x)) / 2
    ribbons = shapely.STRtree(edges.buffer(half_width, 3).to_numpy())
    draw = partial(_draw, ribbons, edges["confidence"].to_numpy())
    return masked(tiling.generate(draw, grid, ["road"]), scene.outline)


def _draw(ribbons: shapely.STRtree, values: np.ndarray, window: GeoBox) -> np.ndarray:
    near, pixels = np.sort(ribbons.query(window.extent.geom)), np.zeros(window.shape, np.float32)
    if len(near):
        shapes = zip(ribbons.geometries[near], values[near], strict=True)
        rasterio.features.rasterize(shapes, out=pixels, transform=window.transform)
    return pixels[None]


def _scene_roads(stack: Stack, names: Sequence[str], scene: Scene) -> gpd.GeoDataFrame:
    grid = scene.grid
    outline = reproject(scene.outline, grid.crs).geom
    surroundings, project = outline.buffer(MARGIN), LONLAT.transformer_to_crs(grid.crs)

    def read() -> Iterator[pd.DataFrame]:
        for number, name in enumerate(names):
            east, north = stack.move(name)
            for fixes in cast(Gps, stack.sources[name]).fixes(grid.buffered(MARGIN)):
                x, y = project(fixes["lon"].to_numpy(), fixes["lat"].to_numpy())
                trip = fixes["trip"] * len(names) + number
                placed = fixes.assign(x=x + east, y=y + north, trip=trip)
                yield placed[shapely.contains_xy(surroundings, x, y)]

    edges = roads_from_trips(Trips.of(read)).set_crs(grid.crs.proj)
    leaves = ~edges.within(outline)
    edges.loc[leaves, "geometry"] = edges[leaves].intersection(outline)
    edges = edges.explode()
    return edges.assign(length=edges.length)[edges.length > 0]
