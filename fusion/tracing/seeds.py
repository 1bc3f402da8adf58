"""Seed points from a vector file or a table, road by road."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from odc.geo import CRS
from pyogrio.errors import DataSourceError

from fusion.tracing.image import Image, Imagery
from sensors.errors import InputError, suggest
from sensors.files import PathLike
from sensors.grid import LONLAT, parse_crs
from sensors.stack import whereabouts
from sensors.vectors import read_vectors

ROAD = "road"
_AXES = ("lon,long,lng,longitude*", "lat,latitude*", "EPSG:4326"), ("x,east*", "y,north*", None)


@dataclass(frozen=True)
class Seeds:
    """Those of one road, in their order along it, on the scene that holds them."""

    name: str
    points: np.ndarray
    image: Image


def read_seeds(path: PathLike, imagery: Imagery, *, by: str | None, crs: str | None) -> list[Seeds]:
    """A line's vertices are the seeds of one road. So are the points that agree in `by`."""
    features = _read(path, crs)
    kinds = set(features.geom_type)
    if not kinds or kinds - {"Point", "LineString"}:
        found = "polygons" if kinds else "no features"
        raise InputError(f"{path} holds {found}; expected points or lines on the roads. Draw some.")
    columns = {name.lower(): name for name in features.columns.drop(features.geometry.name)}
    if by is not None and by.lower() not in columns:
        raise InputError(f"{path} has no attribute '{by}'. {suggest(by, columns)}")
    is_point = features.geom_type == "Point"
    roads = {f"line {i + 1}": features.geometry[[i]] for i in features.index[~is_point]}
    points = features[is_point]
    if column := columns.get((by or ROAD).lower()):
        groups = points.groupby(column, sort=False, dropna=False)
        roads |= {f"{column} {value}": group.geometry for value, group in groups}
    elif len(points):
        roads["the points"] = points.geometry
    source, images = CRS(features.crs), [Image(imagery.read, s.grid) for s in imagery.scenes]
    return [
        _place(
            f"{path}, {name}", shapely.get_coordinates(shapes.to_numpy()), source, imagery, images
        )
        for name, shapes in roads.items()
    ]


def _read(path: PathLike, crs: str | None) -> gpd.GeoDataFrame:
    """A vector file, or a table with a column for each coordinate."""
    for x, y, system in _AXES if str(path).lower().endswith((".csv", ".tsv")) else ():
        # Of a table that GDAL cannot read, `read_vectors` names the cause.
        with suppress(DataSourceError, UnicodeError), warnings.catch_warnings(action="ignore"):
            table = pyogrio.read_dataframe(path, X_POSSIBLE_NAMES=x, Y_POSSIBLE_NAMES=y)
            if isinstance(table, gpd.GeoDataFrame):
                return _points(table, path, system or crs)
    return read_vectors(path, crs=crs)


def _points(table: gpd.GeoDataFrame, path: PathLike, crs: str | None) -> gpd.GeoDataFrame:
    if crs is None:
        raise InputError(f"{path} has x and y but no CRS. State it, as in --crs EPSG:32633.")
    table = table[table.mask(table == "").notna().any(axis=1)]
    for row in table.index[table.geometry.isna()]:
        raise InputError(f"{path}: seed {row + 1} has no position; expected two numbers. Mend it.")
    return table.set_crs(parse_crs(crs).proj)


def _place(
    name: str, vertices: np.ndarray, crs: CRS, imagery: Imagery, images: list[Image]
) -> Seeds:
    placed = [np.array(crs.transformer_to_crs(s.grid.crs)(*vertices.T)) for s in imagery.scenes]
    pairs = zip(imagery.scenes, placed, strict=True)
    inside = np.array([shapely.intersects_xy(scene.outline.geom, *xy) for scene, xy in pairs])
    best = inside.sum(axis=1).argmax()
    scene, points = imagery.scenes[best], [1, 1j] @ placed[best]
    image = images[best]
    for number, (point, is_inside) in enumerate(zip(points, inside[best], strict=True)):
        if is_inside and np.isfinite(image.window(np.array([point]), image.pixel).pixels).any():
            continue
        fault = "on missing data in" if is_inside else "outside"
        if not is_inside and inside[:, number].any():
            fault = "on another scene than the other seeds in"
        raise InputError(
            f"{name}: seed {number + 1}, at {lonlat(complex(*vertices[number]), crs)}, is {fault} "
            f"{imagery.files[0]} ({whereabouts(scene.outline)}). Move it onto the image, or "
            "check the CRS of both files."
        )
    # A double click leaves two vertices in one place.
    return Seeds(name, points[np.r_[True, np.abs(np.diff(points)) > image.pixel / 2]], image)


def lonlat(point: complex, crs: CRS) -> str:
    lon, lat = crs.transformer_to_crs(LONLAT)(point.real, point.imag)
    return f"longitude {lon:.5f}, latitude {lat:.5f}"
