"""Fusion modules by name, behind one interface.

A mixer, built from `(count, width)`, turns that many sources' features of one width into one map
of that width. Presets use mixers directly; the default shape uses them through `fusion_module`.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_max_pool2d, conv2d, pad

from fusion.models.blocks import conv_norm, conv_norm_relu, double_conv
from fusion.models.context import SqueezeExcitation
from fusion.models.gating import GatedFusion

Features = Sequence[Tensor]


def total(terms: Features) -> Tensor:
    return sum(terms[1:], terms[0])


def weighted_mean(features: Features, logits: Tensor) -> Tensor:
    """The features' mean under the softmax of a logit a source and pixel."""
    gates = logits.softmax(dim=1).to(features[0].dtype).split(1, dim=1)
    return total([gate * source for gate, source in zip(gates, features, strict=True)])


class Sum(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()

    def forward(self, features: Features) -> Tensor:
        return total(features)


class Concatenation(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.merge = nn.Sequential(
            conv_norm_relu(count * width, width, 1), conv_norm(width, width, 1)
        )

    def forward(self, features: Features) -> Tensor:
        return self.merge(torch.cat(list(features), dim=1))


class GatedFusionModule(nn.Module):
    """DeepDualMapper's GFM: gates that sum to one."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.select = nn.Sequential(double_conv(count * width, width), nn.Conv2d(width, count, 1))

    def logits(self, features: Features) -> Tensor:
        return self.select(torch.cat(list(features), dim=1))

    def forward(self, features: Features) -> Tensor:
        return weighted_mean(features, self.logits(features))


class AdaptiveFusion(nn.Module):
    """MTMSAF's AFM. The last source's logit is 0, which for two sources is a sigmoid gate."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.select = nn.Sequential(
            conv_norm_relu(count * width, width), nn.Conv2d(width, count - 1, 1)
        )

    def forward(self, features: Features) -> Tensor:
        logits = self.select(torch.cat(list(features), dim=1))
        return weighted_mean(features, pad(logits, (0, 0, 0, 0, 0, 1)))


class DualEnhancement(nn.Module):
    """CMMPNet's DEM: each source receives the mean of the others' messages."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.senders = nn.ModuleList(_Message(width) for _ in range(count))

    def enhance(self, features: Features) -> list[Tensor]:
        messages = [send(source) for send, source in zip(self.senders, features, strict=True)]
        return [
            source.add(total(messages[:i] + messages[i + 1 :]), alpha=1 / (len(messages) - 1))
            for i, source in enumerate(features)
        ]

    def forward(self, features: Features) -> Tensor:
        return total(self.enhance(features))


class _Message(nn.Module):
    """What a source tells the others of each pixel and of its whole view, each gated."""

    GRIDS = (1, 2, 4)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Sequential(nn.Conv2d(width, width, 1), nn.BatchNorm2d(width))
        self.overall = nn.Linear(sum(size**2 for size in self.GRIDS) * width, width)
        self.gates = nn.Conv2d(2 * width, 2 * width, 1)

    def forward(self, features: Tensor) -> Tensor:
        local = self.local(features)
        cells = _within_cells(local, max(self.GRIDS))
        pooled = torch.cat([adaptive_max_pool2d(cells, size).flatten(1) for size in self.GRIDS], 1)
        overall = self.overall(pooled).relu()[..., None, None]
        # The gates read both messages, but the second one's part is the same at every pixel.
        halves = zip(
            self.gates.weight.chunk(2), self.gates.get_parameter("bias").chunk(2), strict=True
        )
        local_gate, overall_gate = (_gate(local, overall, *half) for half in halves)
        return (local_gate * local).addcmul(overall_gate, overall)


def _gate(local: Tensor, overall: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    of_local, of_overall = weight.chunk(2, dim=1)
    return conv2d(local, of_local).add_(conv2d(overall, of_overall, bias)).sigmoid_()


def _within_cells(features: Tensor, count: int) -> Tensor:
    """The maxima of `count` x `count` equal cells, if the features divide into such.

    On CUDA, adaptive pooling gives each cell to a single thread, however large it is.
    """
    if torch.compiler.is_exporting() or features.shape[2] % count or features.shape[3] % count:
        return features
    return features.unflatten(3, (count, -1)).unflatten(2, (count, -1)).amax(3).amax(4)


class CrossSourceFusion(nn.Module):
    """MSFANet's CFFM: the sum of the sources, each with its channels reweighted."""

    def __init__(self, count: int, width: int, *, shared: bool = False) -> None:
        super().__init__()
        self.excitations = nn.ModuleList(
            SqueezeExcitation(width) for _ in range(1 if shared else count)
        )

    def forward(self, features: Features) -> Tensor:
        count = len(self.excitations)
        return total([self.excitations[i % count](source) for i, source in enumerate(features)])


class CrossAttention(nn.Module):
    """Each pixel of a source attends to the 3 x 3 pixels around it in every other source."""

    HEADS = 4

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.projections = nn.ModuleList(
            nn.Conv2d(width, 3 * width, 1, bias=False) for _ in range(count)
        )
        self.merge = conv_norm(count * width, width, 1)

    def forward(self, features: Features) -> Tensor:
        projected = [
            project(source).unflatten(1, (3, self.HEADS, -1))
            for project, source in zip(self.projections, features, strict=True)
        ]
        around = [_neighbours(source[:, 1:]) for source in projected]
        answers = []
        for index, source in enumerate(projected):
            queries = source[:, 0] * source.shape[3] ** -0.5
            others = [near for i, nears in enumerate(around) if i != index for near in nears]
            scores = torch.stack([(queries * near[:, 0]).sum(2) for near in others], dim=2)
            weights = scores.softmax(dim=2).to(queries.dtype).split(1, dim=2)
            attended = total([w * near[:, 1] for w, near in zip(weights, others, strict=True)])
            answers.append(attended.flatten(1, 2))
        return total(features) + self.merge(torch.cat(answers, dim=1))


def _neighbours(features: Tensor) -> list[Tensor]:
    (height, width), padded = features.shape[-2:], pad(features, (1, 1, 1, 1))
    return [padded[..., y : y + height, x : x + width] for y, x in product(range(3), repeat=2)]


MIXERS: Mapping[str, Callable[[int, int], nn.Module]] = {
    "gfm": GatedFusionModule,
    "dem": DualEnhancement,
    "cffm": CrossSourceFusion,
    "afm": AdaptiveFusion,
    "attention": CrossAttention,
    "sum": Sum,
    "concat": Concatenation,
}


class ProjectedFusion(nn.Module):
    """A mixer of sources that are brought to one width, and are zero where missing."""

    def __init__(self, mixer: nn.Module, channels: Mapping[str, int], width: int) -> None:
        super().__init__()
        self.names, self.mixer = list(channels), mixer
        self.projections = nn.ModuleList(conv_norm(count, width, 1) for count in channels.values())

    def forward(self, features: Mapping[str, Tensor], validity: Mapping[str, Tensor]) -> Tensor:
        pairs = zip(self.names, self.projections, strict=True)
        return self.mixer([project(features[name]) * validity[name] for name, project in pairs])


def fusion_module(name: str, channels: Mapping[str, int], width: int) -> nn.Module:
    """A module from named `(features, validity)` at one scale to one map of `width` channels."""
    # A lone source has nothing to be mixed with, and `GatedFusion` then only projects it.
    if name == "gated" or len(channels) == 1:
        return GatedFusion(channels, width)
    return ProjectedFusion(MIXERS[name](len(channels), width), channels, width)
