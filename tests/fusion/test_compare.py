import csv
import json
import os
import re
import shutil

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn

from fusion import absence
from fusion.checkpoint import Model
from fusion.compare import bench, cells, compare, cost, networks, rows
from fusion.device import Device
from fusion.inference import Predictor
from fusion.models.architecture import Architecture
from fusion.models.presets import build_network
from fusion.project import load_project
from fusion.report.panels import draw_reliance
from fusion.run import run
from fusion.training import loop
from fusion.training.symmetries import mirror
from sensors.errors import InputError
from sensors.raster import read_raster
from tests.rasters import utm_grid

BRIEF = {"crops": 24, "crop_size": 64, "learning_rate": 0.02}
BOTH = ["image", "gps"]


@pytest.fixture(scope="module", autouse=True)
def small_timing_tiles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cost, "TILE", 64)
        yield


@pytest.fixture(scope="module")
def compared(project, tmp_path_factory):
    out, path = tmp_path_factory.mktemp("compared"), project(training=BRIEF)
    table = compare(path, out, models=["default"], sources=[BOTH, ["gps"]], seeds=2)
    return path, out, table


@pytest.fixture
def models(compared):
    """Both sources with two seeds, then GPS alone with two."""
    _, out, table = compared
    names = [name for row in table["rows"] for name in row["cells"]]
    return [out / "cells" / name / "model.safetensors" for name in names]


@pytest.fixture
def predicted(town, geofuse, tmp_path):
    def predict(model, *options, names=BOTH):
        paths = {"image": town / "test/image", "gps": town / "test/gps.csv.gz"}
        sources = [f"{name}={paths[name]}" for name in names]
        options = [*options, "--out", tmp_path / "map", "--probability-only", "--overwrite"]
        geofuse("predict", model, *sources, *options)
        return read_raster(tmp_path / "map/probability/scene-001.tif").values

    return predict


def scores_in(folder):
    return json.loads((folder / "scores.json").read_text())


def test_the_table_holds_the_mean_and_spread_of_its_cells(compared, models):
    _, out, table = compared
    both, gps = table["rows"]
    ious = [scores_in(model.parent)["iou"] for model in models[:2]]
    assert ious[0] != ious[1]
    assert both["figures"]["iou"]["mean"] == pytest.approx(np.mean(ious))
    assert both["figures"]["iou"]["spread"] == pytest.approx(np.std(ious, ddof=1))
    assert list(Model.load(models[2]).card.inputs) == gps["sources"] == ["gps"]
    weights = sum(weight.numel() for weight in Model.load(models[0]).network.parameters())
    assert both["figures"]["parameters"]["mean"] == weights > gps["figures"]["parameters"]["mean"]

    assert json.loads((out / "table.json").read_text()) == table
    first, second = csv.DictReader((out / "table.csv").read_text().splitlines())
    assert (float(first["iou"]), second["iou_without_gps"]) == (pytest.approx(np.mean(ious)), "")
    text = f"{np.mean(ious):.3f} ± {np.std(ious, ddof=1):.3f}"
    assert f"| default | image + gps | {text} |" in (out / "table.md").read_text()
    page = (out / "report.html").read_text()
    assert text in page
    assert page.count("<img") == 2 + 1 + 2


def test_a_cell_is_a_run_and_a_run_reports_each_absence(compared, models, tmp_path):
    scores = run(compared[0], tmp_path)
    cell = scores_in(models[0].parent)
    assert 0 < cell.pop("iou_at_half") != cell["iou"]
    assert scores == scores_in(tmp_path) == cell
    page = (tmp_path / "report.html").read_text()
    assert "Relied on" in page
    assert "Without gps" in page


def test_the_score_without_a_source_is_that_of_predicting_without_it(models, predicted, town):
    scores = scores_in(models[0].parent)
    found = predicted(models[0], names=["image"]) >= scores["threshold"]
    true = read_raster(town / "test/roads.tif").values == 1
    iou = (found & true).sum() / (found | true).sum()
    assert 0 < scores["without"]["gps"]["iou"] == pytest.approx(iou, abs=0.01)
    assert "without_sample" not in scores


def test_much_test_ground_is_sampled_and_said_to_be(project, tmp_path, monkeypatch):
    monkeypatch.setattr(absence, "_WINDOW", 144)
    monkeypatch.setattr(absence, "MAX_PIXELS", 144**2)
    scores = run(project(training=BRIEF | {"crops": 2}), tmp_path)
    assert scores["without_sample"]["share"] == pytest.approx(0.25)
    assert "a sample of 25%" in (tmp_path / "report.html").read_text()


