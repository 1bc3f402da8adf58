"""A simulated town as all five sensors deliver it: inspecting its files, and stacking them."""

import math
from pathlib import Path

from benchmarks.speed.harness import Job

FILES = ("image", "gps.csv.gz", "sar.tif", "lidar", "hyperspectral.img")


def surveyed_town(folder: Path, area: int) -> None:
    from sensors.simulate import SENSORS, simulate_town

    simulate_town(folder, size=math.isqrt(area) // 16 * 16, sensors=SENSORS)


def inspect(inputs: Path, _: Path) -> None:
    from fusion.inspection import inspect

    inspect([inputs / "train" / name for name in FILES], scale="power")


def stack(inputs: Path, out: Path) -> None:
    from fusion.stack import stack

    stack(inputs / "project.yaml", out)


SIZES = (256**2, 1024**2, None)
JOBS = {
    "inspect": Job(
        "m²",
        SIZES,
        surveyed_town,
        inspect,
        "inspect --option scale=power" + "".join(f" {{inputs}}/train/{name}" for name in FILES),
    ),
    "stack": Job("m²", SIZES, surveyed_town, stack, "stack {inputs}/project.yaml --out {out}"),
}
