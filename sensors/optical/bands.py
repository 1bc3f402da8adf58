"""Choosing bands by name or number, and the indices that are made of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.errors import InputError, suggest
from sensors.layer import band_names, band_units

Index = Literal["NDVI", "NDWI", "NDBI"]
INDICES = {"NDVI": ("nir", "red"), "NDWI": ("green", "nir"), "NDBI": ("swir16", "nir")}
"""Each is (a - b) / (a + b) of two bands."""

SENTINEL2_BANDS = {
    "coastal": "B01",
    "blue": "B02",
    "green": "B03",
    "red": "B04",
    "rededge1": "B05",
    "rededge2": "B06",
    "rededge3": "B07",
    "nir": "B08",
    "nir08": "B8A",
    "nir09": "B09",
    "cirrus": "B10",
    "swir16": "B11",
    "swir22": "B12",
}
"""By STAC common name, in the order in which product metadata numbers them."""


def sentinel2_band(name: str) -> str | None:
    """B04 for red, b4 or B04; SCL for scl; None for anything else."""
    name = SENTINEL2_BANDS.get(name.lower(), name.upper())
    name = f"B0{name[1]}" if len(name) == 2 and name[0] == "B" else name
    return name if name in (*SENTINEL2_BANDS.values(), "SCL") else None


@dataclass(frozen=True)
class Choice:
    """Which bands to read, and how the layer's bands come from those."""

    positions: tuple[int, ...]
    """Of the bands to read, counted from 0."""
    recipes: tuple[int | tuple[str, int, int], ...]
    """For each band of the layer: one of those read, or an index with its two."""

    def read(self, read: Callable[[GeoBox], xr.DataArray], grid: GeoBox) -> xr.DataArray:
        """The layer, given a reader of the bands at `positions`."""
        layer = read(grid)
        if self.recipes == tuple(range(len(self.positions))):
            return layer
        names, units = band_names(layer), band_units(layer)
        return tiling.map_chunks(
            self._apply,
            layer,
            bands=[names[each] if isinstance(each, int) else each[0] for each in self.recipes],
            units=[units[each] if isinstance(each, int) else "1" for each in self.recipes],
        ).assign_attrs(layer.attrs)

    def _apply(self, pixels: np.ndarray) -> np.ndarray:
        return np.stack(
            [
                pixels[each] if isinstance(each, int) else _index(pixels[each[1]], pixels[each[2]])
                for each in self.recipes
            ]
        )


def choose(
    path: str,
    names: Sequence[str],
    wanted: Sequence[int | str],
    indices: Sequence[str],
    *,
    is_sentinel2: bool = False,
) -> Choice:
    """Find the `wanted` bands (names, or numbers from 1) and then the indices among `names`."""
    lower = [name.lower() for name in names]
    positions: list[int] = []

    def find(band: int | str, purpose: str = "") -> int:
        if isinstance(band, int) and not 1 <= band <= len(names):
            raise InputError(
                f"{path} has bands 1 to {len(names)}, but band {band} was asked for. "
                "Check `bands` and the file."
            )
        if isinstance(band, str):
            name = ((is_sentinel2 and sentinel2_band(band)) or band).lower()
            if name not in lower:
                fix = "Add it, or name the bands with `names`." if purpose else suggest(band, lower)
                raise InputError(f"{path} has no band '{band}'{purpose}. {fix}")
            band = lower.index(name) + 1
        if band - 1 not in positions:
            positions.append(band - 1)
        return positions.index(band - 1)

    def recipe(band: int | str) -> int | tuple[str, int, int]:
        index = str(band).upper()
        if index not in INDICES or index.lower() in lower:
            return find(band)
        first, second = (find(part, f", which {index} needs") for part in INDICES[index])
        return index, first, second

    recipes = dict.fromkeys([recipe(band) for band in (*wanted, *indices)])
    return Choice(tuple(positions), tuple(recipes))


def _index(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # Slightly negative reflectance, as over water, would throw the ratio far beyond 1.
    first, second = np.maximum(first, 0), np.maximum(second, 0)
    return (first - second) / np.maximum(first + second, np.float32(1e-12))
