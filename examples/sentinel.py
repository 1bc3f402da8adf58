"""From Sentinel-1 and Sentinel-2 files to a cube and a model, on a simulated town.

Run it as `python examples/sentinel.py OUT`. The town is enlarged five times, so that its streets
show in 10 m pixels.
"""

import argparse
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import yaml
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.features import rasterize

from fusion.stack import stack
from fusion.training.train import train
from sensors.simulate.materials import LOOKS
from sensors.simulate.texture import coarsen, noise
from sensors.simulate.town import CRS, DETAIL, Town, build_town, write_geotiff

SIDE = 384
GRID = GeoBox((SIDE, SIDE), Affine(10, 0, 500_000, 0, -10, 5_000_000), CRS)
BANDS = {"B02": (490, 1), "B03": (560, 1), "B04": (665, 1), "B08": (842, 1), "B11": (1610, 2)}
"""Each band's wavelength in nanometres, and its pixel size in units of 10 m."""
CLEAR, CLOUD = 4, 9


def write_sentinel2(town: Town, folder: Path, day: date, rng: np.random.Generator) -> None:
    """A cloudy date, with the offset that products have had since 25 January 2022."""
    baseline, offset = ("0400", 1000) if day >= date(2022, 1, 25) else ("0301", 0)
    product = folder / f"S2A_MSIL2A_{day:%Y%m%d}T100000_N{baseline}_R022_T33TWL"
    is_cloud = noise(rng, SIDE // 2, 40, octaves=3) > 0.6
    classes = np.where(is_cloud, CLOUD, CLEAR).astype(np.uint8)
    write_geotiff(product / "SCL.tif", classes[None], GRID.zoom_out(2), ["SCL"])
    for band, (nanometres, size) in BANDS.items():
        by_material = np.array([look.reflectance(nanometres) for look in LOOKS], np.float32)
        ground = coarsen(by_material[town.surface] * town.tone, 2 * DETAIL * size)
        seen = np.where(is_cloud.repeat(2 // size, 0).repeat(2 // size, 1), 0.7, ground)
        numbers = (seen * 10_000 + offset).clip(1).astype(np.uint16)
        write_geotiff(product / f"{band}.tif", numbers[None], GRID.zoom_out(size), [band])


def write_sentinel1(town: Town, folder: Path, day: date, rng: np.random.Generator) -> None:
    """Backscatter in dB, with the speckle of 4.4 looks."""
    product = folder / f"S1A_IW_GRDH_1SDV_{day:%Y%m%d}T170000"
    by_material = 10 ** (np.array([look.backscatter for look in LOOKS], np.float32).T / 10)
    for band, power in zip(("VV", "VH"), by_material, strict=True):
        speckled = coarsen(power[town.surface], 2 * DETAIL) * rng.gamma(4.4, 1 / 4.4, (SIDE, SIDE))
        decibels = 10 * np.log10(speckled, dtype=np.float32)
        write_geotiff(product / f"{band}.tif", decibels[None], GRID, [band])


def simulate(out: Path) -> None:
    rng = np.random.default_rng(0)
    town = build_town(2 * SIDE, (0, 0), rng)
    for write, name, delay in ((write_sentinel2, "s2", 0), (write_sentinel1, "s1", 3)):
        (out / name).mkdir(parents=True)
        for step in range(5):
            write(town, out / name, date(2022, 1, 3) + timedelta(12 * step + delay), rng)
    surfaces = town.roads.buffer(town.roads["width"] / 2)
    mask = rasterize(surfaces, (SIDE, SIDE), transform=town.grid_at(2).transform, dtype="uint8")
    write_geotiff(out / "roads.tif", mask[None], GRID, ["road"])


def main(out: Path, *, crops: int, pretrained: bool) -> None:
    simulate(out)
    files = {
        "s2": {"sensor": "optical", "path": "s2", "indices": ["NDVI"]},
        "s1": {"sensor": "sar", "path": "s1", "scale": "dB", "despeckle": "lee"},
    }
    (out / "stack.yaml").write_text(yaml.safe_dump({"sources": files}, sort_keys=False))
    stack(out / "stack.yaml", out / "stack")

    saved = {
        name: {"sensor": each["sensor"], "path": "stack/cubes"} for name, each in files.items()
    }
    project = {
        "target": "roads",
        "sources": saved,
        "labels": "roads.tif",
        "model": {"pretrained": pretrained},
        "training": {"crops": crops},
    }
    (out / "train.yaml").write_text(yaml.safe_dump(project, sort_keys=False))
    train(out / "train.yaml", out / "model")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--crops", type=int, default=800, help="the training budget")
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    main(**vars(parser.parse_args()))
