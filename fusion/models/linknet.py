"""D-LinkNet, and the fusion networks made of its parts: CMMPNet and MTMSAF."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network, Sources, band_count, filled, leading, stacked
from fusion.models.blocks import members
from fusion.models.context import DBlock
from fusion.models.encoders import StagedEncoder
from fusion.models.fusions import AdaptiveFusion, DualEnhancement, Sum

HEAD_WIDTH = 32
Upsampling = Callable[[int], tuple[nn.Module, int]]
"""From a width to a layer that doubles the resolution, and the width that it leaves."""


def _transposed(width: int) -> tuple[nn.Module, int]:
    return nn.ConvTranspose2d(width, width, 3, 2, padding=1, output_padding=1), width


def _lines(width: int) -> tuple[nn.Module, int]:
    filters = LineFilters(width)
    return nn.Sequential(filters, nn.Upsample(scale_factor=2)), filters.channels


class LineFilters(nn.Module):
    """Sun et al.'s filters of nine pixels in a row, in a column and on both diagonals."""

    def __init__(self, width: int) -> None:
        super().__init__()
        straight, slanted = width // 2, width // 4
        self.channels = 2 * (straight + slanted)
        self.row = nn.Conv2d(width, straight, (1, 9), padding="same")
        self.column = nn.Conv2d(width, straight, (9, 1), padding="same")
        self.diagonals = nn.Conv1d(width, 2 * slanted, 9)

    def forward(self, features: Tensor) -> Tensor:
        falling, rising = self.diagonals.weight.diag_embed().chunk(2)
        kernels = torch.cat([falling, rising.flip(3)])
        slanted = conv2d(features, kernels, self.diagonals.bias, padding=4)
        return torch.cat([self.row(features), self.column(features), slanted], dim=1)


class LinkDecoder(nn.Module):
    """Four blocks that each double the resolution, then features at full resolution."""

    def __init__(self, channels: Sequence[int], upsampling: Upsampling = _transposed) -> None:
        super().__init__()
        self.widths = [*channels[-2::-1], channels[0]]
        self.blocks = nn.ModuleList()
        for inputs, outputs in zip(channels[::-1], self.widths, strict=True):
            upsample, width = upsampling(inputs // 4)
            self.blocks.append(
                nn.Sequential(
                    *_normed(nn.Conv2d(inputs, inputs // 4, 1), inputs // 4),
                    *_normed(upsample, width),
                    *_normed(nn.Conv2d(width, outputs, 1), outputs),
                )
            )
        self.finish = nn.Sequential(
            nn.ConvTranspose2d(channels[0], HEAD_WIDTH, 4, 2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(HEAD_WIDTH, HEAD_WIDTH, 3, padding=1),
            nn.ReLU(inplace=True),
        )

    def step(self, index: int, features: Tensor, skips: Sequence[Tensor]) -> Tensor:
        """One block, plus its skip. `skips` are those at strides 4, 8 and 16."""
        features = self.blocks[index](features)
        return features + skips[-1 - index] if index < len(skips) else features

    def forward(self, features: Tensor, skips: Sequence[Tensor]) -> Tensor:
        for index in range(len(self.blocks)):
            features = self.step(index, features, skips)
        return self.finish(features)


def _normed(layer: nn.Module, width: int) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def _encoder(bands: int, architecture: Architecture) -> StagedEncoder:
    return StagedEncoder(str(architecture.encoder), bands, pretrained=architecture.pretrained)


class DLinkNet(Network):
    """D-LinkNet on the stack of all bands."""

    upsampling = staticmethod(_transposed)

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        self.encoder = _encoder(band_count(inputs), architecture)
        channels = list(self.encoder.channels.values())
        self.centre = DBlock(channels[-1])
        self.decoder = LinkDecoder(channels, self.upsampling)
        self.heads = nn.Conv2d(HEAD_WIDTH, len(heads), 3, padding=1)

    def logits(self, sources: Sources) -> Tensor:
        *skips, deepest = self.encoder(stacked(sources, self.strides)).values()
        return self.heads(self.decoder(self.centre(deepest), skips))


class DLinkNet1D(DLinkNet):
    """D-LinkNet with Sun et al.'s decoder."""

    upsampling = staticmethod(_lines)


class CMMPNet(Network):
    """A D-LinkNet a source. They exchange messages after every stage, down and up."""

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        encoders = {name: _encoder(len(s.bands), architecture) for name, s in inputs.items()}
        for name, encoder in encoders.items():
            if name != leading(inputs):
                encoder.renew_stem()
        channels = list(encoder.channels.values())
        decoders = [LinkDecoder(channels) for _ in inputs]
        widths = channels + decoders[0].widths if len(inputs) > 1 else []
        self.encoders, self.decoders = nn.ModuleList(encoders.values()), nn.ModuleList(decoders)
        self.centres = nn.ModuleList(DBlock(channels[-1]) for _ in inputs)
        self.enhancements = nn.ModuleList(DualEnhancement(len(inputs), width) for width in widths)
        self.heads = nn.Conv2d(HEAD_WIDTH * len(inputs), len(heads), 3, padding=1)

    def logits(self, sources: Sources) -> Tensor:
        streams = [filled(sources[name], stride) for name, stride in self.strides.items()]
        encoders, decoders = members(self.encoders), members(self.decoders)
        stages = []
        for index in range(4):
            streams = [each.stage(index, x) for each, x in zip(encoders, streams, strict=True)]
            streams = self._exchange(index, streams)
            stages.append(streams)
        streams = [centre(x) for centre, x in zip(self.centres, streams, strict=True)]
        skips = list(zip(*stages[:-1], strict=True))
        for index in range(4):
            steps = zip(decoders, streams, skips, strict=True)
            streams = self._exchange(4 + index, [each.step(index, x, s) for each, x, s in steps])
        finished = [each.finish(x) for each, x in zip(decoders, streams, strict=True)]
        return self.heads(torch.cat(finished, dim=1))

    def _exchange(self, index: int, streams: list[Tensor]) -> list[Tensor]:
        return members(self.enhancements)[index].enhance(streams) if self.enhancements else streams


class MTMSAF(Network):
    """An encoder a source, fused at every stage. Junctions have a decoder of their own."""

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        encoders = [_encoder(len(source.bands), architecture) for source in inputs.values()]
        channels = list(encoders[0].channels.values())
        self.encoders = nn.ModuleList(encoders)
        self.fusions = nn.ModuleList(
            AdaptiveFusion(len(inputs), width) if len(inputs) > 1 else Sum(1, width)
            for width in channels
        )
        self.centre = DBlock(channels[-1])
        others = [head for head in heads if head != "junction"]
        tasks = [task for task in (others, [head for head in heads if head not in others]) if task]
        self.order = [[head for task in tasks for head in task].index(head) for head in heads]
        self.decoders = nn.ModuleList(LinkDecoder(channels) for _ in tasks)
        self.heads = nn.ModuleList(nn.Conv2d(HEAD_WIDTH, len(task), 3, padding=1) for task in tasks)

    def logits(self, sources: Sources) -> Tensor:
        encoded = [
            encoder(filled(sources[name], stride)).values()
            for (name, stride), encoder in zip(self.strides.items(), self.encoders, strict=True)
        ]
        *skips, deepest = (fuse(stage) for fuse, *stage in zip(self.fusions, *encoded, strict=True))
        centre = self.centre(deepest)
        tasks = zip(self.heads, self.decoders, strict=True)
        return torch.cat([head(decode(centre, skips)) for head, decode in tasks], 1)[:, self.order]
