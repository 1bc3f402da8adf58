"""Miniature made-up copies of the benchmarks' folders."""

import geopandas as gpd
import numpy as np
import pytest
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from PIL import Image

from fusion.project import load_project
from fusion.run import run
from sensors import grid
from sensors.errors import InputError
from sensors.raster import RasterFile, mosaic
from tests.rasters import utm_grid, write_raster

SIZE = 80


def road(number):
    """Each tile has its road in other rows."""
    mask = np.zeros((SIZE, SIZE), "u1")
    mask[8 * number + 8 : 8 * number + 16] = 1
    return mask


def save(path, pixels, mode="L"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path, quality=100)


def bjroad(folder):
    for number in range(5):
        part, name = folder / ("train_val" if number < 3 else "test"), f"7_{number}"
        save(part / f"image/{name}_sat.png", road(number) * 200, "RGB")
        save(part / f"gps/{name}_gps.jpg", road(number) * 200)
        save(part / f"mask/{name}_mask.png", road(number) * 250 + 2)
    return [0, 1, 2], [3, 4]


def tlcgis(folder):
    for number in range(5):
        save(folder / f"rgb/{number}.png", road(number) * 200, "RGB")
        save(folder / f"depth_lpu/{number}.png", road(number) * 200)
        save(folder / f"mask/{number}.png", 1 - road(number))
    for name, text in {"train": "4\r\n1\r\n", "valid": "2\n", "test": "0\n3"}.items():
        (folder / f"{name}.txt").write_text(text)
    return [4, 1], [0, 3]


def deepglobe(folder):
    for number in range(5):
        save(folder / f"train/{number}_sat.jpg", road(number) * 200, "RGB")
        save(folder / f"train/{number}_mask.png", road(number) * 255, "RGB")
    save(folder / "valid/9_sat.jpg", road(0), "RGB")
    return [1, 2, 3, 4], [0]


@pytest.mark.parametrize("write", [bjroad, tlcgis, deepglobe])
def test_pictures_without_a_crs_load_as_scenes_apart(write, tmp_path):
    folder = tmp_path / "my data & more"
    train, test = write(folder)
    project = load_project(folder)
    parts = (project.stack, project.labels, train), (project.test_stack, project.test.labels, test)
    for stack, labels, numbers in parts:
        assert len(stack.sources) == (1 if write is deepglobe else 2)
        for scene, number in zip(stack.scenes, numbers, strict=True):
            np.testing.assert_array_equal(labels.layer(scene.grid)[0], road(number))
            for name in stack.sources:
                pixels = stack.layer(name, scene.grid)[0]
                np.testing.assert_allclose(pixels, road(number) * 200, atol=2)
    scenes = [*project.stack.scenes, *project.test_stack.scenes]
    assert len(grid.touching_groups(np.array([s.outline.geom for s in scenes]), 900)) == len(scenes)
    assert str(next(folder.rglob(f"*{test[0]}*.png"))) in project.files
    assert project.origin.is_watched


def test_a_project_file_adds_its_keys_and_the_dataset_runs(tmp_path):
    bjroad(tmp_path / "BJRoad")
    (tmp_path / "project.yaml").write_text(
        "dataset: BJRoad\nsources: {image: {bands: [1]}}\nmodel: {encoder: null, width: 8}\n"
        "training: {crops: 16, crop_size: 64, learning_rate: 0.02}"
    )
    assert load_project(tmp_path / "project.yaml").test.sources["image"].bands == [1]
    assert run(tmp_path / "project.yaml", tmp_path / "out")["iou"] > 0.7
    assert len(list(tmp_path.glob("out/probability/*.tif"))) == 2


@pytest.mark.parametrize(
    ("images", "labels", "target"),
    [
        ("PS-RGB/SN3_roads_train_AOI_2_Vegas_PS-RGB", "geojson_roads/SN3_geojson_roads", "roads"),
        ("PS-RGB/SN5_roads_train_AOI_8_Mumbai_PS-RGB", "geojson_roads_speed/SN5_roads", "roads"),
        ("3band/3band_AOI_1_RIO", "geojson/Geo_AOI_1_RIO", "buildings"),
        ("RGB-PanSharpen/RGB-PanSharpen_AOI_2", "geojson/buildings/buildings_AOI_2", "buildings"),
    ],
)
def test_spacenet_tiles_are_labelled_throughout_even_if_empty(tmp_path, images, labels, target):
    for number in range(3):
        place = GeoBox((64, 64), Affine(1e-5, 0, -115 + number / 100, 0, -1e-5, 36), "EPSG:4326")
        write_raster(tmp_path / f"{images}_img{number}.tif", np.ones((3, 64, 64), "u2"), place)
    (tmp_path / labels).parent.mkdir(parents=True)
    shape = shapely.box(-114.9998, 35.9996, -114.9996, 35.9998)
    features = gpd.GeoDataFrame({"highway": ["footway"]}, geometry=[shape], crs=4326)
    features.to_file(tmp_path / f"{labels}_img0.geojson")
    (tmp_path / f"{labels}_img1.geojson").touch()
    project = load_project(tmp_path)
    first, empty = (
        project.labels.layer(scene.grid)[0, 3:-3, 3:-3] for scene in project.stack.scenes
    )
    assert project.target == target
    assert set(np.unique(first)) == {0, 1}
    assert set(np.unique(empty)) == {0}


def test_unknown_incomplete_and_leaking_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="no folder of a known dataset"):
        load_project(tmp_path)
    tlcgis(tmp_path)
    (tmp_path / "depth_lpu/3.png").unlink()
    with pytest.raises(InputError, match=r"3\.png is missing"):
        load_project(tmp_path)
    (tmp_path / "test.txt").write_text("0\n1\n")
    with pytest.raises(InputError, match="list '1'"):
        load_project(tmp_path)
    (tmp_path / "test.txt").unlink()
    with pytest.raises(InputError, match=r"test\.txt cannot be read"):
        load_project(tmp_path)


def test_many_files_are_looked_through_once_and_not_once_a_scene(tmp_path, monkeypatch):
    paths = [
        write_raster(tmp_path / f"{n}.tif", np.full((4, 4), n, "u1"), utm_grid(4, 4, west=4 * n))
        for n in range(50)
    ]
    files, calls, real = [RasterFile.open(path) for path in paths], [], grid.reproject
    monkeypatch.setattr(grid, "reproject", lambda *given: calls.append(0) or real(*given))
    assert [int(mosaic(files, file.grid, ["n"]).mean()) for file in files] == list(range(50))
    assert len(calls) == 2 * 50
