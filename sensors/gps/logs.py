"""What receivers write: GPX tracks and NMEA sentences."""

import io
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from operator import xor
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from sensors.gps.columns import to_numbers
from sensors.gps.options import SPEED_UNITS, TraceFiles
from sensors.gps.rows import Rows
from sensors.gps.streams import open_bytes
from sensors.gps.times import DAY, Clock

NMEA_SENTENCE = re.compile(r"\$(?P<body>[A-Z]{2}(?:RMC|GGA),[^*$]*)(?:\*(?P<sum>[0-9A-Fa-f]{2}))?")


def read_gpx(path: str, options: TraceFiles) -> Iterator[Rows]:
    """Each track segment is a trace. Routes and waypoints are plans, not recordings."""
    points, segments, segment = [], [], 1
    with open_bytes(path) as stream:
        for _, element in ElementTree.iterparse(stream):
            tag = element.tag.rpartition("}")[2]
            if tag == "trkpt":
                details = element.findtext("{*}time"), element.findtext("{*}speed")
                points.append((element.get("lon"), element.get("lat"), *details))
                segments.append(segment)
            segment += tag == "trkseg"
            if tag in ("trkpt", "trkseg", "wpt", "rte"):
                element.clear()
    if points:
        lon, lat, time, speed = (pa.array(c, pa.string()) for c in zip(*points, strict=True))
        clock = Clock(options.model_copy(update={"time_zone": "UTC"}))
        x, y = to_numbers(lon, "lon"), to_numbers(lat, "lat")
        yield Rows(x, y, np.array(segments), clock.seconds(time), to_numbers(speed, "speed"))


def read_nmea(path: str) -> Iterator[Rows]:
    """RMC and GGA sentences, as one fix for each time. Void and corrupt ones have no position."""
    times, values = array("d"), array("d")
    midnight, previous, is_dated = 0.0, -1.0, False
    with io.TextIOWrapper(open_bytes(path), "ascii", errors="replace") as lines:
        for sentence in (match for line in lines for match in NMEA_SENTENCE.finditer(line)):
            try:
                clock, day, fix = _parse_sentence(sentence)
            except (ValueError, IndexError):
                times.append(np.nan)
                values.extend([np.nan] * 3)
                continue
            midnight += DAY * (clock < previous - DAY / 2)
            if day is not None:
                if not is_dated:
                    times = array("d", np.add(times, day - midnight))
                midnight, is_dated = day, True
            if clock != previous or np.isnan(times[-1]):
                times.append(midnight + clock)
                values.extend(fix)
            elif day is not None:  # RMC says more than GGA
                times[-1], values[-3:] = midnight + clock, array("d", fix)
            previous = clock
    lon, lat, speed = np.reshape(values, (-1, 3)).T
    yield Rows(lon, lat, time=np.array(times), speed=speed)


def _parse_sentence(sentence: re.Match[str]) -> tuple[float, float | None, list[float]]:
    """The second of the day, the day's start if it is stated, and longitude, latitude and speed."""
    if sentence["sum"] and reduce(xor, sentence["body"].encode()) != int(sentence["sum"], 16):
        raise ValueError("wrong checksum")
    kind, clock, *fields = sentence["body"].split(",")
    day, speed = None, np.nan
    if kind.endswith("RMC"):
        is_valid, position = fields[0] == "A", fields[1:5]
        speed = float(fields[5] or "nan") * SPEED_UNITS["knots"]
        with suppress(ValueError):
            day = datetime.strptime(fields[7], "%d%m%y").replace(tzinfo=UTC).timestamp()
    else:
        is_valid, position = int(fields[4]) > 0, fields[:4]
    if not is_valid:
        raise ValueError("no fix")
    second = int(clock[:2]) * 3600 + int(clock[2:4]) * 60 + float(clock[4:])
    return second, day, [_degrees(*position[2:]), _degrees(*position[:2]), speed]


def _degrees(degrees_and_minutes: str, hemisphere: str) -> float:
    degrees, minutes = divmod(float(degrees_and_minutes), 100)
    return (degrees + minutes / 60) * (1, 1, -1, -1)[("N", "E", "S", "W").index(hemisphere)]
