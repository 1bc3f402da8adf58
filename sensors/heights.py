"""The units that heights come in, and rasters of them."""

import re
from typing import Any, Literal

import numpy as np
import pyproj

from sensors.raster import FILL, RasterFile

HeightUnit = Literal["m", "cm", "ft", "us-ft"]
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"(international)?(ft|foot|feet)": 0.3048,
    r"us(survey)?(ft|foot|feet)|(ft|foot|feet)us": 1200 / 3937,
}
_LOWEST, _HIGHEST = -600, 9000
"""Metres beyond which a value is an untagged nodata."""


class Heights(RasterFile):
    """A raster whose scale tags give metres. Its voids are missing, with or without a tag."""

    def decode(self, stored: np.ndarray) -> np.ndarray:
        is_void = stored == FILL
        with np.errstate(over="ignore"):
            metres = super().decode(stored)
        metres[is_void | (metres < _LOWEST) | (metres > _HIGHEST)] = np.nan
        return metres


def metres_in(unit: str) -> float | None:
    """The metres in a unit of length, however it is spelt; None if it is none."""
    letters = re.sub("[^a-z0-9/]", "", unit.lower())
    return next((size for name, size in _METRES.items() if re.fullmatch(name, letters)), None)


def vertical_unit(crs: Any, *, or_across: bool = False) -> float | None:
    """The metres in a CRS's unit of height. Without one, `or_across` takes that of its map."""
    if not crs:
        return None
    system = pyproj.CRS.from_wkt(crs.to_wkt())
    upward = [axis for axis in system.axis_info if axis.direction == "up"]
    if upward:
        return upward[0].unit_conversion_factor
    if not or_across:
        return None
    return system.axis_info[0].unit_conversion_factor if system.is_projected else 1.0
