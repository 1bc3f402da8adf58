"""Turning each trace into trips: duplicates, jumps and parked fixes go, and gaps split it."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from sensors.compiled import kernel, subroutine
from sensors.gps.rows import LOOSE

FIX = np.dtype(
    [
        ("lon", "f8"),
        ("lat", "f8"),
        ("time", "f8"),
        ("trip", "i4"),
        ("speed", "f4"),
        ("interval", "f4"),
        ("step", "f4"),
    ]
)
"""A cleaned fix. `step` is the distance in metres to the trip's next fix, NaN for its last."""

METRES_PER_DEGREE = 111_195.0
NOISE = 50.0
"""Metres by which two fixes may differ without any movement."""
MAX_EXCURSION = 5
PARKED_RADIUS = 30.0
_TALLIES = ("duplicate", "jump", "parked", "gaps", "trips")
_DUPLICATE, _JUMP, _PARKED, _GAPS, _TRIPS = range(len(_TALLIES))


class Limits(NamedTuple):
    max_speed: float
    max_gap: float
    parked_after: float


def clean(records: np.ndarray, limits: Limits) -> tuple[np.ndarray, Counter[str]]:
    """The fixes of whole traces, trip after trip, and the tallies of the rules."""
    fixes, tallies = np.empty(len(records), FIX), np.zeros(len(_TALLIES), np.int64)
    count = _clean_traces(*_in_order(records, limits), limits, fixes, tallies)
    return fixes[:count], Counter(dict(zip(_TALLIES, tallies.tolist(), strict=True)))


def changes(values: np.ndarray) -> np.ndarray:
    """Where a value differs from the one before."""
    return np.flatnonzero(values[1:] != values[:-1]) + 1


def _in_order(records: np.ndarray, limits: Limits) -> tuple[np.ndarray, np.ndarray]:
    """The records trace by trace in the order of time, and the bounds of the traces."""
    starts = np.append(0, changes(records["trace"]))
    codes, ids = pd.factorize(records["trace"][starts])
    trace = np.repeat(codes, np.diff(starts, append=len(records)))
    if len(ids) < len(starts):
        order = np.argsort(trace.astype(np.min_scalar_type(len(ids))), kind="stable")
        records, trace = records.take(order), trace[order]

    def count(rows: np.ndarray) -> np.ndarray:
        """How many of these rows each trace has, other than as its first."""
        return np.bincount(trace[rows[trace[rows] == trace[rows - 1]]], minlength=len(ids))

    time = records["time"]
    is_shuffled = (count(np.flatnonzero(time[1:] < time[:-1]) + 1) > 0) & (ids != LOOSE)
    if is_shuffled.any():
        is_shuffled[trace[np.isnan(time)]] = False
        records = records.take(np.lexsort((np.where(is_shuffled[trace], time, 0), trace)))

    # Files may share a vehicle or only its number. In the second case it jumps between them.
    turns, rows = changes(records["file"]), records.view(np.recarray)
    jumps = turns[_is_jump(rows[turns - 1], rows[turns], limits)]
    is_mixed = (4 * count(jumps) > count(turns)) & (ids != LOOSE)
    if is_mixed.any():
        trace = trace << 32 | records["file"] * is_mixed[trace]
        order = np.argsort(trace, kind="stable")
        records, trace = records.take(order), trace[order]
    is_start = np.append(True, trace[1:] != trace[:-1]) | (records["trace"] == LOOSE)
    return records, np.flatnonzero(np.append(is_start, True))


@kernel
def _clean_traces(
    records: np.ndarray, starts: np.ndarray, limits: Limits, out: np.ndarray, tallies: np.ndarray
) -> int:
    count = 0
    for number in range(len(starts) - 1):
        trace = records[starts[number] : starts[number + 1]]
        fixes = out[count : count + _drop_jumps(trace, limits, out[count:], tallies)]
        fixes = fixes[: _drop_parked(fixes, limits, tallies)]
        _measure(fixes, tallies)
        count += len(fixes)
    return count


@subroutine
def _drop_jumps(trace: np.ndarray, limits: Limits, out: np.ndarray, tallies: np.ndarray) -> int:
    """Copy the believable fixes to `out`, with `trip` 1 at the start of a trip and else 0."""
    count = index = last = 0
    while index < len(trace):
        fix, is_start = trace[index], count == 0
        if count:
            previous = trace[last]
            wait, step = fix.time - previous.time, _distance(previous, fix)
            if (wait == 0 and step <= NOISE) or (step == 0 and math.isnan(wait)):
                tallies[_DUPLICATE] += 1
                index += 1
                continue
            if wait > limits.max_gap or wait < 0:
                tallies[_GAPS] += 1
                is_start = True
            elif step > NOISE + limits.max_speed * wait or wait == 0:
                strays = _count_strays(trace, last, index, limits)
                tallies[_JUMP] += strays
                index += strays
                if strays:
                    continue
                is_start = True
                if out[count - 1].trip:  # the trip's first fix was the wrong one
                    tallies[_JUMP] += 1
                    count -= 1
        kept = out[count]
        kept.lon, kept.lat, kept.time, kept.speed = fix.lon, fix.lat, fix.time, fix.speed
        kept.trip = is_start
        last, index, count = index, index + 1, count + 1
    return count


