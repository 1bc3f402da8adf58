"""GPS fixes to a raster, and to a road graph."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.harness import Job, Peer
from benchmarks.speed.rasters import CRS, NORTH, STRIP, WEST, read, within, write_square

SIDE, TRIP_FIXES, BATCH_TRIPS = 4096, 200, 500


def wandering(folder: Path, fixes: int) -> None:
    """Vehicles that wander over 8 km at 10 m/s, with a fix every 3 s, and a grid of 2 m there."""
    import pyarrow as pa
    import pyarrow.csv

    write_square(folder / "grid.tif", SIDE**2, 2, lambda *_: np.zeros((STRIP, SIDE)), dtype="uint8")
    random, shape = np.random.default_rng(0), (BATCH_TRIPS, TRIP_FIXES)
    schema = pa.schema({"trip_id": "int64", "time": "int64", "lon": "double", "lat": "double"})
    with pa.csv.CSVWriter(folder / "fixes.csv", schema) as writer:
        for first in range(0, fixes // TRIP_FIXES, BATCH_TRIPS):
            turns = random.normal(0, 0.2, shape).cumsum(1)
            heading = random.uniform(0, 7, (BATCH_TRIPS, 1)) + turns
            east, south = (
                np.abs((random.uniform(0, 16e3, (BATCH_TRIPS, 1)) + step.cumsum(1)) % 16e3 - 8e3)
                for step in (30 * np.cos(heading), 30 * np.sin(heading))
            )
            trips, steps = np.indices(shape)
            lon, lat = 15.001 + east / 78_600, 45.153 - south / 111_100
            columns = [first + trips, 1_700_000_000 + trips + 3 * steps, lon.round(6), lat.round(6)]
            writer.write(pa.table([column.ravel() for column in columns], schema=schema))


def rasterize(inputs: Path, out: Path, **options: object) -> Path:
    from sensors.gps import rasterize

    rasterize(inputs / "fixes.csv", out / "gps.tif", like=inputs / "grid.tif", **options)
    return out / "gps.tif"


def with_datashader(inputs: Path, out: Path) -> Path:
    """Points and lines, without any cleaning and without telling trips apart."""
    import datashader
    import pandas as pd
    import pyproj
    import rasterio

    table = pd.read_csv(inputs / "fixes.csv", engine="pyarrow")
    project = pyproj.Transformer.from_crs(4326, CRS, always_xy=True).transform
    x, y = project(table["lon"].to_numpy(), table["lat"].to_numpy())
    ends = np.flatnonzero(np.diff(table["trip_id"])) + 1
    lines = pd.DataFrame({"x": np.insert(x, ends, np.nan), "y": np.insert(y, ends, np.nan)})
    with rasterio.open(inputs / "grid.tif") as like:
        (left, bottom, right, top), place = like.bounds, {"crs": CRS, "transform": like.transform}
    canvas = datashader.Canvas(SIDE, SIDE, (left, right), (bottom, top))
    bands = [canvas.points(lines, "x", "y"), canvas.line(lines, "x", "y", datashader.count())]
    packing = {
        "compress": "deflate",
        "level": 1,
        "overview_resampling": "average",
        "num_threads": "all_cpus",
    }
    with rasterio.open(
        out / "gps.tif", "w", "COG", SIDE, SIDE, 2, dtype="float32", **place, **packing
    ) as raster:
        raster.write(np.array(bands, np.float32)[:, ::-1])
    return out / "gps.tif"


def same_counts(ours: Path, theirs: Path) -> str:
    """geofuse rounds positions to 1/256 pixel, and counts a trip once where it crosses itself."""
    points, lines = (
        [np.nan_to_num(read(path, band)) for path in (ours, theirs)] for band in (1, 2)
    )
    shared = np.minimum(*points).sum(dtype=float) / points[1].sum(dtype=float)
    assert shared > 0.99, f"only {shared:.1%} of the fixes are in the same pixel"
    marked = within("line pixels", *(each.sum(dtype=float) for each in lines), 0.05)
    return f"{shared:.1%} of the fixes in the same pixel; {marked}"


def driven_town(folder: Path, area: int) -> None:
    from sensors.simulate.gps import write_gps
    from sensors.simulate.town import build_town

    random = np.random.default_rng(11)
    write_gps(build_town(math.isqrt(area), (WEST, NORTH), random), folder / "gps.csv.gz", random)
    project = "target: roads\nsources: {gps: {sensor: gps, path: gps.csv.gz}}\n"
    (folder / "project.yaml").write_text(project)


def map_trips(inputs: Path, out: Path) -> None:
    from fusion.run import run

    run(inputs / "project.yaml", out / "map")


RASTERIZE = "rasterize {inputs}/fixes.csv {out}/gps.tif --like {inputs}/grid.tif"
JOBS = {
    "gps": Job(
        "fixes",
        (1e5, 1e7, 1e8),
        wandering,
        partial(rasterize, bands=["points", "trips"]),
        RASTERIZE + " --option bands=[points,trips]",
        Peer("pandas + pyproj + datashader", with_datashader, same_counts, module="datashader"),
    ),
    "gps-all-bands": Job("fixes", (1e5, 1e7, None), wandering, rasterize, RASTERIZE),
    "trips": Job(
        "m²",
        (5e5, 9e6, 1.6e7),
        driven_town,
        map_trips,
        "run {inputs}/project.yaml --out {out}/map",
    ),
}
