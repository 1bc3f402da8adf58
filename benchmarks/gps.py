"""GPS file to raster on simulated trips, against pandas + pyproj + datashader.

python benchmarks/gps.py FOLDER [--fixes 10000000] [--only geofuse]
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyproj
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors.cog import write_cog
from sensors.gps import Gps

GRID = GeoBox((4096, 4096), Affine(2, 0, 500_000, 0, -2, 5_000_000), "EPSG:32633")
TRIP_FIXES = 200
BATCH_TRIPS = 2500


def simulate(path: Path, fixes: int) -> None:
    """Vehicles that wander over 8 km at 10 m/s, with a fix every 3 s."""
    random, shape = np.random.default_rng(0), (BATCH_TRIPS, TRIP_FIXES)
    schema = pa.schema({"trip_id": "int64", "time": "int64", "lon": "double", "lat": "double"})
    with pa.csv.CSVWriter(path, schema) as writer:
        for first in range(0, fixes // TRIP_FIXES, BATCH_TRIPS):
            heading = random.uniform(0, 7, (BATCH_TRIPS, 1)) + random.normal(0, 0.2, shape).cumsum(
                1
            )
            east, south = (
                np.abs((random.uniform(0, 16e3, (BATCH_TRIPS, 1)) + step.cumsum(1)) % 16e3 - 8e3)
                for step in (30 * np.cos(heading), 30 * np.sin(heading))
            )
            trips, steps = np.indices(shape)
            lon, lat = 15.001 + east / 78_600, 45.153 - south / 111_100
            columns = [first + trips, 1_700_000_000 + trips + 3 * steps, lon.round(6), lat.round(6)]
            writer.write(pa.table([column.ravel() for column in columns], schema=schema))


def geofuse(path: Path, out: Path) -> None:
    write_cog(Gps(path=[str(path)], bands=["points", "trips"]).layer(GRID), out)


def geofuse_all_bands(path: Path, out: Path) -> None:
    write_cog(Gps(path=[str(path)]).layer(GRID), out)


def peer(path: Path, out: Path) -> None:
    """Points and lines, without any cleaning and without telling trips apart."""
    import datashader

    table = pd.read_csv(path, engine="pyarrow")
    project = pyproj.Transformer.from_crs(4326, GRID.crs.epsg, always_xy=True).transform
    x, y = project(table["lon"].to_numpy(), table["lat"].to_numpy())
    ends = np.flatnonzero(np.diff(table["trip_id"])) + 1
    lines = pd.DataFrame({"x": np.insert(x, ends, np.nan), "y": np.insert(y, ends, np.nan)})
    left, bottom, right, top = GRID.boundingbox
    canvas = datashader.Canvas(GRID.width, GRID.height, (left, right), (bottom, top))
    bands = [canvas.points(lines, "x", "y"), canvas.line(lines, "x", "y", datashader.count())]
    place = {"crs": GRID.crs.to_wkt(), "transform": GRID.transform, "dtype": "float32"}
    packing = {"compress": "deflate", "level": 1, "overview_resampling": "average"}
    with rasterio.open(
        out, "w", "COG", GRID.width, GRID.height, 2, num_threads="all_cpus", **place, **packing
    ) as raster:
        raster.write(np.array(bands, np.float32)[:, ::-1])


JOBS: dict[str, Callable[[Path, Path], None]] = {
    job.__name__: job for job in (geofuse, geofuse_all_bands, peer)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fixes", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3, help="the first one also compiles")
    parser.add_argument("--only", nargs="*", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    path = options.folder / f"fixes-{options.fixes}.csv"
    if not path.exists():
        options.folder.mkdir(parents=True, exist_ok=True)
        simulate(path, options.fixes)
    for name in options.only:
        seconds = []
        for _ in range(options.runs):
            start = time.perf_counter()
            JOBS[name](path, options.folder / f"{name}.tif")
            seconds.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{name}: {min(seconds):.2f} s; peak memory so far {peak:.2f} GB")


if __name__ == "__main__":
    main()
