"""Fixes as a file states them, and their conversion to one kind of record in WGS 84."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from odc.geo import CRS

from sensors.errors import InputError
from sensors.gps.datums import to_wgs84
from sensors.gps.options import TraceFiles
from sensors.gps.times import FIRST_DATE
from sensors.grid import LONLAT, parse_crs

RECORD = np.dtype(
    [("trace", "u8"), ("time", "f8"), ("lon", "f8"), ("lat", "f8"), ("speed", "f4"), ("file", "i4")]
)
LOOSE = 0
"""The `trace` of a fix that belongs to none, and so is joined to no other."""


@dataclass
class Rows:
    """A batch of fixes from one file."""

    x: np.ndarray
    y: np.ndarray
    trace: np.ndarray | int = 1
    time: np.ndarray | float = np.nan
    speed: np.ndarray | float = np.nan
    crs: CRS | None = LONLAT
    """None if the file does not say."""
    named_lonlat: bool = False
    """Whether the columns' names say that they hold degrees."""
    has_global_ids: bool = False
    """Whether a trace of the same number in another file may be the same trace."""
    needs_time: bool = False
    """Whether the rows may be in any order, so that one without a time has no place."""


def to_records(
    rows: Rows, file: int, options: TraceFiles, period: tuple[float, float] | None
) -> tuple[np.ndarray, Counter[str], CRS]:
    """The usable fixes, how many others each rule removed, and the CRS that they were in."""
    is_null = (np.abs(rows.x) < 1e-4) & (np.abs(rows.y) < 1e-4)
    crs = rows.crs or _find_crs(rows, ~is_null, options)
    lon, lat = (rows.x, rows.y) if crs == LONLAT else crs.transformer_to_crs(LONLAT)(rows.x, rows.y)
    lon, lat = to_wgs84(lon, lat, options.datum)

    time = np.broadcast_to(rows.time, lon.shape)
    is_dated = time >= FIRST_DATE
    records = np.empty(len(lon), RECORD)
    records["lon"], records["lat"], records["time"] = lon, lat, time
    records["lon"][lon >= 180] -= 360
    records["speed"], records["file"] = rows.speed, file
    trace = np.asarray(rows.trace, np.uint64)
    if not (rows.has_global_ids and is_dated.any()):
        trace = np.where(trace == LOOSE, trace, trace ^ np.uint64((file + 1) << 40))
    records["trace"] = trace

    rules = {
        "null_island": is_null,
        "no_position": ~((np.abs(lat) <= 90) & (lon >= -180) & (lon <= 360)),
    }
    if rows.needs_time and np.isfinite(time).any():
        rules["no_time"] = np.isnan(time)
    if period:
        rules["outside_dates"] = is_dated & ((time < period[0]) | (time >= period[1]))
    keep, removed = np.ones(len(records), bool), Counter[str]()
    for rule, fails in rules.items():
        removed[rule] = int(np.count_nonzero(keep & fails))
        keep &= ~fails
    return records if keep.all() else records[keep], removed, crs


def _find_crs(rows: Rows, is_placed: np.ndarray, options: TraceFiles) -> CRS:
    stated = parse_crs(options.crs) if options.crs else None
    usable = np.flatnonzero(is_placed & np.isfinite(rows.x) & np.isfinite(rows.y))
    if len(usable) < 0.01 * len(rows.x) + 1 and (rows.named_lonlat or not len(usable)):
        return LONLAT if stated is None or stated.projected else stated
    x, y = (np.median(axis[usable[:: len(usable) // 100 + 1]]) for axis in (rows.x, rows.y))
    found = f"positions lie near ({x:.7g}, {y:.7g})"
    are_degrees = abs(x) <= 360 and abs(y) <= 90
    if stated and stated.projected:
        if are_degrees and not rows.named_lonlat:
            raise InputError(
                f"{found}, which look like degrees, but `crs` is {options.crs}. Leave `crs` out."
            )
        return LONLAT if are_degrees else stated
    if are_degrees:
        return stated or LONLAT
    if abs(x) <= 90 and abs(y) <= 180:
        raise InputError(
            f"{found}, but a latitude is at most 90. Longitude and latitude seem swapped: "
            "exchange the two names in the header, or name the columns in `columns`."
        )
    raise InputError(f"{found}, which are not degrees. State their CRS, as in `crs: EPSG:32633`.")
