"""Dates of one source that lie off each other."""

import re
from datetime import date, timedelta

import numpy as np
import pytest
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy import ndimage

from sensors import tiling
from sensors.cube import build_cube
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import utm_grid, write_raster
from tests.sensors.test_coregister import fields

GRID = utm_grid(144, 144, 10)
INNER = np.s_[..., 8:-8, 8:-8]


def season(number, move=(0, 0), town=0):
    """The same fields with other crops, `move` pixels east and north."""
    return fields(utm_grid(*GRID.shape), number, move, town)


def stack_of(folder, dates, sensor="optical", names="{}", grid=GRID, **options):
    for number, pixels in enumerate(dates):
        day = date(2024, 5, 1) + timedelta(12 * number)
        name = names.format(day) if isinstance(names, str) else names[number].format(day)
        write_raster(folder / f"{name}.tif", np.float32(pixels), grid)
    source = open_source(sensor, folder, **({"scale": "power"} if sensor == "sar" else {}))
    return stack_sources({"series": source}, **options)


def moved(stack):
    return stack.sources["series"].moved_dates()


def test_radar_dates_of_one_orbit_are_put_where_most_lie(tmp_path):
    moves = [(2, -1), (0, 0), (0, 0), (0, 3), (0, 0)]
    speckle = np.random.default_rng(0).gamma(4, 1 / 4, (5, *GRID.shape))
    dates = np.float32([season(0, move) for move in moves] * speckle)
    stack = stack_of(tmp_path, dates, "sar", "S1A_{}T170000_VV")
    assert moved(stack) == [
        "2024-05-01 -20.0 m east, +10.0 m north",
        "2024-06-06 +0.0 m east, -30.0 m north",
    ]
    expected = np.array(
        [
            np.roll(each, (north, -east), (0, 1))
            for each, (east, north) in zip(dates, moves, strict=True)
        ]
    )
    with tiling.chunked(100):
        np.testing.assert_array_equal(stack.layer("series", GRID)[:, 0][INNER], expected[INNER])
    median = stack.features("series", GRID[8:-8, 8:-8], {})[0]
    np.testing.assert_array_equal(median, np.median(expected, axis=0)[INNER])
    assert "2024-06-06" in build_cube(stack, stack.scenes[0])["series"].attrs["moved_dates"]
    assert not moved(stack_of(tmp_path, dates, "sar", "S1A_{}T170000_VV", coregister=False))


def test_of_two_dates_the_first_stays_and_a_move_is_in_whole_pixels(tmp_path):
    stack = stack_of(tmp_path, [season(0), season(1, (1.3, 0))])
    assert moved(stack) == ["2024-05-13 -10.0 m east, +0.0 m north"]
    assert stack.sources["series"].describe()["moved dates"] == moved(stack)


@pytest.mark.parametrize("kind", ["aligned", "cloud", "rebuilt", "landslide", "blank"])
def test_dates_in_place_keep_their_very_pixels(tmp_path, kind):
    vapour = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=GRID.shape), 6)
    dates = [season(0), season(1, (0.4, -0.3)), season(2)]
    if kind == "cloud":  # Masked on one date. On the others it is not, and seems to have moved.
        dates[0][vapour > 0] = np.nan
        dates[1][vapour > 0.03] = dates[2][np.roll(vapour, 5, axis=1) > 0.03] = 3
    elif kind == "rebuilt":
        dates[2] = season(2, town=1)
    elif kind == "landslide":
        dates[2][:96] = season(2, (3, 0))[:96]
    elif kind == "blank":
        dates[0][:] = np.nan
    stack = stack_of(tmp_path, dates)
    assert not moved(stack)
    np.testing.assert_array_equal(stack.layer("series", GRID)[:, 0], dates)


def test_a_cloudy_date_is_measured_on_its_clear_ground(tmp_path):
    vapour = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=GRID.shape), 6)
    dates = [season(0), np.where(vapour > 0, np.nan, season(1, (0, -2))), season(2)]
    assert moved(stack_of(tmp_path, dates)) == ["2024-05-13 +0.0 m east, +20.0 m north"]


def test_opposite_passes_are_not_pulled_together(tmp_path):
    dates = [season(0, (east, 0)) for east in (0, 0, 2)]
    assert not moved(stack_of(tmp_path, dates, "sar", ["{}_asc", "{}_asc", "{}_desc"]))


def test_roofs_may_lean_in_sharp_imagery(tmp_path):
    dates = [season(0), season(1), season(2, (3, 0))]
    assert not moved(stack_of(tmp_path, dates, grid=utm_grid(*GRID.shape, 0.5)))


@pytest.mark.parametrize(("sensor", "prefix"), [("optical", "S2-L2A-B0[2348]"), ("sar", "S1-")])
def test_of_a_real_year_only_the_displaced_months_move(data, tmp_path, sensor, prefix):
    with xr.open_dataset(next(data.glob("samples/s1s2-worldcereal-cube/*.nc"))) as cube:
        grid = GeoBox((100, 100), GRID.transform, GRID.crs)
        bands = cube[[name for name in cube if re.match(prefix, name)]].to_dataarray()
        months = bands.where((bands > 0) & (bands < 65535)).transpose("t", ...).values
    for month, pixels in enumerate(np.float32(months), 1):
        error = Affine.translation(*{1: (1, 0), 10: (-5, 8)}.get(month, (0, 0)))
        write_raster(tmp_path / f"2021-{month:02}-01.tif", pixels, grid * error)
    source = open_source(sensor, tmp_path, **({"scale": "amplitude"} if sensor == "sar" else {}))
    assert source.aligned().moved_dates() == [
        "2021-01-01 -10.0 m east, +0.0 m north",
        "2021-10-01 +50.0 m east, +80.0 m north",
    ]
