"""Encoders. Each returns features by stride, and lists their `channels` by stride."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import timm
import torch
from timm import layers
from timm.layers.grn import GlobalResponseNorm
from timm.models import FeatureListNet
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn.functional import pixel_unshuffle

from fusion.models.blocks import conv_norm_relu
from sensors.errors import InputError

STRIDES = (4, 8, 16)
DEEP_STRIDES = (4, 8, 16, 32)
POOLING_LAYERS = (
    SqueezeExcite,
    layers.SEModule,
    layers.EffectiveSEModule,
    layers.EcaModule,
    GlobalResponseNorm,
)
"""Those of timm's layers that take a mean over their whole input, as in an EfficientNet."""


@contextmanager
def from_timm(name: str) -> Iterator[None]:
    """Around the building of a timm model: what can go wrong there is the user's to mend."""
    # With a source prefix, timm would build whatever a hub or a folder holds.
    if ":" in name or not timm.is_model(name):
        raise InputError(f"timm has no model '{name}'. Use one such as resnet34.tv_in1k.")
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"The weights of '{name}' could not be fetched ({error}). Connect to the "
            "internet once, or write `model: {pretrained: false}`."
        ) from error
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(
            f"The encoder '{name}' does not fit this model ({error}). Leave `encoder` out, or "
            "use one like the model's own."
        ) from error


class Encoder(nn.Module):
    """Holds a model that may have been pretrained."""

    def __init__(self, body: nn.Module, *, pretrained: bool) -> None:
        super().__init__()
        self.body: Any = body
        self.borrowed = [name for name, _ in body.named_parameters() if pretrained]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return [self.body.get_parameter(name) for name in self.borrowed]


class TimmEncoder(Encoder):
    """A timm model, by default up to stride 16. The last stage has most weights, for little."""

    def __init__(
        self, name: str, bands: int, *, pretrained: bool, strides: Sequence[int] = STRIDES
    ) -> None:
        with from_timm(name):
            with torch.device("meta"):
                stages = list(_channels(timm.create_model(name, features_only=True)))
            indices = [stages.index(stride) for stride in strides if stride in stages]
            body = timm.create_model(
                name, pretrained, features_only=True, in_chans=bands, out_indices=indices
            )
        super().__init__(body, pretrained=pretrained)
        self.channels = _channels(body)

    def forward(self, pixels: Tensor) -> dict[int, Tensor]:
        return dict(zip(self.channels, self.body(pixels), strict=True))


class StagedEncoder(TimmEncoder):
    """A timm model at strides 4 to 32, whose features may be changed between its stages."""

    def __init__(self, name: str, bands: int, *, pretrained: bool) -> None:
        super().__init__(name, bands, pretrained=pretrained, strides=DEEP_STRIDES)
        if not isinstance(self.body, FeatureListNet) or tuple(self.channels) != DEEP_STRIDES:
            raise InputError(
                f"The encoder '{name}' is no chain of stages at strides 4, 8, 16 and 32, which "
                "this model needs. Use a ResNet, a RegNet or a ConvNeXt."
            )
        self.stages: list[list[str]] = [[]]
        for layer in self.body:
            self.stages[-1].append(layer)
            if layer in self.body.return_layers:
                self.stages.append([])

    def stage(self, index: int, features: Tensor) -> Tensor:
        for layer in self.stages[index]:
            features = self.body[layer](features)
        return features

    def renew_stem(self) -> None:
        """Give the first convolution fresh weights and a bias."""
        name, stem = next((n, m) for n, m in self.body.named_modules() if isinstance(m, nn.Conv2d))
        stem.bias = nn.Parameter(stem.weight.new_empty(stem.out_channels))
        stem.reset_parameters()
        self.borrowed = [weight for weight in self.borrowed if not weight.startswith(f"{name}.")]


def _channels(model: Any) -> dict[int, int]:
    return dict(zip(model.feature_info.reduction(), model.feature_info.channels(), strict=True))


class ThinEncoder(nn.Module):
    """A few narrow convolutions, starting at the source's own stride."""

    def __init__(self, bands: int, stride: int, width: int) -> None:
        super().__init__()
        widths = {2: width // 2, 4: width, 8: width * 3 // 2, 16: width * 2}
        self.scales = [scale for scale in widths if scale >= stride]
        self.stages = nn.ModuleList()
        for scale in self.scales:
            channels = widths[scale]
            # An even kernel keeps the halved pixels centred on the four that they replace.
            entry = conv_norm_relu(
                bands, channels, 4 if scale > stride else 3, stride=scale // stride
            )
            depth = [conv_norm_relu(channels, channels)] if scale > 2 else []
            self.stages.append(nn.Sequential(entry, *depth))
            bands, stride = channels, scale
        self.channels = {scale: widths[scale] for scale in self.scales}
        if 2 in self.channels:
            self.channels[4] += 4 * self.channels.pop(2)

    def forward(self, pixels: Tensor) -> dict[int, Tensor]:
        features = {}
        for scale, stage in zip(self.scales, self.stages, strict=True):
            pixels = features[scale] = stage(pixels)
        if 2 in features:  # The finest detail goes on as channels.
            features[4] = torch.cat([features[4], pixel_unshuffle(features.pop(2), 2)], dim=1)
        return features
