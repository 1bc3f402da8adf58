import gc
import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import point

from sensors import tiling
from sensors.errors import InputError
from sensors.gps import Gps, rasterize, tables, traces
from sensors.grid import LONLAT, find_scenes, grid_over, reproject
from sensors.layer import band_names, band_units
from sensors.raster import read_raster
from sensors.source import open_source
from tests.rasters import NORTH, WEST, utm_grid, write_raster
from tests.sensors.contract import AdapterContract

START = 1_716_748_458  # 2024-05-26 18:34:18 UTC
GRID = utm_grid(100, 200)


def trip(east, south, name="a", *, interval=2, start=START):
    """Fixes at so many metres from the corner of GRID."""
    east, south = np.broadcast_arrays(east, south)
    lon, lat = GRID.crs.transformer_to_crs(LONLAT)(WEST + east * 1.0, NORTH - south * 1.0)
    time = start + interval * np.arange(len(lon))
    return pd.DataFrame({"trip": name, "time": time, "lon": lon, "lat": lat})


def eastwards(south=50.5, name="a", **timing):
    return trip(np.arange(10.25, 180, 20), south, name, **timing)


def wandering(count=40):
    random = np.random.default_rng(0)
    paths = random.normal(0, 25, (count, 2, 30)).cumsum(axis=2)
    return [trip(*path, name) for name, path in enumerate(paths)]


@pytest.fixture
def gps(tmp_path):
    def write(*trips, name="fixes.csv", **options):
        pd.concat(trips).to_csv(tmp_path / name, index=False)
        return open_source("gps", tmp_path / name, **options)

    return write


def removed(source):
    return {rule: count for rule, count in source.describe()["removed"].items() if count}


class TestContract(AdapterContract):
    @pytest.fixture
    def source(self, gps):
        return gps(*wandering())


class TestRasterContract(AdapterContract):
    @pytest.fixture
    def source(self, gps, tmp_path):
        rasterize(gps(*wandering()).path, tmp_path / "gps.tif", resolution=4)
        return open_source("gps", tmp_path / "gps.tif")


def test_bands_of_one_trip(gps):
    layer = gps(eastwards()).layer(GRID).compute()
    assert " ".join(band_names(layer)) == "points trips speed heading_cos2 heading_sin2 interval"
    assert band_units(layer) == ["count", "count", "m/s", "1", "1", "s"]
    assert np.argwhere(layer.values[0]).tolist() == [[50, x] for x in range(10, 180, 20)]
    assert np.argwhere(layer.values[1]).tolist() == [[50, x] for x in range(10, 171)]
    np.testing.assert_allclose(layer[:, 50, 25], [0, 1, 10, 1, 0, 2], atol=0.04)
    np.testing.assert_array_equal(layer[:, 20, 25], [0, 0, *[np.nan] * 4])


def test_a_trip_counts_once_and_opposite_directions_share_an_axis(gps):
    steps = np.array([0, 20, 40, 60, 40, 20, 0, 20]) + 10.5
    there_and_back, other = trip(steps, 100 - steps), trip(steps[:4], 100 - steps[:4], "b")
    pixel = gps(there_and_back, other).layer(GRID).values[:, 79, 20]
    np.testing.assert_allclose(pixel[[1, 3, 4]], [2, 0, 1], atol=1e-3)


def test_a_busy_road_keeps_every_trip(gps):
    """It has more fixes than a tile's queue holds."""
    trips = eastwards().merge(pd.DataFrame({"vehicle": range(1500)}), "cross")
    points, lines = gps(trips, bands=["points", "trips"]).layer(GRID).values
    assert points.sum() == len(trips)
    np.testing.assert_array_equal(lines[50, 10:171], 1500)
    assert lines.sum() == 161 * 1500


