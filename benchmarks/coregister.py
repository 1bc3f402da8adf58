"""Recover known shifts, injected into the georeference of real SAR images, against optical ones.

python -m benchmarks.coregister DATA [--trials 8]
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy.stats import rankdata
from skimage.metrics import normalized_mutual_information

from sensors.coregister import measure_shift
from sensors.grid import find_scenes, metric_crs
from sensors.raster import RasterFile
from sensors.source import Source, open_source

MAX_INJECTED = 10
Tile = tuple[np.ndarray, GeoBox]


@dataclass(frozen=True)
class Pair:
    name: str
    optical: list[Tile]
    sar: list[Tile]
    """In decibels."""


def read(*bands: Path) -> Tile:
    files = [RasterFile.open(path) for path in bands]
    return np.concatenate([file.read(files[0].grid) for file in files]), files[0].grid


def decibels(amplitude: np.ndarray) -> np.ndarray:
    return 20 * np.log10(np.where(amplitude > 0, amplitude, np.nan))


def real_pairs(data: Path) -> Iterator[Pair]:
    folder = data / "samples/terramesh-s1s2"
    for path in sorted(folder.glob("S2L2A/*.tif")):
        yield Pair(f"TerraMesh {path.name[:4]}", [read(path)], [read(folder / "S1RTC" / path.name)])

    folder = data / "samples/spacenet6-rotterdam-chips"
    pixels, grid = read(folder / "sar_masked.tif")
    sar = np.where(pixels == 0, np.nan, pixels), grid
    yield Pair("SpaceNet 6", [read(folder / "rgb_unmasked.tif")], [sar])

    folder = data / "samples/ssl4eo-s12-sample"
    for s2, s1 in zip(*(sorted(folder.glob(f"{s}/*/*")) for s in ("s2a", "s1")), strict=True):
        optical = read(*(s2 / f"B{band}.tif" for band in (2, 3, 4, 8)))
        yield Pair(f"SSL4EO {s2.name[:8]}", [optical], [read(s1 / "VV.tif", s1 / "VH.tif")])

    with xr.open_dataset(next(data.glob("samples/s1s2-worldcereal-cube/*.nc"))) as cube:
        corner = Affine(10, 0, float(cube.x[0]) - 5, 0, -10, float(cube.y[0]) + 5)
        grid = GeoBox((cube.y.size, cube.x.size), corner, cube.crs.crs_wkt)
        s2 = cube[[f"S2-L2A-B0{band}" for band in (2, 3, 4, 8)]].to_dataarray()
        s1 = cube[["S1-SIGMA0-VV", "S1-SIGMA0-VH"]].to_dataarray()
        s2, s1 = (layer.where(layer < 65535).median("t").values for layer in (s2, s1))
    yield Pair("WorldCereal", [(s2, grid)], [(decibels(s1) - 83, grid)])

    folder = data / "tasks/los-angeles/train"
    s2, s1 = ([read(path) for path in sorted(folder.glob(f"{s}/*.tif"))] for s in ("s2", "s1"))
    yield Pair("Los Angeles", s2, [(decibels(pixels) - 60, grid) for pixels, grid in s1])


def save(
    tiles: Sequence[Tile], sensor: str, folder: Path, move: Sequence[float] = (0, 0)
) -> Source:
    """The tiles as a source whose georeference is off by `move`, in metres east and north."""
    folder.mkdir(exist_ok=True)
    extent = tiles[0][1].extent
    metric = metric_crs([extent])
    centre = extent.centroid.coords[0]
    moved = np.add(extent.crs.transformer_to_crs(metric)(*centre), move)
    error = Affine.translation(*np.subtract(metric.transformer_to_crs(extent.crs)(*moved), centre))
    for number, (pixels, grid) in enumerate(tiles):
        profile = {"crs": grid.crs.to_wkt(), "transform": error @ grid.transform, "tiled": True}
        size = grid.width, grid.height, len(pixels)
        with rasterio.open(
            folder / f"{number}.tif", "w", "GTiff", *size, dtype="float32", **profile
        ) as file:
            file.write(pixels.astype(np.float32))
    return open_source(sensor, folder, **({"scale": "dB"} if sensor == "sar" else {}))


def best_by_information(optical: Source, sar: Source, pixel: float, reach: int = 6) -> str:
    """A second opinion: the whole-pixel move, east and north, of greatest mutual information."""
    grid = find_scenes(optical.footprints(), pixel)[0].grid[:1024, :1024]
    fixed, loose = (
        rankdata(layer, nan_policy="omit").reshape(grid.shape)
        for layer in (optical.layer(grid).values[2], sar.layer(grid).values.mean(axis=0))
    )

    def information(move: tuple[int, ...]) -> float:
        moved = np.roll(loose, (move[0], -move[1]), axis=(1, 0))
        both = np.stack([fixed, moved])[:, reach:-reach, reach:-reach]
        return float(normalized_mutual_information(*both[:, ~np.isnan(both).any(axis=0)], bins=12))

    east, north = max(product(range(-reach, reach + 1), repeat=2), key=information)
    return "no peak" if reach in (abs(east), abs(north)) else f"{east:+d}, {north:+d}"


def report(pair: Pair, trials: int, folder: Path) -> str:
    optical = save(pair.optical, "optical", folder / "optical")
    sar = save(pair.sar, "sar", folder / "sar")
    start = time.perf_counter()
    own = measure_shift(optical, sar)
    seconds = time.perf_counter() - start

    random = np.random.default_rng(0)
    errors, beyond_own, refusals = [], [], []
    for length in np.linspace(2, MAX_INJECTED, trials) * own.resolution:
        angle = random.uniform(0, 2 * math.pi)
        move = length * np.array([math.cos(angle), math.sin(angle)])
        shift = measure_shift(optical, save(pair.sar, "sar", folder / "sar", move))
        if shift.applied or shift.verdict == "lines up":
            left = move + np.array([shift.east, shift.north])
            errors.append(math.hypot(*left) / own.resolution)
            beyond_own.append(math.dist(left, (own.east, own.north)) / own.resolution)
        else:
            refusals.append(f"{length / own.resolution:.1f} px")
    worst = [f"{max(values):.2f}" if values else "-" for values in (errors, beyond_own)]
    cells = (
        f"{pair.name}, {own.resolution:.3g} m",
        f"{own.east / own.resolution:+.1f}, {own.north / own.resolution:+.1f}: {own.verdict}",
        best_by_information(optical, sar, own.resolution),
        f"{len(errors)}/{trials}" + (f" (refused {', '.join(refusals)})" if refusals else ""),
        *worst,
    )
    return f"| {' | '.join(map(str, cells))} | {seconds:.2f} |"


def count_false_matches(pairs: Sequence[Pair], folder: Path) -> str:
    """Lay each SAR image, turned four ways, over each optical image that shows other ground."""
    verdicts = []
    for pair in pairs:
        optical = save(pair.optical[:1], "optical", folder / "optical")
        for other, turns in product(pairs, range(4)):
            if turns or other.name.split()[0] != pair.name.split()[0]:
                grid = pair.optical[0][1]
                pixels = np.rot90(other.sar[0][0], turns, (1, 2))[:, : grid.height, : grid.width]
                tile = pixels, grid[: pixels.shape[1], : pixels.shape[2]]
                verdicts.append(measure_shift(optical, save([tile], "sar", folder / "sar")).verdict)
    matched = sum(verdict in ("shifted", "lines up") for verdict in verdicts)
    return f"Unrelated pairs taken for a match: {matched} of {len(verdicts)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=8)
    arguments = parser.parse_args()
    pairs = list(real_pairs(arguments.data))
    print("| Pair | Own offset | By information | Recovered | Error | Less own offset | Seconds |")
    print("|---" * 7 + "|")
    for pair in pairs:
        with tempfile.TemporaryDirectory() as folder:
            print(report(pair, arguments.trials, Path(folder)), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        print(count_false_matches(pairs, Path(folder)))


if __name__ == "__main__":
    main()
