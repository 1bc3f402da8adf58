import numpy as np
import pytest
from affine import Affine
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.errors import InputError
from sensors.grid import find_scenes
from sensors.layer import band_names, band_units
from sensors.source import open_source
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster
from tests.sensors.contract import AdapterContract

GRID = utm_grid()


def picture(bands=3, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, 255, (bands, *GRID.shape)).astype(dtype)


def read(path, grid=GRID, **options):
    return open_source("optical", path, **options).layer(grid)


class TestOptical(AdapterContract):
    @pytest.fixture
    def source(self, tmp_path):
        write_raster(tmp_path / "west.tif", picture(), GRID)
        write_raster(tmp_path / "east.tif", picture(), utm_grid(west=WEST + 64))
        return open_source("optical", tmp_path)


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(1, 0, WEST, 0, 1, NORTH), "EPSG:32633"),
        (Affine.translation(WEST, NORTH) @ Affine.rotation(30) @ Affine.scale(1, -1), "EPSG:32633"),
        (Affine(2e-5, 0, 15, 0, -1e-5, 60), "EPSG:4326"),
        (Affine(1e-5, 0, 179.9995, 0, -1e-5, -17), "EPSG:4326"),
        (Affine(2, 0, 1_600_000, 0, -2, 8_400_000), "EPSG:3857"),
        (Affine(3, 0, 6_400_000, 0, -3, 1_850_000), "EPSG:2229"),
    ],
    ids=["south-up", "rotated", "degrees", "antimeridian", "mercator", "feet"],
)
def test_pixels_land_where_they_belong_on_a_metric_grid(tmp_path, transform, crs):
    native = GeoBox((100, 100), transform, crs)
    own_position = centres(GeoBox((100, 100), Affine.identity(), None)).astype("f4")
    source = open_source("optical", write_raster(tmp_path / "a.tif", own_position, native))
    assert source.footprints()[0].resolution == pytest.approx(1, abs=0.12)
    (scene,) = find_scenes(source.footprints(), 1)
    assert max(scene.grid.shape) < 145

    x, y = scene.grid.crs.transformer_to_crs(native.crs)(*centres(scene.grid))
    expected = np.array(~transform @ (x % 360 if native.crs.geographic else x, y))
    pixels = source.layer(scene.grid).values
    inside = ((expected > 2) & (expected < 98)).all(axis=0)
    outside = ((expected < -1) | (expected > 101)).any(axis=0)
    np.testing.assert_allclose(pixels[:, inside], expected[:, inside], atol=0.15)
    assert np.isnan(pixels[:, outside]).all()


def test_a_warp_is_the_same_for_any_chunk_size(tmp_path):
    native = GeoBox((700, 700), Affine(2e-5, 0, 15, 0, -1e-5, 60), "EPSG:4326")
    pixels = np.random.default_rng(0).random((1, 700, 700), np.float32)
    source = open_source("optical", write_raster(tmp_path / "a.tif", pixels, native))
    grid = find_scenes(source.footprints(), 1)[0].grid
    with tiling.chunked(200):
        pieces = source.layer(grid)
    np.testing.assert_array_equal(pieces, source.layer(grid))


def test_shrinking_averages_what_is_valid(tmp_path):
    stripes = np.tile(np.array([10, 20, 60, -1], "f4"), (64, 16))
    path = write_raster(tmp_path / "a.tif", stripes, GRID, nodata=-1)
    np.testing.assert_allclose(read(path, utm_grid(16, 16, 4)), 30)


@pytest.mark.parametrize("marking", ["nodata", "mask", "alpha", "untagged"])
def test_missing_pixels_are_nan_however_they_are_marked(tmp_path, marking):
    pixels, valid = picture(), np.ones(GRID.shape, bool)
    valid[:20] = False
    pixels[0, 40, 40] = 0
    stored, profile = {
        "nodata": (pixels * valid, {"nodata": 0}),
        "mask": (pixels, {"mask": valid}),
        "alpha": (np.concatenate([pixels, valid[None] * np.uint8(255)]), {}),
        "untagged": (pixels * valid, {}),
    }[marking]
    layer = read(write_raster(tmp_path / "a.tif", stored, GRID, **profile))
    np.testing.assert_array_equal(layer, np.where(valid, pixels, np.nan))
    assert band_names(layer) == ["red", "green", "blue"]


def test_near_infrared_marked_as_alpha_stays_a_band(tmp_path):
    pixels = picture(4)
    pixels[3, :5] = 0
    np.testing.assert_array_equal(read(write_raster(tmp_path / "a.tif", pixels, GRID)), pixels)


def test_bands_by_name_and_number_with_scale_tags(tmp_path):
    pixels = picture(dtype=np.uint16)
    metadata = {"descriptions": ["B", "G", "NIR"], "scales": [1, 2, 3], "offsets": [0, 0, -1]}
    layer = read(
        write_raster(tmp_path / "a.tif", pixels, GRID, metadata=metadata), bands=["nir", 1]
    )
    np.testing.assert_array_equal(layer, [pixels[2] * 3 - 1, pixels[0]])
    assert (band_names(layer), band_units(layer)) == (["NIR", "B"], ["1", "DN16"])


def test_a_missing_crs_must_be_stated(tmp_path):
    path = write_raster(tmp_path / "a.tif", picture(), GRID, crs=None)
    with pytest.raises(InputError, match=r"a\.tif has no CRS"):
        read(path)
    np.testing.assert_array_equal(read(path, crs="EPSG:32633"), picture())


@pytest.mark.parametrize("driver", ["GTiff", "COG", "JPEG", "PNG"])
def test_a_truncated_file_is_refused_on_opening(tmp_path, driver):
    path = write_raster(tmp_path / "a.img", picture(), GRID, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match="truncated"):
        open_source("optical", path).footprints()


@pytest.mark.parametrize("other", [picture(2), picture(dtype=np.uint16)])
def test_unlike_files_are_refused(tmp_path, other):
    write_raster(tmp_path / "a.tif", picture(), GRID)
    write_raster(tmp_path / "b.tif", other, utm_grid(west=WEST + 64))
    with pytest.raises(InputError, match=r"b\.tif has bands"):
        read(tmp_path)


def test_globs_work_under_folders_with_odd_names(tmp_path):
    write_raster(tmp_path / "Été [2024]" / "a b.TIF", picture(), GRID)
    np.testing.assert_array_equal(read(tmp_path / "Été [2024]" / "*"), picture())
