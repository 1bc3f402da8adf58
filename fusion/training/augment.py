"""Augmentation that keeps all sources and the labels consistent."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from fusion.inputs import Input
from fusion.training.sampling import Crop

DROP_CHANCE = 0.15
"""How often a crop loses one of its sources, so that the network can do without any."""


def augment(crop: Crop, inputs: Mapping[str, Input], rng: np.random.Generator) -> Crop:
    mirrors = rng.integers(2, size=3).astype(bool)
    crop = {
        name: mirror(pixels, inputs[name].bands if name in inputs else (), *mirrors)
        for name, pixels in crop.items()
    }
    for name, source in inputs.items():
        if source.sensor == "optical":
            crop[name] = _jitter(crop[name], rng)
    present = [name for name in inputs if not crop[name].isnan().all()]
    if len(present) > 1 and rng.random() < DROP_CHANCE:
        dropped = present[rng.integers(len(present))]
        crop[dropped] = torch.full_like(crop[dropped], torch.nan)
    return crop


def mirror(
    pixels: torch.Tensor, bands: Sequence[str], left_right: bool, up_down: bool, diagonal: bool
) -> torch.Tensor:
    """One of the square's eight symmetries, with the headings turned as well."""
    pixels = pixels.flip([axis for axis, flips in ((2, left_right), (1, up_down)) if flips])
    for index, band in enumerate(bands):
        if (band.endswith("_sin2") and left_right != up_down) or (
            band.endswith("_cos2") and diagonal
        ):
            pixels[index] *= -1
    return pixels.transpose(1, 2) if diagonal else pixels


def _jitter(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Other light: contrast, brightness and a little colour."""
    each_band = (len(pixels), 1, 1)
    gain = np.exp(rng.normal(0, 0.15) + rng.normal(0, 0.04, each_band))
    offset = rng.normal(0, 0.2) + rng.normal(0, 0.06, each_band)
    return pixels * torch.from_numpy(gain).float() + torch.from_numpy(offset).float()