def test_headings_follow_the_grid(gps, tmp_path):
    source = gps(eastwards())
    rasterize(source.path, tmp_path / "gps.tif", resolution=1)
    turned = GRID * Affine.rotation(30) * Affine.translation(0, -50)
    for each in (source, open_source("gps", tmp_path / "gps.tif")):
        axis = np.nanmean(each.layer(turned).values[3:5], axis=(1, 2))
        np.testing.assert_allclose(axis, [0.5, 0.866], atol=0.01)


def test_long_segments_count_less_and_longer_ones_not_at_all(gps):
    trips = [trip([10.5, 10.5 + n], n / 10 + 0.5, n, interval=30) for n in (40, 100, 400)]
    column = gps(*trips, bands=["trips"]).layer(GRID).values[0, :, 30]
    np.testing.assert_allclose(column[[4, 10, 40]], [1, 0.5, 0], atol=0.01)


def test_counts_are_zero_for_kilometres(gps):
    nearby = utm_grid(8, 8, west=WEST + 2500)
    assert (gps(eastwards()).layer(nearby).values[:2] == 0).all()


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    path = tmp_path_factory.mktemp("gps") / "town.csv"
    pd.concat(wandering()).to_csv(path, index=False)
    source = open_source("gps", path)
    return source, source.layer(GRID).values


@given(st.integers(0, 90), st.integers(0, 190), st.integers(8, 64))
def test_any_window_equals_the_whole(town, top, left, size):
    source, whole = town
    window = np.s_[top : min(top + size, 100), left : min(left + size, 200)]
    np.testing.assert_array_equal(source.layer(GRID[window]).values, whole[:, *window])


def test_spilled_and_shuffled_equals_in_memory(gps, town, monkeypatch):
    monkeypatch.setattr(traces, "PART_FIXES", 200)
    source = gps(pd.concat(wandering()).sample(frac=1, random_state=0))
    assert len(source.traces.parts) > 3
    assert source.describe() == town[0].describe()
    assert pd.concat(source.fixes())["trip"].nunique() == 40
    with tiling.chunked(70):
        np.testing.assert_allclose(source.layer(GRID).values, town[1], atol=1e-5, rtol=1e-5)
    folder = source.traces.parts[0].stored_fixes.parent
    del source
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize("returns", [False, True])
def test_traces_in_turn_equal_in_memory_even_if_one_comes_back(gps, town, monkeypatch, returns):
    monkeypatch.setattr(traces, "PART_FIXES", 200)
    monkeypatch.setattr(tables, "BLOCK_BYTES", 2000)
    table = pd.concat(wandering())
    source = gps(pd.concat([table[5:], table[:5]]) if returns else table)
    assert len(source.traces.parts) > 3
    assert source.describe() == town[0].describe()
    np.testing.assert_allclose(source.layer(GRID).values, town[1], atol=1e-5, rtol=1e-5)


def test_one_trace_too_long_for_memory_is_cut(gps, monkeypatch):
    monkeypatch.setattr(traces, "PART_FIXES", 2)
    monkeypatch.setattr(traces, "MAX_PART_FIXES", 5)
    facts = gps(eastwards()).describe()
    assert (facts["fixes"], facts["trips"]) == (9, 2)


def test_each_rule_is_counted(gps):
    dirty = eastwards().astype({"time": float})
    dirty.loc[1, ["lon", "lat"]] = 0
    dirty.loc[2, "lat"] = np.nan
    dirty.loc[3, "time"] = np.nan
    dirty.loc[5, "lon"] += 0.1
    source = gps(dirty, dirty.tail(1))
    rules = ["null_island", "no_position", "no_time", "jump", "duplicate"]
    assert removed(source) == dict.fromkeys(rules, 1)
    assert (source.describe()["fixes"], source.describe()["trips"]) == (5, 1)


def test_a_log_that_is_mostly_from_before_the_first_fix(gps):
    waiting = trip(np.zeros(400), 0, start=START - 800).assign(lon=0, lat=0)
    source = gps(waiting, eastwards())
    assert removed(source) == {"null_island": 400}
    (footprint,) = source.footprints()
    assert footprint.outline.crs == GRID.crs and footprint.outline.area < 1e5


