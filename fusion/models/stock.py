"""The architectures of segmentation-models-pytorch, on the stack of all bands."""

from collections.abc import Mapping, Sequence

import segmentation_models_pytorch as smp
from torch import Tensor

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network, Sources, band_count, stacked
from fusion.models.encoders import Encoder, from_timm


class StockNetwork(Network):
    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        with from_timm(str(architecture.encoder)):
            model = smp.create_model(
                architecture.name.replace("+", "plus"),
                f"tu-{architecture.encoder}",
                encoder_weights=architecture.pretrained or None,
                in_channels=band_count(inputs),
                classes=len(heads),
            )
        self.encoder = Encoder(model.encoder, pretrained=architecture.pretrained)
        self.decoder, self.heads = model.decoder, model.segmentation_head

    def logits(self, sources: Sources) -> Tensor:
        return self.heads(self.decoder(self.encoder.body(stacked(sources, self.strides))))
