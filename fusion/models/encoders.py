"""Encoders. Each returns features by stride, and lists their `channels` by stride."""

from typing import Any

import timm
from torch import Tensor, nn

from fusion.models.blocks import conv_norm_relu
from sensors.errors import InputError

STRIDES = (2, 4, 8, 16)


class TimmEncoder(nn.Module):
    """A timm model up to stride 16. Its last stage would cost most of its weights, for little."""

    def __init__(self, name: str, bands: int, *, pretrained: bool) -> None:
        super().__init__()
        # With a source prefix, timm would build whatever a hub or a folder holds.
        if ":" in name or not timm.is_model(name):
            raise InputError(f"timm has no model '{name}'. Use one such as resnet34.tv_in1k.")
        stages = list(_channels(timm.create_model(name, features_only=True)))
        indices = [stages.index(stride) for stride in STRIDES if stride in stages]
        try:
            self.body = timm.create_model(
                name, pretrained, features_only=True, in_chans=bands, out_indices=indices
            )
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The weights of '{name}' could not be fetched ({error}). Connect to the "
                "internet once, or write `model: {pretrained: false}`."
            ) from error
        self.channels, self.pretrained = _channels(self.body), pretrained

    def forward(self, pixels: Tensor) -> dict[int, Tensor]:
        return dict(zip(self.channels, self.body(pixels), strict=True))


def _channels(model: Any) -> dict[int, int]:
    return dict(zip(model.feature_info.reduction(), model.feature_info.channels(), strict=True))


class ThinEncoder(nn.Module):
    """A few narrow convolutions, starting at the source's own stride."""

    def __init__(self, bands: int, stride: int, width: int) -> None:
        super().__init__()
        widths = dict(zip(STRIDES, (width // 2, width, width * 3 // 2, width * 2), strict=True))
        self.channels = {scale: widths[scale] for scale in STRIDES if scale >= stride}
        self.stages = nn.ModuleList()
        for scale, channels in self.channels.items():
            # An even kernel keeps the halved pixels centred on the four that they replace.
            entry = conv_norm_relu(
                bands, channels, 4 if scale > stride else 3, stride=scale // stride
            )
            depth = [conv_norm_relu(channels, channels)] if scale > STRIDES[0] else []
            self.stages.append(nn.Sequential(entry, *depth))
            bands, stride = channels, scale

    def forward(self, pixels: Tensor) -> dict[int, Tensor]:
        features = {}
        for scale, stage in zip(self.channels, self.stages, strict=True):
            pixels = features[scale] = stage(pixels)
        return features
