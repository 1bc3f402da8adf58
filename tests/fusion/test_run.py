import json
import subprocess
import sys

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import torch

from fusion.checkpoint import Model
from fusion.project import load_project
from fusion.run import run
from fusion.targets import Roads
from fusion.training import loop
from fusion.training.cache import LABELS
from fusion.training.ground import prepare_ground
from fusion.training.objective import Objective
from fusion.training.sampling import CropSampler
from fusion.training.train import train
from sensors.raster import RasterFile, read_raster
from tests.rasters import utm_grid, write_raster

BRIEF = {"crops": 4, "crop_size": 64}
IMAGE = {"sensor": "optical", "path": "train/image"}


@pytest.fixture(scope="module")
def result(project, tmp_path_factory):
    out = tmp_path_factory.mktemp("result")
    run(project(), out)
    return out


@pytest.fixture
def sources(town):
    return [f"gps={town}/test/gps.csv.gz", f"image={town}/test/image/*.tif"]


def probability(folder):
    return read_raster(folder / "probability" / "scene-001.tif").values


def test_run_leaves_a_model_a_map_a_graph_scores_and_a_report(result):
    names = ["model.safetensors", "probability", "report.html", "roads.gpkg", "scores.json"]
    assert sorted(path.name for path in result.iterdir()) == [*names, "seen.gpkg"]
    scores = json.loads((result / "scores.json").read_text())
    assert {"pixel_f1", "line_f1", "apls", "topo_f1", "threshold", "snap", "buffer"} <= set(scores)
    assert scores["iou"] > 0.4
    assert 0 <= probability(result).min() < 0.1 < 0.9 < probability(result).max() <= 1
    assert gpd.list_layers(result / "roads.gpkg").name.tolist() == ["edges", "nodes"]


def test_a_trained_models_graph_has_widths_traffic_and_sources(result):
    edges = gpd.read_file(result / "roads.gpkg", layer="edges")
    assert 4 < edges["width"].median() < 14
    assert 15 < edges["speed_kph"].median() < 70
    assert (edges["travel_time"] > 0).all()
    assert (edges["sensors"].str.contains("gps") == (edges["trips"] > 0)).all()
    assert "image,gps" in set(edges["sensors"])


def test_the_single_steps_repeat_the_run(result, town, sources, tmp_path, geofuse):
    geofuse("predict", result / "model.safetensors", *sources, "--out", tmp_path)
    np.testing.assert_array_equal(probability(tmp_path), probability(result))

    geofuse("roads", result / "probability", tmp_path / "again.gpkg")
    expected = gpd.read_file(result / "roads.gpkg", layer="edges")
    assert gpd.read_file(tmp_path / "roads.gpkg", layer="edges").equals(expected)
    assert gpd.read_file(tmp_path / "again.gpkg", layer="edges").geom_equals(expected).all()

    scores = json.loads(geofuse("score", town / "test/roads.tif", result / "probability", "--json"))
    assert scores["iou"] == pytest.approx(json.loads((result / "scores.json").read_text())["iou"])


def test_prediction_has_no_seams_and_ignores_the_chunk_size(
    result, sources, tmp_path, geofuse, monkeypatch
):
    monkeypatch.setattr("fusion.inference.predictor.TILE", 96)
    for size in (64, 200):
        options = ["--out", tmp_path / str(size), "--chunk-size", size, "--probability-only"]
        geofuse("predict", result / "model.safetensors", *sources, *options)
    np.testing.assert_array_equal(probability(tmp_path / "64"), probability(tmp_path / "200"))
    # Small tiles see less context than the whole scene, which moves only a few doubtful pixels.
    from_whole = np.abs(probability(tmp_path / "64") - probability(result))
    assert from_whole.mean() < 0.01
    assert (from_whole > 0.15).mean() < 0.003


@pytest.mark.parametrize("kept", [0, 1])
def test_a_source_may_be_left_out(result, sources, tmp_path, geofuse, kept):
    geofuse("predict", result / "model.safetensors", sources[kept], "--out", tmp_path)
    assert np.nanmax(probability(tmp_path)) > 0.5
    assert "Predicted without" in (tmp_path / "report.html").read_text()


def test_an_interrupted_training_resumes_to_the_same_weights(project, tmp_path, monkeypatch):
    path, real_loss, calls = project(training=BRIEF), Objective.__call__, []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return real_loss(*arguments)

    unbroken = Model.load(train(path, tmp_path / "unbroken", device="cpu"))
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(Objective, "__call__", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(path, tmp_path / "broken", device="cpu")
    assert not (tmp_path / "broken" / "model.safetensors").exists()
    resumed = Model.load(train(path, tmp_path / "broken", device="cpu"))
    assert len(calls) == 8 + 1
    assert resumed.card == unbroken.card
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict())


def test_without_a_test_set_blocks_are_held_out_and_never_trained_on(project, tmp_path):
    loaded = load_project(project(test=None, training=BRIEF))
    ground = prepare_ground(loaded, Roads(), loaded.stack, tmp_path / "cache")
    (scene,), split = ground.scenes, ground.split
    assert split.test and split.validation and not set(split.test) & set(split.validation)

    marked = np.zeros((1, *scene.grid.shape), "f4")
    for mark, blocks in enumerate((split.validation, split.test), 1):
        for b in blocks:
            marked[:, b.top : b.top + b.size, b.left : b.left + b.size] = mark
    scene.store(LABELS, loaded.labels.layer(scene.grid).copy(data=marked), np.asarray)
    for cells, marks in ((split.training_cells, [0]), (split.final_cells, [0, 1])):
        sampler, rng = CropSampler([scene], ground.counts, cells, 512), np.random.default_rng(0)
        seen = torch.stack([sampler.draw(rng)[LABELS] for _ in range(20)])
        assert seen[seen.isfinite()].unique().tolist() == marks
    assert 0 <= run(loaded, tmp_path / "out")["iou"] <= 1


