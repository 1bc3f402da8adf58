import geopandas as gpd
import numpy as np
import pytest
import shapely

from sensors import tiling
from sensors.errors import InputError
from sensors.labels import Labels, labelled_area
from tests.rasters import NORTH, WEST, utm_grid, write_raster

GRID = utm_grid(2, 4)
NAN = np.nan


@pytest.mark.parametrize(
    ("stored", "nodata", "options", "expected"),
    [
        ([0, 1, 1, 0], None, {}, [0, 1, 1, 0]),
        ([0, 255, 255, 0], None, {}, [0, 1, 1, 0]),
        ([0, 1, 255, 0], 255, {}, [0, 1, NAN, 0]),
        ([0, 1, 1, 0], 0, {}, [0, 1, 1, 0]),
        ([0, 1, 2, 3], None, {"positive": [1, 3], "ignore": [0]}, [NAN, 1, 0, 1]),
    ],
)
def test_masks(tmp_path, stored, nodata, options, expected):
    path = write_raster(tmp_path / "a.tif", np.uint8([stored] * 2), GRID, nodata=nodata)
    np.testing.assert_array_equal(Labels(path=path, **options).layer(GRID)[0, 0], expected)


def test_several_classes_must_be_explained(tmp_path):
    path = write_raster(tmp_path / "a.tif", np.uint8([[0, 1, 255, 0]] * 2), GRID)
    with pytest.raises(InputError, match=r"values 1, 255.*positive"):
        Labels(path=path).footprints()


def test_a_finer_mask_gives_shares_and_its_labelled_area(tmp_path):
    pixels = np.uint8([[1, 0, 255, 255], [0, 0, 255, 255]])
    labels = Labels(path=write_raster(tmp_path / "a.tif", pixels, GRID, nodata=255))
    np.testing.assert_array_equal(labels.layer(utm_grid(1, 2, 2))[0, 0], [0.25, NAN])
    assert labelled_area(labels.native_layers(), GRID.crs).area == 4


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3857"])
def test_lines_are_drawn_in_metres_and_ground_between_patches_is_unlabelled(tmp_path, crs):
    line = shapely.LineString([(WEST, NORTH - 30), (WEST + 200, NORTH - 30)])
    yard = shapely.box(WEST + 900, NORTH - 40, WEST + 930, NORTH - 10)
    house = yard.difference(yard.buffer(-10))
    features = gpd.GeoSeries([shapely.MultiLineString([line]), None, house], crs="EPSG:32633")
    features.to_crs(crs).to_file(tmp_path / "labels.geojson")
    labels, grid = Labels(path=tmp_path / "labels.geojson", width=8), utm_grid(64, 1000)
    pixels = labels.layer(grid).values[0]
    assert np.flatnonzero(pixels[:, 100] == 1).tolist() == list(range(26, 34))
    assert pixels[20, 100] == 0
    assert np.nansum(pixels[:, 800:]) == 30 * 30 - 10 * 10
    assert np.isnan(pixels[:, 300:800]).all()
    with tiling.chunked(31):
        np.testing.assert_array_equal(labels.layer(grid)[0], pixels)


def test_metres_in_a_geojson_without_a_crs_are_not_taken_for_degrees(tmp_path):
    path = tmp_path / "labels.geojson"
    path.write_text(shapely.to_geojson(shapely.box(WEST, NORTH - 2, WEST + 2, NORTH)))
    with pytest.raises(InputError, match="longitudes and latitudes"):
        Labels(path=path).footprints()
    assert Labels(path=path, crs="EPSG:32633").layer(GRID).sum() == 4


def test_an_area_of_several_files_limits_masks_too(tmp_path):
    for column in (0, 2):
        strip = gpd.GeoSeries([GRID[:, column : column + 1].extent.geom], crs=GRID.crs.proj)
        strip.to_file(tmp_path / f"{column}.gpkg")
    path = write_raster(tmp_path / "a.tif", np.uint8([[1, 1, 0, 0]] * 2), GRID)
    labels = Labels(path=path, area=tmp_path / "*.gpkg")
    for layer in (labels.layer(GRID), *labels.native_layers()):
        np.testing.assert_array_equal(layer[0, 0], [1, NAN, 0, NAN])
