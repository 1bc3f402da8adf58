import numpy as np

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
