"""The fixes of a scene as the graph needs them: spaced, sampled where crowded, with headings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d
from scipy.spatial import KDTree

from fusion.trips.points import as_columns
from sensors.compiled import kernel

LEAST_STEP = 15.0
"""Metres. Shorter steps give no heading, and would make a queue look like a busy road."""
LONGEST_STEP = (400.0, 1000.0)
"""The bounds, in metres, of the longest step that is taken for a drive."""
STRAIGHT_STEP = 150.0
"""A step of this many metres is as likely as not to follow the road."""
CELL, CROWD = 40.0, 100
"""A square of so many metres needs no more fixes than these."""
USUAL_NOISE, NOISE_BOUNDS = 6.0, (3.0, 25.0)
NEIGHBOURS, NEIGHBOURHOOD = 20, 400.0
"""The noise at a place is the median of so many samples, within so many metres."""


@dataclass(frozen=True)
class Trips:
    """Fixes in the order driven. Positions are complex, in metres."""

    xy: np.ndarray
    time: np.ndarray
    trip: np.ndarray
    weight: np.ndarray
    """How many fixes each stands for."""
    joined: np.ndarray
    """Whether the vehicle drove from each fix to the next."""

    @classmethod
    def of(cls, read: Callable[[], Iterable[pd.DataFrame]]) -> "Trips":
        """`read()` gives tables of `x`, `y`, `time` and `trip`, whose index skips at any gap.

        They are read twice, so that memory grows with the roads and not with the traffic.
        """
        crowds = pd.Series([], pd.Index([], int), int)
        for table in map(_spaced, read()):
            crowds = crowds.add(table["cell"].value_counts(), fill_value=0)
        if crowds.empty:
            return cls(*(np.empty(0, kind) for kind in (complex, float, int, float, bool)))
        fixes = pd.concat([_sampled(table, crowds) for table in map(_spaced, read())])
        xy, joined = fixes["xy"].to_numpy(), fixes["joined"].to_numpy()
        steps = np.abs(np.diff(xy, append=0))
        if joined.any():
            long = np.quantile(steps[joined], 0.9)
            joined = joined & (steps <= np.clip(2 * long, *LONGEST_STEP))
            # Only a long step can show that the first or last fix of a trip is wrong.
            is_inner = np.roll(joined, 1) & np.roll(joined, -1)
            joined &= is_inner | (steps <= max(1.3 * long, STRAIGHT_STEP))
        columns = xy, *(fixes[name].to_numpy() for name in ("time", "trip", "weight")), joined
        return cls(*(column[joined | np.roll(joined, 1)] for column in columns))

    @cached_property
    def axis(self) -> np.ndarray:
        """The line of travel at each fix, either way, as a unit vector."""
        return np.exp(0.5j * np.angle(self._doubled_heading))

    @cached_property
    def sureness(self) -> np.ndarray:
        """Of the axis, from 0 to 1: low in a turn and between long steps."""
        return np.sqrt(np.abs(self._doubled_heading))

    @cached_property
    def noise(self) -> float:
        """The standard deviation in metres of fixes across their road, lanes included.

        It is measured between trips, since the errors within one are alike.
        """
        if len(self._scatter) < NEIGHBOURS:
            return USUAL_NOISE
        return float(np.clip(self._scatter.median(), *NOISE_BOUNDS))

    def noise_at(self, xy: np.ndarray) -> np.ndarray:
        """Among tall buildings it is up to twice the usual."""
        # Long steps mislead: an axis that is askew looks like noise.
        sure = self._scatter[self.sureness[self._scatter.index] > 0.9]
        samples = KDTree(as_columns(self.xy[sure.index]))
        near = samples.query(as_columns(xy), NEIGHBOURS, distance_upper_bound=NEIGHBOURHOOD)[1]
        local = np.median(np.append(sure, self.noise)[near], axis=1)
        return local.clip(self.noise, 2 * self.noise)

    @cached_property
    def _scatter(self) -> pd.Series:
        """The noise at a sample of fixes, from the fixes of other trips abreast of each."""
        chosen = np.flatnonzero(self.sureness >= 0.9 * np.median(self.sureness))
        chosen = chosen[:: len(chosen) // 4000 + 1]
        points = as_columns(self.xy)
        near = KDTree(points[chosen]).sparse_distance_matrix(
            KDTree(points), 50, output_type="ndarray"
        )
        own, other = chosen[near["i"]], near["j"]
        offset = (self.xy[other] - self.xy[own]) / self.axis[own]
        is_abreast = (self.trip[own] != self.trip[other]) & (np.abs(offset.real) < 20)
        is_abreast &= np.abs((self.axis[other] / self.axis[own]).imag) < 0.3
        apart = pd.Series(np.abs(offset.imag[is_abreast])).groupby(own[is_abreast]).median()
        return apart / 0.85  # The median of those medians, for normal errors of 1.

    def table(self) -> pd.DataFrame:
        """For map matching: each unbroken stretch is a trip."""
        stretch = np.cumsum(~np.roll(self.joined, 1))
        return pd.DataFrame(
            {"x": self.xy.real, "y": self.xy.imag, "time": self.time, "trip": stretch}
        )

    @cached_property
    def _doubled_heading(self) -> np.ndarray:
        step = np.diff(self.xy, append=0)
        trust = self.joined / (1 + (np.abs(step) / STRAIGHT_STEP) ** 2)
        doubled = trust * np.exp(2j * np.angle(step))
        return (doubled + np.roll(doubled, 1)) / 2


def _spaced(fixes: pd.DataFrame) -> pd.DataFrame:
    xy = fixes["x"].to_numpy() + 1j * fixes["y"].to_numpy()
    is_start = (fixes["trip"].diff() != 0) | (fixes.index.diff() != 1)
    table = fixes[["time", "trip"]].assign(xy=xy, stretch=is_start.cumsum())
    table["cell"] = (xy.real // CELL).astype(int) * 2**32 + (xy.imag // CELL).astype(int)
    is_kept = np.ones(len(xy), bool)
    mark_steady(xy, table["stretch"].to_numpy(copy=True), is_kept)
    return table[is_kept]


def _sampled(table: pd.DataFrame, crowds: pd.Series) -> pd.DataFrame:
    """In crowded cells, a share of the trips. All that come from quiet ones are followed in."""
    share = maximum_filter1d((CROWD / table["cell"].map(crowds).to_numpy()).clip(max=1), 7)
    is_kept = table["trip"].to_numpy() * 0.6180339887498949 % 1 < share
    joined = (table["stretch"].diff(-1) == 0) & np.roll(is_kept, -1)
    return table.assign(weight=1 / share, joined=joined)[is_kept]


@kernel
def mark_steady(xy: np.ndarray, stretch: np.ndarray, is_kept: np.ndarray) -> None:
    """Keep the fixes that have moved on from the last one kept, and are no spike out and back."""
    last = 0
    for fix in range(1, len(xy)):
        if stretch[fix] == stretch[last]:
            out = abs(xy[fix] - xy[last])
            is_kept[fix] = out >= LEAST_STEP
            if fix + 1 < len(xy) and stretch[fix + 1] == stretch[fix]:
                back, direct = abs(xy[fix + 1] - xy[fix]), abs(xy[fix + 1] - xy[last])
                is_kept[fix] &= out + back < 2.5 * direct + 2 * LEAST_STEP
        if is_kept[fix]:
            last = fix
