from dataclasses import replace

import numpy as np
import pytest
import rasterio
import torch

from fusion.checkpoint import Model
from fusion.device import Device
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.presets import PRESETS, build_network
from fusion.project import load_project
from fusion.run import run
from fusion.targets import Buildings, Roads
from fusion.training.cache import EXTRA_HEADS, LABELS
from fusion.training.ground import prepare_ground
from fusion.training.learner import Learner
from fusion.training.loop import optimise
from fusion.training.objective import Objective
from fusion.training.optimisers import orthogonalised
from fusion.training.recipe import Recipe
from fusion.training.settings import Augment, Training
from fusion.training.train import with_first_heads
from sensors.errors import InputError
from sensors.source import parse_options

PUBLISHED = replace(
    PRESETS["default"],
    loss={"focal": 1.0},
    heads={"junction": 0.5},
    recipe={"optimiser": "adam", "learning_rate": 1e-4, "augment": {"drop": 0, "gps": 1}},
)

BAND = Input(sensor="optical", options={}, bands=["b"], units=[], stride=1, mean=[], spread=[])
INPUTS = {"image": BAND, "other": BAND}


def settings(**typed):
    return parse_options(Training, typed, "project.yaml")


def test_a_preset_fills_in_what_the_project_leaves_open():
    assert settings().following(PUBLISHED) == settings(
        loss="focal", heads="junction", **PUBLISHED.recipe
    )
    stated = settings(learning_rate=2e-3, loss="dice", heads=["edge"], augment="regions")
    mixed = stated.following(PUBLISHED)
    assert (mixed.optimiser, mixed.learning_rate, mixed.loss) == ("adam", 2e-3, {"dice": 1})
    assert mixed.heads == {"junction": 0.5, "edge": 0.5}
    assert mixed.augment == Augment(drop=0, gps=1, regions=0.3)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_has_a_valid_recipe(name):
    assert settings().following(PRESETS[name]).loss == PRESETS[name].loss


def test_a_bare_topological_name_brings_its_companions():
    assert settings(loss="skeleton-recall").loss == {"bce": 1, "dice": 1, "skeleton-recall": 1}
    assert settings(loss={"cldice": 2}).loss == {"cldice": 2}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"loss": "clDice"}, "Did you mean 'cldice'"),
        ({"loss": {"bce": 0}}, "weight above 0"),
        ({"loss": {"bce": -1}}, "loss.bce is -1"),
        ({"heads": ["centerline"]}, "Did you mean 'centreline'"),
        ({"augment": {"region": 1}}, "Did you mean 'regions'"),
        ({"augment": {"gps": 2}}, "augment.gps is 2"),
    ],
)
def test_mistakes_are_named(typed, message):
    with pytest.raises(InputError, match=message):
        settings(**typed)


