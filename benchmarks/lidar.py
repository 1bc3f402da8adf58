"""LiDAR against PDAL: speed and memory on simulated clouds, and accuracy on real ones.

python benchmarks/lidar.py simulate FOLDER [--points 50000000]
python benchmarks/lidar.py speed FOLDER [--points 50000000] [--pdal PROGRAM]
python benchmarks/lidar.py memory FOLDER [--points 50000000]
python benchmarks/lidar.py accuracy FOLDER [--data ../shared/data] [--pdal PROGRAM]
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import pyproj
import rasterio
from odc.geo.geobox import GeoBox

from sensors.grid import find_scenes
from sensors.lidar import Lidar, dsm

DENSITY, RESOLUTION = 12.5, 0.5
SWATH_METRES, PLOT_METRES = 250, 40
WEST, SOUTH = 500_000, 5_000_000
CLOUDS = {
    "delft": ("tasks/delft/*.laz", "EPSG:28992"),
    "ign": ("samples/ign-lidarhd/ign-pdal-tools/test_data_*.laz", None),
    "ign-pacasam": ("samples/ign-lidarhd/pacasam/laz/*.laz", None),
    "ign-thinned": ("samples/ign-lidarhd/ign-pdal-tools/decimated_laz/*.laz", None),
}


def simulate(path: Path, count: int) -> None:
    """Houses and trees on hills, unclassified, in the order of a scanner flown east and west."""
    random, side = np.random.default_rng(0), np.sqrt(count / DENSITY)
    lines = round(side / SWATH_METRES) or 1
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.scales, header.offsets = np.full(3, 0.01), np.array([WEST, SOUTH, 0])
    header.add_crs(pyproj.CRS("EPSG:32633"))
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
            points.x, points.y, points.z = x + WEST, y + SOUTH, z
            points.return_number, points.number_of_returns = np.ones(len(x), int), 1 + in_tree
            points.intensity, points.gps_time = random.integers(500, 1500, len(x)), index * 2e-6
            points.point_source_id = line.astype(int) + 1
            writer.write_points(points)


def run_pdal(program: str, *stages: Any) -> None:
    pipeline = json.dumps([str(stage) if isinstance(stage, Path) else stage for stage in stages])
    subprocess.run([program, "pipeline", "--stdin"], input=pipeline, text=True, check=True)


def highest_like(raster: Path, out: Path) -> dict[str, Any]:
    """PDAL's writer of the highest point in each cell of a raster."""
    with rasterio.open(raster) as like:
        size = {"width": like.width, "height": like.height, "resolution": like.res[0]}
        corner = {"origin_x": like.bounds.left, "origin_y": like.bounds.bottom}
    method = {"output_type": "max", "binmode": True, "data_type": "float32"}
    return {"type": "writers.gdal", "filename": str(out), **size, **corner, **method}


def read(raster: Path) -> np.ndarray:
    with rasterio.open(raster) as file:
        return file.read(1, masked=True).filled(np.nan)


def grid_of(source: Lidar, resolution: float) -> GeoBox:
    return find_scenes(source.footprints(), resolution)[0].grid


def terrain(path: Path) -> None:
    source = Lidar(path=[str(path)], bands=["dtm"], classes=False)
    source.layer(grid_of(source, 1)).mean().compute()


def all_bands(path: Path) -> None:
    source = Lidar(path=[str(path)])
    source.layer(grid_of(source, RESOLUTION)).data.sum().compute()


def surface(path: Path, *, fill: bool = True) -> None:
    dsm(path, path.with_name("geofuse.tif"), resolution=RESOLUTION, fill=fill, overwrite=True)


def seconds(job: Callable[[], object], runs: int = 1) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def compare(name: str, ours: float, theirs: float) -> None:
    print(f"{name}: geofuse {ours:.2f} s, PDAL {theirs:.2f} s, {theirs / ours:.1f}x", flush=True)