def test_reliance_has_the_colour_of_the_source_that_is_missed():
    bands = [[[0.9, 0.9, 0.1, np.nan]], [[0, 0.9, 0.1, np.nan]], [[0.8, np.nan, 0.1, 0]]]
    changes = absence.reliance(lambda *_: xr.DataArray(bands), BOTH, utm_grid(1, 4))
    np.testing.assert_allclose(changes["gps"], [[0.1, 0.9, 0, np.nan]])
    panel = draw_reliance(changes)
    assert panel.legend == {"image": "#e69f00", "gps": "#56b4e9"}
    expected = [(207, 143, 0), (77, 162, 210), (0, 0, 0), (138, 144, 153)]
    np.testing.assert_allclose(np.asarray(panel.image)[0], expected, atol=1)


def test_finished_cells_are_kept_and_an_interrupted_one_resumes(
    compared, models, tmp_path, geofuse, monkeypatch, capsys
):
    path, out, _ = compared
    shutil.copytree(out / "cells", tmp_path / "cells")
    shutil.rmtree(tmp_path / "cells" / models[1].parent.name)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)

    def interrupted(steps, _):
        yield from steps[:5]
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "progress", interrupted)
        compare(path, tmp_path, models=["default"], seeds=2)
    assert not (tmp_path / "table.md").exists()
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 60)
    compare(path, tmp_path, models=["default"], seeds=2)
    said = capsys.readouterr().err
    assert "Cell 1 of 1" in said
    assert "Resuming at step 5" in said
    assert scores_in(tmp_path / "cells" / models[1].parent.name) == scores_in(models[1].parent)

    monkeypatch.delattr(networks, "fit_model")
    command = ["compare", path, "--models", "default", "--sources", "gps, gps+image", "--out"]
    assert "--overwrite" in geofuse(*command, tmp_path, status=2)
    assert "| default | gps |" in geofuse(*command, tmp_path, "--overwrite")


def test_a_changed_input_or_setting_is_another_cell(project, town, tmp_path, monkeypatch):
    labels = shutil.copy(town / "test/roads.tif", tmp_path)

    def name(model="default", sources=BOTH, crops=None, **changes):
        loaded = load_project(project(**{"test": {"labels": labels}} | changes))
        (row,) = rows.make_rows(loaded, [model], [sources], device="cpu")
        training = cells._trainings(loaded, 1, crops)[0]
        return cells._name(row, loaded, training, cells._describe_inputs(loaded, tmp_path))[-12:]

    names = [name()]
    assert name(sources=BOTH[::-1]) == names[0]
    names += [name({"width": 12}), name(sources=["gps"]), name(crops=7), name(resolution=2)]
    names += [name(training={"seed": 1}), name(test={"labels": labels, "snap": 9})]
    os.utime(labels, ns=(1, 1))
    names.append(name())
    monkeypatch.setattr(cells, "code_version", lambda: "another")
    assert len({*names, name()}) == 9


def test_cells_of_remote_inputs_are_trusted_only_within_one_attempt(project, tmp_path):
    remote = load_project(
        project(sources={"image": {"sensor": "optical", "path": "/vsimem/a.tif"}}, test=None)
    )
    first, resumed, later = (cells._describe_inputs(remote, tmp_path / name) for name in "aab")
    assert first == resumed != later


def test_a_finished_comparison_of_held_out_blocks_caches_nothing(project, tmp_path, monkeypatch):
    path = project(training=BRIEF | {"crops": 2}, test=None, coregister="false")
    options = {"models": ["default"], "sources": [["image"]]}
    table, page = compare(path, tmp_path, **options), (tmp_path / "report.html").read_text()
    monkeypatch.delattr(bench, "cache_ground")
    assert compare(path, tmp_path, overwrite=True, **options) == table
    assert (tmp_path / "report.html").read_text() == page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--models", "default,defualt"], "defualt"),
        (["--models", "default,{widht: 8}"], "Did you mean 'width'"),
        (["--models", ""], "nothing to compare"),
        (["--models", "default", "--sources", "image+gsp"], "Did you mean 'gps'"),
        (["--models", "default,{encoder: resnet0}"], "resnet0"),
    ],
)
def test_mistakes_fail_before_any_training(
    project, tmp_path, geofuse, monkeypatch, options, message
):
    monkeypatch.delattr(networks, "fit_model")
    assert message in geofuse("compare", project(), *options, "--out", tmp_path / "o", status=2)
    assert not (tmp_path / "o").exists()


