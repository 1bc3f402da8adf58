import geopandas as gpd
import numpy as np
import pytest
import shapely

from fusion.project import load_project
from fusion.results import MODEL, REPORT, SCORES, UNFINISHED, result_folder
from sensors.errors import InputError
from sensors.grid import lonlat_box
from tests.rasters import NORTH, WEST, utm_grid

GRID = utm_grid(100, 100)
SOURCES = "sources:\n  image: {sensor: optical, path: a.tif}\n"


@pytest.fixture
def load(tmp_path):
    road = shapely.LineString([(WEST, NORTH - 10), (WEST + 100, NORTH - 10)])
    for name, shape in (("roads.gpkg", road), ("area.gpkg", GRID.extent.geom)):
        gpd.GeoSeries([shape], crs=GRID.crs.proj).to_file(tmp_path / name)
    (tmp_path / "a.tif").touch()

    def load_text(text):
        (tmp_path / "project.yaml").write_text(SOURCES + text)
        return load_project(tmp_path / "project.yaml")

    return load_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  image: {sensor: sar, path: a.tif}", "line 3 repeats the key 'image'"),
        ("  my image: {sensor: sar, path: a.tif}", "Expected a letter"),
        ("dates: [2024-09-01, 2024-01-01]", "first day before the last"),
        ("area: [1, 2, 3]", "west, south, east, north"),
        ("area: town.gpkg", "town.gpkg does not exist"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_names_stay_text_and_empty_sections_are_left_out(load):
    project = load("  no: &a {sensor: optical, path: a.tif}\n  on: {<<: *a}\ntest:\ntraining:\n")
    assert list(project.sources) == ["image", "no", "on"]
    assert not project.test.is_given


@pytest.mark.parametrize("area", ["area.gpkg", list(lonlat_box(GRID.extent))])
def test_test_vectors_label_the_whole_test_area(load, area):
    test = load(f"test: {{vectors: roads.gpkg, area: {area}}}").test
    assert np.isfinite(test.truth.layer(GRID)).all()


@pytest.mark.parametrize("key", ["labels", "vectors"])
def test_test_vectors_are_drawn_as_wide_as_the_training_labels(load, key):
    project = load(
        f"labels: {{path: a.tif, positive: [1], width: 12}}\ntest: {{{key}: roads.gpkg}}"
    )
    assert project.test.truth.layer(GRID).sum() == 12 * 100


def test_areas_count_as_inputs(load, tmp_path):
    for text in ("area: area.gpkg", "labels: {path: roads.gpkg, area: area.gpkg}"):
        assert str(tmp_path / "area.gpkg") in load(text).files


def test_no_part_of_an_earlier_result_stays(tmp_path):
    for name in (SCORES, REPORT, "notes.txt"):
        (tmp_path / name).write_text("old")
    with result_folder(tmp_path, [SCORES, REPORT], inputs=(), overwrite=True) as work:
        (work / REPORT).write_text("new")
    assert {f.name: f.read_text() for f in tmp_path.iterdir()} == {
        REPORT: "new",
        "notes.txt": "old",
    }


@pytest.mark.parametrize(("name", "is_kept"), [("cubes", True), (MODEL, False)])
def test_only_a_finished_training_discards_an_interrupted_one(tmp_path, name, is_kept):
    state = tmp_path / UNFINISHED / "training.safetensors"
    state.parent.mkdir()
    state.touch()
    with result_folder(tmp_path, [name], inputs=(), overwrite=False):
        pass
    assert state.exists() == is_kept