def test_buildings_refuse_a_stated_road_head_and_skip_a_presets(project, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", PUBLISHED)
    assert Recipe.of(load_project(project()), Buildings()).bands == Buildings.heads
    with pytest.raises(InputError, match="'edge', which buildings lack"):
        Recipe.of(load_project(project(training={"heads": "edge"})), Buildings())


@pytest.mark.parametrize(
    ("heads", "bands", "products"),
    [({"edge": 1}, ("road", "junction", "edge"), 2), ({"junction": 0}, ("road",), 1)],
)
def test_a_presets_junctions_are_a_product(project, monkeypatch, heads, bands, products):
    monkeypatch.setitem(PRESETS, "default", PUBLISHED)
    recipe = Recipe.of(load_project(project(training={"heads": heads})), Roads())
    assert (recipe.bands, recipe.products) == (bands, bands[:products])


def test_extra_heads_lie_on_the_labels_and_not_on_held_out_ground(project, tmp_path):
    loaded = load_project(project(test=None))
    ground = prepare_ground(loaded, Roads(), loaded.stack, tmp_path)
    (scene,) = ground.scenes_with(["centreline"])
    surface, centreline = (scene.read(name, 0, 0, 384)[0] for name in (LABELS, EXTRA_HEADS))
    assert surface[centreline == 1].mean() > 0.98
    trained_on = np.kron(ground.split.training_cells[0], np.ones((32, 32), bool))[:384, :384]
    assert torch.equal(centreline.isfinite(), surface.isfinite() & torch.from_numpy(trained_on))
    assert ground.share == pytest.approx(surface[trained_on].nanmean().item(), rel=1e-3)


@pytest.mark.parametrize(
    ("preset", "kept"), [(PRESETS["default"], ("road",)), (PUBLISHED, ("road", "junction"))]
)
def test_a_run_with_every_head_maps_only_its_products(project, tmp_path, monkeypatch, preset, kept):
    monkeypatch.setitem(PRESETS, "default", preset)
    training = {
        "crops": 2,
        "crop_size": 64,
        "loss": {"weighted-bce": 1, "cldice": 0.5},
        "heads": ["orientation", "centreline", "edge", "junction"],
        "augment": ["gps", "quadrant", "regions"],
    }
    assert 0 <= run(project(training=training), tmp_path, device="cpu")["iou"] <= 1
    card = Model.load(tmp_path / "model.safetensors").card
    assert tuple(card.heads) == kept
    assert card.training["loss_terms"] == training["loss"]
    assert np.isfinite(card.training["loss"]).all()
    with rasterio.open(next(tmp_path.glob("probability/*.tif"))) as raster:
        assert raster.descriptions == kept


@pytest.mark.parametrize("name", PRESETS)
def test_cutting_off_the_helping_heads_leaves_the_products_as_they_were(name):
    small = {"encoder": "resnet10t"} if "resnet" in PRESETS[name].options.get("encoder", "") else {}
    architecture = Architecture(name=name, pretrained=False, **small)
    bands, kept = ["road", "junction", "edge"], 1 + len(PRESETS[name].heads)
    sources = {source: torch.randn(2, 1, 64, 64) for source in INPUTS}
    with torch.no_grad():
        network = build_network(INPUTS, bands, architecture)
        network(sources)  # So that the norms have statistics of their own.
        cut = with_first_heads(network, INPUTS, bands[:kept], architecture)
        torch.testing.assert_close(
            cut(sources), network.eval()(sources)[:, :kept], atol=1e-4, rtol=0
        )


def test_the_loop_follows_the_optimiser_and_supervises_side_outputs(tmp_path):
    network = build_network(INPUTS, ["road"], Architecture(name="deepdualmapper", width=4))
    biases = network.classifiers[0].bias, network.classifiers[-1].bias
    before = [bias.item() for bias in biases]
    crop = {name: torch.rand(1, 64, 64) for name in (*INPUTS, LABELS)}
    one_step = settings(crops=1, crop_size=64, batch_size=16, learning_rate=0.01)
    recipe = one_step.following(PRESETS["deepdualmapper"])
    objective, cpu = Objective(recipe.loss, {}, share=0.5), Device.choose("cpu")
    optimise(Learner(network, lambda rng: crop, objective, recipe, cpu), tmp_path / "state")
    # At a constant rate and without decay, Adam's first step is as long as its learning rate.
    steps = [abs(bias.item() - old) for bias, old in zip(biases, before, strict=True)]
    assert steps == pytest.approx([0.01, 0.01], rel=1e-3)
    assert network.side_outputs == []


@pytest.mark.parametrize("shape", [(16, 144), (96, 16)])
def test_muon_evens_out_singular_values_and_keeps_their_vectors(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    even = left.T @ orthogonalised(left * torch.logspace(0, -2, 16) @ right) @ right.T
    assert even.diagonal().min() > 0.65 and even.diagonal().max() < 1.25
    torch.testing.assert_close(even, even.diagonal().diag(), atol=1e-3, rtol=0)