@pytest.mark.parametrize("strays", [[0], [1], [7], [8], [3, 4]])
def test_a_stray_fix_makes_no_scene(gps, strays):
    fixes = eastwards()
    fixes.loc[strays, "lon"] = -70
    source = gps(fixes)
    assert removed(source) == {"jump": len(strays)}
    assert pd.concat(source.fixes())["lon"].min() > 14


def test_a_gap_is_not_drawn(gps):
    fixes = eastwards()
    fixes.loc[4:, "time"] += 1000
    source = gps(fixes)
    assert (source.describe()["gaps"], source.describe()["trips"]) == (1, 2)
    assert source.layer(GRID).values[1, 50, [60, 80, 100]].tolist() == [1, 0, 1]


def test_parking_goes_but_walking_and_red_lights_stay(gps):
    jitter = np.random.default_rng(0).normal(0, 4, 100)
    assert removed(gps(trip([0, 70, *(140 + jitter), 210], 50))) == {"parked": 98}
    assert removed(gps(trip([0, 70, *(140 + jitter[:30]), 210], 50))) == {}
    assert removed(gps(trip(np.arange(300) * 2.4, 50))) == {}


def test_dates_are_whole_local_days(gps):
    trips = [eastwards(name=day, start=START + day * 86_400) for day in range(3)]
    days = (date(2024, 5, 27), date(2024, 5, 27))
    assert removed(gps(*trips, dates=days)) == {"outside_dates": 18}
    assert next(gps(*trips, dates=days, time_zone="Asia/Tokyo").fixes())["time"][0] == START
    assert removed(gps(eastwards(start=3600), dates=days)) == {}
    with pytest.raises(InputError, match=r"outside_dates 9.*`dates`"):
        gps(trips[0], dates=days).footprints()


def test_files_share_a_trip_but_not_merely_its_number(gps, tmp_path):
    gps(eastwards()[::2], name="one-a.csv")
    gps(eastwards()[1::2], name="one-b.csv")
    assert open_source("gps", tmp_path / "one-*.csv").describe()["trips"] == 1
    gps(eastwards(), name="two-a.csv")
    gps(eastwards(900), name="two-b.csv")
    facts = open_source("gps", tmp_path / "two-*.csv").describe()
    assert (facts["fixes"], facts["trips"]) == (18, 2)


def test_mixed_vehicles_are_refused(gps):
    mixed = pd.concat([eastwards(), eastwards(3000, "b")]).rename(columns={"trip": "plate"})
    with pytest.raises(InputError, match="name their column"):
        gps(mixed).footprints()
    assert gps(mixed, columns={"trip": "plate"}).describe()["trips"] == 2
    assert gps(mixed, columns={"trip": None}).layer(GRID).values[1].sum() == 9


def test_footprints_are_towns_without_holes(gps):
    angles = np.linspace(0, 2 * np.pi, 400)
    ring = trip(4000 * np.cos(angles), 4000 * np.sin(angles), "ring")
    lone = pd.DataFrame({"trip": ["lone"], "time": START, "lon": -70.0, "lat": 40.0})
    footprints = gps(ring, eastwards(150_000), lone).footprints()
    big, small = find_scenes(footprints, footprints[0].resolution)
    assert big.outline.contains(point(WEST, NORTH, GRID.crs))
    assert max(big.grid.shape) < 4200 and max(small.grid.shape) < 200


def test_a_trip_crosses_the_antimeridian(gps):
    lon = (np.linspace(179.998, 180.002, 20) + 180) % 360 - 180
    source = gps(pd.DataFrame({"time": START + np.arange(20), "lon": lon, "lat": -17.0}))
    (scene,) = find_scenes(source.footprints(), 2)
    points, trips = source.layer(scene.grid).values[:2]
    assert points.sum() == 20 and trips.sum() == pytest.approx(213, abs=6)
    degrees = GeoBox((10, 100), Affine(1e-4, 0, 179.995, 0, -1e-4, -16.99945), LONLAT)
    assert source.layer(degrees).values[0].sum() == 20


