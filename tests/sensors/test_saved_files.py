"""Rasters and vectors as people save them."""

import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import geopandas as gpd
import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from odc.geo.xr import xr_coords
from PIL import Image

from sensors.errors import InputError
from sensors.labels import Labels
from sensors.raster import RasterFile
from sensors.source import open_source
from sensors.stack import stack_sources
from sensors.vectors import read_all_vectors, read_area, read_vectors
from tests.clouds import garden, write_cloud
from tests.rasters import NORTH, WEST, centres, utm_grid, write_raster

GRID = utm_grid()
FIJI = GeoBox((64, 64), Affine(1, 0, 819_420, 0, -1, 8_118_030), "EPSG:32760")
"""The antimeridian runs through its middle."""
PICTURE = np.random.default_rng(0).integers(1, 255, (3, 64, 64)).astype(np.uint8)
ROAD = gpd.GeoDataFrame(
    {"name": ["São João"]},
    geometry=[shapely.LineString([(WEST, NORTH - 30), (WEST + 64, NORTH - 30)])],
    crs=32633,
)


def degrees(west, north, size, shape):
    return GeoBox(shape, Affine(size, 0, west, 0, -size, north), "EPSG:4326")


@pytest.mark.parametrize(("ending", "mark"), [(".png", "."), (".tif", ",")])
def test_a_world_file_and_its_prj_place_a_picture(tmp_path, ending, mark):
    path = tmp_path / f"vue aérienne{ending}"
    Image.fromarray(PICTURE.transpose(1, 2, 0)).save(path)
    terms = "".join(f"{term:.1f}\r\n" for term in (1, 0, 0, -1, WEST + 0.5, NORTH - 0.5))
    path.with_suffix(".wld").write_text(terms.replace(".", mark), newline="")
    with pytest.raises(InputError, match="are not degrees, but its CRS is EPSG:4326"):
        open_source("optical", path, crs="EPSG:4326").footprints()
    path.with_suffix(".prj").write_text(pyproj.CRS(32633).to_wkt("WKT1_ESRI"))
    np.testing.assert_array_equal(open_source("optical", path).layer(GRID), PICTURE)


def test_degrees_are_not_taken_for_metres(tmp_path):
    image = write_raster(tmp_path / "a.tif", PICTURE, degrees(15, 45, 1e-5, (64, 64)), crs=None)
    fields = garden(40)
    fields |= {"x": 15 + (fields["x"] - WEST) / 1e4, "y": 45 + (fields["y"] - NORTH) / 1e4}
    cloud = write_cloud(tmp_path / "a.las", fields, crs=None)
    for sensor, path in (("optical", image), ("lidar", cloud)):
        with pytest.raises(InputError, match="look like degrees"):
            open_source(sensor, path, crs="EPSG:32633").footprints()


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", -9999), ("f4", -3.4028235e38), ("f4", np.inf), ("f4", 0), ("i2", -32768)],
)
def test_a_margin_without_a_nodata_tag_is_missing(tmp_path, dtype, fill):
    pixels = PICTURE.astype(dtype)
    pixels[:, :8], pixels[0, 9], pixels[1, 9] = fill, 0, -5
    layer = open_source("optical", write_raster(tmp_path / "a.tif", pixels, GRID)).layer(GRID)
    assert layer[:, :8].isnull().all()
    np.testing.assert_array_equal(layer[:, 8:], pixels[:, 8:])


def test_a_rotated_and_mirrored_radar_image_lands_in_place(tmp_path):
    turned = Affine.translation(WEST + 32, NORTH - 32) @ Affine.rotation(130)
    native = GeoBox((120, 120), turned @ Affine.translation(-60, -60), GRID.crs)

    def power(grid):
        east, north = centres(grid)
        return (3 + (east - WEST) / 100 + (north - NORTH) / 70).astype("f4")

    source = open_source(
        "sar", write_raster(tmp_path / "a.tif", power(native), native), scale="power"
    )
    np.testing.assert_allclose(source.layer(GRID)[0], power(GRID), atol=1e-3)


def test_both_geographic_and_projected_keys_mean_projected(tmp_path):
    keys = {1024: 1, 2048: 4326, 3072: 32633}
    cloud = write_cloud(tmp_path / "a.las", garden(8), keys=keys, point_format=1)
    (footprint,) = open_source("lidar", cloud).footprints()
    assert footprint.outline.crs == GRID.crs


