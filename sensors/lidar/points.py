"""Points in memory: the few fields that are used, without noise."""

from dataclasses import dataclass

import laspy
import numpy as np
from odc.geo import CRS

from sensors.compiled import kernel

GROUND, BUILDING, LOW_NOISE, KEY_POINT, WATER, HIGH_NOISE = 2, 6, 7, 8, 9, 18
POINT = np.dtype(
    [
        ("x", "i4"),
        ("y", "i4"),
        ("z", "f4"),
        ("intensity", "u2"),
        ("line", "u2"),
        ("kind", "u1"),
        ("is_multiple", "?"),
        ("is_last", "?"),
    ],
    align=True,
)
"""`z` is in metres, `kind` is the class and `line` the flight line."""

Frame = tuple[float, float, float, float]
"""The scales of x and y, then their offsets."""
Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class Points:
    records: np.ndarray
    frame: Frame

    @property
    def xy(self) -> tuple[np.ndarray, np.ndarray]:
        x_scale, y_scale, x_offset, y_offset = self.frame
        return self.records["x"] * x_scale + x_offset, self.records["y"] * y_scale + y_offset

    def move(self, source: CRS, target: CRS) -> "Points":
        """The points in a metric CRS, to the millimetre. It reuses their records."""
        if source == target or not len(self.records):
            return self
        x, y = source.transformer_to_crs(target)(*self.xy)
        x_offset, y_offset = float(np.rint(x[0])), float(np.rint(y[0]))
        self.records["x"] = np.rint((x - x_offset) * 1000)
        self.records["y"] = np.rint((y - y_offset) * 1000)
        return Points(self.records, (0.001, 0.001, x_offset, y_offset))


def unpack(
    stored: np.ndarray, point_format: int, frame: Frame, z_scale: float, z_offset: float
) -> tuple[Points, Bounds]:
    """The points among LAS records `(point, byte)` that are not noise or withheld, and bounds."""
    layout = laspy.PointFormat(point_format).dtype()
    fields = stored[:, : layout.itemsize].view(layout)[:, 0]
    x, y, z, intensity, line = (fields[f] for f in ("X", "Y", "Z", "intensity", "point_source_id"))
    records = np.empty(len(stored), POINT)
    count, left, bottom, right, top = _unpack(
        x, y, z, intensity, line, stored, point_format >= 6, z_scale, z_offset, records
    )
    (west, east), (south, north) = (
        sorted(end * frame[axis] + frame[axis + 2] for end in ends)
        for axis, ends in enumerate([(left, right), (bottom, top)])
    )
    return Points(records[:count], frame), (west, south, east, north)


@kernel
def _unpack(
    x: np.ndarray,
    y: np.ndarray,
    z: np.ndarray,
    intensity: np.ndarray,
    line: np.ndarray,
    stored: np.ndarray,
    is_extended: bool,
    z_scale: float,
    z_offset: float,
    out: np.ndarray,
) -> tuple[int, int, int, int, int]:
    count, left, bottom, right, top = 0, 2**31, 2**31, -(2**31), -(2**31)
    for i in range(len(x)):
        returns, flags = stored[i, 14], stored[i, 15]
        if is_extended:
            number, total, kind, withheld = returns & 15, returns >> 4, stored[i, 16], flags & 4
        else:
            number, total, kind, withheld = returns & 7, returns >> 3 & 7, flags & 31, flags & 128
        if withheld or kind in (LOW_NOISE, HIGH_NOISE):
            continue
        point = out[count]
        point.x, point.y, point.z = x[i], y[i], z[i] * z_scale + z_offset
        point.intensity, point.line, point.kind = intensity[i], line[i], kind
        point.is_multiple, point.is_last = total > 1, number >= total
        left, right = min(left, x[i]), max(right, x[i])
        bottom, top = min(bottom, y[i]), max(top, y[i])
        count += 1
    return count, left, bottom, right, top
