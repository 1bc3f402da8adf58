import numpy as np
import pytest

from sensors import tiling
from sensors.elevation import Elevation
from sensors.errors import InputError
from sensors.layer import band_names
from sensors.source import open_source
from tests.rasters import utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid()
TERRAIN = (300 + 0.1 * np.indices(GRID.shape)[1]).astype(np.float32)
HEIGHT = np.zeros_like(TERRAIN)
HEIGHT[10:22, 10:30] = 6


@pytest.fixture
def write(tmp_path):
    return lambda name, pixels, grid=GRID, **more: write_raster(
        tmp_path / name, pixels, grid, **more
    )


class TestContract(AdapterContract):
    @pytest.fixture
    def source(self, write):
        return open_source("elevation", write("a.tif", TERRAIN + HEIGHT))


@pytest.mark.parametrize(
    ("name", "pixels", "kind"),
    [
        ("a.tif", HEIGHT, "height"),
        ("a.tif", TERRAIN + HEIGHT, "dsm"),
        ("height.tif", TERRAIN + HEIGHT, "dsm"),
        ("town_DTM.tif", TERRAIN, "dtm"),
    ],
)
def test_kind_when_unstated(write, name, pixels, kind):
    source = open_source("elevation", write(name, pixels))
    assert band_names(source.layer(GRID)) == [kind] == [source.describe()["kind"]]
    np.testing.assert_array_equal(source.layer(GRID)[0], pixels)


def test_a_coast_is_not_taken_for_heights(write):
    grid = utm_grid(resolution=20)
    land = np.maximum(np.indices(grid.shape)[1] - 40, 0).astype(np.float32)
    assert open_source("elevation", write("a.tif", land, grid)).found_kind == "dsm"


def test_dsm_with_a_coarser_dtm(write):
    dtm = write("b.tif", TERRAIN[::2, ::2] + 0.05, utm_grid(32, 32, 2))
    source = open_source("elevation", write("a.tif", TERRAIN + HEIGHT), dtm=dtm)
    assert band_names(source.layer(GRID)) == ["dsm", "dtm", "height"]
    np.testing.assert_allclose(source.features(GRID, {})[0], HEIGHT, atol=0.06)


def test_dsm_alone_gives_heights_in_any_chunks(write):
    source = open_source("elevation", write("a.tif", TERRAIN + HEIGHT))
    whole = source.features(GRID, {}).values
    np.testing.assert_allclose(whole[0], HEIGHT, atol=0.1)
    with tiling.chunked(24):
        np.testing.assert_array_equal(source.height_above_ground(GRID), whole)


def test_dtm_gives_slope_and_no_height(write):
    source = open_source("elevation", write("a.tif", TERRAIN), kind="dtm")
    assert source.height_above_ground(GRID) is None
    slope = source.features(GRID, {}).sel(band="slope")
    np.testing.assert_allclose(slope[1:-1, 1:-1], np.degrees(np.arctan(0.1)), atol=0.01)


@pytest.mark.parametrize(
    ("saved", "options", "metres"),
    [
        ({"metadata": {"units": ["ft"]}}, {}, 30.48),
        ({"metadata": {"units": ["US survey foot"], "scales": [0.1]}}, {}, 3.048006),
        ({"crs": "EPSG:32633+6360"}, {}, 30.48006),
        ({"crs": "EPSG:2263"}, {}, 30.48006),
        ({"crs": "EPSG:2263"}, {"units": "m"}, 100),
        ({}, {"units": "cm"}, 1),
    ],
)
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_units_and_untagged_nodata(write, saved, options, metres, dtype):
    stored = np.full(GRID.shape, 100, dtype)
    stored[0, 0] = -9999
    source = open_source("elevation", write("a.tif", stored, **saved), **options)
    values = source.layer(source.rasters[0].grid).values[0]
    assert np.isnan(values[0, 0]) and values[1, 1] == pytest.approx(metres, rel=1e-6)


def test_mistakes(write):
    dsm, far = write("a.tif", TERRAIN), write("far.tif", TERRAIN, utm_grid(west=600_000))
    for path, options, message in [
        (write("b.tif", [TERRAIN] * 3), {}, "Choose it with `band`"),
        (write("c.tif", TERRAIN, metadata={"units": ["dB"]}), {}, "expected a length"),
        (dsm, {"dtm": far}, "does not overlap"),
        (dsm, {"dtm": dsm, "kind": "height"}, "goes with a DSM"),
    ]:
        with pytest.raises(InputError, match=message):
            open_source("elevation", path, **options).footprints()


def test_recognises_only_evident_heights(write):
    evident = [write("dsm_1.tif", TERRAIN), write("a.tif", HEIGHT, metadata={"units": ["metre"]})]
    others = [write("pan.tif", TERRAIN), write("demo.tif", HEIGHT), write("dem.tif", [HEIGHT] * 3)]
    assert [Elevation.recognises(str(path)) for path in evident + others] == [1, 1, 0, 0, 0]
    assert Elevation.recognises(str(write("DEM/433.tif", TERRAIN)))


@pytest.mark.parametrize(
    ("name", "pixels", "nodata", "kind"),
    [
        ("dsm_normalized.tif", HEIGHT, None, "height"),
        ("a.tif", HEIGHT, 0, "height"),
        ("a.tif", TERRAIN * (HEIGHT > 0), 0, "dsm"),
    ],
)
def test_heights_as_users_save_them(write, name, pixels, nodata, kind):
    assert open_source("elevation", write(name, pixels, nodata=nodata)).found_kind == kind


def test_centimetres_are_not_taken_for_metres(write):
    path = write("chm.tif", (100 * HEIGHT).astype(np.int16))
    with pytest.raises(InputError, match=r"rises 600 m.*units: cm"):
        open_source("elevation", path).features(GRID, {})
    found = open_source("elevation", path, units="cm").features(GRID, {})
    np.testing.assert_allclose(found[0], HEIGHT, atol=1e-5)
