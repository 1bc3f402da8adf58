"""Known answers of the networks' parts."""

import pytest
import torch

from fusion.models.context import DBlock
from fusion.models.fusions import MIXERS
from fusion.models.linknet import LineFilters
from fusion.models.msfanet import DualAttention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def reach(module, features):
    """The pixels of the last input that the centre of the output depends on."""
    (last := features[-1]).requires_grad_()
    centre = last.shape[-1] // 2
    module(features)[..., centre, centre].square().sum().backward()
    return last.grad[0].any(dim=0)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("name", ["gfm", "afm"])
def test_gates_sum_to_one(name, count):
    features = torch.randn(2, 8, 5, 7)
    torch.testing.assert_close(MIXERS[name](count, 8)([features] * count), features)


def test_a_message_depends_on_its_sender_alone():
    module, (a, b, c) = MIXERS["dem"](2, 8).eval(), torch.randn(3, 1, 8, 6, 6)
    received = module.enhance([a, b])[0] - a
    assert received.any()
    torch.testing.assert_close(module.enhance([c, b])[0] - c, received)


def test_cross_attention_reaches_the_other_sources_neighbours():
    seen = reach(MIXERS["attention"](2, 8).eval(), [torch.randn(1, 8, 7, 7) for _ in range(2)])
    assert seen[2:5, 2:5].all()
    assert seen.sum() == 9


def test_the_d_block_sees_31_pixels():
    block = DBlock(8)
    seen = reach(lambda features: block(*features), [torch.randn(1, 8, 35, 35)])
    assert seen.any(dim=0).tolist() == [False] * 2 + [True] * 31 + [False] * 2


def test_line_filters_form_a_star():
    filters, star = LineFilters(8), torch.eye(9, dtype=torch.bool)
    star = star | star.flip(0)
    star[4], star[:, 4] = True, True
    assert filters.channels == 12
    assert torch.equal(reach(lambda features: filters(*features), [torch.randn(1, 8, 9, 9)]), star)


def test_dual_attention_follows_its_formulas():
    module, features = DualAttention(16), torch.randn(1, 16, 3, 5)
    module.gains.data = torch.tensor([0.5, 0.25])
    layers = (module.query, module.key, module.value, torch.nn.Identity())
    queries, keys, values, flat = (layer(features)[0].flatten(1) for layer in layers)
    positions = values @ (queries.T @ keys).softmax(dim=1).T
    channels = (-flat @ flat.T).softmax(dim=1) @ flat
    expected = 2 * flat + 0.5 * positions + 0.25 * channels
    torch.testing.assert_close(module(features)[0].flatten(1), expected)
