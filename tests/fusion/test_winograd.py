import copy

import pytest
import torch
from torch import nn

from fusion.models.team import in_shares
from fusion.models.winograd import WinogradConv2d, use_winograd


@pytest.fixture(params=[1, 3])
def threads(request):
    usual = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(usual)


@pytest.mark.parametrize(
    "shape", [(7, 16, 1, 1), (5, 48, 12, 12), (2, 32, 13, 7), (3, 48, 90, 70), (2, 1376, 5, 6)]
)
@pytest.mark.parametrize("bias", [False, True])
def test_answers_and_gradients_are_those_of_the_direct_convolution(shape, bias, threads):
    torch.manual_seed(0)
    direct = nn.Conv2d(shape[1], 48, 3, padding=1, bias=bias)
    quick = copy.deepcopy(direct)
    use_winograd(quick)
    assert type(quick) is WinogradConv2d
    count, _, *sides = shape
    features = torch.randn(shape, requires_grad=True)
    gradient = torch.randn(count, 48, *sides)

    def outcome(layer):
        answer = layer(features).relu_()
        return answer, *torch.autograd.grad(
            layer(features), [features, *layer.parameters()], gradient
        )

    for found, expected in zip(outcome(quick), outcome(direct), strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=5e-5 * expected.abs().max().item())


def test_other_convolutions_are_left_alone():
    others = nn.Sequential(
        nn.Conv2d(64, 64, 3, 2, 1),
        nn.Conv2d(64, 64, 3, padding=2, dilation=2),
        nn.Conv2d(64, 64, 3, padding=1, groups=64),
        nn.Conv2d(64, 64, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(3, 64, 3, padding=1),
        nn.Conv2d(64, 24, 3, padding=1),
    )
    use_winograd(others)
    assert {type(layer) for layer in others} == {nn.Conv2d}


def test_features_with_other_channels_are_refused():
    use_winograd(layer := nn.Conv2d(16, 16, 3, padding=1))
    with pytest.raises(RuntimeError, match="to have 16 channels"):
        layer(torch.ones(1, 15, 8, 8))


def test_shares_cover_the_work_once(threads):
    done = []
    in_shares(lambda start, stop: done.extend(range(start, stop)), 10)
    assert sorted(done) == list(range(10))


def test_an_interruption_of_a_share_reaches_the_caller(threads):
    def interrupted(start, stop):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_shares(interrupted, 10)
