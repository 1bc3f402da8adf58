"""The contract that every network keeps, and what is particular to the published ones."""

import math
from itertools import cycle

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference import Predictor
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.context import CONTEXTS
from fusion.models.fusions import MIXERS
from fusion.models.presets import PRESETS, build_network
from sensors.errors import InputError
from sensors.source import parse_options

SOURCES = [
    ("optical", 3, 1),
    ("gps", 1, 2),
    ("lidar", 2, 1),
    ("hyperspectral", 8, 4),
    ("sar", 2, 16),
]
HEADS = ["road", "junction", "edge"]
SMALL = {"default": {"encoder": None, "width": 8}, "deepdualmapper": {"width": 4}}
SMALL["msfanet"] = {"encoder": "hrnet_w18_small"}
MODELS = {name: {"name": name, **SMALL.get(name, {"encoder": "test_resnet"})} for name in PRESETS}
# Fusion and context do not depend on each other, so each variant tries one of both.
MODELS |= {
    f"{fusion}-{context}": SMALL["default"] | {"fusion": fusion, "context": context}
    for fusion, context in zip([*MIXERS, "early", "late"], cycle(CONTEXTS))
}
every_model = pytest.mark.parametrize("keys", MODELS.values(), ids=MODELS)


def described(sources):
    return {
        sensor: Input(
            sensor=sensor, options={}, bands=["b"] * n, units=[], stride=stride, mean=[], spread=[]
        )
        for sensor, n, stride in sources
    }


def build(keys, sources, heads=HEADS, **training):
    torch.manual_seed(0)
    card = Card(
        target="roads",
        architecture={"pretrained": False, **keys},
        heads=heads,
        resolution=1,
        inputs=described(sources),
        training=training,
    )
    return Model(card, build_network(card.inputs, heads, card.architecture), {})


