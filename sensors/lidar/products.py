"""The bands of a cloud, one window at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from odc.geo.geobox import GeoBox

from sensors import tiling
from sensors.lidar.cloud import Cloud
from sensors.lidar.gridding import cells_of, count_returns, keep_highest, ratio
from sensors.lidar.intensity import LINES, line_gains
from sensors.lidar.patches import Patches
from sensors.lidar.surface import Mending, slope_and_roughness

Band = Literal[
    "dsm", "dtm", "height", "intensity", "density", "multiple_returns", "slope", "roughness"
]
UNITS: dict[Band, str] = {
    "dsm": "m",
    "dtm": "m",
    "height": "m",
    "intensity": "1",
    "density": "1/m2",
    "multiple_returns": "1",
    "slope": "degree",
    "roughness": "m",
}
_PIECE = 1024
"""Chunks are made in pieces of this side, which keeps the working arrays small."""
_NO_GAINS = np.ones(LINES, np.float32)


@dataclass(frozen=True)
class Products:
    cloud: Cloud
    terrain: Patches
    grid: GeoBox
    bands: Sequence[Band]
    mending: Mending | None

    def read(self, window: GeoBox) -> np.ndarray:
        pixels = np.empty((len(self.bands), *window.shape), np.float32)
        for piece in tiling.windows(window, _PIECE):
            pixels[:, *piece] = self._read_piece(window[piece])
        return pixels

    def _read_piece(self, window: GeoBox) -> list[np.ndarray]:
        wanted = set(self.bands)
        halo = 1 + (self.mending.halo if self.mending else 0)
        planes = self._gridded(window.pad(halo)) if wanted != {"dtm"} else {}
        planes = {name: plane[halo:-halo, halo:-halo] for name, plane in planes.items()}
        if wanted & {"dtm", "height"}:
            planes["dtm"] = self.terrain.read(window)[0]
        if "height" in wanted:
            planes["height"] = np.maximum(planes["dsm"] - planes["dtm"], 0)
        return [planes[band] for band in self.bands]

    def _gridded(self, window: GeoBox) -> dict[str, np.ndarray]:
        wanted, resolution = set(self.bands), abs(window.transform.determinant) ** 0.5
        counts_returns = bool(wanted & {"intensity", "density", "multiple_returns"})
        highest = np.full(window.shape, -np.inf, np.float32)
        sums = np.zeros((highest.size * counts_returns, 3), np.float32)
        for _, points in self.cloud.points(window):
            cells = cells_of(points, window, self.grid)
            keep_highest(points.records, cells, highest.ravel())
            if counts_returns:
                gains = line_gains(self.cloud) if "intensity" in wanted else _NO_GAINS
                count_returns(points.records, cells, gains, sums)
        highest[np.isinf(highest)] = np.nan
        surface = self.mending.surface(highest) if self.mending else highest
        planes = {"dsm": surface}
        if wanted & {"slope", "roughness"}:
            planes["slope"], planes["roughness"] = slope_and_roughness(surface, resolution)
        if counts_returns:
            count, multiple, intensity = sums.T.reshape(3, *window.shape)
            planes["density"] = np.where(np.isnan(surface), np.nan, count / resolution**2)
            for band, total in (("multiple_returns", multiple), ("intensity", intensity)):
                if band in wanted:
                    mean = ratio(total, count)
                    planes[band] = self.mending.voids(mean) if self.mending else mean
        return planes
