"""From fused features at several scales to one map at the finest."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import interpolate

from fusion.models.blocks import conv_norm_relu
from fusion.models.context import CONTEXTS


class Decoder(nn.Module):
    """A narrow feature pyramid. `widths` and the features run from coarse to fine."""

    def __init__(self, widths: Sequence[int], context: str) -> None:
        super().__init__()
        self.context = CONTEXTS[context](widths[0])
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1, bias=False) for a, b in pairwise(widths))
        self.refine = nn.ModuleList(conv_norm_relu(width, width) for width in widths[1:])

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        decoded = self.context(features[0].relu())
        for narrow, refine, skip in zip(self.narrow, self.refine, features[1:], strict=True):
            decoded = refine(interpolate(narrow(decoded), scale_factor=2).add_(skip).relu_())
        return decoded
