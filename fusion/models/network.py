"""The one network shape."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, pixel_shuffle

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network
from fusion.models.decoder import Decoder
from fusion.models.encoders import STRIDES, ThinEncoder, TimmEncoder
from fusion.models.gating import GatedFusion


class FusionNetwork(Network):
    """Named, normalised sources `(n, band, y, x)`, NaN where missing, to logits `(n, head, y, x)`.

    Each source comes at its own stride. The full height and width are multiples of 16.
    """

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__()
        self.strides = {name: source.stride for name, source in inputs.items()}
        encoders = _encoders(inputs, architecture)
        self.encoders = nn.ModuleList(encoders.values())
        self.scales = sorted({s for encoder in encoders.values() for s in encoder.channels})[::-1]
        widths = [architecture.width * (STRIDES.index(scale) + 1) for scale in self.scales]
        self.fusions = nn.ModuleList(
            GatedFusion({n: e.channels[s] for n, e in encoders.items() if s in e.channels}, width)
            for s, width in zip(self.scales, widths, strict=True)
        )
        self.decoder = Decoder(widths)
        # Each decoded cell answers for the pixels under it, so nothing runs at full resolution.
        self.heads = nn.Conv2d(widths[-1], len(heads) * self.scales[-1] ** 2, 3, padding=1)
        nn.init.constant_(self.heads.get_parameter("bias"), -2.0)

    def forward(self, sources: Mapping[str, Tensor]) -> Tensor:
        features: dict[int, dict[str, Tensor]] = {scale: {} for scale in self.scales}
        validity: dict[int, dict[str, Tensor]] = {scale: {} for scale in self.scales}
        for (name, stride), encoder in zip(self.strides.items(), self.encoders, strict=True):
            pixels = sources[name]
            valid = (pixels == pixels).any(dim=1, keepdim=True).to(pixels.dtype)
            pixels = pixels.nan_to_num().contiguous(memory_format=torch.channels_last)
            for scale, encoded in encoder(pixels).items():
                valid, stride = max_pool2d(valid, scale // stride), scale
                features[scale][name], validity[scale][name] = encoded, valid
        fusions = zip(self.fusions, self.scales, strict=True)
        fused = [fuse(features.pop(scale), validity[scale]) for fuse, scale in fusions]
        return pixel_shuffle(self.heads(self.decoder(fused)), self.scales[-1])


def _encoders(
    inputs: Mapping[str, Input], architecture: Architecture
) -> dict[str, TimmEncoder | ThinEncoder]:
    """Sharp imagery gets the timm encoder; if there is none, the first sharp source does."""
    sharp = [name for name, source in inputs.items() if source.stride == 1]
    deep = [name for name in sharp if inputs[name].sensor == "optical"] or sharp[:1]
    return {
        name: TimmEncoder(
            architecture.encoder, len(source.bands), pretrained=architecture.pretrained
        )
        if architecture.encoder and name in deep
        else ThinEncoder(len(source.bands), source.stride, architecture.width)
        for name, source in inputs.items()
    }
