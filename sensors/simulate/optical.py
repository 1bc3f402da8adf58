"""Aerial RGB tiles at 1 m, with shadows and cloud."""

from pathlib import Path

import cv2
import numpy as np

from sensors.simulate.materials import LOOKS
from sensors.simulate.texture import coarsen, noise, shadows
from sensors.simulate.town import DETAIL, Town, write_geotiff
from sensors.tiling import windows

CLOUD_COVER = 0.06
_SHADOW_TINT = np.array([0.44, 0.40, 0.30], np.float32)


def write_optical(town: Town, folder: Path, rng: np.random.Generator) -> None:
    image = _under_cloud(_clear_image(town, rng), rng)
    pixels = np.moveaxis(image.clip(1, 255).astype(np.uint8), -1, 0)
    grid = town.grid_at(1)
    for number, (rows, columns) in enumerate(windows(grid, town.size // 2), 1):
        path = folder / f"tile-{number}.tif"
        write_geotiff(path, pixels[:, rows, columns], grid[rows, columns], ["red", "green", "blue"])


def _clear_image(town: Town, rng: np.random.Generator) -> np.ndarray:
    """`(y, x, colour)` from 0 to 255, lit from the north-west."""
    surface = town.surface
    heights = town.canopy if town.paved_roofs else town.canopy + town.roofs
    rise = np.zeros_like(heights)
    rise[1:, 1:] = heights[1:, 1:] - heights[:-1, :-1]
    # A step is a wall or the rim of a crown, not a slope that catches light.
    light = 1 + 0.42 * np.where(np.abs(rise) < 2, rise.clip(-0.7, 0.7), 0)
    grain = np.array([look.grain for look in LOOKS], np.float32)[surface]
    light *= town.tone * (1 + grain * noise(rng, len(surface), 1.2 * DETAIL))
    colours = np.array([look.colour for look in LOOKS], np.float32).take(surface, axis=0)
    image = coarsen(colours * light[..., None], DETAIL)
    shade = coarsen(shadows(heights, step=(1, 1), drop=2.4 / DETAIL), DETAIL)
    return image * (1 - shade[..., None] * _SHADOW_TINT)


def _under_cloud(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = len(image)
    vapour = noise(rng, side, 190, octaves=6)
    excess = vapour - np.quantile(vapour[::4, ::4], 1 - CLOUD_COVER)
    opacity = np.sin(np.pi / 2 * np.clip(0.55 + excess / 0.7, 0, 1)) ** 2
    shade = cv2.blur(np.pad(opacity, (24, 0), mode="edge")[:side, :side], (9, 9))
    image = image * (1 - 0.7 * shade[..., None] * _SHADOW_TINT)
    billows = cv2.blur(vapour - np.pad(vapour, (4, 0), mode="edge")[:side, :side], (5, 5))
    cloud = (240 + 45 * billows)[..., None] * np.array([0.985, 0.995, 1.01], np.float32)
    return image + opacity[..., None] * (cloud - image)