def test_labels_on_the_test_ground_are_kept_from_training(project, town, tmp_path):
    west_third = RasterFile.open(town / "train/roads.tif").grid[:, :128].extent
    gpd.GeoSeries([west_third.geom], crs=west_third.crs.proj).to_file(tmp_path / "area.gpkg")
    loaded = load_project(project(test={"area": str(tmp_path / "area.gpkg")}))
    labelled = prepare_ground(loaded, Roads(), loaded.stack, tmp_path / "cache").counts[0][0]
    assert not labelled[:, :4].any()
    assert labelled[:, 4:].all()


@pytest.fixture
def bad_projects(town, tmp_path):
    picture = np.ones((3, 64, 64), "u1")
    far = str(write_raster(tmp_path / "far.tif", picture, utm_grid()))
    no_crs = str(write_raster(tmp_path / "bare.tif", picture, utm_grid(), crs=None))
    fixes = pd.read_csv(town / "train/gps.csv.gz").rename(columns={"lon": "lat", "lat": "lon"})
    fixes.to_csv(tmp_path / "swapped.csv", index=False)
    whole = next(town.glob("test/image/*.tif"))
    (tmp_path / "cut.tif").write_bytes(whole.read_bytes()[:-2000])
    with rasterio.open(whole) as image:
        grey = write_raster(tmp_path / "grey.tif", image.read(1), RasterFile.open(whole).grid)

    def tested_on(path):
        return {
            "sources": {"image": str(path), "gps": "test/gps.csv.gz"},
            "labels": "test/roads.tif",
        }

    gps = {"sensor": "gps", "path": str(tmp_path / "swapped.csv")}
    ground = RasterFile.open(town / "train/roads.tif").grid
    scrap = write_raster(tmp_path / "scrap.tif", np.eye(40, dtype="u1"), ground[:40, :40])
    blank = write_raster(tmp_path / "blank.tif", picture[0], ground[:64, :64], nodata=1)
    return {
        "does not overlap the source 'image'": {"labels": far},
        "source 'other'": {
            "sources": {"image": IMAGE, "other": IMAGE | {"path": far}},
            "test": None,
        },
        "bare.tif has no CRS": {"sources": {"image": IMAGE | {"path": no_crs}}, "test": None},
        "swap": {"sources": {"image": IMAGE, "gps": gps}, "test": None},
        "Did you mean 'labels'": {"lables": "train/roads.tif"},
        "Did you mean 'crops'": {"training": {"crop": 8}},
        "Did you mean 'bands'": {"sources": {"image": IMAGE | {"band": [1]}}, "test": None},
        "too few to hold some out": {"labels": str(scrap), "test": None},
        "labels no pixel of the test area": {"test": {"area": [1, 1, 2, 2]}},
        "labels no pixel of the test ground": {"test": {"labels": str(blank)}},
        "found no file": {"labels": "nothing/*.tif"},
        "truncated": {"test": tested_on(tmp_path / "cut.tif")},
        "was trained on red, green, blue": {"test": tested_on(grey)},
    }


def test_bad_input_is_named_before_training_and_leaves_nothing(
    bad_projects, project, tmp_path, geofuse, monkeypatch
):
    monkeypatch.delattr(Objective, "__call__")
    for message, changes in bad_projects.items():
        printed = geofuse("run", project(**changes), "--out", tmp_path / "out", status=2)
        assert message.lower() in printed.lower()
        assert not (tmp_path / "out").exists()


def test_results_and_inputs_are_not_replaced(result, project, sources, geofuse):
    assert "--overwrite" in geofuse("run", project(), "--out", result, status=2)
    model, own = result / "model.safetensors", f"image={result}/probability"
    printed = geofuse("predict", model, own, "--out", result, "--overwrite", status=2)
    assert "would replace the input" in printed


def test_a_damaged_checkpoint_is_named(result, sources, tmp_path, geofuse):
    (tmp_path / "cut.safetensors").write_bytes((result / "model.safetensors").read_bytes()[:-9])
    printed = geofuse(
        "predict", tmp_path / "cut.safetensors", *sources, "--out", tmp_path, status=2
    )
    assert "cannot be read as a checkpoint" in printed


def test_inspect_describes_files(result, town, geofuse):
    files = [town / "train/image", town / "train/gps.csv.gz", result / "model.safetensors"]
    image, gps, model = json.loads(geofuse("inspect", *files, "--json"))
    assert (image["sensor"], image["resolution"], image["units"]) == ("optical", 1, ["DN8"])
    assert gps["sensor"] == "gps"
    assert model["inputs"]["image"]["bands"] == ["red", "green", "blue"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("x,y\n484099,4215374\n", "State their CRS"), ("lon,lat\n1,2\n3,4,Müll\n", "got 3")],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_inspect_names_the_cause_in_a_table(tmp_path, geofuse, text, cause):
    (tmp_path / "fixes.csv").write_text(text, encoding="cp1252")
    assert cause in geofuse("inspect", tmp_path / "fixes.csv", status=2)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("fusion.cli", "numpy"), ("sensors.optical", "geopandas"), ("fusion.metrics", "torch")],
)
def test_light_paths_stay_light(module, unwanted):
    code = f"import sys, {module}; sys.exit({unwanted!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
