"""The truth about a town: a road mask, its road graph, its buildings and its outline."""

from pathlib import Path

import geopandas as gpd
from rasterio.features import rasterize

from sensors.simulate.town import CRS, Town, write_geotiff


def write_labels(town: Town, folder: Path) -> None:
    grid = town.grid_at(1)
    surfaces = town.roads.buffer(town.roads["width"] / 2)
    mask = rasterize(surfaces, grid.shape.yx, transform=grid.transform, dtype="uint8")
    write_geotiff(folder / "roads.tif", mask[None], grid, ["road"])
    town.roads.assign(length=town.roads.length).to_file(folder / "roads.gpkg", layer="edges")
    town.buildings.to_file(folder / "buildings.gpkg")
    gpd.GeoDataFrame(geometry=[grid.extent.geom], crs=CRS).to_file(folder / "area.gpkg")
