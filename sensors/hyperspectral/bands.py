"""Sets of spectral bands, and the matrices that carry a spectrum from one set to another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

WATER_VAPOUR = ((1340.0, 1460.0), (1790.0, 1960.0))
"""Nanometres between which the air lets next to no sunlight through."""
SENSORS = {
    "sentinel2": {
        "B02": (492.4, 66), "B03": (559.8, 36), "B04": (664.6, 31), "B05": (704.1, 15),
        "B06": (740.5, 15), "B07": (782.8, 20), "B08": (832.8, 106), "B8A": (864.7, 21),
        "B11": (1613.7, 91), "B12": (2202.4, 175),
    },
    "landsat": {
        "B1": (443.0, 16), "B2": (482.0, 60), "B3": (561.4, 57), "B4": (654.6, 37),
        "B5": (864.7, 28), "B6": (1608.9, 85), "B7": (2200.7, 187),
    },
}  # fmt: skip
"""Centre and width of the land bands of Sentinel-2A and of Landsat 8."""
_ALIKE = 2.5
"""Bands whose widths differ by less than this factor stand in for each other."""
_MAX_DRIFT = 0.25
"""In band widths: how far a band moves between two calibrations of one sensor."""
_MIN_COVER, _BRIDGE = 0.9, 15.0


@dataclass(frozen=True, eq=False)
class Bands:
    """Centres, in rising order, and full widths at half maximum, in nanometres."""

    centres: np.ndarray
    widths: np.ndarray
    labels: np.ndarray | None = None
    """The names of another sensor's bands, whose responses are flat on top and not Gaussian."""

    @classmethod
    def of_sensor(cls, sensor: str) -> "Bands":
        centres, widths = np.array(list(SENSORS[sensor].values())).T
        return cls(centres, widths, np.array(list(SENSORS[sensor])))

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, which: Any) -> "Bands":
        labels = None if self.labels is None else self.labels[which]
        return Bands(self.centres[which], self.widths[which], labels)

    def __str__(self) -> str:
        return f"{len(self)} bands from {self.centres[0]:.0f} to {self.centres[-1]:.0f} nm"

    @property
    def names(self) -> list[str]:
        if self.labels is not None:
            return self.labels.tolist()
        return [f"{round(centre, 2):g}nm" for centre in self.centres]

    def within(self, ranges: Sequence[tuple[float, float]]) -> np.ndarray:
        low, high = np.sort(np.reshape(ranges, (-1, 2))).T[..., None]
        return ((low <= self.centres) & (self.centres <= high)).any(axis=0)

    def nearest(self, wavelengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each wavelength, the nearest band and the distance to its centre."""
        distances = np.abs(wavelengths[:, None] - self.centres)
        return distances.argmin(axis=1), distances.min(axis=1)

    def spans(self, chosen: ArrayLike) -> str:
        """Runs of chosen bands as text, such as "1343-1391, 1939 nm"."""
        edges = np.flatnonzero(np.diff(np.r_[0, chosen, 0])).reshape(-1, 2) - (0, 1)
        runs = (dict.fromkeys(f"{nm:.0f}" for nm in self.centres[run]) for run in edges)
        texts = ["-".join(run) for run in runs]
        return ", ".join(texts[:8]) + (", ..." if len(texts) > 8 else "") + " nm"


def resampling(source: Bands, target: Bands) -> np.ndarray:
    """`(target, source)` weights that average a spectrum under each target band's response.

    The row of a band that the source does not cover is zero.
    """
    steps = np.linspace(-1.5, 1.5, 300)
    response = np.exp2(-4 * steps**2) if target.labels is None else 1.0 * (np.abs(steps) < 0.5)
    steps, response = steps[response > 0], response[response > 0] / response.sum()
    weights = np.zeros((len(target), len(source)))
    for row, centre, width in zip(weights, target.centres, target.widths, strict=True):
        is_same = (np.abs(source.centres - centre) < 0.01) & np.isclose(source.widths, width)
        if is_same.any():
            row[is_same.argmax()] = 1
            continue
        wavelengths = centre + width * steps
        nearest, distance = source.nearest(wavelengths)
        if response @ (distance <= np.maximum(source.widths[nearest], _BRIDGE)) >= _MIN_COVER:
            row[:] = response @ _interpolation(source, wavelengths)
    return weights


def matching(source: Bands, target: Bands) -> np.ndarray:
    """`(target, source)` weights that give what the target's bands would have measured.

    The row of a band is zero if the source has a hole there, or much wider bands.
    """
    widths = source.widths[source.nearest(target.centres)[0]]
    weights = _interpolation(source, target.centres)
    above = np.searchsorted(source.centres, target.centres)
    weights[np.diff(source.centres, prepend=-np.inf, append=np.inf)[above] > 1.6 * widths] = 0

    # Where two detectors overlap, their bands alternate and disagree. So a band that has only
    # drifted is paired with its old self and moved along the broad slope, not mixed with the next.
    drifts = target.centres[:, None] - source.centres
    costs = np.minimum(np.abs(drifts) / source.widths, _MAX_DRIFT) ** 2
    rows, paired = linear_sum_assignment(costs)
    rows, paired = np.array([rows, paired])[:, costs[rows, paired] < _MAX_DRIFT**2]
    centres, reach = source.centres[paired], source.widths[paired]
    rise = _interpolation(source, centres + reach) - _interpolation(source, centres - reach)
    run = (rise @ source.centres).clip(1e-9)
    weights[rows] = np.eye(len(source))[paired] + rise * (drifts[rows, paired] / run)[:, None]

    weights[widths > _ALIKE * target.widths] = 0
    is_wider = target.widths > _ALIKE * widths
    weights[is_wider] = resampling(source, target[is_wider])
    return weights


def _interpolation(source: Bands, wavelengths: np.ndarray) -> np.ndarray:
    index = np.arange(len(source))
    position = np.interp(wavelengths, source.centres, index)
    return np.maximum(1 - np.abs(position[:, None] - index), 0)
