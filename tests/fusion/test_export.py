import json
import logging
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.export import export
from fusion.export.graph import Standalone
from fusion.inference import Predictor
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.presets import PRESETS, build_network
from sensors.errors import InputError
from sensors.source import open_source
from sensors.stack import stack_sources
from tests.rasters import write_raster

FORMAT_1 = Path(__file__).with_name("model-format-1.safetensors")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    logging.disable()  # Once pytest listens, torch logs the stack of every step that it traces.
    export(FORMAT_1, path)
    logging.disable(logging.NOTSET)
    return path


@pytest.fixture(scope="module")
def session(exported):
    return onnxruntime.InferenceSession(exported)


def described(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["geofuse"])


def run_as_described(session, layers, height, width):
    """All that a program without geofuse does with one tile."""
    about, feed = described(session), {}
    for name, source in about["inputs"].items():
        stride = source["stride"]
        shape = len(source["bands"]), -(-height // stride), -(-width // stride)
        feed[name] = layers.get(name, np.full(shape, np.nan)).astype("f4")[None]
    (probability,) = session.run([about["output"]], feed)
    return probability[0]


@pytest.mark.parametrize("given", [("image", "gps"), ("image",)])
def test_the_description_is_enough_to_give_the_predictors_map(session, town, tmp_path, given):
    about, ortho = described(session), open_source("optical", town / "train/image")
    inputs, aligned = about["inputs"], stack_sources({"image": ortho}).scenes[0].grid[:96, :128]
    grid = aligned[:75, :101]
    image = ortho.layer(grid).to_numpy().astype("u1")
    image[:, :20, :30] = 0
    paths = {"image": write_raster(tmp_path / "a.tif", image, grid, nodata=0)}
    paths["gps"] = town / "train/gps.csv.gz"
    sources = {n: open_source(inputs[n]["sensor"], paths[n], **inputs[n]["options"]) for n in given}
    layers = {"image": np.full((3, *aligned.shape), np.nan)}
    layers["image"][:, :75, :101] = np.where(image, image, np.nan)
    if "gps" in given:
        cover = aligned.zoom_out(inputs["gps"]["stride"])
        layers["gps"] = sources["gps"].layer(cover).sel(band=inputs["gps"]["bands"]).to_numpy()
    found = run_as_described(session, layers, *aligned.shape)[:, :75, :101]

    stack = stack_sources(sources, resolution=about["resolution"], coregister=False)
    predictor = Predictor(Model.load(FORMAT_1), replace(Device.choose("cpu"), dtype=torch.float32))
    expected = predictor.layer(stack, stack.scenes[0]).to_numpy()
    assert np.nanstd(expected) > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_any_size_will_do_but_sources_must_cover_the_same_ground(session):
    assert np.isnan(run_as_described(session, {}, 1, 3)).all()
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run_as_described(session, {"gps": np.ones((6, 64, 64))}, 64, 64)


def test_the_file_holds_the_pca_and_no_path_of_this_machine(session, exported):
    fitted = described(session)["inputs"]["hyperspectral"]["fitted"]
    np.testing.assert_array_equal(
        fitted["axes"], Model.load(FORMAT_1).fitted["hyperspectral"]["axes"]
    )
    assert b".py" not in exported.read_bytes()


def untrained(inputs, **architecture):
    built = Architecture(pretrained=False, **architecture)
    facts = {"target": "roads", "heads": ["road", "junction"], "training": {"crop_size": 64}}
    card = Card(architecture=built, resolution=1, inputs=inputs, **facts)
    torch.manual_seed(0)
    return Model(card, build_network(inputs, card.heads, built), {})


@pytest.mark.parametrize(
    ("encoder", "context"), [(None, "dilated"), (None, "se"), ("mobilenetv3_small_050", "none")]
)
def test_the_graph_is_the_network_in_every_unit_and_by_windows(encoder, context):
    units = ["dB", "power", "amplitude", "count", "s", "m", "m"]
    moments = {"mean": [0.3] * 7, "spread": [0.4] * 7}
    inputs = {
        name: Input(sensor="sar", options={}, bands=units, units=units, stride=stride, **moments)
        for name, stride in (("coarse", 4), ("fine", 1))
    }
    model = untrained(inputs, encoder=encoder, width=4, context=context)
    layers = [torch.rand(2, 7, 34, 19) * 9, (torch.rand(2, 7, 133, 75) * 9 - 0.5).clamp(min=0)]
    layers[0][..., :9], layers[1][:, 0] = torch.nan, layers[1][:, 0] - 5
    sources = {
        name: torch.stack([torch.from_numpy(inputs[name].normalise(x.numpy())) for x in layer])
        for name, layer in zip(inputs, layers, strict=True)
    }
    model.network(sources)  # Gives the norms statistics of their own.
    with torch.no_grad():
        expected = model.network.eval()(sources).sigmoid()
        torch.testing.assert_close(Standalone(model)(*layers), expected)


@pytest.mark.skipif("GEOFUSE_SLOW" not in os.environ, reason="takes minutes; set GEOFUSE_SLOW")
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_exports(name, tmp_path):
    bands = {"bands": ["a"], "units": ["1"], "mean": [0.5], "spread": [0.3], "options": {}}
    inputs = {s: Input(sensor=s, stride=n, **bands) for s, n in (("optical", 1), ("gps", 2))}
    small = {"default": {}, "deepdualmapper": {}, "msfanet": {"encoder": "hrnet_w18_small"}}
    model = untrained(inputs, name=name, **small.get(name, {"encoder": "test_resnet"}))
    export(model.save(tmp_path / "a.safetensors"), tmp_path / "a.onnx")
    assert described(onnxruntime.InferenceSession(tmp_path / "a.onnx"))["heads"] == model.card.heads


@pytest.mark.parametrize(
    ("operator", "cause"), [("Unheard", "onnxruntime cannot run it"), ("Log", "differ by nan")]
)
def test_a_wrong_graph_is_refused_with_its_cause(exported, tmp_path, monkeypatch, operator, cause):
    graph = onnx.load(exported)
    next(
        node for node in reversed(graph.graph.node) if node.op_type == "Sigmoid"
    ).op_type = operator
    monkeypatch.setattr("fusion.export.files._trace", lambda model: graph)
    with pytest.raises(InputError, match=cause):
        export(FORMAT_1, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced(exported, geofuse):
    assert "already exists" in geofuse("export", FORMAT_1, exported, status=2)
    with pytest.raises(InputError, match=r"End the name in \.onnx"):
        export(FORMAT_1, FORMAT_1, overwrite=True)
