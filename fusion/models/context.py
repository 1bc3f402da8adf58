"""Blocks that widen the view at the coarsest scale. Each keeps the shape of its features."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from fusion.models.blocks import attend, conv_norm, conv_norm_relu


class DilatedContext(nn.Module):
    """Residual convolutions of growing dilation, which see along a road past what hides it."""

    def __init__(self, channels: int, dilations: tuple[int, ...] = (1, 2, 4)) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            conv_norm_relu(channels, channels, dilation=d) for d in dilations
        )

    def forward(self, features: Tensor) -> Tensor:
        for step in self.steps:
            features = features + step(features)
        return features


class DBlock(nn.Module):
    """D-LinkNet's centre: the sum of every link in a chain of dilated convolutions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=d, dilation=d) for d in (1, 2, 4, 8)
        )
        for step in self.steps:
            nn.init.zeros_(step.get_parameter("bias"))

    def forward(self, features: Tensor) -> Tensor:
        total = features
        for step in self.steps:
            features = step(features).relu_()
            total = total + features
        return total


class AtrousPyramid(nn.Module):
    """ASPP: several dilations and the global mean, side by side."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        dilated = (conv_norm_relu(channels, channels, dilation=d) for d in (6, 12, 18))
        self.branches = nn.ModuleList([conv_norm_relu(channels, channels, 1), *dilated])
        self.overall = nn.Conv2d(channels, channels, 1)
        self.merge = conv_norm_relu(5 * channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        overall = self.overall(features.mean((2, 3), keepdim=True)).relu().expand_as(features)
        return self.merge(torch.cat([*(branch(features) for branch in self.branches), overall], 1))


class StripPooling(nn.Module):
    """Each pixel is gated by the means of its row and of its column."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rows, self.columns = (
            nn.Sequential(
                nn.Conv2d(channels, channels, kernel, padding="same", bias=False),
                nn.BatchNorm2d(channels),
            )
            for kernel in ((3, 1), (1, 3))
        )
        self.gate = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = features.mean(3, keepdim=True), features.mean(2, keepdim=True)
        return features * self.gate((self.rows(rows) + self.columns(columns)).relu_()).sigmoid()


class SqueezeExcitation(nn.Module):
    """Channels are gated by their global means."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 16, 4)
        self.excite = nn.Sequential(
            nn.Conv2d(channels, hidden, 1, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(hidden, channels, 1, bias=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.excite(features.mean((2, 3), keepdim=True)).sigmoid()


class BlockAttention(SqueezeExcitation):
    """CBAM: channels, then pixels, are gated by their means and maxima."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.locate = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        mean, peak = features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)
        features = features * (self.excite(mean) + self.excite(peak)).sigmoid()
        mean, peak = features.mean(1, keepdim=True), features.amax(1, keepdim=True)
        return features * self.locate(torch.cat([mean, peak], 1)).sigmoid()


class AsymmetricNonLocal(nn.Module):
    """Every pixel attends to the 110 cells of a pooled pyramid, at a cost linear in the area."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.match = conv_norm_relu(channels, channels // 2, 1)
        self.value = nn.Conv2d(channels, channels // 2, 1, bias=False)
        self.restore = conv_norm(channels // 2, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        queries = self.match(features)
        keys, values = (
            torch.cat([adaptive_avg_pool2d(part, size).flatten(2) for size in (1, 3, 6, 8)], 2)
            for part in (queries, self.value(features))
        )
        return features + self.restore(attend(queries, keys, values))


CONTEXTS: Mapping[str, Callable[[int], nn.Module]] = {
    "dilated": DilatedContext,
    "d-block": DBlock,
    "aspp": AtrousPyramid,
    "strip": StripPooling,
    "se": SqueezeExcitation,
    "cbam": BlockAttention,
    "non-local": AsymmetricNonLocal,
    "none": nn.Identity,
}
