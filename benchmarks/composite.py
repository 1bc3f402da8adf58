"""A cloud-masked median of simulated Sentinel-2 items, against plain odc-stac and xarray.

Run `python -m benchmarks.composite FOLDER`. The first run writes the items there.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import odc.stac
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors.optical.sentinel2 import MASKED_CLASSES
from sensors.simulate.texture import noise
from sensors.source import open_source
from sensors.stac import read_items

DATES, SIDE, BANDS = 12, 2048, ["B02", "B03", "B04", "B08"]
GRID = GeoBox((SIDE, SIDE), Affine(10, 0, 500_000, 0, -10, 5_000_000), "EPSG:32633")


def write_item(folder: Path, day: int) -> None:
    rng, assets = np.random.default_rng(day), {}
    classes = np.where(noise(rng, SIDE // 2, 100, octaves=3) > 0.6, 9, 4).astype(np.uint8)
    bands = {band: rng.integers(1200, 4000, (SIDE, SIDE), np.uint16) for band in BANDS}
    for band, pixels in (bands | {"SCL": classes}).items():
        grid, path = GRID.zoom_to(pixels.shape), folder / f"{day}_{band}.tif"
        profile = {"count": 1, "dtype": pixels.dtype, "nodata": 0, "crs": str(grid.crs)}
        with rasterio.open(
            path, "w", "COG", *pixels.shape, transform=grid.transform, compress="deflate", **profile
        ) as raster:
            raster.write(pixels, 1)
        place = {"proj:shape": pixels.shape, "proj:transform": grid.transform[:6]}
        assets[band] = {"href": path.name, "type": "image/tiff", "roles": ["data"], **place}
    properties = {"datetime": f"2024-05-{day:02}T10:00:00Z", "s2:processing_baseline": "05.10"}
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"],
        "id": f"S2A_{day}",
        "geometry": None,
        "links": [],
        "properties": properties | {"proj:epsg": 32633},
        "assets": assets,
    }
    (folder / f"{day}.json").write_text(json.dumps(item))


def ours(folder: Path) -> np.ndarray:
    return open_source("optical", folder / "*.json").features(GRID, {}).values


def plain(folder: Path) -> np.ndarray:
    items = [item for path in folder.glob("*.json") for item in read_items(str(path))]
    data = odc.stac.load(items, geobox=GRID, dtype="uint16", chunks={"x": 1024, "y": 1024})
    numbers = data[BANDS].to_array()
    clear = numbers.astype("float32").where((numbers > 0) & ~data["SCL"].isin(MASKED_CLASSES))
    return ((clear.median("time") - 1000) / 10_000).values


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    if not folder.exists():
        folder.mkdir(parents=True)
        for day in range(1, DATES + 1):
            write_item(folder, day)
    results = []
    for method in (ours, plain):
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            result = method(folder)
            seconds.append(time.perf_counter() - start)
        results.append(result)
        print(f"{method.__name__}: {min(seconds):.2f} s")
    np.testing.assert_allclose(*results, atol=1e-6)
