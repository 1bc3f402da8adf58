"""Small grids and raster files for tests."""

import numpy as np
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox

WEST, NORTH = 500_000, 5_000_000


def utm_grid(height=64, width=64, resolution=1.0, west=WEST, north=NORTH):
    return GeoBox((height, width), Affine(resolution, 0, west, 0, -resolution, north), "EPSG:32633")


def write_raster(path, pixels, grid, *, mask=None, metadata=None, **profile):
    """`metadata` sets attributes of the dataset, such as `scales` or `descriptions`."""
    pixels = np.asarray(pixels).reshape(-1, *grid.shape)
    profile = {"driver": "GTiff", "crs": grid.crs and grid.crs.to_wkt()} | profile
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path,
        "w",
        height=grid.height,
        width=grid.width,
        count=len(pixels),
        dtype=pixels.dtype,
        transform=grid.transform,
        **profile,
    ) as raster:
        raster.write(pixels)
        if mask is not None:
            raster.write_mask(mask)
        for name, value in (metadata or {}).items():
            setattr(raster, name, value)
    return path


def centres(grid):
    """The map coordinates of each pixel's centre, as `(2, y, x)`."""
    columns, rows = np.meshgrid(np.arange(grid.width) + 0.5, np.arange(grid.height) + 0.5)
    return np.array(grid.transform @ (columns, rows))
