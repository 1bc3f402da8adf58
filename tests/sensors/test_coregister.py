import json
import math

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage
from scipy.spatial import KDTree

from benchmarks.coregister import real_pairs, save
from sensors import tiling
from sensors.coregister import measure_shift
from sensors.optical import Optical
from sensors.raster import RasterFile
from sensors.simulate import simulate_town
from sensors.source import open_source
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster

SIZE = 256


def fields(grid, sensor, move=(0, 0), town=0):
    """Simulated fields whose brightness is unrelated between sensors, displaced by `move`."""
    seeds = np.random.default_rng(town).uniform(-64, 448, (900, 2)) * (1, -1)
    corner = grid.transform.c, grid.transform.f
    fine = grid.zoom_out(1 / 2)
    points = np.moveaxis(centres(fine), 0, -1) - corner - move
    values = np.random.default_rng([town, sensor]).uniform(0.1, 1, len(seeds))
    pixels = values[KDTree(seeds).query(points)[1]]
    return pixels.reshape(grid.height, 2, grid.width, 2).mean(axis=(1, 3)).astype(np.float32)


def source(path, pixels, grid):
    return open_source("optical", write_raster(path, np.float32(pixels), grid))


def speckled(pixels):
    return 10 * np.log10(pixels * np.random.default_rng(7).gamma(4, 1 / 4, pixels.shape))


@pytest.fixture(scope="module")
def grid():
    return utm_grid(SIZE, SIZE)


@pytest.fixture(scope="module")
def image(grid, tmp_path_factory):
    return source(tmp_path_factory.mktemp("image") / "image.tif", fields(grid, 0), grid)


@pytest.mark.parametrize("move", [(3.4, 0), (0, -2.5), (-7.2, 6.8), (10, 10)])
def test_a_shift_between_sensors_is_found_to_a_fraction_of_a_pixel(image, grid, tmp_path, move):
    shift = measure_shift(
        image, source(tmp_path / "sar.tif", speckled(fields(grid, 1, move)), grid)
    )
    assert shift.applied and shift.confidence > 0.95
    assert (-shift.east, -shift.north) == pytest.approx(move, abs=0.25)
    assert json.loads(json.dumps(shift.to_json()))["east"] == shift.east


def test_a_coarser_source_is_measured_in_metres(image, tmp_path):
    coarse = utm_grid(SIZE // 2, SIZE // 2, 2)
    other = source(tmp_path / "coarse.tif", fields(coarse, 1, (9, -5)), coarse)
    shift, back = measure_shift(image, other), measure_shift(other, image)
    assert (shift.east, shift.north, shift.resolution) == pytest.approx((-9, 5, 2), abs=0.4)
    assert (back.east, back.north) == pytest.approx((9, -5), abs=0.4)


def test_sources_that_line_up_are_left_alone(image, grid, tmp_path):
    other = source(tmp_path / "sar.tif", speckled(fields(grid, 1, (0.4, 0.3))), grid)
    shift = measure_shift(image, other)
    assert (shift.applied, shift.verdict) == (False, "lines up")


@pytest.mark.parametrize("kind", ["other town", "noise", "flat", "empty", "too far"])
def test_no_correction_without_a_match(image, grid, tmp_path, kind):
    pixels = {
        "other town": lambda: fields(grid, 1, town=1),
        "noise": lambda: speckled(np.ones(grid.shape)),
        "flat": lambda: np.ones(grid.shape),
        "empty": lambda: np.full(grid.shape, np.nan),
        "too far": lambda: fields(grid, 1, (45, 0)),
    }[kind]()
    shift = measure_shift(image, source(tmp_path / "other.tif", pixels, grid))
    assert (shift.applied, shift.confidence) == (False, 0)
    assert str(shift).startswith("not measured")


def test_sources_far_apart_have_no_shift(image, tmp_path):
    elsewhere = utm_grid(west=WEST + 5000)
    shift = measure_shift(image, source(tmp_path / "far.tif", fields(elsewhere, 1), elsewhere))
    assert shift.verdict == "too little common ground with detail"


def test_a_shift_past_the_limit_is_reported_but_not_made(image, grid, tmp_path):
    shift = measure_shift(image, source(tmp_path / "far.tif", fields(grid, 1, (24, 0)), grid))
    assert not shift.applied and shift.east == pytest.approx(-24, abs=0.5)


@pytest.mark.parametrize("pattern", ["stripes", "blocks"])
def test_an_ambiguous_pattern_is_refused(grid, tmp_path, pattern):
    x, y = centres(grid)
    streets = np.random.default_rng(0).uniform(0.1, 1, (SIZE, 1)) * np.ones(SIZE)
    if pattern == "blocks":
        streets = 1.0 + (x % 16 < 3) + (y % 16 < 3)
    first = source(tmp_path / "first.tif", streets + 0.01 * speckled(x * 0 + 1).T, grid)
    second = source(tmp_path / "second.tif", speckled(np.roll(streets, 11, axis=0)), grid)
    assert not measure_shift(first, second).applied


def test_gaps_in_the_same_place_do_not_pull_towards_no_shift(grid, tmp_path):
    clouds = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=grid.shape), 8) > 0.01
    first, second = (
        source(tmp_path / f"{n}.tif", np.where(clouds, np.nan, fields(grid, n, (4 * n, 0))), grid)
        for n in (0, 1)
    )
    shift = measure_shift(first, second)
    assert shift.applied and (shift.east, shift.north) == pytest.approx((-4, 0), abs=0.25)


