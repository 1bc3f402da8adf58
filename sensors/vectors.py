"""Reading vector files into clean, single-part geometries with a known CRS."""

import zipfile
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from odc.geo import CRS
from odc.geo.geom import Geometry, box, point
from pyogrio.errors import DataLayerError, DataSourceError

from sensors.errors import InputError, suggest
from sensors.expansion import check_zip
from sensors.files import PathLike, is_remote
from sensors.gdal import write_failure
from sensors.grid import LONLAT, metric_crs, parse_crs
from sensors.osm import QUERIES, is_osm


def read_vectors(
    path: PathLike, *, crs: str | None = None, layer: str | None = None
) -> gpd.GeoDataFrame:
    """A file's features, repaired and split into single parts, without the empty ones.

    `crs` is used if the file states none. A zero-byte file, as in SpaceNet, has no features.
    """
    if not (is_remote(path) or Path(path).exists()):
        raise InputError(f"{path} does not exist. Check the path.")
    if Path(path).is_file() and Path(path).stat().st_size == 0:
        return gpd.GeoDataFrame(geometry=[], crs=crs or LONLAT.proj)
    features = _read(path, layer)
    features = features[~(features.geometry.isna() | features.geometry.is_empty)]
    features = features.set_geometry(_unwrapped(features.geometry).make_valid())
    # Twice, since a collection may hold multi-part geometries.
    features = features.explode().explode(ignore_index=True)
    return _with_crs(features, path, crs)


def read_all_vectors(
    paths: Sequence[PathLike], *, crs: str | None = None, layer: str | None = None
) -> gpd.GeoDataFrame:
    """The features of several files as one table, in a CRS that is in true metres there."""
    tables = [read_vectors(path, crs=crs, layer=layer) for path in paths]
    filled = [table for table in tables if len(table)]
    if not filled:
        return tables[0]
    common = metric_crs([_typical(table) for table in filled])
    moved = [table.to_crs(common.proj) for table in filled]
    for path, table, placed in zip(compress(paths, map(len, tables)), filled, moved, strict=True):
        for lost in table.geometry[~np.isfinite(placed.bounds).all(axis=1)][:1]:
            raise InputError(
                f"{path} has a feature near {np.round(lost.bounds[:2], 3).tolist()}, too far from "
                f"the others for one map in metres ({common}). Remove it if it is a stray, or "
                "take one region at a time."
            )
    return pd.concat(moved, ignore_index=True)


def read_area(area: PathLike | Sequence[float], *, crs: str | None = None) -> Geometry:
    """The polygons of a vector file as one outline, or a box `(west, south, east, north)`."""
    if not isinstance(area, str | Path):
        west, south, east, north = area
        if not (-90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 180):
            raise InputError(
                f"The area {list(area)} is not a box of degrees. Write [west, south, east, north]."
            )
        return box(west, south, east if east > west else east + 360, north, LONLAT)
    features = read_vectors(area, crs=crs)
    polygons = features.geometry[features.geom_type == "Polygon"]
    if polygons.empty:
        raise InputError(f"{area} holds no polygon. An area is drawn as one or more polygons.")
    return Geometry(shapely.union_all(polygons.values), CRS(features.crs))


def write_layer(features: gpd.GeoDataFrame, path: Path, layer: str, kind: str) -> None:
    """Add a layer, whose geometries are all of one `kind`, to a GeoPackage."""
    try:
        pyogrio.write_dataframe(features, path, layer, "GPKG", geometry_type=kind)
        saved = pyogrio.read_info(path, layer)
    except (DataSourceError, DataLayerError) as error:
        raise write_failure(f"{path.name} ({error})") from error
    # GDAL reports no failure to write what it does last, which is the spatial index.
    if saved["features"] != len(features) or not saved["capabilities"]["fast_spatial_filter"]:
        raise write_failure(path.name)