def test_swapped_axes_are_explained(gps):
    swapped = eastwards().rename(columns={"lon": "lat", "lat": "lon"})
    assert "swapped" in gps(swapped).explain_no_overlap([GRID.extent])
    elsewhere = utm_grid(west=WEST + 50_000).extent
    assert "swapped" not in gps(swapped).explain_no_overlap([elsewhere])
    mended = gps(swapped, columns={"lon": "lat", "lat": "lon"})
    assert mended.layer(GRID).values[0].sum() == 9
    with pytest.raises(InputError, match="swapped"):
        gps(swapped.assign(lat=116.3)).footprints()


def test_projected_coordinates_need_a_crs(gps):
    table = pd.DataFrame({"t": [0, 2], "x": WEST + np.array([10, 30]), "y": NORTH - 50})
    with pytest.raises(InputError, match=r"fixes.csv.*State their CRS"):
        gps(table).footprints()
    points = gps(table, crs="EPSG:32633").layer(GRID).values[0]
    assert np.argwhere(points).tolist() == [[50, 10], [50, 30]]


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3857"])
def test_rasterize_like(gps, tmp_path, crs):
    grid = grid_over(reproject(GRID.extent, CRS(crs)), 2e-5 if "4326" in crs else 2)
    like = write_raster(tmp_path / "like.tif", np.zeros(grid.shape, np.uint8), grid)
    source, out = gps(eastwards()), tmp_path / "out.tif"
    assert json.dumps(rasterize(source.path, out, like=like)) == json.dumps(source.describe())
    with rasterio.open(out) as raster:
        assert (raster.shape, raster.transform, raster.crs) == (grid.shape, grid.transform, crs)
        x, y = LONLAT.transformer_to_crs(grid.crs)(*eastwards()[["lon", "lat"]].values.T)
        assert [pixel[0] for pixel in raster.sample(zip(x, y, strict=True))] == [1] * 9


def test_rasterize_refuses(gps, tmp_path):
    path, out = gps(eastwards()).path, tmp_path / "out.tif"
    far = write_raster(tmp_path / "far.tif", np.zeros((64, 64), np.uint8), utm_grid(north=4e6))
    for target, options, message in [
        (out, {}, "either a resolution"),
        (out, {"resolution": 1e-3}, "limit"),
        (out, {"like": far}, "No fix"),
        (far, {"resolution": 2}, "already exists"),
        (far, {"like": far, "overwrite": True}, "replace the input"),
        (out, {"resolution": 2, "bands": ["trip"]}, "Did you mean 'trips'"),
    ]:
        with pytest.raises(InputError, match=message):
            rasterize(path, target, **options)
    assert not out.exists()


def test_a_written_raster_stands_in_for_the_traces(gps, tmp_path):
    source, out = gps(eastwards()), tmp_path / "gps.tif"
    like = write_raster(tmp_path / "like.tif", np.zeros(GRID.shape, np.uint8), GRID)
    rasterize(source.path, out, like=like)
    stored, coarse = open_source("gps", out), utm_grid(50, 100, 2)
    np.testing.assert_array_equal(read_raster(out), source.layer(GRID))
    np.testing.assert_array_equal(stored.layer(GRID), source.layer(GRID))
    ours, direct = (each.layer(coarse).values[:, :, :85] for each in (stored, source))
    np.testing.assert_allclose(ours, direct, atol=0.01)
    assert Gps.recognises(str(out)) and not Gps.recognises(str(like))
    with pytest.raises(InputError, match="geofuse rasterize"):
        open_source("gps", like).footprints()
