from pathlib import Path

import geopandas as gpd
import numpy as np
import pytest
from odc.geo.geobox import GeoBox

from fusion.inspection import inspect
from tests.clouds import garden, write_cloud
from tests.rasters import utm_grid, write_raster
from tests.sensors.test_hyperspectral import write_envi


def test_a_truncated_cube_is_explained_by_its_own_adapter(tmp_path):
    path = write_envi(tmp_path / "cube.img")
    path.write_bytes(path.read_bytes()[:1000])
    (facts,) = inspect([path])
    assert facts["sensor"] == "hyperspectral"
    assert "holds 1,000 bytes, but its header describes" in facts["problems"][0]


def test_a_folder_is_of_its_most_particular_sensor(tmp_path):
    write_raster(tmp_path / "a_dem.tif", np.ones((64, 64), np.float32), utm_grid())
    write_cloud(tmp_path / "z.laz", garden(8))
    (facts,) = inspect([tmp_path])
    assert (facts["sensor"], facts["also_holds"], facts["usable"]) == ("lidar", ["elevation"], True)


def test_an_unknown_folder_gets_a_short_message(tmp_path):
    (tmp_path / "notes.md").write_text("Nothing here.")
    (problem,) = inspect([tmp_path])[0]["problems"]
    assert "holds no file of a sensor" in problem and ".laz" not in problem


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.tfw", "is a world file, read along with its data. Name a.tif"),
        ("fixes.xlsx", "save it as CSV"),
        ("metadata.json", "JSON without any geometry"),
        ("a.SAFE/GRANULE/MTD_TL.xml", "Name the whole folder"),
    ],
)
def test_side_files_are_told_from_data(tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    (tmp_path / "a.tif").touch()
    assert cause in inspect([tmp_path / name])[0]["problems"][0]


def test_geoparquet_is_a_map_unless_it_has_times(tmp_path):
    points = gpd.GeoDataFrame(geometry=gpd.points_from_xy([15, 15.001], [45, 45]), crs=4326)
    points.to_parquet(tmp_path / "seeds.parquet")
    points.assign(time=[0, 10]).to_parquet(tmp_path / "fixes.parquet")
    found = [inspect([tmp_path / f"{name}.parquet"])[0] for name in ("seeds", "fixes")]
    assert [facts["sensor"] for facts in found] == ["none (vectors)", "gps"]


@pytest.mark.parametrize(
    ("box", "extent"),
    [((179, -18, 181, -16), [179, -18, -179, -16]), ((-180, -90, 180, 90), [-180, -90, 180, 90])],
)
def test_extents_that_reach_the_antimeridian(tmp_path, box, extent):
    grid = GeoBox.from_bbox(box, "EPSG:4326", resolution=1)
    path = write_raster(tmp_path / "a.tif", np.ones((2, *grid.shape), np.uint8), grid)
    assert inspect([path])[0]["extent"] == extent


def test_a_mask_is_no_image(tmp_path):
    (facts,) = inspect([write_raster(tmp_path / "a.tif", np.eye(64, dtype="u1") * 3, utm_grid())])
    assert (facts["sensor"], facts["classes"]) == ("none (classes)", [0, 3])


@pytest.mark.parametrize(
    ("name", "sensor", "dates", "band"),
    [
        ("stac-items/odc-stac/site2-2020_jun_jul-35MNM.geojson", "optical", 13, "SCL"),
        ("stac-items/stactools-sentinel1/S1A_20200103_17RMJ_ASC.json", "sar", 1, "VV"),
        ("s1s2-worldcereal-cube/worldcereal_preprocessed_inputs.nc", "optical", 12, "B11"),
    ],
)
def test_real_items_and_cubes(data, name, sensor, dates, band):
    (facts,) = inspect([data / "samples" / name])
    assert (facts["sensor"], len(facts["dates"]), facts["usable"]) == (sensor, dates, True)
    assert band in facts["bands"]


def test_a_cube_names_all_of_its_sensors():
    (facts,) = inspect([Path(__file__).parents[1] / "sensors/cube-format-1.nc"])
    assert {"optical", "sar"} <= {facts["sensor"], *facts["also_holds"]}


def test_one_sensor_is_not_blamed_for_the_files_of_another(tmp_path):
    pixels = np.random.default_rng(0).integers(1, 999, (64, 64), "u2")
    for name in ("s1/VV.tif", "s2/B04.tif"):
        write_raster(tmp_path / name, pixels, utm_grid())
    (problem,) = inspect([tmp_path])[0]["problems"]
    assert "mixes sensors" in problem
