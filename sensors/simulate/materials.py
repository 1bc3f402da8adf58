"""What the town is made of, and how each material looks to each sensor. All values are made up."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

GAMMA = 2.2
_VISIBLE_NM = (460, 550, 670)
_INFRARED_NM = (760, 1060, 1280, 1450, 1650, 1940, 2120, 2210, 2320, 2450)


@dataclass(frozen=True)
class Look:
    colour: tuple[int, int, int]
    grain: float
    """How much the brightness varies from one pixel to the next."""
    backscatter: tuple[float, float]
    """Sigma nought in dB, VV and VH."""
    infrared: tuple[int, ...]
    """Reflectance in per cent at `_INFRARED_NM`."""

    def reflectance(self, nanometres: np.ndarray) -> np.ndarray:
        visible = 50 * (np.array(self.colour[::-1]) / 255) ** GAMMA
        return np.interp(nanometres, _VISIBLE_NM + _INFRARED_NM, [*visible, *self.infrared]) / 100


class Material(Enum):
    """Bitumen shares asphalt's colour, and sheet metal concrete's: only infrared parts them."""

    GRASS = Look((104, 134, 74), 0.05, (-12, -19), (42, 46, 42, 19, 30, 7, 14, 16, 11, 6))
    CROP = Look((128, 154, 78), 0.03, (-10, -17), (50, 54, 47, 17, 28, 5, 11, 13, 8, 4))
    STUBBLE = Look((196, 180, 124), 0.03, (-13, -21), (34, 43, 46, 38, 44, 31, 27, 31, 26, 23))
    SOIL = Look((146, 122, 94), 0.04, (-11, -22), (19, 27, 31, 29, 35, 28, 33, 28, 30, 27))
    TREE = Look((62, 100, 56), 0.13, (-8, -13), (36, 40, 35, 11, 20, 3, 7, 9, 5, 3))
    WATER = Look((58, 102, 124), 0.015, (-24, -30), (2, 1, 0, 0, 0, 0, 0, 0, 0, 0))
    ASPHALT = Look((122, 122, 126), 0.02, (-20, -28), (11, 12, 13, 14, 15, 15, 16, 16, 13, 13))
    CONCRETE = Look((178, 176, 170), 0.02, (-18, -27), (24, 27, 29, 27, 31, 25, 30, 27, 26, 25))
    BITUMEN = Look((122, 122, 126), 0.02, (-9, -18), (10, 8, 8, 7, 6, 7, 7, 6, 4, 4))
    METAL = Look((178, 176, 170), 0.02, (-6, -17), (20, 16, 28, 37, 43, 48, 50, 51, 52, 52))
    TILE = Look((180, 112, 88), 0.04, (-8, -17), (30, 36, 45, 46, 51, 46, 51, 46, 47, 43))
    CAR = Look((200, 204, 212), 0.0, (-3, -14), (30, 30, 30, 29, 28, 28, 27, 26, 22, 22))

    @property
    def code(self) -> int:
        """The value in a town's raster of materials, and the index into `LOOKS`."""
        return LOOKS.index(self.value)


LOOKS = [material.value for material in Material]
