"""SpaceNet's CSV: on each row an `ImageId`, and a road or a building in that image's pixels."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.grid import metric_crs
from sensors.raster import RasterFile

TILE_PIXELS = (650, 1300)
"""The sides of SpaceNet's panchromatic tiles, whose pixels the CSV counts in."""
SHAPE_COLUMNS = ("WKT_Pix", "PolygonWKT_Pix")
TILE_GAP = 1000.0
"""Metres between tiles that are laid out without their images."""
_TILE_ID = re.compile(r"(AOI_\d+_[^_]+)_(?:.*_)?((?:img|chip)\d+)$")

Tiles = Mapping[str, np.ndarray]


def read_tiles(paths: Sequence[str]) -> Tiles:
    """The geometries of each image, in pixels."""
    table = pd.concat([_read_csv(path) for path in paths])
    return {str(name): rows.to_numpy() for name, rows in table.groupby("ImageId")["shape"]}


def tile_grids(tiles: Tiles, images: Sequence[str], path: str) -> dict[str, GeoBox]:
    """Each tile's grid, from the image whose name holds its id."""
    by_id = {_tile_id(Path(image).stem): image for image in images}
    grids = {}
    for name, shapes in tiles.items():
        image = by_id.get(_tile_id(name))
        if image is None:
            raise InputError(
                f"{path} has rows of {name}, but no image has that in its name. "
                "Add the image to --images, or remove its rows."
            )
        grid = RasterFile.open(image).grid
        # The multispectral tiles cover the same ground with a quarter of the pixels a side.
        for fine in TILE_PIXELS:
            if all(abs(4 * side - fine) <= 4 for side in grid.shape):
                grid = grid.zoom_to((fine, fine))
        if (shapely.get_coordinates(shapes) > 1.1 * np.array(grid.shape.wh)).any():
            raise InputError(
                f"{path}: the shapes of {name} reach past the {grid.width} x {grid.height} pixels "
                f"of {image}. Give the images that they were drawn on."
            )
        grids[name] = grid
    return grids


def georeference(tiles: Tiles, grids: Mapping[str, GeoBox]) -> gpd.GeoDataFrame:
    """All tiles' geometries in one metric CRS."""
    if not tiles:
        return gpd.GeoDataFrame(geometry=[])
    crs = metric_crs([grid.extent for grid in grids.values()]).proj
    placed = [
        gpd.GeoSeries(tiles[name], crs=grid.crs.proj).affine_transform(grid.transform.to_shapely())
        for name, grid in grids.items()
    ]
    return gpd.GeoDataFrame(geometry=pd.concat([part.to_crs(crs) for part in placed]).values)


def lay_out(sides: Sequence[Tiles], pixel_size: float) -> list[gpd.GeoDataFrame]:
    """Each side's geometries in metres, with the tiles in one row and well apart."""
    names = sorted({_tile_id(name) for tiles in sides for name in tiles})
    points = [shapely.get_coordinates(shapes) for tiles in sides for shapes in tiles.values()]
    pitch = 2 * max((np.abs(xy).max(initial=0) for xy in points), default=0) * pixel_size + TILE_GAP
    left = {name: index * pitch for index, name in enumerate(names)}

    def in_metres(name: str, shapes: np.ndarray) -> np.ndarray:
        return shapely.transform(shapes, lambda xy: xy * pixel_size + (left[_tile_id(name)], 0))

    return [
        gpd.GeoDataFrame(geometry=[line for tile in tiles.items() for line in in_metres(*tile)])
        for tiles in sides
    ]


def by_city(sides: Sequence[Tiles]) -> dict[str, list[Tiles]]:
    """Each side's tiles for each city, such as `AOI_2_Vegas`, that the tiles' ids name."""
    ids = {name: _TILE_ID.search(name) for tiles in sides for name in tiles}
    cities = {name: found[1] for name, found in ids.items() if found}
    return {
        city: [{name: tiles[name] for name in tiles if cities.get(name) == city} for tiles in sides]
        for city in sorted(set(cities.values()))
    }


def _tile_id(name: str) -> str:
    """`AOI_2_Vegas_img9` of that, `MUL_AOI_2_Vegas_img9` or `SN3_AOI_2_Vegas_PS-RGB_img9`."""
    parts = _TILE_ID.search(name)
    return "_".join(parts.groups()) if parts else name


def _read_csv(path: str) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, dtype=str).dropna(how="all")
        column = next((name for name in SHAPE_COLUMNS if name in table), SHAPE_COLUMNS[0])
        shapes = shapely.force_2d(shapely.from_wkt(table[column].fillna("LINESTRING EMPTY")))
        return table[["ImageId"]].assign(shape=shapes)
    except (KeyError, ValueError, shapely.errors.GEOSException) as error:
        raise InputError(
            f"{path} is not a SpaceNet table ({error}). Expected the columns ImageId and "
            f'{" or ".join(SHAPE_COLUMNS)}, with quoted shapes such as "LINESTRING (0 0, 9 9)".'
        ) from error
