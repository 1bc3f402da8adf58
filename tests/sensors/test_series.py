import warnings
from datetime import datetime

import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.acquisition import as_series
from sensors.composite import composite
from sensors.dates import time_in_name
from sensors.errors import InputError
from sensors.layer import as_layer, band_names
from sensors.source import open_source
from tests.rasters import WEST, utm_grid, write_raster

GRID = utm_grid(24, 24, 10)


def series_of(pixels, tracks=None):
    times = np.datetime64("2024-01-01") + np.arange(len(pixels))
    layers = [as_layer(each, GRID, list("abc")) for each in pixels]
    return as_series(layers, times, tracks or [("", 0)] * len(pixels))


def cloudy(dates):
    rng = np.random.default_rng(dates)
    pixels = rng.random((dates, 3, 24, 24), np.float32)
    return np.where(rng.random((dates, 1, 24, 24)) < 0.4, np.float32("nan"), pixels)


@pytest.fixture
def folder(tmp_path):
    days = {"2024-05-02": 1, "2024-05-12": 2, "2024-05-22": 9, "2024-06-01": 20}
    for day, value in days.items():
        write_raster(tmp_path / f"{day}.tif", np.full((2, 24, 24), value, np.uint16), GRID)
    return tmp_path


@pytest.mark.parametrize("dates", [1, 2, 3, 4, 7, 16, 17, 37])
def test_median_and_mean_match_numpy(dates):
    pixels = cloudy(dates)
    with warnings.catch_warnings(action="ignore"), tiling.chunked(24 if dates > 7 else 10):
        np.testing.assert_array_equal(composite(series_of(pixels)), np.nanmedian(pixels, axis=0))
        mean = composite(series_of(pixels), method="mean")
        np.testing.assert_allclose(mean, np.nanmean(pixels, axis=0), 1e-6)


def test_best_pixel_is_the_medoid():
    pixels = cloudy(6)
    sums = np.nansum(np.linalg.norm(pixels[:, None].astype(float) - pixels, axis=2), axis=1)
    best = np.where(np.isnan(pixels[:, 0]), np.inf, sums).argmin(axis=0)
    expected = np.take_along_axis(pixels, best[None, None], axis=0)[0]
    np.testing.assert_array_equal(composite(series_of(pixels), method="best"), expected)


def test_a_pixel_never_mixes_tracks():
    pixels = np.array([100, 1, 3], np.float32)[:, None, None, None] * np.ones((3, 24, 24), "f4")
    pixels[1:, :, 0] = np.nan
    joined = composite(series_of(pixels, [("ascending", 5), *[("descending", 9)] * 2])).values
    assert (joined[:, 0] == 100).all()
    assert (joined[:, 1:] == 2).all()


def test_periods_and_steps(folder):
    monthly = open_source("optical", folder, period="month").layer(GRID)
    assert monthly["time"].dt.strftime("%m-%d").values.tolist() == ["05-01", "06-01"]
    assert monthly.values[:, 0, 0, 0].tolist() == [2, 20]
    assert open_source("optical", folder).features(GRID, {}).values[0, 0, 0] == 5.5
    steps = open_source("optical", folder, steps=2).features(GRID, {})
    assert band_names(steps) == ["band1_t1", "band2_t1", "band1_t2", "band2_t2"]
    assert steps.values[:, 0, 0].tolist() == [1.5, 1.5, 14.5, 14.5]
    with pytest.raises(InputError, match="has 4 dates or periods, but `steps` is 5"):
        open_source("optical", folder, steps=5).features(GRID, {})


def test_dates_include_both_ends_and_an_empty_range_is_refused(folder):
    source = open_source("optical", folder, dates=["2024-05-12", "2024-05-22"])
    assert source.describe()["dates"] == ["2024-05-12", "2024-05-22"]
    with pytest.raises(InputError, match=r"nothing from 2023-01-01 .* run from 2024-05-02 to"):
        open_source("optical", folder, dates=["2023-01-01", "2023-12-31"]).footprints()


def test_mixed_units_are_refused(folder):
    write_raster(folder / "2024-07-01.tif", np.ones((2, 24, 24), np.float32), GRID)
    with pytest.raises(InputError, match=r"2024-07-01\.tif .*float32 in 1.*uint16 in DN16"):
        open_source("optical", folder).footprints()


def test_tiles_of_one_overpass_are_one_date(tmp_path):
    for second, west in ((1, WEST), (2, WEST + 120)):
        path = tmp_path / f"20240502T10000{second}.tif"
        write_raster(path, np.full((24, 12), second, np.uint16), utm_grid(24, 12, 10, west=west))
    layer = open_source("optical", tmp_path).layer(GRID)
    assert layer.values[:, 0, 0, ::12].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("T33TWL_20240531T101500_B04.jp2", datetime(2024, 5, 31, 10, 15)),
        ("S2A_28QCH_20200714_0_L2A", datetime(2020, 7, 14)),
        ("ortho 2024-05-31.tif", datetime(2024, 5, 31)),
        ("20729005_15.tif", None),
        ("20120815.tif", None),
        ("2024-13-45.tif", None),
    ],
)
def test_time_in_name(name, time):
    assert time_in_name(name) == time


def test_an_area_may_cross_the_antimeridian(tmp_path):
    for day, west in (("2024-05-01", 833_000), ("2024-05-02", 500_000)):
        grid = GeoBox((24, 24), Affine(100, 0, west, 0, -100, 9_000), "EPSG:32660")
        write_raster(tmp_path / f"{day}.tif", np.ones((24, 24), np.uint8), grid)
    source = open_source("optical", tmp_path, area=(179.99, 0, -179.99, 0.1))
    assert source.describe()["dates"] == ["2024-05-01"]
