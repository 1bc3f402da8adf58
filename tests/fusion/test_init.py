import json
import os

import geopandas as gpd
import numpy as np
import pytest
import shapely
import yaml
from jsonschema import validate

from fusion.init import init
from fusion.project import load_project
from sensors.errors import InputError
from sensors.simulate import simulate_sentinel
from tests.rasters import NORTH, WEST, utm_grid, write_raster

GRID = utm_grid(192, 192)
IMAGE = np.random.default_rng(0).integers(1, 255, (3, *GRID.shape), "u1")
Y, X = np.indices(GRID.shape)
SHAPES = {"roads": (Y % 64 < 6) | (X % 64 < 6), "buildings": (Y % 32 < 12) & (X % 64 < 40)}


@pytest.fixture
def write(tmp_path):
    def write_one(name, pixels=IMAGE, grid=GRID):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return write_raster(tmp_path / name, pixels, grid)

    return write_one


def keys_of(paths, folder, **options):
    assert init(paths, folder / "new.yaml", overwrite=True, **options) == []
    return yaml.safe_load((folder / "new.yaml").read_text(encoding="utf-8"))


def test_a_folder_gives_the_project_that_its_maker_wrote(town, tmp_path, geofuse):
    printed = geofuse("init", town / "train", town / "test", "--out", tmp_path / "new.yaml")
    validate(yaml.safe_load(printed), json.loads((tmp_path / "new.schema.json").read_text()))
    found, made = load_project(tmp_path / "new.yaml"), load_project(town / "project.yaml")
    assert (found.target, found.sources.keys()) == ("roads", made.sources.keys())
    assert found.test.area == made.test.area
    assert len(found.inputs) == len(made.inputs)
    for role in (lambda p: p.labels, lambda p: p.test.vectors, lambda p: p.test.sources["image"]):
        assert all(map(os.path.samefile, role(found).files, role(made).files))
    assert "already exists" in geofuse("init", town, "--out", tmp_path / "new.yaml", status=2)


@pytest.mark.parametrize("target", SHAPES)
def test_a_mask_shows_its_target_by_its_shapes(write, tmp_path, target):
    files = [write("a.tif"), write("b.tif", SHAPES[target][None].astype("u1"))]
    assert keys_of(files, tmp_path) == {
        "target": target,
        "sources": {"image": {"sensor": "optical", "path": "a.tif"}},
        "labels": "b.tif",
    }


def test_a_glob_stands_for_just_the_files_given_and_kinds_stay_apart(write, tmp_path):
    mask = write("roads.tif", SHAPES["roads"][None].astype("u1"))
    tiles = [
        write(f"[é 1]/ortho_{n}.tif", grid=utm_grid(192, 192, west=WEST + n)) for n in (10, 20)
    ]
    coarse = write("[é 1]/overview.tif", grid=utm_grid(192, 192, 8))
    sources = keys_of([*tiles, coarse, mask], tmp_path)["sources"]
    assert [each["path"] for each in sources.values()] == [
        "[é 1]/ortho_*.tif",
        "[é 1]/overview.tif",
    ]
    write("[é 1]/ortho_30.tif")
    assert keys_of([*tiles, mask], tmp_path)["sources"]["image"]["path"] == [
        "[é 1]/ortho_10.tif",
        "[é 1]/ortho_20.tif",
    ]


def test_a_terrain_model_goes_under_its_surface_model(write, tmp_path):
    ground = (100 + Y[None] / 7).astype("f4")
    houses = gpd.GeoSeries([shapely.box(WEST, NORTH - 9, WEST + 9, NORTH)], crs=32633)
    houses.to_file(tmp_path / "a.gpkg")
    write("dsm.tif", ground + 3), write("dtm.tif", ground)
    assert keys_of([tmp_path], tmp_path) == {
        "target": "buildings",
        "sources": {"height": {"sensor": "elevation", "path": "dsm.tif", "dtm": "dtm.tif"}},
        "labels": "a.gpkg",
    }


def test_what_a_file_leaves_open_is_asked_for_and_never_guessed(write, tmp_path, geofuse):
    files = [write("s1/a.tif", IMAGE[:1].astype("u2")), write("b.tif")]
    printed = geofuse("init", *files, "--out", tmp_path / "new.yaml", status=2)
    assert "# TO DO: s1/a.tif does not say whether it holds power" in printed
    assert keys_of(files, tmp_path, scale="amplitude", crs="EPSG:2100")["sources"] == {
        "sar": {"sensor": "sar", "path": "s1/a.tif", "scale": "amplitude"},
        "image": {"sensor": "optical", "path": "b.tif"},
    }


def test_files_that_cannot_make_a_project_are_named(write, tmp_path):
    image, out = write("a.tif"), tmp_path / "new.yaml"
    (tmp_path / "roads.gpkg").write_text("cut short")
    assert "roads.gpkg cannot be read" in init([image, tmp_path / "roads.gpkg"], out)[0]
    assert "no `labels`" in init([image], out, overwrite=True)[0]
    with pytest.raises(InputError, match="Found no imagery"):
        init([tmp_path / "roads.gpkg"], out, overwrite=True)


def test_names_cannot_add_keys(write, tmp_path):
    odd = "#: '\nmodel: unet\u2028resolution: 9 "
    write(f"{odd}.tif"), write("roads.tif", SHAPES["roads"][None].astype("u1"))
    write(f"{odd}classes.tif", (X[None] // 32).astype("u1"))
    keys = keys_of([tmp_path], tmp_path)
    assert keys.keys() == {"target", "sources", "labels"}
    assert keys["sources"]["image"]["path"] == f"{odd}.tif"


def test_a_real_task_gives_its_own_project(data, tmp_path):
    folder = data / "tasks/los-angeles"
    keys_of([folder], tmp_path, scale="amplitude")
    found, made = load_project(tmp_path / "new.yaml"), load_project(folder / "project.yaml")
    extra = set(map(os.path.realpath, found.files[1:])) ^ set(map(os.path.realpath, made.files[1:]))
    assert (found.target, extra) == ("roads", {os.path.realpath(folder / "test/freeways.gpkg")})


def test_a_series_is_described_whole_and_its_metadata_is_no_leftover(tmp_path):
    simulate_sentinel(tmp_path, size=256)
    (tmp_path / "s1/metadata.json").write_text("{}")
    keys_of([tmp_path], tmp_path)
    text = (tmp_path / "new.yaml").read_text()
    assert "5 dates from 2022-01-03 to 2022-02-20; B02, B03, B04, B08, B11; 10 m" in text
    assert "not masked" not in text and "not used" not in text
