"""A cloud-masked median of simulated Sentinel-2 items."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Job, Peer
from benchmarks.speed.rasters import CRS, grid, largest_difference

DATES, BANDS = 12, ["B02", "B03", "B04", "B08"]


def items(folder: Path, pixels: int) -> None:
    for day in range(1, DATES + 1):
        write_item(folder, day, math.isqrt(pixels) // 2 * 2)


def write_item(folder: Path, day: int, side: int) -> None:
    import rasterio

    from sensors.simulate.texture import noise

    rng, assets = np.random.default_rng(day), {}
    classes = np.where(noise(rng, side // 2, 100, octaves=3) > 0.6, 9, 4).astype(np.uint8)
    ground = 2600 + 300 * noise(np.random.default_rng(0), side, 12, octaves=3).clip(-4, 4)
    bands = {b: (ground + rng.integers(-100, 100, ground.shape)).astype(np.uint16) for b in BANDS}
    for band, pixels in (bands | {"SCL": classes}).items():
        box, path = grid(side, side).zoom_to(pixels.shape), folder / f"{day}_{band}.tif"
        profile = {"count": 1, "dtype": pixels.dtype, "nodata": 0, "crs": CRS}
        with rasterio.open(
            path, "w", "COG", *pixels.shape, transform=box.transform, compress="deflate", **profile
        ) as raster:
            raster.write(pixels, 1)
        place = {"proj:shape": pixels.shape, "proj:transform": box.transform[:6]}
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


def _grid_of(inputs: Path):
    return grid(*json.loads((inputs / "1.json").read_text())["assets"][BANDS[0]]["proj:shape"])


def median(inputs: Path, _: Path) -> np.ndarray:
    from sensors.source import open_source

    source = open_source("optical", inputs / "*.json").aligned()  # As a stack does.
    return source.features(_grid_of(inputs), {}).values


def with_odc_stac(inputs: Path, _: Path) -> np.ndarray:
    import odc.stac

    from sensors.optical.sentinel2 import MASKED_CLASSES
    from sensors.stac import read_items

    items = [item for path in inputs.glob("*.json") for item in read_items(str(path))]
    data = odc.stac.load(
        items, geobox=_grid_of(inputs), dtype="uint16", chunks={"x": 1024, "y": 1024}
    )
    numbers = data[BANDS].to_array()
    clear = numbers.astype("float32").where((numbers > 0) & ~data["SCL"].isin(MASKED_CLASSES))
    return ((clear.median("time") - 1000) / 10_000).values


JOBS = {
    "composite": Job(
        "pixels",
        (512**2, 2048**2, None),
        items,
        median,
        None,
        Peer(
            "odc-stac + xarray",
            with_odc_stac,
            partial(largest_difference, most=1e-6),
            module="odc.stac",
        ),
    )
}
