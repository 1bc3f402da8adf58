"""Which column of a table holds what, and the numbers in its cells."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sensors.errors import InputError, suggest
from sensors.gps.options import TraceFiles

_DEGREES = "(deg|degrees|dd|wgs84)?"
_ID = "(id|no|nr|number|name)?"
_SPEED_SUFFIXES = {"m/s": "ms|mps", "km/h": "kmh|kph|kmph", "mph": "mph", "knots": "kn|kts?|knots"}
# Patterns for a header's letters and digits in lower case, the likeliest first.
_NAMES = {
    "lon": [f"(gps|location|position)?(longitude|long?|lng){_DEGREES}"],
    "lat": [f"(gps|location|position)?(latitude|lat){_DEGREES}"],
    "x": ["(point|utm)?(x|easting|east)(coord|coordinate)?(m|ft)?"],
    "y": ["(point|utm)?(y|northing|north)(coord|coordinate)?(m|ft)?"],
    "polyline": ["polyline"],
    "missing": ["missingdata"],
    "time": [
        "(gps|utc|local|unix|epoch|fix)?(timestamp|datetime|time)(utc|gmt|local|s|ms|us|ns)?",
        "t|ts|epoch|utc|recordedat(time)?|date",
    ],
    "date": ["(gps|utc|local)?date(utc|local)?"],
    "trip": [f"(trip|track|trace|traj|trajectory|journey|ride|order|session){_ID}|trackfid|tid"],
    "segment": ["(track|trk)seg(ment)?id"],
    "vehicle": [f"(vehicle|veh|taxi|cab|car|bus|truck|device|driver|user){_ID}|uid|imei"],
    "id": ["id"],
    "speed": [f"(speed|velocity)({'|'.join(_SPEED_SUFFIXES.values())})", "speed|velocity"],
}


def find_columns(header: Sequence[str], options: TraceFiles) -> dict[str, int]:
    """The position of each column that is recognised or named in the options, by role."""
    names = [_plain(name) for name in header]
    found: dict[str, int] = {
        role: names.index(_plain(name))
        for role, name in options.columns.items()
        if name is not None and _plain(name) in names
    }
    unfilled = set[str](options.columns)
    if unfilled & {"x", "y"}:
        unfilled |= {"lon", "lat"}
    if "trip" in unfilled:
        unfilled |= {"vehicle", "segment", "id"}
    for role, patterns in _NAMES.items():
        matches = [i for p in patterns for i, name in enumerate(names) if re.fullmatch(p, name)]
        free = [index for index in matches if index not in found.values()]
        if free and role not in unfilled:
            found[role] = free[0]
    if found.keys() & {"trip", "vehicle"}:
        found.pop("id", None)
    return found


def check_named_columns(header: Sequence[str], options: TraceFiles) -> None:
    for name in filter(None, options.columns.values()):
        if _plain(name) not in map(_plain, header):
            raise InputError(f"there is no column '{name}'. {suggest(name, header)}")


def has_position(columns: dict[str, int]) -> bool:
    return any(roles <= columns.keys() for roles in ({"lon", "lat"}, {"x", "y"}, {"polyline"}))


def speed_unit_in(name: str) -> str | None:
    units = (u for u, ends in _SPEED_SUFFIXES.items() if re.search(f".({ends})$", _plain(name)))
    return next(units, None)


def to_text(cells: pa.Array) -> pd.Series:
    """Cells without the spaces around them; empty where missing."""
    return cells.cast(pa.string()).to_pandas().str.strip().fillna("")


def to_numbers(cells: pa.Array, role: str) -> np.ndarray:
    """Cells as float64, with a decimal point or comma. NaN for one such as n/a or #DIV/0!."""
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        text = to_text(cells)
    plain = text.str.replace("[\\s\u00a0\u202f'\u2019°]", "", regex=True).str.replace("\u2212", "-")
    # Of two kinds of separator, the first groups thousands.
    plain = plain.mask(plain.str.contains(r",.*\."), plain.str.replace(",", ""))
    plain = plain.mask(plain.str.contains(r"\..*,"), plain.str.replace(".", ""))
    numbers = pd.to_numeric(plain.str.replace(",", "."), errors="coerce")
    unread = text[numbers.isna() & text.str.match(r"[^#]*\d")]
    if len(unread):
        raise InputError(
            f"the {role} column holds '{unread.iloc[0]}'; expected a number such as -8.6186. "
            "Mend the cell, or name the right column in `columns`."
        )
    return numbers.to_numpy(np.float64, na_value=np.nan)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
