from pathlib import Path

import pytest
import torch

from fusion.checkpoint import Model, read_tensors, write_tensors
from sensors.errors import InputError

FORMAT_1 = Path(__file__).with_name("model-format-1.safetensors")
"""A tiny model of all sensors. It stays as it is: every later release must open it."""


def answers(model):
    sources = {}
    for name, source in model.card.inputs.items():
        shape = (1, len(source.bands), 32 // source.stride, 32 // source.stride)
        sources[name] = torch.arange(float(torch.Size(shape).numel())).sin().reshape(shape)
    return model.network(sources)[0, 0, ::10, 7].tolist()


def test_format_1_opens_whole():
    model = Model.load(FORMAT_1)
    assert answers(model) == pytest.approx([-1.85154, -1.76649, -1.70902, -1.77087], abs=1e-3)
    assert (model.card.threshold, model.card.vectors["bridge"]) == (0.16, 20)
    assert {"axes", "mean", "wavelengths"} <= set(model.fitted["hyperspectral"])


def test_saving_and_loading_are_exact(tmp_path):
    model = Model.load(FORMAT_1)
    again = Model.load(model.save(tmp_path / "model.safetensors"))
    assert (again.card, answers(again)) == (model.card, answers(model))


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_a_pickle_is_refused_and_never_run(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        torch.save(Payload(tmp_path / "ran"), file)
    with pytest.raises(InputError, match="cannot be read as a checkpoint"):
        Model.load(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    tensors, card = read_tensors(FORMAT_1)
    path = write_tensors(tmp_path / "later.safetensors", tensors, card | {"format_version": 99})
    with pytest.raises(InputError, match="upgrade geofuse"):
        Model.load(path)