def speed(las: Path, pdal: str) -> None:
    """File to file, the best of two runs; the ground filter once, from the file."""
    ours, theirs, small = (las.with_name(name) for name in ("geofuse.tif", "pdal.tif", "small.las"))
    simulate(small, 10**5)
    for compiled_first in (surface, terrain):
        compiled_first(small)
    for path in (las, las.with_suffix(".laz")):
        own = seconds(lambda path=path: surface(path, fill=False), 2)
        writer = highest_like(ours, theirs)
        compare(f"DSM, {path.name}", own, seconds(lambda p=path, w=writer: run_pdal(pdal, p, w), 2))
        print("  equal in every cell:", np.array_equal(read(ours), read(theirs), equal_nan=True))
    smrf = {"type": "filters.smrf"}, {"type": "writers.null"}
    compare("Ground", seconds(lambda: terrain(las)), seconds(lambda: run_pdal(pdal, las, *smrf)))


def memory(las: Path) -> None:
    """Each job in a process of its own."""
    for job in (surface, all_bands):
        code = (
            f"import sys, lidar; lidar.{job.__name__}(lidar.Path(sys.argv[1]));"
            "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
        )
        command = [sys.executable, "-c", code, las.absolute()]
        peak = float(subprocess.check_output(command, cwd=Path(__file__).parent)) / 1024
        print(f"{job.__name__}, {las.name}: peak memory {peak:.0f} MB", flush=True)


def erase_classes(source: Lidar, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    copies = [folder / f"{number}.las" for number in range(len(source.files))]
    for path, copy in zip(source.files, copies, strict=True):
        cloud = laspy.read(path)
        cloud.classification = np.zeros(len(cloud), np.uint8)
        cloud.write(copy)
    return copies


def terrain_error(source: Lidar, provider: Lidar) -> float:
    """The RMS height of the provider's ground points above the DTM's cells of 0.5 m."""
    grid = grid_of(provider, RESOLUTION).pad(1)
    dtm = source.layer(grid).sel(band="dtm").values
    clouds = map(laspy.read, provider.files)
    x, y, z = np.concatenate([cloud.xyz[cloud.classification == 2] for cloud in clouds]).T
    columns, rows = np.array(~grid.transform @ (x, y), int)
    return float(np.sqrt(np.mean((dtm[rows, columns] - z) ** 2)))


def iou(first: np.ndarray, second: np.ndarray) -> float:
    return (first & second).sum() / (first | second).sum()


def delft_iou(source: Lidar, folder: Path) -> float:
    from rasterio.features import geometry_mask

    from sensors.vectors import read_vectors

    grid = grid_of(source, RESOLUTION)
    truth, area = (
        geometry_mask(read_vectors(folder / name).geometry, grid.shape, grid.transform, invert=True)
        for name in ("bgt_pand.sqlite", "labelled-area.gpkg")
    )
    return iou((source.building_probability(grid).values[0] >= 0.5)[area], truth[area])


def accuracy(folder: Path, data: Path, pdal: str) -> None:
    """Both filters' ground points become a DTM in the same way."""
    for name, (pattern, crs) in CLOUDS.items():
        provider = Lidar(path=[str(data / pattern)], crs=crs)
        copies, filtered = erase_classes(provider, folder / name), folder / f"{name}-smrf.las"
        writer = {"type": "writers.las", "filename": str(filtered), "forward": "all"}
        run_pdal(pdal, *copies, {"type": "filters.merge"}, {"type": "filters.smrf"}, writer)
        erased, smrf = Lidar(path=copies, crs=crs), Lidar(path=[str(filtered)], crs=crs)
        ours, theirs = (terrain_error(source, provider) for source in (erased, smrf))
        print(f"{name}: DTM RMSE {ours:.3f} m, with SMRF {theirs:.3f} m")
        grid = grid_of(provider, RESOLUTION)
        masks = (source.building_probability(grid).values >= 0.5 for source in (erased, provider))
        print(f"  buildings without classes against the building class: IoU {iou(*masks):.3f}")
        if name == "delft":
            scores = [delft_iou(source, data / "tasks/delft") for source in (provider, erased)]
            print("  against the footprints: IoU {:.3f}, without classes {:.3f}".format(*scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["simulate", "speed", "memory", "accuracy"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--points", type=int, default=50_000_000)
    parser.add_argument("--pdal", default="pdal", help="the PDAL program")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    las = options.folder / f"{options.points}.las"
    if options.job == "accuracy":
        return accuracy(options.folder, options.data, options.pdal)
    for path in [las] if options.job == "memory" else [las, las.with_suffix(".laz")]:
        if not path.exists():
            simulate(path, options.points)
    if options.job == "speed":
        speed(las, options.pdal)
    elif options.job == "memory":
        memory(las)


if __name__ == "__main__":
    main()