def test_pixel_is_point_is_not_shifted_twice(tmp_path):
    path = write_raster(tmp_path / "dem.tif", PICTURE[0].astype("f4"), GRID)
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(AREA_OR_POINT="Point")
        raster.transform = GRID.transform
    with Image.open(path) as tiff:
        assert tiff.tag_v2[33922][3:5] == (WEST + 0.5, NORTH - 0.5)  # The first pixel's centre.
    np.testing.assert_array_equal(open_source("elevation", path).layer(GRID)[0], PICTURE[0])


def test_tiles_that_are_stored_south_up_make_an_upright_mosaic(tmp_path):
    heights = (centres(GRID)[1] - NORTH + 100).astype("f4")
    for top, left in np.ndindex(2, 2):
        part = np.s_[32 * top : 32 * top + 32, 32 * left : 32 * left + 32]
        write_raster(tmp_path / f"dem{top}{left}.tif", heights[part][::-1], GRID[part].flipy())
    stack = stack_sources({"dem": open_source("elevation", tmp_path)})
    assert [scene.grid for scene in stack.scenes] == [GRID]
    np.testing.assert_allclose(stack.layer("dem", GRID)[0], heights, atol=1e-3)


def test_tiles_on_both_sides_of_the_antimeridian_leave_no_strip(tmp_path):
    for value, west in ((1, 179.999), (2, -180)):
        pixels = np.full((2, 100, 100), value, np.uint8)
        write_raster(tmp_path / f"{value}.tif", pixels, degrees(west, -16.9995, 1e-5, (100, 100)))
    gpd.GeoSeries([FIJI.extent.geom], crs=32760).to_crs(4326).to_file(tmp_path / "area.geojson")
    area = read_area(tmp_path / "area.geojson")
    stack = stack_sources({"image": open_source("optical", tmp_path)}, resolution=1, area=area)
    (scene,) = stack.scenes
    assert scene.outline.area == pytest.approx(64 * 64, rel=0.01)
    assert np.unique(stack.layer("image", FIJI)).tolist() == [1, 2]


@pytest.mark.parametrize("grid", [GRID, FIJI])
def test_a_raster_of_the_whole_earth_serves_any_place(tmp_path, grid):
    heights = np.full((90, 180), 7.5, np.float32)
    earth = write_raster(tmp_path / "dem.tif", heights, degrees(-180, 90, 2, (90, 180)))
    sources = {
        "image": open_source("optical", write_raster(tmp_path / "a.tif", PICTURE, grid)),
        "dem": open_source("elevation", earth, kind="dtm"),
    }
    stack = stack_sources(sources, area=grid.extent, coregister=False)
    assert [scene.grid for scene in stack.scenes] == [grid]
    assert (stack.layer("dem", grid) == 7.5).all()
    with pytest.raises(InputError, match="Choose a part with `area`"):
        stack_sources({"dem": sources["dem"]})


def test_netcdf_with_a_variable_for_each_band(tmp_path):
    stored = np.full((2, 64, 64), 500, np.uint16)
    stored[1], stored[0, 0] = 600, 65535
    classes = np.full_like(stored, 4)
    classes[1, :, :10] = 9
    bands = {"B04": stored, "S2-L2A-B08": stored, "SCL": classes}
    coords = {"t": pd.to_datetime(["2024-05-01", "2024-06-01"]), **xr_coords(GRID)}
    variables = {n: (("t", "y", "x"), v, {"grid_mapping": "spatial_ref"}) for n, v in bands.items()}
    xr.Dataset(variables, coords).to_netcdf(tmp_path / "openEO.nc")
    layer = open_source("optical", tmp_path / "openEO.nc").layer(GRID)
    assert layer["band"].values.tolist() == ["B04", "B08"]
    assert layer["time"].dt.month.values.tolist() == [5, 6]
    expected = np.where((stored == 65535) | (classes == 9), np.nan, stored / 10_000)
    np.testing.assert_allclose(layer[:, 0], expected, rtol=1e-6)


def test_many_threads_read_one_compressed_file(tmp_path):
    tiles = {"compress": "deflate", "tiled": True, "blockxsize": 16, "blockysize": 16}
    file = RasterFile.open(write_raster(tmp_path / "a.tif", PICTURE, GRID, **tiles))
    with ThreadPoolExecutor(8) as pool:
        rows = pool.map(file.read, [GRID[row : row + 1] for row in range(64)])
    np.testing.assert_array_equal(np.concatenate(list(rows), axis=1), PICTURE)


