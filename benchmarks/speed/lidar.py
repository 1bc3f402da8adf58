"""Point clouds to surface and terrain models."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.harness import Job, Peer, run
from benchmarks.speed.rasters import CRS, NORTH, WEST, largest_difference, read, within

DENSITY, RESOLUTION = 12.5, 0.5
SWATH_METRES, PLOT_METRES = 250, 40


def las(folder: Path, count: int) -> None:
    simulate(folder / "cloud.las", count)


def laz(folder: Path, count: int) -> None:
    simulate(folder / "cloud.laz", count)


def simulate(path: Path, count: int) -> None:
    """Houses and trees on hills, unclassified, in the order of a scanner flown east and west."""
    import laspy
    import pyproj

    random, side = np.random.default_rng(0), np.sqrt(count / DENSITY)
    lines = round(side / SWATH_METRES) or 1
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array([WEST, NORTH, 0])
    header.add_crs(pyproj.CRS(CRS))
    with laspy.open(path, "w", header=header) as writer:
        for start in range(0, count, 10**6):
            index = np.arange(start, min(start + 10**6, count))
            line, along = np.divmod(index * lines / count, 1)
            sweep = np.abs(index / (side / lines * np.sqrt(DENSITY)) % 2 - 1)
            jitter = random.uniform(0, 0.2, (2, len(index)))
            x, y = np.array([along, (line + sweep) / lines]) * side + jitter
            east, north = x % PLOT_METRES, y % PLOT_METRES
            on_roof = (east < 18) & (north < 12)
            in_tree = (np.hypot(east - 29, north - 26) < 6) & (random.random(len(x)) < 0.7)
            z = 200 + 15 * np.sin(x / 170) * np.cos(y / 230) + random.normal(0, 0.03, len(x))
            z += on_roof * (9 - np.abs(north - 6) / 2) + in_tree * random.uniform(4, 14, len(x))
            points = laspy.ScaleAwarePointRecord.zeros(len(x), header=header)
            points.x, points.y, points.z = x + WEST, y + NORTH, z
            points.return_number, points.number_of_returns = np.ones(len(x), int), 1 + in_tree
            points.intensity, points.gps_time = random.integers(500, 1500, len(x)), index * 2e-6
            points.point_source_id = line.astype(int) + 1
            writer.write_points(points)


def run_pdal(*stages: Any, program: str = "pdal") -> None:
    pipeline = json.dumps([str(stage) if isinstance(stage, Path) else stage for stage in stages])
    run(program, "pipeline", "--stdin", input=pipeline)


def highest_like(raster: Path, out: Path) -> dict[str, Any]:
    """PDAL's writer of the highest point in each cell of a raster."""
    import rasterio

    with rasterio.open(raster) as like:
        size = {"width": like.width, "height": like.height, "resolution": like.res[0]}
        corner = {"origin_x": like.bounds.left, "origin_y": like.bounds.bottom}
    method = {"output_type": "max", "binmode": True, "data_type": "float32"}
    return {"type": "writers.gdal", "filename": str(out), **size, **corner, **method}


def _cloud(inputs: Path) -> Path:
    return next(inputs.glob("cloud.*"))


def surface(inputs: Path, out: Path) -> Path:
    from sensors.lidar import dsm

    dsm(_cloud(inputs), out / "dsm.tif", resolution=RESOLUTION, fill=False)
    return out / "dsm.tif"


def surface_with_pdal(inputs: Path, out: Path) -> Path:
    """On the grid of geofuse's result, which lies in a folder beside `out`."""
    run_pdal(_cloud(inputs), highest_like(next(out.parent.glob("*/dsm.tif")), out / "pdal.tif"))
    return out / "pdal.tif"


def same_heights(ours: Path, theirs: Path) -> str:
    return largest_difference(read(ours), read(theirs), 0)


def mean_of_bands(inputs: Path, _: Path, resolution: float = RESOLUTION, **options: Any) -> float:
    from sensors.grid import find_scenes
    from sensors.lidar import Lidar

    source = Lidar(path=[str(_cloud(inputs))], **options)
    return float(source.layer(find_scenes(source.footprints(), resolution)[0].grid).mean())


def terrain_with_pdal(inputs: Path, out: Path) -> Path:
    ground = {"type": "filters.smrf"}, {"type": "filters.range", "limits": "Classification[2:2]"}
    method = {"output_type": "mean", "binmode": True, "resolution": 1}
    run_pdal(
        _cloud(inputs),
        *ground,
        {"type": "writers.gdal", "filename": str(out / "dtm.tif"), **method},
    )
    return out / "dtm.tif"


def same_terrain(ours: float, theirs: Path) -> str:
    """PDAL leaves holes under the houses."""
    return within("mean height in cm", 100 * ours, 100 * np.nanmean(read(theirs)), 0.002)


SIZES = (2e5, 2e7, 1e8)
JOBS = {
    f"dsm-{kind.__name__}": Job(
        "points",
        SIZES if kind is las else (*SIZES[:2], None),
        kind,
        surface,
        f"dsm {{inputs}}/cloud.{kind.__name__} {{out}}/dsm.tif --resolution {RESOLUTION} --no-fill",
        Peer("PDAL", surface_with_pdal, same_heights, program="pdal"),
    )
    for kind in (las, laz)
} | {
    "ground": Job(
        "points",
        SIZES,
        las,
        partial(mean_of_bands, resolution=1, bands=["dtm"], classes=False),
        None,
        Peer("PDAL's SMRF", terrain_with_pdal, same_terrain, program="pdal"),
    ),
    "lidar-all-bands": Job("points", SIZES, las, mean_of_bands),
}
