"""Numbering the buildings of one chunk: cores that walls keep apart, grown back to the mask."""

import cv2
import numpy as np

from fusion.buildings.settings import PixelSettings

DIP = 0.25
"""How far a lone band of probabilities must dip along a line for that to be a wall."""


def number_buildings(bands: np.ndarray, settings: PixelSettings) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's building, or 0, and whether it is core, with one pixel left of the halo.

    What no core reaches gets numbers of its own.
    """
    bands = np.fmax(bands, 0)
    mask = bands[0] >= np.float32(settings.threshold)
    cores = mask if settings.wall is None else mask & _clear_of_walls(bands, mask, settings)
    mask, cores = (trim(pixels, settings.context) for pixels in (mask, cores))
    count, numbers = components(cores)
    numbers = _grow(numbers, mask, settings.growth)
    numbers, mask, cores = (trim(pixels, settings.growth) for pixels in (numbers, mask, cores))
    unreached = mask & (numbers == 0)
    if unreached.any():
        numbers[unreached] = count + components(unreached)[1][unreached]
    return numbers, cores


def components(mask: np.ndarray) -> tuple[int, np.ndarray]:
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=4)


def trim(pixels: np.ndarray, margin: int) -> np.ndarray:
    return pixels[..., margin:-margin, margin:-margin]


def _clear_of_walls(bands: np.ndarray, mask: np.ndarray, settings: PixelSettings) -> np.ndarray:
    if len(bands) == 3:
        _, boundary, distance = bands
        return (boundary < settings.wall) & (distance >= 0.5)
    square = np.ones((2 * settings.neck + 3,) * 2, np.uint8)
    dips = cv2.morphologyEx(bands[0], cv2.MORPH_BLACKHAT, square)
    offsets = np.arange(-settings.neck, settings.neck + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= settings.neck + 0.25
    return cv2.erode(mask.view(np.uint8), disc.view(np.uint8)).view(bool) & (dips < DIP)


def _grow(numbers: np.ndarray, mask: np.ndarray, steps: int) -> np.ndarray:
    """Spread numbers through a mask. Ties go by direction, which is the same in every chunk."""
    grown = np.pad(numbers, 1)
    flat, width = grown.ravel(), grown.shape[1]
    waiting = np.flatnonzero(np.pad(mask, 1) & (grown == 0))
    for _ in range(steps):
        taken = flat[waiting - 1]
        for offset in (1, -width, width):
            taken = np.where(taken, taken, flat[waiting + offset])
        flat[waiting] = taken
        waiting = waiting[taken == 0]
    return trim(grown, 1)