def noise(sources, height, width):
    """A batch in which every source has a gap."""
    batch = {}
    for sensor, bands, stride in sources:
        batch[sensor] = torch.randn(2, bands, math.ceil(height / stride), math.ceil(width / stride))
        batch[sensor][1] += 1
        batch[sensor][0, :, : 16 // stride, : 16 // stride] = torch.nan
    return batch


def switch_on(network):
    """Residual branches and attention start with a gain of 0, and would go untested."""
    for weight in network.parameters():
        if not weight.any():
            weight.data += 0.1
    return network


@pytest.mark.parametrize(
    "sources", [SOURCES[:1], SOURCES[:4], SOURCES[:2:-1]], ids=["one", "four", "coarse"]
)
@every_model
def test_any_sources_size_and_heads(keys, sources):
    """The tests below have five, two and three sources."""
    network = build(keys, sources, HEADS[: len(sources)]).network.eval()
    with torch.no_grad():
        logits = network(noise(sources, 20, 28))
    assert logits.shape == (2, min(len(sources), 3), 20, 28)
    assert logits.isfinite().all()


@every_model
def test_gradients_reach_every_weight(keys):
    network = switch_on(build(keys, SOURCES).network)
    logits = network(noise(SOURCES, 45, 33))
    assert logits.shape == (2, 3, 45, 33)
    outputs = [logits, *(side for _, side in network.side_outputs)]
    sum((output * torch.randn_like(output)).sum() for output in outputs).backward()
    gradients = {name: weight.grad for name, weight in network.named_parameters()}
    assert all(gradient.isfinite().all() for gradient in gradients.values())
    # A norm takes away the bias before it, whose gradient is there, but may be exactly 0.
    assert [name for name, g in gradients.items() if not (g.any() or name.endswith("bias"))] == []


@every_model
def test_a_small_batch_is_learnt(keys):
    network = build(keys, SOURCES[:2], ["road"]).network
    labels = torch.zeros(2, 1, 32, 32)
    labels[0, :, 16:], labels[1, :, :, :16] = 1, 1
    batch = {"optical": torch.randn(2, 3, 32, 32), "gps": interpolate(labels, scale_factor=0.5)}
    optimiser = torch.optim.Adam(network.parameters(), 1e-2, fused=True)
    for _ in range(80):
        logits = network(batch)
        if ((logits > 0) == labels).float().mean() > 0.97:
            return
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(logits, labels).backward()
        optimiser.step()
    pytest.fail("It still gets over 3% of the pixels wrong.")


@every_model
def test_saving_loading_and_inference_keep_the_answer(keys, tmp_path, monkeypatch):
    model, batch = build(keys, SOURCES[:3]), noise(SOURCES[:3], 32, 64)
    with torch.no_grad():
        for norm in switch_on(model.network).modules():
            norm.momentum = 1.0
        model.network(batch)
        batch["lidar"][1] = torch.nan
        expected = model.network.eval()(batch)
        # A checkpoint of a pretrained model holds all of its weights.
        stated = model.card.architecture.model_copy(update={"pretrained": True})
        model = Model(model.card.model_copy(update={"architecture": stated}), model.network, {})
        monkeypatch.setattr("timm.models._builder.load_pretrained", None)
        again = Model.load(model.save(tmp_path / "model.safetensors"))
        assert again.card == model.card
        assert torch.equal(again.network(batch), expected)
    for dtype, tolerance in [(torch.float32, 1e-4), (torch.bfloat16, 0.03)]:
        found = Predictor(again, Device(torch.device("cpu"), dtype))(batch)
        assert abs(found - expected.sigmoid().numpy()).mean() < tolerance


@pytest.mark.parametrize("fusion", [*MIXERS, "late"])
def test_a_missing_source_has_no_say(fusion):
    network = build(SMALL["default"] | {"fusion": fusion}, SOURCES[:2]).network.eval()
    batch = noise(SOURCES[:2], 32, 32)
    batch["gps"][:] = torch.nan
    before = network(batch)
    for weight in (network.networks if fusion == "late" else network.encoders)[1].parameters():
        weight.data.normal_()
    torch.testing.assert_close(network(batch), before)


@pytest.mark.parametrize(
    ("name", "sources", "count"),
    [
        ("dlinknet", [("optical", 3, 1)], 31_096_129),
        ("cmmpnet", [("optical", 3, 1), ("gps", 1, 1)], 84_993_857),
        ("msfanet", [("optical", 3, 1), ("hyperspectral", 8, 4)], pytest.approx(32.6e6, abs=5e4)),
    ],
)
def test_published_sizes(name, sources, count):
    with torch.device("meta"):
        network = build({"name": name}, sources, ["road"]).network
    assert sum(weight.numel() for weight in network.parameters()) == count


def test_deepdualmapper_supervises_twenty_outputs():
    network = build(MODELS["deepdualmapper"], SOURCES[:2]).network
    network(noise(SOURCES[:2], 48, 33))
    sides = sorted((weight, side.shape[2]) for weight, side in network.side_outputs)
    levels = [3, 6, 12, 24, 48]
    assert sides == sorted([(0.5, n) for n in levels] * 3 + [(1.0, n) for n in levels[:-1]])
    network.eval()(noise(SOURCES[:2], 32, 32))
    assert network.side_outputs == []


def test_junctions_have_their_own_decoder():
    network = build(MODELS["mtmsaf"], SOURCES[:2]).network
    network(noise(SOURCES[:2], 32, 32))[:, HEADS.index("junction")].sum().backward()
    assert [bool(decoder.finish[0].weight.grad.any()) for decoder in network.decoders] == [0, 1]


@pytest.mark.parametrize("name", ["default", "cmmpnet", "msfanet", "unet"])
def test_only_fetched_weights_count_as_pretrained(name, monkeypatch):
    fetched = set()
    monkeypatch.setattr(
        "timm.models._builder.load_pretrained", lambda m, *_, **__: fetched.update(m.parameters())
    )
    keys = {"name": name, "encoder": MODELS[name]["encoder"] or "test_resnet", "pretrained": True}
    network = build(keys, SOURCES[:2]).network
    expected = fetched & set(network.parameters())
    if name == "cmmpnet":
        expected.remove(network.encoders[1].body.conv1[0].weight)
    assert set(network.pretrained_parameters()) == expected != set()
    assert build(MODELS[name], SOURCES[:2]).network.pretrained_parameters() == []


def test_a_network_that_pools_sees_no_more_than_in_training():
    network = build(SMALL["default"] | {"fusion": "dem"}, SOURCES[:2], crop_size=64).network.eval()
    batch = noise(SOURCES[:2], 80, 150)
    corner = {"optical": batch["optical"][..., :64, :64], "gps": batch["gps"][..., :32, :32]}
    torch.testing.assert_close(network(batch)[..., :16, :48], network(corner)[..., :16, :48])
    assert build(MODELS["default"], SOURCES[:2], crop_size=64).network.window is None
    assert build({"encoder": "test_efficientnet"}, SOURCES[:2], crop_size=64).network.window == 64


@pytest.mark.parametrize("name", ["dlinknet", "dlinknet-1d", "mtmsaf"])
def test_taps_that_no_crop_reaches_have_no_say_on_wider_ground(name):
    network = build(MODELS[name], SOURCES[:1], crop_size=64).network.eval()
    batch, widest = noise(SOURCES[:1], 64, 288), network.centre.steps[-1]
    with torch.no_grad():
        before = network(batch)
        widest.weight[..., ::2] += 100
        assert torch.equal(network(batch), before)


def test_windows_are_put_back_in_place():
    network = build(MODELS["pspnet"], SOURCES[:1], crop_size=64).network.eval()
    network.logits = lambda sources: sources["optical"]
    pixels = torch.randn(1, 3, 45, 170)
    torch.testing.assert_close(network({"optical": pixels}), pixels)


def test_a_preset_brings_its_own_defaults():
    architecture = Architecture(name="msfanet", shared=False)
    assert (architecture.encoder, architecture.pretrained) == ("hrnet_w32", False)
    assert architecture.model_fields_set == {"name", "shared"}
    assert Architecture(name="default") == Architecture()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": "cmpnet"}, "Did you mean 'cmmpnet'"),
        ({"name": "cmmpnet", "fusion": "sum"}, "no `fusion` for 'cmmpnet', which takes encoder"),
        ({"name": "unet", "encoder": None}, "a timm model for 'unet'"),
        ({"fusion": "dme"}, "'dem'"),
        ({"name": "unet", "encoder": "hf-hub:someone/model"}, "timm has no model"),
        ({"name": "msfanet", "encoder": "resnet34"}, "expected an HRNet"),
        ({"name": "dlinknet", "encoder": "test_efficientnet"}, "no chain of stages"),
        ({"name": "unet", "encoder": "test_vit"}, "does not fit"),
    ],
)
def test_mistakes_are_explained(keys, message):
    with pytest.raises(InputError, match=message):
        architecture = parse_options(Architecture, keys | {"pretrained": False}, "project.yaml")
        build_network(described(SOURCES[:1]), HEADS, architecture)
