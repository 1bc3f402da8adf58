"""`Input.normalise` in torch, for a GPU and for an exported model."""

import math
from itertools import groupby

import torch
from torch import Tensor

from fusion.inputs import MAX_DEVIATIONS, Input


def normalised(pixels: Tensor, source: Input) -> Tensor:
    """`(n, band, y, x)` in standard deviations from the training mean. NaN stays."""
    runs = [(unit, len(list(run))) for unit, run in groupby(source.units)]
    parts = pixels.split([length for _, length in runs], dim=1)
    compressed = [_compressed(part, unit) for part, (unit, _) in zip(parts, runs, strict=True)]
    mean, spread = (
        torch.tensor(each, device=pixels.device)[:, None, None]
        for each in (source.mean, source.spread)
    )
    deviations = ((torch.cat(compressed, 1) - mean) / spread).clamp(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    # ONNX leaves it open what a clipped NaN is.
    return deviations.masked_fill(pixels.isnan(), torch.nan)


def _compressed(values: Tensor, unit: str) -> Tensor:
    if unit == "dB":
        return (values * (math.log(10) / 10)).clamp(min=math.log(1e-6))
    if unit in ("power", "amplitude"):
        return (values.square() if unit == "amplitude" else values).clamp(min=1e-6).log()
    return values.log1p() if unit in ("count", "s") else values
