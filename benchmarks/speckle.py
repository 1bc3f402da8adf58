"""Speckle filters on simulated speckle: quality, speed against Orfeo and OpenCV, memory.

python -m benchmarks.speckle quality|speed|memory [--folder SCRATCH]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.windows import Window

from sensors.acquisition import as_series
from sensors.layer import as_layer
from sensors.sar import despeckle, despeckle_file
from sensors.sar.speckle_filters import FILTERS

LOOKS = 4
GEOFUSE = Path(sys.executable).with_name("geofuse")
ORFEO_SETTINGS = {"lee": ("nblooks", LOOKS), "frost": ("deramp", 2), "gammamap": ("nblooks", LOOKS)}


def grid(height: int, width: int) -> GeoBox:
    return GeoBox((height, width), Affine(10, 0, 500_000, 0, -10, 5_000_000), "EPSG:32633")


def fields(top: int, height: int, width: int) -> np.ndarray:
    """Rows of speckled fields, with a slanting margin of zeros like that of a geocoded scene."""
    rows, columns = np.ogrid[top : top + height, :width]
    power = np.random.default_rng(top).standard_gamma(LOOKS, (height, width), np.float32)
    power *= np.where((rows // 90 + columns // 70) % 2, np.float32(0.01), np.float32(0.05))
    return power * (columns > rows // 20)


def write_scene(path: Path, height: int, width: int) -> Path:
    box = grid(height, width)
    profile = {"crs": "EPSG:32633", "transform": box.transform, "nodata": 0, "tiled": True}
    with rasterio.open(path, "w", "GTiff", width, height, 1, dtype="float32", **profile) as raster:
        raster.units = ["power"]
        for top in range(0, height, 256):
            rows = min(256, height - top)
            raster.write(fields(top, rows, width), 1, window=Window(0, top, width, rows))
    return path


def best_time(job: Callable[[], object], runs: int, out: Path | None = None) -> float:
    def clear() -> None:
        if out:
            out.unlink(missing_ok=True)

    return min(timeit.repeat(job, clear, number=1, repeat=runs))


def opencv_lee(power: np.ndarray) -> np.ndarray:
    """The usual form, which knows nothing of missing pixels."""
    mean = cv2.boxFilter(power, -1, (7, 7))
    variance = cv2.boxFilter(power * power, -1, (7, 7)) - mean * mean
    weight = np.maximum(0, 1 - mean * mean / (LOOKS * np.maximum(variance, 1e-12)))
    return mean + weight * (power - mean)


def speed(folder: Path) -> None:
    run = partial(subprocess.run, check=True, capture_output=True)
    source, ours, theirs = (
        write_scene(folder / "in.tif", 8192, 8192),
        folder / "a.tif",
        folder / "b.tif",
    )
    os.sync()
    print("| 8192² files | Orfeo | `despeckle_file` | `geofuse despeckle` |\n|---|---|---|---|")
    for name, (key, value) in ORFEO_SETTINGS.items():
        function = best_time(
            partial(despeckle_file, source, ours, filter=name, looks=LOOKS), 3, ours
        )
        words = [GEOFUSE, "despeckle", source, ours, "--filter", name, "--looks", str(LOOKS)]
        command = best_time(partial(run, words), 3, ours)
        ours.unlink()
        orfeo = np.nan
        if shutil.which("otbcli_Despeckle"):
            words = ["otbcli_Despeckle", "-in", source, "-out", theirs, "-filter", name]
            words += [f"-filter.{name}.rad", "3", f"-filter.{name}.{key}", str(value)]
            orfeo = best_time(partial(run, words), 1, theirs)
            theirs.unlink()
        cells = [f"{seconds:.2f} s ({orfeo / seconds:.1f}x)" for seconds in (function, command)]
        print(f"| {name} | {orfeo:.1f} s | {' | '.join(cells)} |")

    power = fields(0, 4096, 4096)
    layer = as_layer(np.where(power > 0, power, np.nan)[None], grid(4096, 4096), ["VV"], "power")
    peer = best_time(partial(opencv_lee, power), 5)
    print(f"\n4096² in memory. OpenCV's box-filter Lee: {peer:.3f} s")
    for name in FILTERS:
        if name != "quegan":
            seconds = best_time(
                partial(despeckle, layer, filter=name, looks=LOOKS), 5 if name == "lee" else 2
            )
            print(f"{name}: {seconds:.3f} s" + f" ({peer / seconds:.1f}x)" * (name == "lee"))


def memory(folder: Path) -> None:
    source = write_scene(folder / "in.tif", 17_000, 25_000)
    # A child's `ru_maxrss` starts from its parent's, so the child reads its own peak.
    script = (
        "import sys; from sensors.sar import despeckle_file;"
        "despeckle_file(*sys.argv[1:], looks='auto');"
        "print(*(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    )
    words = [sys.executable, "-c", script, source, folder / "out.tif"]
    kibibytes = int(subprocess.check_output(words).split()[1])
    print(f"Lee on 25,000 x 17,000 pixels: at most {kibibytes * 1024 / 1e6:.0f} MB")


def quality(_: Path) -> None:
    """On a 6 dB step between two uniform fields. Quegan's filter has eight dates of it."""
    size, middle = 1120, 563
    truth = np.where(np.arange(size) < middle, 0.025, 0.1)
    print("| Filter | Looks | Looks after | Mean bias, dB | Edge kept |\n|---|---|---|---|---|")
    for looks in (1, LOOKS):
        speckle = np.random.default_rng(0).gamma(looks, 1 / looks, (8, 1, size, size))
        dates = [
            as_layer((truth * each).astype("f4"), grid(size, size), ["VV"], "power")
            for each in speckle
        ]
        series = as_series(
            [date.chunk() for date in dates], np.arange(8).astype("M8[D]"), [("", 0)] * 8
        )
        for name in FILTERS:
            result = despeckle(series if name == "quegan" else dates[0], filter=name, looks=looks)
            image = result.values.reshape(-1, *result.shape[-2:])[0]
            if name == "multilook":  # Its edge depends only on where the blocks fall.
                image = image.repeat(7, axis=0).repeat(7, axis=1)
            uniform, before = (each[:, middle + 11 :] for each in (image, dates[0].values[0]))
            bias = 10 * np.log10(uniform.mean() / before.mean())
            step = image[:, middle : middle + 2].mean() - image[:, middle - 2 : middle].mean()
            cells = f"{uniform.mean() ** 2 / uniform.var():.1f} | {bias:+z.2f}"
            edge = "" if name == "multilook" else f"{step / 0.075:.0%}"
            print(f"| {name} | {looks} | {cells} | {edge} |")


if __name__ == "__main__":
    parts = {"quality": quality, "speed": speed, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--folder", help="Where to put the scratch files (up to 3.4 GB).")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        parts[arguments.part](Path(scratch))
