"""Augmentation that keeps all sources and the labels consistent."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn.functional import interpolate

from fusion.inputs import Input
from fusion.models.base import leading
from fusion.training.cache import LABELS
from fusion.training.fixes import disturb_fixes
from fusion.training.radar import speckled
from fusion.training.sampling import Crop
from fusion.training.settings import Augment
from fusion.training.symmetries import mirror, mirror_source, turn, turn_source
from fusion.transfer import upload

HOST = torch.device("cpu")
MAX_ZOOM, MAX_HUE_TURN = 2.0, 0.3 * np.pi
LEADER_LOST = 0.25
"""How often the leading source is dropped, beside any other: it is the one that users have."""
CLOUD_COVER = (0.1, 0.7)
CLOUD_OCTAVES = (3, 6, 12)
"""The side, in random values, of each layer of noise that clouds are the sum of."""


def augment(
    crop: Crop,
    inputs: Mapping[str, Input],
    heads: Sequence[str],
    chances: Augment,
    rng: np.random.Generator,
    *,
    jitter: float = 1.0,
    place: torch.device = HOST,
) -> Crop:
    """`heads` are the labels' bands, and `jitter` scales the change of light.

    An option that is off draws no number. The host draws them all and moves the GPS fixes; the
    pixels are changed on the device `place`, which is never waited for.
    """
    for name, source in inputs.items():
        if chances.gps and source.sensor == "gps":
            crop = crop | {name: disturb_fixes(crop[name], source, chances.gps, rng)}
    present = [name for name in inputs if not np.isnan(crop[name].numpy()).all()]
    crop = {name: upload(crop[name], place) for name in (*inputs, LABELS)}
    crop = _moved(crop, inputs, heads, chances, rng)
    for name, source in inputs.items():
        if source.sensor == "optical":
            crop[name] = _jitter(crop[name], jitter, rng)
            if len(source.bands) == 3 and chances.colour and rng.random() < chances.colour:
                crop[name] = _recoloured(crop[name], rng)
        elif source.backscatter and chances.speckle and rng.random() < chances.speckle:
            crop[name] = speckled(crop[name], source, rng)
    if len(present) > 1 and rng.random() < chances.drop:
        odds = np.where(np.equal(present, leading(inputs)), LEADER_LOST, 1)
        crop[present.pop(rng.choice(len(present), p=odds / odds.sum()))].fill_(torch.nan)
    if len(present) > 1 and chances.regions and rng.random() < chances.regions:
        pixels = crop[present[rng.integers(len(present))]]
        pixels.masked_fill_(upload(_clouds(pixels.shape[-1], rng), place), torch.nan)
    elif len(present) > 1 and chances.quadrant:
        for name, quadrant in zip(rng.permutation(present), rng.permutation(4), strict=False):
            if rng.random() < chances.quadrant:
                crop[name].chunk(2, 1)[quadrant // 2].chunk(2, 2)[quadrant % 2].fill_(torch.nan)
    return crop


def _moved(
    crop: Crop,
    inputs: Mapping[str, Input],
    heads: Sequence[str],
    chances: Augment,
    rng: np.random.Generator,
) -> Crop:
    mirrors, angle, zoom = rng.integers(2, size=3).astype(bool), 0.0, 1.0
    if chances.look and rng.random() < chances.look:
        # Satellites fly near north or south and look sideways.
        mirrors &= (False, True, False)
    elif chances.turn and rng.random() < chances.turn:
        angle = rng.uniform(-np.pi / 4, np.pi / 4)
    if chances.zoom and rng.random() < chances.zoom:
        zoom = MAX_ZOOM ** rng.random()
    labels = mirror(crop[LABELS], heads, *mirrors)
    crop = {name: mirror_source(crop[name], source, *mirrors) for name, source in inputs.items()}
    if angle or zoom > 1:
        labels = turn(labels, heads, angle, zoom)
        crop = {name: turn_source(crop[name], each, angle, zoom) for name, each in inputs.items()}
    return crop | {LABELS: labels}


def _clouds(size: int, rng: np.random.Generator) -> torch.Tensor:
    """Where smooth noise is highest."""
    noise = torch.zeros(size, size)
    for side in CLOUD_OCTAVES:
        coarse = torch.from_numpy(rng.normal(0, 1 / side, (1, 1, side, side))).float()
        noise += interpolate(coarse, (size, size), mode="bicubic")[0, 0]
    return noise > noise.quantile(1 - rng.uniform(*CLOUD_COVER))


def _jitter(pixels: torch.Tensor, strength: float, rng: np.random.Generator) -> torch.Tensor:
    """Other light: contrast, brightness and a little colour."""
    each_band = (len(pixels), 1, 1)
    gain = np.exp(strength * (rng.normal(0, 0.15) + rng.normal(0, 0.04, each_band)))
    offset = strength * (rng.normal(0, 0.2) + rng.normal(0, 0.06, each_band))
    light = upload(torch.from_numpy(np.stack([gain, offset])).float(), pixels.device)
    return pixels * light[0] + light[1]


def _recoloured(pixels: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Three bands with another hue and saturation: a turn and a stretch about the grey axis."""
    angle, saturation = rng.uniform(-MAX_HUE_TURN, MAX_HUE_TURN), np.exp(rng.normal(0, 0.5))
    grey = pixels.mean(0, keepdim=True)
    along, across = pixels - grey, (pixels.roll(1, 0) - pixels.roll(-1, 0)) / 3**0.5
    return grey + float(saturation) * (math.cos(angle) * along + math.sin(angle) * across)
