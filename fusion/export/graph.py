"""A network with its normalisation, padding and windows, without a branch or a loop on sizes."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

from fusion.checkpoint import Model
from fusion.models.base import presence
from fusion.models.fusions import total
from fusion.normalising import normalised


class Standalone(nn.Module):
    """Sources in their own units to probabilities, which are NaN where all sources are missing."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.inputs = copy.deepcopy(model.network), model.card.inputs
        for name, module in list(self.network.named_modules()):
            if type(module) in (nn.BatchNorm2d, BatchNormAct2d):
                # timm's norm holds its activation.
                self.network.set_submodule(name, nn.Sequential(_Affine(module), *module.children()))

    def forward(self, *layers: Tensor) -> Tensor:
        network, strides = self.network, list(self.network.strides.values())
        finest = min(strides)
        height, width = (side * finest for side in layers[strides.index(finest)].shape[2:])
        least = (network.window or 0) // network.multiple
        blocks: list[Any] = [_count(side, network.multiple) for side in (height, width)]
        if least:
            blocks = [torch.sym_max(count, least) for count in blocks]
        rows, columns = (network.multiple * count for count in blocks)

        padded, seen = [], []
        for pixels, source in zip(layers, self.inputs.values(), strict=True):
            stride = source.stride
            shape = rows // stride, columns // stride
            # From the size that is due, so that a source of any other size fails.
            margins = (0, shape[1] - _count(width, stride), 0, shape[0] - _count(height, stride))
            pixels = pad(normalised(pixels, source), margins, value=torch.nan)
            padded.append(pixels.expand(-1, -1, *shape))
            seen.append(interpolate(presence(padded[-1]), scale_factor=stride))
        logits = self._by_window(padded, rows, columns) if network.window else self._logits(padded)
        return logits.sigmoid().where(total(seen) > 0, torch.nan)[..., :height, :width]

    def _logits(self, sources: Sequence[Tensor]) -> Tensor:
        return self.network.logits(dict(zip(self.inputs, sources, strict=True)))

    def _by_window(self, sources: Sequence[Tensor], rows: int, columns: int) -> Tensor:
        """`Network._by_window`, with all windows as one batch."""
        window = self.network.window
        assert window is not None
        step = window - self.network.multiple
        tops, lefts = (
            (torch.arange(_count(side - window, step) + 1) * step).clamp(max=side - window)
            for side in (rows, columns)
        )
        batches = []
        for pixels, source in zip(sources, self.inputs.values(), strict=True):
            ys, xs = (_spans(at // source.stride, window // source.stride) for at in (tops, lefts))
            windows = pixels[:, :, ys][..., xs]
            batches.append(windows.permute(0, 2, 4, 1, 3, 5).flatten(0, 2))
        logits = self._logits(batches).unflatten(0, (-1, tops.shape[0], lefts.shape[0]))
        side_by_side = logits.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        return _shares(tops, window, rows) @ side_by_side @ _shares(lefts, window, columns).T


class _Affine(nn.Module):
    """A batch norm's answer. On free sizes, torch traces it several times as fast."""

    def __init__(self, norm: Any) -> None:
        super().__init__()
        gain = norm.weight / (norm.running_var + norm.eps).sqrt()
        self.gain = nn.Parameter(gain[:, None, None])
        self.bias = nn.Parameter((norm.bias - norm.running_mean * gain)[:, None, None])

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gain + self.bias


def _count(length: int, step: int) -> int:
    return (length + step - 1) // step


def _spans(starts: Tensor, length: int) -> Tensor:
    return starts[:, None] + torch.arange(length)


def _shares(starts: Tensor, window: int, length: int) -> Tensor:
    """Along one axis, the share that each pixel of each window has in each pixel of the whole."""
    taper = torch.minimum(torch.arange(window) + 1.0, window - torch.arange(window))
    is_at = torch.arange(length)[:, None, None] == _spans(starts, window)
    weights = (is_at * taper).flatten(1)
    return weights / weights.sum(dim=1, keepdim=True)
