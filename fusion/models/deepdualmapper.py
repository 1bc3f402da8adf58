"""DeepDualMapper: a U-Net a source, gated fusion and densely supervised refinement."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d

from fusion.inputs import Input
from fusion.models.architecture import Architecture
from fusion.models.base import Network, Sources, filled
from fusion.models.blocks import double_conv, members
from fusion.models.fusions import GatedFusionModule, weighted_mean

LEVELS = 5
SOURCE_WEIGHT, FUSED_WEIGHT, REFINED_WEIGHT = 0.5, 0.5, 1.0


class _Ascent(nn.Module):
    """Coarser features, enlarged and merged with those of this level."""

    def __init__(self, coarser: int, width: int) -> None:
        super().__init__()
        self.enlarge = nn.ConvTranspose2d(coarser, width, 2, 2)
        self.merge = double_conv(2 * width, width)

    def forward(self, coarser: Tensor, features: Tensor) -> Tensor:
        return self.merge(torch.cat([features, self.enlarge(coarser)], dim=1))


class _Branch(nn.Module):
    """A U-Net, whose decoder's levels are adapted for fusion. All runs from coarse to fine."""

    def __init__(self, bands: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.descents = nn.ModuleList(double_conv(*p) for p in pairwise([bands, *widths[::-1]]))
        self.ascents = nn.ModuleList(_Ascent(*pair) for pair in pairwise(widths))
        self.adapters = nn.ModuleList(nn.Conv2d(width, width, 1) for width in widths)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        skips: list[Tensor] = []
        for descend in self.descents:
            skips.append(descend(max_pool2d(skips[-1], 2) if skips else pixels))
        levels = [skips.pop()]
        for ascend in self.ascents:
            levels.append(ascend(levels[-1], skips.pop()))
        return [adapt(level) for adapt, level in zip(self.adapters, levels, strict=True)]


class DeepDualMapper(Network):
    def __init__(
        self, inputs: Mapping[str, Input], heads: Sequence[str], architecture: Architecture
    ) -> None:
        super().__init__(inputs)
        widths = [architecture.width * 2**level for level in reversed(range(LEVELS))]
        self.branches = nn.ModuleList(_Branch(len(s.bands), widths) for s in inputs.values())
        gated = widths if len(inputs) > 1 else []
        self.gates = nn.ModuleList(GatedFusionModule(len(inputs), width) for width in gated)
        self.coarsest = double_conv(widths[0], widths[0])
        self.refinements = nn.ModuleList(_Ascent(*pair) for pair in pairwise(widths))
        # One classifier reads all of a level's features, which forces them into one space.
        self.classifiers = nn.ModuleList(nn.Conv2d(width, len(heads), 1) for width in widths)

    def logits(self, sources: Sources) -> Tensor:
        branches = zip(self.strides.items(), self.branches, strict=True)
        adapted = [branch(filled(sources[name], stride)) for (name, stride), branch in branches]
        fused_levels = self._fuse(list(zip(*adapted, strict=True)))
        refined = [fused_levels[0] + self.coarsest(fused_levels[0])]
        for refine, fused in zip(self.refinements, fused_levels[1:], strict=True):
            refined.append(fused + refine(refined[-1], fused))
        if self.training:
            supervised = [(SOURCE_WEIGHT, levels) for levels in adapted]
            supervised += [(FUSED_WEIGHT, fused_levels), (REFINED_WEIGHT, refined[:-1])]
            self.side_outputs = [
                (weight, self.classifiers[index](level))
                for weight, levels in supervised
                for index, level in enumerate(levels)
            ]
        return self.classifiers[-1](refined[-1])

    def _fuse(self, levels: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Each level's gates only correct those of the level above."""
        if not self.gates:
            return [level[0] for level in levels]
        fused, logits = [], None
        for gate, level in zip(members(self.gates), levels, strict=True):
            inherited = 0 if logits is None else interpolate(logits, scale_factor=2)
            logits = gate.logits(level) + inherited
            fused.append(weighted_mean(level, logits))
        return fused