def save_zipped(features, path):
    features.to_file(path.with_suffix(".shp"))
    with zipfile.ZipFile(path, "w") as archive:
        for ending in (".shp", ".shx", ".dbf", ".prj", ".cpg"):
            archive.write(path.with_suffix(ending), f"roads{ending}")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.parquet", lambda road, path: road.rename_geometry("geom").to_parquet(path)),
        ("a.zip", save_zipped),
        ("a.geojsonl", lambda road, path: road.to_crs(4326).to_file(path, driver="GeoJSONSeq")),
        ("a.geojson", lambda road, path: path.write_text(road.to_crs(3857).to_json(), "utf-8-sig")),
    ],
)
def test_vectors_in_any_container_and_crs(tmp_path, name, save):
    save(ROAD, tmp_path / name)
    features = read_all_vectors([tmp_path / name])
    assert features["name"].tolist() == ["São João"]
    assert features.length[0] == pytest.approx(64, abs=0.02)
    assert Labels(path=tmp_path / name, width=8).layer(GRID).sum() == 8 * 64


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.geojson", ROAD.to_json(ensure_ascii=False).encode("cp1252"), "Save it as UTF-8"),
        ("seeds.csv", b"lon,lat\n15,45\n", "table without geometry"),
        ("a.parquet", b"PAR1", "truncated"),
        ("a.zip", b"PK", "truncated"),
    ],
)
def test_unreadable_vectors_name_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_vectors(tmp_path / name)


def test_a_stray_feature_does_not_choose_the_crs(tmp_path):
    def with_stray(lon):
        road = ROAD.to_crs(4326).geometry[0]
        gpd.GeoSeries([shapely.Point(lon, 0), road, road], crs=4326).to_file(tmp_path / "a.gpkg")
        return read_all_vectors([tmp_path / "a.gpkg"])

    assert with_stray(0).length[1] == pytest.approx(64, abs=0.01)
    with pytest.raises(InputError, match=r"near \[-75.0, 0.0\], too far"):
        with_stray(-75)


def test_a_mask_may_be_grey_but_not_in_colours(tmp_path):
    road = np.eye(64, dtype=np.uint8) * 255
    grey = write_raster(tmp_path / "grey.tif", [road, road, road], GRID)
    assert Labels(path=grey).layer(GRID).sum() == 64
    with pytest.raises(InputError, match="in colours"):
        Labels(path=write_raster(tmp_path / "a.tif", [0 * road, road, 0 * road], GRID)).footprints()


def test_ground_that_two_masks_label_counts_once(tmp_path):
    first = np.ones((64, 64), np.uint8)
    first[:4] = 255
    write_raster(tmp_path / "a.tif", first, GRID, nodata=255)
    write_raster(tmp_path / "b.tif", np.ones_like(first), utm_grid(west=WEST + 40))
    counted = [int(layer.count()) for layer in Labels(path=tmp_path).native_layers()]
    assert counted == [60 * 64, 64 * 40 + 4 * 24]


def test_traces_in_gcj02_land_on_the_road(tmp_path):
    fixes = tmp_path / "a.csv"
    fixes.write_text(
        "lon,lat,time\n116.4102445,39.9164043,1700000000\n116.4112445,39.9164043,1700000010"
    )
    x, y = pyproj.Transformer.from_crs(4326, 32650, always_xy=True).transform(116.4045, 39.915)
    road = GeoBox((2, 2), Affine(5, 0, x - 5, 0, -5, y + 5), "EPSG:32650")
    for datum, is_on_road in (("gcj02", True), ("wgs84", False)):
        trips = open_source("gps", fixes, datum=datum).layer(road).sel(band="trips")
        assert bool(trips.sum()) == is_on_road


@pytest.mark.parametrize("zone", ["Z", ""])
def test_the_computers_zone_changes_no_fix_at_a_change_of_clocks(tmp_path, monkeypatch, zone):
    point = '<trkpt lon="8" lat="50.000{0}"><time>2024-03-31T02:30:0{0}{1}</time></trkpt>'.format
    points = "".join(point(second, zone) for second in range(3))
    (tmp_path / "a.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")  # Where that hour does not exist.
        time.tzset()
        (fixes,) = open_source("gps", tmp_path / "a.gpx").fixes()
    time.tzset()
    assert (fixes.time - 1_711_852_200).tolist() == [0, 1, 2]
