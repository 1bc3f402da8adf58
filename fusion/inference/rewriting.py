"""Rewriting a trained network, so that it gives the same answers sooner."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from fusion.models.base import Network
from fusion.models.encoders import TimmEncoder
from fusion.models.winograd import WinogradConv2d

_CONVOLUTIONS, _NORMS = (nn.Conv2d, Conv2dSame, WinogradConv2d), (nn.BatchNorm2d, BatchNormAct2d)
_PROBE_SIDE = 64


@torch.inference_mode(False)
def for_inference(network: Network, bands: Mapping[str, int]) -> Network:
    """A copy that needs fewer passes over memory. `bands` counts those of each source."""
    network = copy.deepcopy(network).cpu().eval()
    folded = _sole_convolutions(network, bands)
    for norm, conv in folded.items():
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if module in folded:
            network.set_submodule(name, getattr(module, "act", nn.Identity()))
        elif type(module) is nn.MaxPool2d and repr(module) == repr(nn.MaxPool2d(3, 2, 1)):
            network.set_submodule(name, _StemPool())
    return network


@torch.enable_grad()
def _sole_convolutions(network: Network, bands: Mapping[str, int]) -> dict[Any, Any]:
    """Each norm that only takes all of one convolution's results, and shares them with nothing.

    The graph of a small pass shows that, however the network was written.
    """
    made, taken = defaultdict[Any, set[Any]](set), defaultdict[Any, set[Any]](set)
    with ExitStack() as hooks:
        for module in network.modules():
            if type(module) in _CONVOLUTIONS:
                hook = module.register_forward_hook(lambda m, _, y: made[m].add(y.grad_fn))
            elif type(module) in _NORMS and module.track_running_stats:
                hook = module.register_forward_pre_hook(lambda m, x: taken[m].add(x[0].grad_fn))
            else:
                continue
            hooks.enter_context(hook)
        sizes = {n: (1, bands[n], *[_PROBE_SIDE // s] * 2) for n, s in network.strides.items()}
        logits = network.logits({n: torch.ones(s, requires_grad=True) for n, s in sizes.items()})
    uses, waiting = Counter[Any](), list[Any]([logits.grad_fn])
    while waiting:
        for step, _ in waiting.pop().next_functions:
            uses[step] += 1
            if step and uses[step] == 1:
                waiting.append(step)
    makers = {frozenset(steps): conv for conv, steps in made.items()}
    return {
        norm: makers[frozenset(steps)]
        for norm, steps in taken.items()
        if frozenset(steps) in makers and all(uses[step] == 1 for step in steps)
    }


def remember_constants(network: nn.Module) -> None:
    """For a CPU. A GPU would have to be waited for, to tell whether a source is absent."""
    for module in network.modules():
        if isinstance(module, TimmEncoder):
            vars(module)["forward"] = _RememberBlank(partial(type(module).forward, module))
        elif isinstance(module, WinogradConv2d) and module.weight.dtype == torch.float32:
            module.freeze()


class _RememberBlank:
    """An absent source is all zeros in every tile, so it is encoded once for each size."""

    def __init__(self, encode: Callable[[torch.Tensor], Mapping[int, torch.Tensor]]) -> None:
        self.encode = encode
        self.shape, self.features = torch.Size(), dict[int, torch.Tensor]()

    def __call__(self, pixels: torch.Tensor) -> Mapping[int, torch.Tensor]:
        if pixels[..., ::64, ::64].any() or pixels.any():
            return self.encode(pixels)
        if pixels.shape != self.shape:
            self.shape, self.features = pixels.shape, dict(self.encode(pixels))
        return {scale: features.clone() for scale, features in self.features.items()}


class _StemPool(nn.Module):
    """`MaxPool2d(3, 2, 1)` on an even size, without the indices that torch always computes."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        for axis in (2, 3):
            even, odd = features.unflatten(axis, (-1, 2)).unbind(axis + 1)
            features, rest = torch.maximum(even, odd), even.shape[axis] - 1
            features.narrow(axis, 1, rest).clamp_(min=odd.narrow(axis, 0, rest))
        return features
