"""Mirroring, turning and enlarging a crop, with all its sources and its labels kept consistent."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from fusion.inputs import MAX_DEVIATIONS, Input
from fusion.training.heads import is_orientation
from fusion.transfer import upload


def mirror(
    pixels: Tensor, bands: Sequence[str], left_right: bool, up_down: bool, diagonal: bool
) -> Tensor:
    """One of the square's eight symmetries, with headings and orientations turned as well."""
    pixels = pixels.flip([axis for axis, flips in ((2, left_right), (1, up_down)) if flips])
    for index, band in enumerate(bands):
        if (band.endswith("_sin2") and left_right != up_down) or (
            band.endswith("_cos2") and diagonal
        ):
            pixels[index] = 1 - pixels[index] if is_orientation(band) else -pixels[index]
    return pixels.transpose(1, 2) if diagonal else pixels


def mirror_source(
    pixels: Tensor, source: Input, left_right: bool, up_down: bool, diagonal: bool
) -> Tensor:
    """`mirror`, after which a displaced source lies off the mirrored labels just as before.

    Else the displacement would point all ways, and be noise to a network that could learn it.
    """
    pixels = mirror(pixels, source.bands, left_right, up_down, diagonal)
    own = np.divide(source.displacement, source.stride)
    turned = np.where((up_down, left_right), -own, own)[:: -1 if diagonal else 1]
    down, right = np.rint(own - turned).astype(int).tolist()
    return pad(pixels, (right, -right, down, -down), value=torch.nan) if down or right else pixels


def turn(
    pixels: Tensor,
    bands: Sequence[str],
    angle: float,
    zoom: float,
    pivot: Sequence[float] = (0, 0),
    mode: str = "bilinear",
) -> Tensor:
    """Turned anticlockwise and enlarged about a pivot, which lies down and right of the centre.

    What comes from beyond the crop is missing.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    back = np.array([[cos, -sin], [sin, cos]]) / zoom
    fixed = np.divide(pivot[::-1], pixels.shape[-1] / 2)
    matrix = torch.from_numpy(np.c_[back, fixed - back @ fixed]).float()
    origins = affine_grid(upload(matrix, pixels.device)[None], [1, *pixels.shape], False)
    turned = grid_sample(pixels[None], origins, mode, "border", align_corners=False)[0]
    turned.masked_fill_(origins.abs().amax(-1) > 1, torch.nan)
    for index, band in enumerate(bands):
        if band.endswith("_cos2") and (other := band.replace("_cos2", "_sin2")) in bands:
            centre, pair = 0.5 * is_orientation(band), (index, bands.index(other))
            x, y = (turned[each] - centre for each in pair)
            twice_cos, twice_sin = math.cos(2 * angle), math.sin(2 * angle)
            turned[pair[0]] = centre + x * twice_cos - y * twice_sin
            turned[pair[1]] = centre + x * twice_sin + y * twice_cos
    return turned


def turn_source(pixels: Tensor, source: Input, angle: float, zoom: float) -> Tensor:
    """`turn`, after which heights have grown too, and a displacement is the same as before."""
    # Blending would smooth speckle away, and spread the gaps between fixes.
    mode = "nearest" if source.sensor in ("gps", "sar") else "bilinear"
    pivot = np.divide(source.displacement, source.stride).tolist()
    turned = turn(pixels, source.bands, angle, zoom, pivot, mode)
    if "height" in source.bands:
        band = source.bands.index("height")
        ground = -source.mean[band] / source.spread[band]
        turned[band] = (ground + (turned[band] - ground) * zoom).clamp(max=MAX_DEVIATIONS)
    return turned
