"""3 x 3 convolutions by Winograd's F(4 x 4, 3 x 3), which needs a quarter of the products.

torch computes them directly, and on a CPU without bf16 they are most of a network's time.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fusion.models.spectra import (
    LANES,
    OF_INPUT,
    OF_KERNEL,
    OF_OUTPUT,
    TO_KERNEL,
    TO_OUTPUT,
    transform,
)
from fusion.models.team import in_shares

BLOCK_VALUES, LEAST_BLOCK = 16384, 288
"""So many tiles times channels keep a thread's spectra in the cache; fewer tiles waste kernels."""
MOST_KERNELS = 256 * 256
"""Wider layers go in parts: their spectra would take fresh pages from the system at each step."""
_EVERY_PIXEL = 7
"""The one of the 36 products that each pixel of an output tile takes whole."""


def use_winograd(network: nn.Module) -> None:
    """Switch the convolutions that gain by it. They keep their weights and their answers."""
    for module in network.modules():
        if (
            type(module) is nn.Conv2d
            and (module.kernel_size, module.padding_mode, module.groups) == ((3, 3), "zeros", 1)
            and module.stride == module.dilation == module.padding == (1, 1)
            and module.in_channels % LANES == module.out_channels % LANES == 0
        ):
            module.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    frozen: Tensor | None = None

    def freeze(self) -> None:
        """Transform the kernels once, for weights that will not change again."""
        self.frozen = _kernels(self.weight).mT.contiguous()

    def forward(self, features: Tensor) -> Tensor:
        is_plain = features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        fits = features.shape[1:-2] == (self.in_channels,)  # The transforms check nothing.
        if not (features.is_cpu and is_plain and fits) or torch.compiler.is_compiling():
            return super().forward(features)
        count = -(-self.in_channels * self.out_channels // MOST_KERNELS)
        if self.frozen is not None or count == 1:
            return _Tiled.apply(features, self.weight, self.bias, self.frozen)
        parts = self.weight.split(-(-self.out_channels // (count * LANES)) * LANES)
        answer = torch.cat([_Tiled.apply(features, part, None, None) for part in parts], dim=1)
        return answer if self.bias is None else answer.add_(self.bias[:, None, None])


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, features: Tensor, weight: Tensor, bias: Tensor | None, frozen: Tensor | None
    ) -> Tensor:
        features = features.contiguous(memory_format=torch.channels_last)
        context.save_for_backward(features, weight)
        return _convolved(features, _kernels(weight).mT if frozen is None else frozen, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        features, weight = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        of_features, of_weight, of_bias, _ = context.needs_input_grad
        return (
            _convolved(gradient, _kernels(weight.flip(2, 3))) if of_features else None,
            _of_weight(features, gradient) if of_weight else None,
            gradient.sum((0, 2, 3)) if of_bias else None,
            None,
        )


def _convolved(features: Tensor, kernels: Tensor, bias: Tensor | None = None) -> Tensor:
    answer = _image(len(features), kernels.shape[2], *features.shape[2:])
    for first, (spectra, products) in _blocks(features, answer):
        _transform(OF_INPUT, features, first, spectra)
        torch.bmm(spectra, kernels, out=products)
        if bias is not None:
            products[_EVERY_PIXEL] += bias
        _transform(TO_OUTPUT, answer, first, products)
    return answer


def _of_weight(features: Tensor, gradient: Tensor) -> Tensor:
    outputs, inputs = gradient.shape[1], features.shape[1]
    total, answer = features.new_empty(36, outputs, inputs), _image(outputs, inputs, 3, 3)
    for first, (spectra, of_products) in _blocks(features, gradient):
        _transform(OF_INPUT, features, first, spectra)
        _transform(OF_OUTPUT, gradient, first, of_products)
        total.baddbmm_(of_products.mT, spectra, beta=1 if first else 0)
    _transform(TO_KERNEL, answer, 0, total)
    return answer


def _kernels(weight: Tensor) -> Tensor:
    """`(36, output, input)`: each output's kernel is an image of one tile."""
    spectra = weight.new_empty(36, *weight.shape[:2])
    _transform(OF_KERNEL, weight.contiguous(memory_format=torch.channels_last), 0, spectra)
    return spectra


def _image(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


def _blocks(*images: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
    """Each block's first tile, and room for its spectra in each of these images."""
    count, _, height, width = images[0].shape
    tiles, widths = count * -(-height // 4) * -(-width // 4), [each.shape[1] for each in images]
    # An odd size keeps the 36 parts of a spectrum from competing for one set of cache lines.
    size = max(BLOCK_VALUES * torch.get_num_threads() // max(widths), LEAST_BLOCK) | 1
    rooms: list[Tensor] = []
    for first in range(0, tiles, size):
        if not rooms or tiles - first < size:
            rooms = [images[0].new_empty(36, min(size, tiles - first), each) for each in widths]
        yield first, rooms


def _transform(way: int, image: Tensor, first: int, spectra: Tensor) -> None:
    pixels = image.detach().permute(0, 2, 3, 1).numpy()
    in_shares(partial(transform, way, pixels, first, spectra.numpy()), spectra.shape[1])
