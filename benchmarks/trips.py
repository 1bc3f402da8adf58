"""Roads from GPS alone, at several sampling rates and noise levels.

python -m benchmarks.trips [DATA]

DATA is the folder of real data. Without it, only the simulated town is scored.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import geopandas as gpd
import numpy as np
import pandas as pd
from pyproj import Transformer

from fusion.metrics import score_lines
from fusion.roads.matching import Matcher
from fusion.trips import Trips, roads_from_trips
from sensors.gps import Gps
from sensors.simulate import gps
from sensors.simulate.town import build_town

Case = tuple[str, pd.DataFrame, gpd.GeoDataFrame, float]


def read(path: Path, truth: gpd.GeoDataFrame, crs: str | None = None) -> pd.DataFrame:
    fixes = pd.concat(Gps(path=[str(path)], crs=crs).fixes())
    project = Transformer.from_crs(4326, truth.crs, always_xy=True).transform
    x, y = project(fixes["lon"], fixes["lat"])
    return fixes.assign(x=x, y=y)


def simulated(folder: Path) -> Iterator[Case]:
    town = build_town(1000, (500_000, 5_001_000), np.random.default_rng(7))

    def drive(interval: int, error: float) -> pd.DataFrame:
        with patch.multiple(gps, _INTERVALS=(interval,), ERROR_METRES=error):
            gps.write_gps(town, folder / "gps.csv.gz", np.random.default_rng(7))
        return read(folder / "gps.csv.gz", town.roads)

    passes = Matcher(town.roads, noise=2).match(drive(1, 0))
    is_whole = (passes["stop"] - passes["start"]).abs() > town.roads.length.values[
        passes["edge"]
    ] / 2
    driven = town.roads.iloc[passes["edge"][is_whole].unique()]
    for interval in (1, 5, 15, 30):
        for error in (2.5, 10):
            yield f"simulated, {interval} s, {error} m", drive(interval, error), driven, 8


def chicago(folder: Path) -> Iterator[Case]:
    truth = gpd.read_file(folder / "roads-driven.gpkg")
    fixes = read(folder / "gps.csv.gz", truth, "EPSG:32616")
    for every in (1, 5, 10, 20):
        yield f"chicago, 1 fix in {every}", fixes[::every].reset_index(drop=True), truth, 15


def report(cases: Iterator[Case]) -> None:
    for name, fixes, truth, snap in cases:
        trips = Trips.of([fixes].copy)
        scores = score_lines(truth, roads_from_trips(trips).set_crs(truth.crs), snap=snap)
        figures = f"line F1 {scores['line_f1']:.2f}  APLS {scores['apls']:.2f}"
        print(f"{name:24} noise {trips.noise:4.1f} m  {figures}  within {snap} m")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        report(simulated(Path(scratch)))
    for data in sys.argv[1:]:
        report(chicago(Path(data) / "tasks" / "chicago"))
