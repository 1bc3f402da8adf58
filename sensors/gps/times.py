"""Times, however they are spelled, as float64 seconds since 1970 in UTC."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sensors.errors import InputError
from sensors.gps.columns import to_numbers, to_text
from sensors.gps.options import TraceFiles

DAY = 86_400
FIRST_DATE = 1e8
"""Smaller times, which would be before March 1973, count from an unknown start."""
_LAST_DATE = 4.2e9
_SPREADSHEET_EPOCH = -25_569 * DAY
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_NUMBER = r"-?[\d\s,]*\.?[\d,]*(?:[eE]\+?\d+)?"
_NUMERIC_DATE = r"^(?P<first>\d\d?)(?P<mark>[./-])(?P<second>\d\d?)[./-]\d{2,4}\b"
_HAS_ZONE = r":\d\d.*(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"


class Clock:
    """Reads the times of one file, batch by batch, and remembers how its dates are ordered."""

    def __init__(self, options: TraceFiles) -> None:
        self.zone, self.unit = options.time_zone, options.time_unit
        self.day_first = options.day_first

    def seconds(self, cells: pa.Array, dates: pa.Array | None = None) -> np.ndarray:
        """NaN for an empty cell. `dates` complete times of day."""
        if pa.types.is_timestamp(cells.type):
            return self._from_stamps(cells)
        first = cells.drop_null()[:20].cast(pa.string()).to_pylist()
        sample = [cell.strip()[:64] for cell in first]
        if sum(bool(re.fullmatch(_NUMBER, cell)) for cell in sample) > len(sample) / 2:
            seconds = self._from_numbers(to_numbers(cells, "time"))
            if dates is not None and (seconds < FIRST_DATE).sum() > len(seconds) / 2:
                raise InputError(
                    f"beside a date, the time is '{sample[0]}'; expected hh:mm:ss. "
                    "If it counts seconds, write `columns: {date: null}`."
                )
            return seconds
        cells = cells.cast(pa.string())
        if any(re.match(r"\d\d?:\d\d", cell) for cell in sample):
            text = to_text(cells)
            days = "1970-01-01" if dates is None else to_text(dates).str.replace(" 00:00:00", "")
            return self._from_text((days + " " + text).where((text != "") & (days != ""), ""))
        zone = "UTC" if any(re.search(_HAS_ZONE, cell) for cell in sample) else None
        try:
            return self._from_stamps(cells.cast(pa.timestamp("us", zone)))
        except pa.ArrowInvalid:
            return self._from_text(to_text(cells))

    def _from_stamps(self, stamps: pa.Array) -> np.ndarray:
        if stamps.type.tz is None and self.zone != "UTC":
            stamps = pc.assume_timezone(
                stamps, self.zone, ambiguous="earliest", nonexistent="latest"
            )
        return to_numbers(stamps.cast(pa.int64()), "time") / _PER_SECOND[stamps.type.unit]

    def _from_numbers(self, numbers: np.ndarray) -> np.ndarray:
        sample = numbers[:: len(numbers) // 100 + 1]
        typical = np.nanmedian(sample) if np.isfinite(sample).any() else 0
        steps = np.abs(np.diff(np.unique(numbers[:1000])))
        if (
            self.unit is None
            and 30_000 < typical < 60_000
            and (steps < 0.004).sum() > len(steps) / 2
        ):
            self.unit = "days"  # as seconds, these would be 250 fixes a second
        if self.unit == "days":
            naive = np.round(numbers * DAY + _SPREADSHEET_EPOCH, 3) * 1e3
            stamps = pa.array(naive, from_pandas=True).cast(pa.int64(), safe=False)
            return self._from_stamps(stamps.cast(pa.timestamp("ms")))
        if self.unit is None and 1.97e13 < typical < 2.1e13:  # as in 20240526183418
            return self._from_text(to_text(pa.array(numbers, from_pandas=True).cast(pa.int64())))
        units = [self.unit] if self.unit else _PER_SECOND
        unit = next((unit for unit in units if typical / _PER_SECOND[unit] < _LAST_DATE), None)
        if unit is None or (
            unit not in ("s", self.unit) and typical / _PER_SECOND[unit] < FIRST_DATE
        ):
            raise InputError(
                f"times near {typical:.0f} are no date; expected seconds, ms, us or ns "
                "since 1970. Check `time_unit` and the time column."
            )
        return numbers if unit == "s" else numbers / _PER_SECOND[unit]

    def _from_text(self, text: pd.Series) -> np.ndarray:
        seconds = np.full(len(text), np.nan)
        is_zoned, is_numeric = text.str.contains(_HAS_ZONE), text.str.match(_NUMERIC_DATE)
        is_filled = text.str.contains(r"\d")
        for (zoned, numeric), group in text[is_filled].groupby([is_zoned, is_numeric]):
            stamps = pa.array(_parse(group, numeric and self._is_day_first(group)))
            seconds[group.index] = self._from_stamps(
                stamps if zoned else stamps.cast(pa.timestamp(stamps.type.unit))
            )
        return seconds

    def _is_day_first(self, text: pd.Series) -> bool:
        if self.day_first is not None:
            return self.day_first
        parts = text.str.slice(0, 11).drop_duplicates().str.extract(_NUMERIC_DATE)
        first, second = parts["first"].astype(int), parts["second"].astype(int)
        if first.max() > 12 or second.max() > 12 or (parts["mark"] == ".").all():
            self.day_first = bool(second.max() <= 12)
        elif (first != second).any():
            raise InputError(
                f"the time '{text[(first != second).idxmax()]}' may start with the day or with "
                "the month. State `day_first: true` or `day_first: false`."
            )
        return bool(self.day_first)


def _parse(text: pd.Series, day_first: bool) -> pd.Series:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # The first cell's format is fast; cells in another one are then read one by one.
        stamps = pd.to_datetime(text, dayfirst=day_first, utc=True, errors="coerce")
        others = pd.to_datetime(
            text[stamps.isna()], dayfirst=day_first, utc=True, errors="coerce", format="mixed"
        )
    stamps = stamps.dt.as_unit("us").fillna(others.dt.as_unit("us"))
    if stamps.isna().any():
        raise InputError(
            f"the time column holds '{text[stamps.isna()].iloc[0]}'; expected a time such as "
            "2024-05-26T18:34:18Z. Mend the cell, or name the right column in `columns`."
        )
    return stamps
