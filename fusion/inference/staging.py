"""A batch of one source's tiles on its way to a network, as small as it can be without loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fusion.device import Device
from fusion.inputs import Input
from fusion.normalising import normalised
from fusion.transfer import host_buffer

_INTEGERS = {"DN8": torch.uint8, "DN16": torch.int16}
"""By the units of imagery that was stored as such."""


@dataclass(frozen=True)
class Staged:
    pixels: Tensor
    raw: Input | None = None
    """The source, if the pixels are still in its units."""
    missing: Tensor | None = None
    """For integers, which have no NaN."""

    def to(self, place: torch.device) -> "Staged":
        missing = None if self.missing is None else self.missing.to(place)
        return replace(self, pixels=self.pixels.to(place), missing=missing)

    def unpacked(self) -> Tensor:
        pixels = normalised(self.pixels.float(), self.raw) if self.raw else self.pixels
        return pixels if self.missing is None else pixels.masked_fill_(self.missing, torch.nan)


def stage(source: Input, tiles: Sequence[np.ndarray], device: Device) -> Staged:
    """Computes with numpy alone, so any thread may call it without starting torch's threads."""
    if not device.is_cpu and (integers := _as_integers(source, tiles, device.place)):
        return integers
    batch = host_buffer((len(tiles), *tiles[0].shape), torch.float32, device.place)
    pixels = np.stack(tiles, out=batch.numpy())
    if not device.is_cpu:
        return Staged(batch, source)
    for tile in pixels:
        source.normalise(tile, tile)
    return Staged(batch)


def _as_integers(source: Input, tiles: Sequence[np.ndarray], place: torch.device) -> Staged | None:
    """None if a value would change: after resampling, say, or where only some bands are missing."""
    if len(set(source.units)) > 1 or source.units[0] not in _INTEGERS:
        return None
    pixels = host_buffer((len(tiles), *tiles[0].shape), _INTEGERS[source.units[0]], place)
    with np.errstate(invalid="ignore"):
        integers = np.stack(tiles, out=pixels.numpy(), casting="unsafe")
    if all(tile.dtype == integers.dtype for tile in tiles):
        return Staged(pixels, source)
    missing = host_buffer((len(tiles), 1, *tiles[0].shape[1:]), torch.bool, place)
    for tile, whole, (gaps,) in zip(tiles, integers, missing.numpy(), strict=True):
        np.any(whole != tile, axis=0, out=gaps)
        if gaps.any() and (gaps & ~np.isnan(tile).all(axis=0)).any():
            return None
    return Staged(pixels, source, missing)
