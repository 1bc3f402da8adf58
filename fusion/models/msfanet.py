"""MSFANet: an HRNet for the image, whose branches take in the other sources as they open."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import pixel_unshuffle

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network, Sources, enlarged, filled, leading
from fusion.models.blocks import attend, conv_norm, conv_norm_relu, double_conv, members
from fusion.models.encoders import Encoder, from_timm
from fusion.models.fusions import CrossSourceFusion
from sensors.errors import InputError

STEM_STRIDE, STEM_WIDTH = 4, 64


class _HRNet(Encoder):
    def __init__(self, name: str, bands: int, *, pretrained: bool) -> None:
        if not name.startswith("hrnet"):
            raise InputError(f"msfanet has the encoder '{name}'; expected an HRNet, as hrnet_w32.")
        with from_timm(name):
            body = timm.create_model(
                name, pretrained, features_only=True, feature_location="", in_chans=bands
            )
        super().__init__(body, pretrained=pretrained)
        self.widths: list[int] = self.body.feature_info.channels()[1:]

    def stem(self, pixels: Tensor) -> Tensor:
        body = self.body
        return body.bn2(body.conv2(body.bn1(body.conv1(pixels)).relu_())).relu_()

    def forward(self, stem: Tensor, additions: Sequence[Tensor]) -> list[Tensor]:
        body = self.body
        openings = (body.transition1, body.transition2, body.transition3)
        stages = (body.stage2, body.stage3, body.stage4)
        branches = [body.layer1(stem)]
        for opening, stage, addition in zip(openings, stages, additions, strict=True):
            *kept, new = (
                step(x) for step, x in zip(opening, [*branches, branches[-1]], strict=True)
            )
            branches = stage([*kept, new + addition])
        return branches


class _CrossSource(nn.Module):
    """Sources at stride 4, the stem's output first, to their fusion at strides 8, 16 and 32."""

    def __init__(self, bands: Sequence[int], widths: Sequence[int], *, shared: bool) -> None:
        super().__init__()
        first, count = widths[0], len(bands) + 1
        self.entries = nn.ModuleList([conv_norm(STEM_WIDTH, first, stride=2)])
        self.entries.extend(
            nn.Sequential(conv_norm(n, first, stride=2), conv_norm(first, first)) for n in bands
        )
        self.descents = nn.ModuleList(
            nn.ModuleList(conv_norm(*pair, stride=2) for _ in range(1 if shared else count))
            for pair in pairwise(widths)
        )
        self.fusions = nn.ModuleList(CrossSourceFusion(count, w, shared=shared) for w in widths)

    def forward(self, sources: Sequence[Tensor]) -> list[Tensor]:
        features = [enter(source) for enter, source in zip(self.entries, sources, strict=True)]
        levels = [features]
        for layers in members(self.descents):
            if len(layers) == 1:
                # As one batch, so that a shared norm has the same statistics as in evaluation.
                features = list(layers[0](torch.cat(features)).unflatten(0, (len(features), -1)))
            else:
                features = [layer(x) for layer, x in zip(layers, features, strict=True)]
            levels.append(features)
        return [fuse(level) for fuse, level in zip(self.fusions, levels, strict=True)]


class DualAttention(nn.Module):
    """Attention between positions plus attention between channels, both off at first."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(width, width // 8, 1)
        self.key = nn.Conv2d(width, width // 8, 1, bias=False)
        self.value = nn.Conv2d(width, width, 1)
        self.gains = nn.Parameter(torch.zeros(2))

    def forward(self, features: Tensor) -> Tensor:
        positions = attend(self.query(features), self.key(features), self.value(features), 1.0)
        flipped = features.flatten(2).mT
        channels = attend(-flipped, flipped, flipped, 1.0).mT.reshape(features.shape)
        return 2 * features + self.gains[0] * positions + self.gains[1] * channels


class _SmoothFusion(nn.Module):
    def __init__(self, width: int, guide: int) -> None:
        super().__init__()
        self.widen, self.restore = conv_norm_relu(width, guide), double_conv(guide, width)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:
        guide = enlarged(guide, features.shape[2] // guide.shape[2])
        return self.restore(self.widen(features) + guide)


class MSFANet(Network):
    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        self.image = leading(inputs)
        self.others = {name: stride for name, stride in self.strides.items() if name != self.image}
        self.encoder = _HRNet(
            str(architecture.encoder),
            len(inputs[self.image].bands),
            pretrained=architecture.pretrained,
        )
        finest, *coarser = widths = self.encoder.widths
        bands = [len(inputs[n].bands) * _folds(stride) ** 2 for n, stride in self.others.items()]
        self.cross_source = _CrossSource(bands, coarser, shared=architecture.shared)
        self.attention = DualAttention(widths[-1])
        self.smoothings = nn.ModuleList(
            _SmoothFusion(width, guide) for guide, width in pairwise([widths[-1], *widths[::-1]])
        )
        self.projections = nn.ModuleList(nn.Conv2d(width, finest, 1) for width in coarser[::-1])
        self.heads = nn.Sequential(conv_norm_relu(5 * finest, 64, 1), nn.Conv2d(64, len(heads), 1))

    def logits(self, sources: Sources) -> Tensor:
        stem = self.encoder.stem(filled(sources[self.image], self.strides[self.image]))
        others = [
            pixel_unshuffle(filled(sources[name], max(stride // STEM_STRIDE, 1)), _folds(stride))
            for name, stride in self.others.items()
        ]
        branches = self.encoder(stem, self.cross_source([stem, *others]))
        smoothed = [self.attention(branches[-1])]
        for smooth, branch in zip(self.smoothings, branches[::-1], strict=True):
            smoothed.append(smooth(branch, smoothed[-1]))
        _, *coarser, finest = smoothed
        gathered = [
            enlarged(project(level), finest.shape[2] // level.shape[2])
            for project, level in zip(self.projections, coarser, strict=True)
        ]
        return enlarged(self.heads(torch.cat([*gathered, finest, branches[0]], 1)), STEM_STRIDE)


def _folds(stride: int) -> int:
    """The pixels a side that become channels, for a finer source to reach stride 4 whole."""
    return max(STEM_STRIDE // stride, 1)
