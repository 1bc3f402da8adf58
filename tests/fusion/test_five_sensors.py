import json

import geopandas as gpd
import pytest
import xarray as xr
import yaml

from fusion.demo import demo
from sensors.raster import read_raster


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo(folder, size=256, crops=9)
    return folder


def test_the_demo_maps_both_targets_from_five_sensors_and_says_they_are_simulated(folder):
    page = (folder / "report.html").read_text()
    for words in (
        "is simulated",
        "Roads found",
        "Buildings found",
        "hyperspectral",
        "lidar",
        "sar",
    ):
        assert words in page
    assert "apls" in json.loads((folder / "roads/scores.json").read_text())
    assert "building_f1" in json.loads((folder / "buildings/scores.json").read_text())


def test_stack_saves_all_five_on_one_grid(folder, tmp_path, geofuse):
    path = geofuse("stack", folder / "town/project.yaml", "--out", tmp_path).strip()
    with xr.open_zarr(path, consolidated=False) as cube:
        for name in ("image", "gps", "sar", "lidar", "hyperspectral"):
            assert cube[name].shape[-2:] == (cube.sizes["y"], cube.sizes["x"])
            assert cube[name][0].notnull().mean() > 0.9


def test_buildings_come_from_lidar_without_labels(folder, tmp_path, geofuse):
    lidar, truth = folder / "town/test/lidar", folder / "town/test/buildings.gpkg"
    project = {
        "target": "buildings",
        "sources": {"lidar": {"sensor": "lidar", "path": str(lidar)}},
        "test": {"vectors": str(truth)},
    }
    (tmp_path / "project.yaml").write_text(yaml.safe_dump(project))
    geofuse("run", tmp_path / "project.yaml", "--out", tmp_path)
    found = gpd.read_file(tmp_path / "buildings.gpkg")
    assert json.loads((tmp_path / "scores.json").read_text())["iou"] > 0.8
    assert found["height"].between(2, 40).all()

    geofuse("buildings", tmp_path / "probability", tmp_path / "again.gpkg")
    assert gpd.read_file(tmp_path / "again.gpkg").geom_equals(found).all()
    assert json.loads(geofuse("score", truth, tmp_path / "again.gpkg", "--json"))["iou"] > 0.8


def test_the_commands_for_single_sensors(folder, tmp_path, geofuse):
    town, out = folder / "town/test", tmp_path / "out.tif"
    geofuse("despeckle", town / "sar.tif", out, "--scale", "power", "--looks", "auto")
    speckled, smooth = (read_raster(path)[0].compute() for path in (town / "sar.tif", out))
    assert abs(smooth.diff("x")).median() < abs(speckled.diff("x")).median() / 2

    geofuse("dsm", town / "lidar", out, "--resolution", 2, "--overwrite")
    assert read_raster(out).notnull().mean() > 0.9

    geofuse("rasterize", town / "gps.csv.gz", out, "--like", town / "roads.tif", "--overwrite")
    trips, road = (
        read_raster(out).sel(band="trips").values,
        read_raster(town / "roads.tif").values[0],
    )
    assert trips[road == 1].mean() > 3 * trips[road == 0].mean()