def test_without_labels_the_scout_shares_the_budget_and_needs_a_test(project, tmp_path, capsys):
    unscored = project(labels=None, test=None)
    with pytest.raises(InputError, match="no `labels` to score against"):
        compare(unscored, tmp_path, models=["default"])
    assert "Training" not in capsys.readouterr().err
    (row,) = compare(project(labels=None), tmp_path, models=["default"], crops=2)["rows"]
    assert re.findall(r"Training on (\d+) crops", capsys.readouterr().err) == ["1", "2"]
    assert (tmp_path / "cells" / row["cells"][0] / "seen.gpkg").exists()
    assert not list(tmp_path.glob(".*"))


class Pointwise(nn.Module):
    window, strides = None, {"gps": 1}

    def __init__(self, band):
        super().__init__()
        self.band, self.conv = band, nn.Conv2d(1, 1, 3, padding=1, bias=False)
        nn.init.dirac_(self.conv.weight)

    def forward(self, sources):
        return self.conv(sources["gps"][:, self.band, None])

    logits = forward


def test_operations_are_counted(models):
    card = Model.load(models[2]).card
    counted = cost.measure_cost(Predictor(Model(card, Pointwise(0), {}), Device.choose("cpu")))
    assert counted["parameters"] == 9
    assert counted["gflop_per_mpx"] == pytest.approx(2 * 9 / card.inputs["gps"].stride ** 2 / 1000)


def test_flips_turn_the_headings_and_turn_the_answers_back(models):
    model, exact = Model.load(models[2]), Device(torch.device("cpu"), torch.float32)
    bands = model.card.inputs["gps"].bands
    pixels = torch.randn(len(bands), 32, 48, generator=torch.Generator().manual_seed(0))

    def answer(network, source=pixels):
        predictor = Predictor(Model(model.card, network, {}), exact, flips=True)
        return torch.from_numpy(predictor({"gps": source[None]})[0])

    torch.testing.assert_close(answer(Pointwise(0)), pixels[:1].sigmoid())
    for heading in ("heading_cos2", "heading_sin2"):  # Each has the other sign in half of them.
        torch.testing.assert_close(
            answer(Pointwise(bands.index(heading))), torch.full((1, 32, 48), 0.5)
        )
    turn = (True, False, True)
    turned = answer(model.network, mirror(pixels, bands, *turn))
    torch.testing.assert_close(turned, mirror(answer(model.network), (), *turn))


def test_remembering_an_absent_source_changes_nothing(models):
    card, exact = Model.load(models[0]).card, Device(torch.device("cpu"), torch.float32)
    network = build_network(card.inputs, card.heads, Architecture(pretrained=False)).eval()
    predictor, gps = Predictor(Model(card, network, {}), exact), card.inputs["gps"]
    for size, dot in ((64, torch.nan), (64, torch.nan), (64, 5.0), (96, torch.nan)):
        batch = {
            "image": torch.full((1, 3, size, size), torch.nan),
            "gps": torch.randn(1, len(gps.bands), size // gps.stride, size // gps.stride),
        }
        batch["image"][..., 9, 9] = dot
        np.testing.assert_allclose(predictor(batch), network(batch).detach().sigmoid(), atol=1e-4)


def test_an_ensemble_is_the_mean_of_its_models(models, predicted):
    alone = [read_raster(m.parent / "probability/scene-001.tif").values for m in models[::2]]
    assert np.abs(alone[0] - alone[1]).max() > 0.1
    together = predicted(models[2], "--ensemble", models[0])
    np.testing.assert_allclose(together, np.nanmean(alone, axis=0), atol=1.1 / 254)
    assert np.abs(predicted(models[0], "--flips") - alone[0]).max() > 0.02


def test_models_that_disagree_make_no_ensemble(models, town, tmp_path, geofuse):
    model = Model.load(models[0])
    coarse = Model(model.card.model_copy(update={"resolution": 2.0}), model.network, model.fitted)
    command = ["predict", models[0], f"image={town}/test/image", "--out", tmp_path, "--ensemble"]
    assert "the resolution 2.0" in geofuse(*command, coarse.save(tmp_path / "coarse"), status=2)
    assert "which takes gps" in geofuse(*command, models[2], status=2)
