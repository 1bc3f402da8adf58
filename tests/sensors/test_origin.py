"""A changed file changes the fingerprint of the ground that it bears on, and of no other."""

import os

import numpy as np
import pytest

from sensors.fingerprint import pinned_stamps, stamps
from sensors.origin import Origin
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.clouds import garden, write_cloud
from tests.rasters import WEST, utm_grid, write_raster
from tests.sensors.test_hyperspectral import write_envi
from tests.sensors.test_sentinel2 import product_name, write_bands

APART = 5000


def backscatter(folder, west):
    pixels = np.random.default_rng(0).gamma(4, 0.02, (16, 16)).astype("f4")
    grid, metadata = utm_grid(16, 16, 10, west), {"units": ["power"]}
    return write_raster(folder / f"{west}_VV.tif", pixels, grid, metadata=metadata)


def surface(folder, west):
    pixels = np.full((16, 16), 300, "f4")
    return write_raster(folder / f"dsm-{west}.tif", pixels, utm_grid(16, 16, 1, west))


def cloud(folder, west):
    fields = garden(16)
    return write_cloud(folder / f"{west}.las", fields | {"x": fields["x"] + west - WEST})


def spectra(folder, west):
    return write_envi(folder / f"{west}.img", west=west)


def bands(folder, west):
    product = folder / f"{product_name('0509')}_{west}"
    return write_bands(product, 1000, grid=utm_grid(24, 24, 10, west)) / "B04.tif"


def stacked(sensor, path, **options):
    return stack_sources({"own": open_source(sensor, path, **options)}, coregister=False)


def changed(stack, file, windows=None):
    """For each scene or window, whether its fingerprint changes when the file does."""
    windows = windows or [scene.grid for scene in stack.scenes]
    before = Origin.of_sources(stack)
    os.utime(file, ns=(1, file.stat().st_mtime_ns + 1))
    after = Origin.of_sources(stack)
    assert before.is_watched
    return [before.at(window) != after.at(window) for window in windows]


@pytest.mark.parametrize(
    ("sensor", "write", "options", "bears_on_all"),
    [
        ("optical", bands, {}, False),
        ("sar", backscatter, {}, False),
        ("sar", backscatter, {"despeckle": "lee"}, False),
        ("elevation", surface, {}, False),
        ("hyperspectral", spectra, {}, False),
        ("lidar", cloud, {"bands": ["height"]}, False),
        ("lidar", cloud, {}, True),
    ],
)
def test_a_file_bears_on_its_own_scene(tmp_path, sensor, write, options, bears_on_all):
    first, _ = (write(tmp_path, west) for west in (WEST, WEST + APART))
    assert changed(stacked(sensor, tmp_path, **options), first) == [True, bears_on_all]


def test_a_surface_bears_on_the_terrain_of_its_neighbours(tmp_path):
    first, *_ = (surface(tmp_path, WEST + step) for step in (0, 300, 900))
    windows = [utm_grid(16, 16, 1, WEST + step) for step in (300, 900)]
    assert changed(stacked("elevation", tmp_path), first, windows) == [True, False]
    assert changed(stacked("elevation", tmp_path, kind="dtm"), first, windows) == [False, False]


def test_measured_looks_tie_a_scene_together(tmp_path):
    first, *_ = (backscatter(tmp_path, WEST + 160 * step) for step in range(12))
    end = [utm_grid(16, 16, 10, WEST + 160 * 11)]
    assert changed(stacked("sar", tmp_path), first, end) == [False]
    assert changed(stacked("sar", tmp_path, despeckle="lee"), first, end) == [True]


def test_metadata_beside_the_files_is_watched(tmp_path):
    (item := bands(tmp_path / "s2", WEST).with_name("item.json")).write_text("{}")
    assert changed(stacked("optical", tmp_path / "s2"), item) == [True]
    (record := backscatter(tmp_path / "s1", WEST).with_name("metadata.json")).write_text("{}")
    assert changed(stacked("sar", tmp_path / "s1"), record) == [True]


@pytest.mark.parametrize("sensor", ["optical", "sar"])
def test_a_manifest_stands_for_its_product(tmp_path, sensor):
    (manifest := tmp_path / "manifest.safe").touch()
    assert str(tmp_path) in open_source(sensor, manifest).all_files()


def test_another_file_of_the_same_size_and_time_is_a_change(tmp_path):
    paths = [
        write_raster(tmp_path / f"{n}.tif", np.full((99, 99), n, "u1"), utm_grid(99, 99))
        for n in (1, 2)
    ]
    for path in paths:
        os.utime(path, ns=(1, 1))
    named = [paths[0], f"vrt://{paths[0]}?bands=1"]
    before = stamps(named)
    with pinned_stamps(named):
        paths[1].replace(paths[0])
        assert stamps(named) == before
    assert all(before[name] not in (None, stamp) for name, stamp in stamps(named).items())
