"""Raster helpers that the town and its sensors share: noise, light and averaging."""

import cv2
import numpy as np


def noise(rng: np.random.Generator, side: int, wavelength: float, octaves: int = 1) -> np.ndarray:
    """A smooth square field of about unit variance, with features `wavelength` pixels wide."""
    field: np.ndarray = np.zeros((1, 1), np.float32)
    for octave in range(octaves):
        cells = int(side / wavelength * 2**octave) + 3
        field = cv2.resize(field, (cells, cells), interpolation=cv2.INTER_CUBIC)
        field = field + rng.standard_normal((cells, cells), np.float32) * 0.55**octave
    return cv2.resize(field, (side, side), interpolation=cv2.INTER_CUBIC)


def shadows(heights: np.ndarray, step: tuple[int, int], drop: float) -> np.ndarray:
    """Where light is blocked that sinks `drop` metres with each `step` of rows and columns."""
    ceiling = heights.copy()
    height, width = heights.shape
    for reach in (1, 2, 4, 8, 16):
        rows, columns = step[0] * reach, step[1] * reach
        cast = ceiling[: height - rows, : width - columns] - drop * reach
        np.maximum(ceiling[rows:, columns:], cast, out=ceiling[rows:, columns:])
    return ceiling > heights + 0.3


def coarsen(pixels: np.ndarray, factor: int) -> np.ndarray:
    """The means of blocks of `factor` x `factor` pixels of a `(y, x)` or `(y, x, colour)` array."""
    side = len(pixels) // factor
    return cv2.resize(np.asarray(pixels, np.float32), (side, side), interpolation=cv2.INTER_AREA)
