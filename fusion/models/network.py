"""The default network shape, and early and late fusion around it."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, pixel_shuffle

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network, Sources, band_count, leading, presence, stacked
from fusion.models.decoder import Decoder
from fusion.models.encoders import STRIDES, ThinEncoder, TimmEncoder
from fusion.models.fusions import fusion_module


class FusionNetwork(Network):
    """An encoder a source, a fusion module a scale, a decoder and heads."""

    multiple = 16

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        encoders = _encoders(inputs, architecture)
        self.encoders = nn.ModuleList(encoders.values())
        self.scales = sorted({s for encoder in encoders.values() for s in encoder.channels})[::-1]
        widths = [architecture.width * (STRIDES.index(scale) + 2) for scale in self.scales]
        self.fusions = nn.ModuleList(
            fusion_module(
                architecture.fusion,
                {n: e.channels[s] for n, e in encoders.items() if s in e.channels},
                width,
            )
            for s, width in zip(self.scales, widths, strict=True)
        )
        self.decoder = Decoder(widths, architecture.context)
        # Each decoded cell answers for the pixels under it, so nothing runs at full resolution.
        self.heads = nn.Conv2d(widths[-1], len(heads) * self.scales[-1] ** 2, 3, padding=1)
        nn.init.constant_(self.heads.get_parameter("bias"), -2.0)

    def logits(self, sources: Sources) -> Tensor:
        features: dict[int, dict[str, Tensor]] = {scale: {} for scale in self.scales}
        validity: dict[int, dict[str, Tensor]] = {scale: {} for scale in self.scales}
        for (name, stride), encoder in zip(self.strides.items(), self.encoders, strict=True):
            pixels = sources[name]
            valid = presence(pixels)
            pixels = pixels.nan_to_num().contiguous(memory_format=torch.channels_last)
            for scale, encoded in encoder(pixels).items():
                valid, stride = max_pool2d(valid, scale // stride), scale
                features[scale][name], validity[scale][name] = encoded, valid
        fusions = zip(self.fusions, self.scales, strict=True)
        fused = [fuse(features.pop(scale), validity[scale]) for fuse, scale in fusions]
        return pixel_shuffle(self.heads(self.decoder(fused)), self.scales[-1])


class EarlyFusion(Network):
    """One network, whose one source is the stack of all bands."""

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        stack = {"bands": ["band"] * band_count(inputs), "stride": 1}
        source = inputs[leading(inputs)].model_copy(update=stack)
        self.network = FusionNetwork({"stack": source}, heads, architecture)

    def logits(self, sources: Sources) -> Tensor:
        return self.network({"stack": stacked(sources, self.strides)})


class LateFusion(Network):
    """A network a source, and the mean logits of those whose source is there."""

    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        self.networks = nn.ModuleList(
            FusionNetwork({name: source}, heads, architecture) for name, source in inputs.items()
        )

    def logits(self, sources: Sources) -> Tensor:
        answers = torch.stack([network(sources) for network in self.networks])
        valid = torch.stack(
            [interpolate(presence(sources[n]), scale_factor=s) for n, s in self.strides.items()]
        )
        return (answers * valid).sum(dim=0) / valid.sum(dim=0).clamp(min=1)


def default_network(
    inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
) -> Network:
    whole = {"early": EarlyFusion, "late": LateFusion}
    return whole.get(architecture.fusion, FusionNetwork)(inputs, heads, architecture)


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