def test_scenes_that_disagree_are_left_alone(tmp_path):
    for town, move in enumerate([(6, 0), (6, 0), (6, 0), (0, 0)]):
        grid = utm_grid(128, 128, west=WEST + 1000 * town)
        write_raster(tmp_path / f"a/{town}.tif", fields(grid, 0, town=town), grid)
        write_raster(tmp_path / f"b/{town}.tif", fields(grid, 1, move, town), grid)
    shift = measure_shift(*(open_source("optical", tmp_path / name) for name in "ab"))
    assert (shift.applied, shift.verdict) == (False, "differs from place to place")


class Series(Optical):
    """Five dates of a spectrum in power, of which the first is missing."""

    def layer(self, grid):
        layer = super().layer(grid)
        layer = layer.assign_coords(units=("band", ["power"] * layer.sizes["band"]))
        return xr.concat([layer * np.nan, *[layer] * 4], "time")


def test_a_series_of_many_bands(image, grid, tmp_path):
    spectrum = 10 ** (speckled(np.stack([fields(grid, 1, (0, 5))] * 9)) / 10)
    path = write_raster(tmp_path / "cube.tif", np.float32(spectrum), grid)
    shift = measure_shift(image, Series(path=path))
    assert (shift.east, shift.north) == pytest.approx((0, -5), abs=0.25)


def test_the_chunk_size_changes_nothing(image, grid, tmp_path):
    other = source(tmp_path / "sar.tif", speckled(fields(grid, 1, (3, 2))), grid)
    with tiling.chunked(50):
        in_chunks = measure_shift(image, other)
    assert in_chunks == measure_shift(image, other)


def test_a_huge_area_is_only_sampled(tmp_path, monkeypatch):
    path = tmp_path / "huge.vrt"
    path.write_text(
        '<VRTDataset rasterXSize="200000" rasterYSize="200000"><SRS>EPSG:32633</SRS>'
        f"<GeoTransform>{WEST},1,0,{NORTH},0,-1</GeoTransform>"
        '<VRTRasterBand dataType="Float32" band="1"/></VRTDataset>'
    )
    read, sizes = RasterFile.read_window, []

    def counted(self, rows, columns):
        pixels = read(self, rows, columns)
        sizes.append(pixels.size)
        return pixels

    monkeypatch.setattr(RasterFile, "read_window", counted)
    huge = open_source("optical", path)
    assert not measure_shift(huge, huge).applied
    assert 0 < sum(sizes) < 3e6


@pytest.mark.parametrize(("move", "applied"), [((2.5, -2.5), False), ((14, -9), True)])
def test_traces_are_moved_only_beyond_the_width_of_a_road(tmp_path, move, applied):
    grid, random = utm_grid(320, 320, 2.5), np.random.default_rng(0)
    starts, ends = random.uniform(0, 800, (2, 40, 1, 2)) * (1, -1) + (WEST, NORTH)
    roads = starts + (ends - starts) * np.linspace(0, 1, 400)[:, None]
    distance = KDTree(roads.reshape(-1, 2)).query(np.moveaxis(centres(grid), 0, -1))[0]
    image = source(tmp_path / "image.tif", 1 + np.clip(5 - distance, 0, 2.5), grid)
    fixes = (roads[:, ::8] + move + random.normal(0, 0.7, (40, 50, 2))).reshape(-1, 2)
    trip, step = np.divmod(np.arange(len(fixes)), 50)
    table = {"trip": trip, "time": 1.7e9 + 2 * step, "x": fixes[:, 0], "y": fixes[:, 1]}
    pd.DataFrame(table).to_csv(tmp_path / "gps.csv", index=False)
    shift = measure_shift(image, open_source("gps", tmp_path / "gps.csv", crs="EPSG:32633"))
    assert (-shift.east, -shift.north) == pytest.approx(move, abs=1)
    assert shift.applied == applied


def test_shadows_of_sun_and_radar_are_not_taken_for_a_shift(tmp_path):
    town = simulate_town(tmp_path / "town", size=384, sensors=("optical", "sar")).parent / "train"
    sar = open_source("sar", town / "sar.tif", scale="power")
    assert measure_shift(open_source("optical", town / "image"), sar).verdict == "lines up"


def test_shifts_injected_into_real_sar_are_recovered(data, tmp_path):
    for number, pair in enumerate(real_pairs(data)):
        optical = save(pair.optical, "optical", tmp_path / f"optical{number}")
        own = measure_shift(optical, save(pair.sar, "sar", tmp_path / f"sar{number}"))
        east, north = 8 * own.resolution, -6 * own.resolution
        shift = measure_shift(
            optical, save(pair.sar, "sar", tmp_path / f"sar{number}", (east, north))
        )
        error = math.dist((shift.east + east, shift.north + north), (own.east, own.north))
        assert shift.applied and error < own.resolution, pair.name


@pytest.mark.parametrize(
    ("task", "sensor", "path", "resolution"),
    [("massachusetts", "gps", "gps-simulated.csv.gz", 1), ("herault", "optical", "height", 0.4)],
)
def test_traces_and_leaning_buildings_are_left_alone(data, task, sensor, path, resolution):
    folder = data / "tasks" / task / "train"
    image, other = open_source("optical", folder / "image"), open_source(sensor, folder / path)
    assert not measure_shift(image, other, resolution=resolution).applied


def test_shadows_do_not_move_the_simulated_town(tmp_path):
    simulate_town(tmp_path, size=256, seed=1, sensors=["optical", "lidar"])
    image = open_source("optical", tmp_path / "train/image")
    lidar = open_source("lidar", tmp_path / "train/lidar")
    assert measure_shift(image, lidar, resolution=2).verdict == "lines up"
