import pytest
import torch

from fusion.inference.rewriting import for_inference
from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.network import FusionNetwork
from fusion.training.losses import bce
from fusion.training.symmetries import mirror

SENSORS = [
    ("optical", 3, 1),
    ("gps", 6, 2),
    ("lidar", 2, 1),
    ("hyperspectral", 8, 4),
    ("sar", 2, 16),
]


def build(count, encoder="resnet18"):
    torch.manual_seed(0)
    inputs = {
        sensor: Input(
            sensor=sensor, options={}, bands=["b"] * n, units=[], stride=stride, mean=[], spread=[]
        )
        for sensor, n, stride in SENSORS[:count]
    }
    batch = {s: torch.randn(2, n, 64 // stride, 96 // stride) for s, n, stride in SENSORS[:count]}
    architecture = Architecture(encoder=encoder, pretrained=False, width=8)
    return FusionNetwork(inputs, ["a", "b"], architecture), batch


@pytest.mark.parametrize(("count", "encoder"), [(1, "resnet18"), (2, None), (5, "convnext_atto")])
def test_gradients_reach_every_weight(count, encoder):
    network, batch = build(count, encoder)
    for weight in network.parameters():  # timm starts each residual branch switched off.
        weight.data += 0.01
    logits = network(batch)
    assert logits.shape == (2, 2, 64, 96)
    bce(logits, torch.rand_like(logits).round()).sum().backward()
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


def test_a_missing_source_has_no_say():
    network, batch = build(2)
    batch["gps"][:] = torch.nan
    before = network.eval()(batch)
    for weight in network.encoders[1].parameters():
        weight.data.normal_()
    assert before.isfinite().all()
    torch.testing.assert_close(network(batch), before)


@pytest.mark.parametrize("encoder", ["resnet18", "resnetv2_18", "mobilenetv3_small_050"])
def test_preparing_for_inference_changes_nothing(encoder):
    network, batch = build(2, encoder)
    network(batch)
    expected = network.eval()(batch)
    with torch.inference_mode():
        ready = for_inference(network, {name: x.shape[1] for name, x in batch.items()})
        torch.testing.assert_close(ready(batch), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("symmetry", range(8))
def test_headings_turn_with_the_image(symmetry):
    def heading(road):
        (row, column), (other_row, other_column) = road.nonzero()
        angle = torch.atan2(row - other_row, other_column - column)
        return torch.stack([torch.cos(2 * angle), torch.sin(2 * angle)])

    pixels = torch.zeros(3, 4, 4)
    pixels[0, 3, 0] = pixels[0, 2, 3] = 1
    pixels[1:] = heading(pixels[0])[:, None, None]
    flags = [bool(symmetry & bit) for bit in (1, 2, 4)]
    turned = mirror(pixels, ["points", "heading_cos2", "heading_sin2"], *flags)
    torch.testing.assert_close(turned[1:, 0, 0], heading(turned[0]))