@subroutine
def _count_strays(trace: np.ndarray, last: int, first: int, limits: Limits) -> int:
    """How many fixes from `first` on are wrong; 0 if the trace goes on from its new place."""
    anchor, leap = trace[last], _distance(trace[last], trace[first])
    for back in range(first + 1, min(first + 1 + MAX_EXCURSION, len(trace))):
        has_returned = _is_jump(trace[back - 1], trace[back], limits) or (
            _distance(anchor, trace[back]) < leap / 2
        )
        if has_returned and not _is_jump(anchor, trace[back], limits):
            return back - first
    return int(first + 1 == len(trace) or _is_jump(trace[first], trace[first + 1], limits))


@subroutine
def _drop_parked(fixes: np.ndarray, limits: Limits, tallies: np.ndarray) -> int:
    """Keep only the first and last fix of each stay, in place. Sets `interval` to the next fix."""
    count = index = late = 0
    while index < len(fixes):
        # A stay would include the fix `late`, and its n-th fix is within 1 + ln n radii of its
        # first. That spares most fixes of a moving vehicle the search.
        late, start = max(late, index), fixes[index].time
        while (
            late + 1 < len(fixes)
            and fixes[late].time - start < limits.parked_after
            and fixes[late].time < fixes[late + 1].time
        ):
            late += 1
        reach = PARKED_RADIUS * (1 + math.log(1 + late - index))
        end = index if _distance(fixes[index], fixes[late]) > reach else _end_of_stay(fixes, index)
        duration = fixes[end].time - fixes[index].time
        if end > index + 1 and duration >= limits.parked_after:
            tallies[_PARKED] += end - index - 1
            fixes[end].trip = duration > limits.max_gap
        else:
            end = index + 1
        wait = fixes[end].time - fixes[index].time if end < len(fixes) else np.nan
        fixes[count] = fixes[index]
        fixes[count].interval = wait / (end - index)
        index, count = end, count + 1
    return count


@subroutine
def _end_of_stay(fixes: np.ndarray, first: int) -> int:
    """The last of the fixes from `first` on that each lie near the mean of those before."""
    lon, lat, end = fixes[first].lon, fixes[first].lat, first
    while end + 1 < len(fixes):
        fix = fixes[end + 1]
        is_timed = fix.time > fixes[end].time
        if fix.trip or not is_timed or _between(lon, lat, fix.lon, fix.lat) > PARKED_RADIUS:
            break
        end += 1
        lon += wrap(fix.lon - lon) / (end - first + 1)
        lat += (fix.lat - lat) / (end - first + 1)
    return end


@subroutine
def _measure(fixes: np.ndarray, tallies: np.ndarray) -> None:
    """Number the trips, and fill in steps and the speeds that the file did not give."""
    speed = interval = np.nan
    for index in range(len(fixes)):
        fix = fixes[index]
        if fix.trip:
            tallies[_TRIPS] += 1
            speed = interval = np.nan
        fix.trip, fix.step = tallies[_TRIPS] - 1, np.nan
        if index + 1 < len(fixes) and not fixes[index + 1].trip:
            fix.step = _distance(fix, fixes[index + 1])
            speed, interval = fix.step / (fixes[index + 1].time - fix.time), fix.interval
        fix.interval = interval
        if not fix.speed >= 0:
            fix.speed = speed


@subroutine
def _is_jump(a: np.record, b: np.record, limits: Limits) -> bool:
    return _distance(a, b) > NOISE + limits.max_speed * (b.time - a.time)


@subroutine
def _distance(a: np.record, b: np.record) -> float:
    return _between(a.lon, a.lat, b.lon, b.lat)


@subroutine
def _between(lon: float, lat: float, other_lon: float, other_lat: float) -> float:
    x, north = (lat + other_lat) * (math.pi / 360), other_lat - lat
    x = x * x  # The cosine's series is good to 5e-7 at the poles, and several times faster.
    cosine = 1 - x * (1 / 2 - x * (1 / 24 - x * (1 / 720 - x * (1 / 40_320 - x * (1 / 3_628_800)))))
    east = wrap(other_lon - lon) * cosine
    return METRES_PER_DEGREE * np.sqrt(east * east + north * north)


@subroutine
def wrap(degrees: float) -> float:
    """A difference of longitudes, the short way round."""
    return degrees - 360 * (degrees > 180) + 360 * (degrees < -180)