def _read(path: PathLike, layer: str | None) -> gpd.GeoDataFrame:
    suffix = Path(path).suffix.lower()
    try:
        if suffix in (".parquet", ".geoparquet"):
            features = gpd.read_parquet(path)
            flat = features.geometry.force_2d().reset_index(drop=True).rename("geometry")
            columns = features.drop(columns=features.geometry.name).reset_index(drop=True)
            return gpd.GeoDataFrame(columns, geometry=flat)
        if suffix in (".zip", ".kmz") and not is_remote(path):
            with zipfile.ZipFile(path) as archive:
                check_zip(archive)
        return pyogrio.read_dataframe(path, **_query(path, layer), force_2d=True, on_invalid="fix")
    except UnicodeError as error:
        raise InputError(
            f"{path} has names or attributes in another encoding than it states ({error}). Save "
            "it as UTF-8, or correct a shapefile's .cpg."
        ) from error
    except (DataSourceError, DataLayerError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as vectors ({str(error).partition('; It might')[0]}). Expected "
            "GeoPackage, GeoJSON, GeoParquet, a shapefile or the like; if it is truncated, copy it "
            "again."
        ) from error


def _unwrapped(shapes: gpd.GeoSeries) -> gpd.GeoSeries:
    """A shape that steps over the antimeridian runs on past 180 degrees, not round the Earth."""
    if not (shapes.crs and shapes.crs.is_geographic):
        return shapes
    values = shapes.to_numpy().copy()
    west, _, east, _ = shapely.bounds(values).T
    for index in np.flatnonzero((east - west > 300) & (west >= -180) & (east <= 180)):
        xy = shapely.get_coordinates(values[index])
        if 150 < np.abs(xy[:, 0]).min() < 180:
            values[index] = shapely.transform(values[index], lambda at: at + (at < 0) * [360, 0])
    return gpd.GeoSeries(values, shapes.index, shapes.crs, name=shapes.name)


def _typical(features: gpd.GeoDataFrame) -> Geometry:
    """The place that chooses the CRS. In degrees it is the median, which no stray feature moves."""
    corners = shapely.bounds(features.geometry.to_numpy())[:, :2]
    if features.crs.is_geographic:
        return point(*np.quantile(corners, 0.5, axis=0, method="lower"), CRS(features.crs))
    return point(*corners[0], CRS(features.crs))


def _query(path: PathLike, layer: str | None) -> Mapping[str, Any]:
    """An OSM file has the layers `roads`, which is the default, and `buildings`."""
    if not is_osm(path):
        return {"layer": _choose_layer(path, layer)}
    if layer and layer not in QUERIES:
        raise InputError(f"{path} has no layer '{layer}'. {suggest(layer, QUERIES)}")
    # The driver's own index needs sorted nodes, which editors and Overpass do not write.
    return {**QUERIES[layer or "roads"], "use_custom_indexing": False}


def _choose_layer(path: PathLike, wanted: str | None) -> str:
    names = [name for name, geometry in pyogrio.list_layers(path) if geometry is not None]
    if wanted is not None and wanted not in names:
        raise InputError(f"{path} has no layer '{wanted}'. {suggest(wanted, names)}")
    if wanted is not None or len(names) == 1:
        return wanted or names[0]
    if "edges" in names:
        return "edges"
    if not names:
        raise InputError(
            f"{path} is a table without geometry; expected points, lines or polygons. Save it as "
            "GeoPackage or GeoJSON, or give it a column called WKT."
        )
    raise InputError(
        f"{path} has {len(names)} layers with geometry ({', '.join(names)}); expected one. "
        "Name it with `layer`, or save it to a file of its own."
    )


def _with_crs(features: gpd.GeoDataFrame, path: PathLike, crs: str | None) -> gpd.GeoDataFrame:
    stated = features.crs
    is_unknown = stated is None or stated.is_engineering or stated.name.startswith("Undefined")
    if not is_unknown and stated.is_geographic and len(features):
        # GeoJSON without a `crs` member is taken for degrees, whatever it holds.
        is_unknown = bool((np.abs(features.total_bounds) > (360, 90, 360, 90)).any())
        if is_unknown and crs is None:
            raise InputError(
                f"{path} should hold longitudes and latitudes, but spans "
                f"{features.total_bounds.round(4).tolist()}. Swap the axes, or state its `crs`."
            )
    if not is_unknown:
        return features
    if crs is None:
        raise InputError(f"{path} has no CRS. State it, as in `crs: EPSG:32633`.")
    return features.set_crs(parse_crs(crs).proj, allow_override=True)
