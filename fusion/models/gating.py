"""Fusing the sources' features at one scale."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class GatedFusion(nn.Module):
    """A weighted mean of the sources, whose weights they set together, pixel by pixel.

    A source has no weight and no say where it is missing.
    """

    def __init__(self, channels: Mapping[str, int], width: int) -> None:
        super().__init__()
        self.names = list(channels)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width))
            for count in channels.values()
        )
        voters = channels.values() if len(channels) > 1 else ()
        self.votes = nn.ModuleList(nn.Conv2d(count, len(channels), 1) for count in voters)

    def forward(self, features: Mapping[str, Tensor], validity: Mapping[str, Tensor]) -> Tensor:
        ordered = [features[name] for name in self.names]
        valid = torch.cat([validity[name] for name in self.names], dim=1)
        gates = valid
        if self.votes:
            ballots = zip(self.votes, ordered, valid.split(1, dim=1), strict=True)
            logits = sum(vote(x) * is_valid for vote, x, is_valid in ballots)
            gates = torch.softmax(logits + (valid - 1) * 1e4, dim=1).to(valid.dtype) * valid
        weights = gates.contiguous().split(1, dim=1)
        fused = self.projections[0](ordered[0]) * weights[0]
        for index in range(1, len(ordered)):
            fused = torch.addcmul(fused, self.projections[index](ordered[index]), weights[index])
        return fused
