"""Speed of Sentinel-1 geocoding, on a real product's metadata with simulated pixels and relief.

python -m benchmarks.sar_products PRODUCT.SAFE SCRATCH
"""

import shutil
import sys
import time
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.windows import Window
from scipy.ndimage import gaussian_filter

from sensors.sar.sentinel1 import open_sentinel1

SIDE = 4096


def prepare(original: Path, safe: Path) -> None:
    """A copy with speckle in the middle of each image, as a folder and as a deflated zip."""
    shutil.copytree(original, safe, copy_function=shutil.copyfile)
    random = np.random.default_rng(0)
    for path in safe.glob("measurement/*.tiff"):
        with rasterio.open(path) as raster:
            height, width = raster.shape
        with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="uint16") as raster:
            speckle = 150 * np.sqrt(random.gamma(4.4, 1 / 4.4, (500, 6000)))
            for top in range(height // 2 - 3000, height // 2 + 3000, 500):
                raster.write(
                    speckle.astype("u2"), 1, window=Window(width // 2 - 3000, top, 6000, 500)
                )
    shutil.make_archive(str(safe.with_suffix("")), "zip", safe.parent, safe.name)


def write_mountains(path: Path, grid: GeoBox) -> None:
    """Relief of 1,500 m, at 30 m."""
    cells = grid.pad(700).zoom_out(3)
    relief = gaussian_filter(np.random.default_rng(0).random(cells.shape, np.float32), 25)
    profile = {"dtype": "float32", "crs": str(grid.crs), "transform": cells.transform}
    with rasterio.open(path, "w", "GTiff", cells.width, cells.height, 1, **profile) as raster:
        raster.write((relief - relief.min()) / np.ptp(relief) * 1500, 1)


def main(original: Path, scratch: Path) -> None:
    safe, dem = scratch / original.name, scratch / "dem.tif"
    outline = open_sentinel1(original).footprints[0].outline
    x, y = np.add(outline.centroid.coords[0], (-5 * SIDE, 5 * SIDE))
    grid = GeoBox((SIDE, SIDE), Affine(10, 0, x, 0, -10, y), outline.crs)
    if not dem.exists():
        prepare(original, safe)
        write_mountains(dem, grid)
    relief = {"dem": [str(dem)], "dem_heights": "geoid"}
    for name, path, options in [
        ("control points", safe, {}),
        ("control points, zip", safe.with_suffix(".zip"), {}),
        ("terrain corrected", safe, relief | {"calibration": "sigma0"}),
        ("flattened", safe, relief),
        ("flattened, with geometry", safe, relief | {"geometry": True}),
    ]:
        product = open_sentinel1(path, **options)
        product.read(grid[:8, :8]).compute()
        start = time.perf_counter()
        values = product.read(grid).values
        speed = SIDE**2 / 1e6 / (time.perf_counter() - start)
        print(f"{name}: {speed:.1f} Mpx/s, {np.isfinite(values[0]).mean():.1%} valid")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
