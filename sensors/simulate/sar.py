"""Calibrated, terrain-corrected radar at 2 m, seen from the west. Cloud does not affect it."""

from pathlib import Path

import numpy as np

from sensors.simulate.materials import LOOKS as MATERIAL_LOOKS
from sensors.simulate.texture import coarsen, shadows
from sensors.simulate.town import DETAIL, Town, write_geotiff

RESOLUTION = 2
LOOKS = 4
_NOISE_FLOOR = 10**-3.0
_BOUNCE_PER_METRE = (0.6, 0.02)
"""Power that each metre of a wall's height adds at its foot, VV and VH."""


def write_sar(town: Town, path: Path, rng: np.random.Generator) -> None:
    power = 10 ** (np.array([look.backscatter for look in MATERIAL_LOOKS], np.float32).T / 10)
    is_hidden = shadows(town.roofs + town.canopy, step=(0, 1), drop=1.7 / DETAIL)
    gain = np.where(is_hidden, np.float32(0.1), town.tone**2)
    rise = np.diff(town.roofs, axis=1, append=town.roofs[:, -1:])
    walls = rise * ((rise > 2) & ~is_hidden)
    surface = town.surface
    sigma0 = _NOISE_FLOOR + np.array(
        [
            coarsen(by_material[surface] * gain + bounce * walls, RESOLUTION * DETAIL)
            for by_material, bounce in zip(power, _BOUNCE_PER_METRE, strict=True)
        ]
    )
    speckled = (sigma0 * rng.gamma(LOOKS, 1 / LOOKS, sigma0.shape)).astype(np.float32)
    write_geotiff(path, speckled, town.grid_at(RESOLUTION), ["VV", "VH"], LOOKS=LOOKS)
