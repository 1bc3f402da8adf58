"""A file's usable bands, in nanometres, and how its numbers become reflectance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import median_filter

from sensors.errors import InputError
from sensors.hyperspectral.bands import WATER_VAPOUR, Bands
from sensors.hyperspectral.formats import Stored
from sensors.raster import FILL

REFLECTANCE = "reflectance"
_MAX_REFLECTANCE = 2.0
_SHORTEST, _LONGEST = 200, 20_000
_NO_UNIT = ("", "1", "-", "none", "unitless", "dimensionless", "dn", REFLECTANCE)
_BANDS_AT_ONCE = 8
_SAMPLE_SIDE, _SAMPLE_PIXELS, _SAMPLE_WINDOWS = 24, 3000, 64


@dataclass(frozen=True, eq=False)
class Cube:
    stored: Stored
    bands: Bands
    """The usable ones. The next three arrays run along them."""
    positions: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray
    unit: str | None
    """None if no valid pixel was seen, so that the file agrees with any other."""
    dropped: dict[str, str]
    """Wavelengths by reason."""
    problems: list[str]

    @property
    def path(self) -> str:
        return self.stored.path

    def read(self, which: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """Some of `bands` as float32 `(band, y, x)`, with NaN where missing."""
        pixels = self.stored.read(self.positions[which], rows, columns)
        high, low = np.fmax.reduce(pixels), np.fmin.reduce(pixels)
        if _is_fill(high).any() or _is_fill(low).any():
            pixels[_is_fill(pixels)] = np.nan
        # Dark water is 0 in most bands, so only the whole spectrum tells that a pixel is blank.
        others, step = np.delete(self.positions, which), max(len(which), _BANDS_AT_ONCE)
        for start in range(0, len(others), step):
            if _is_blank(high, low).any():
                more = self.stored.read(others[start : start + step], rows, columns)
                high, low = np.fmax(high, np.fmax.reduce(more)), np.fmin(low, np.fmin.reduce(more))
        pixels[:, _is_blank(high, low)] = np.nan
        pixels *= self.gains[which, None, None]
        if self.offsets.any():
            pixels += self.offsets[which, None, None]
        return pixels


def calibrate(
    stored: Stored,
    *,
    centres: Sequence[float] | None = None,
    reflectance_scale: float | None = None,
    drop_water: bool = True,
) -> Cube:
    """Sort a file's bands by wavelength, drop the useless ones and settle the scale."""
    problems: list[str] = []
    order, bands = _bands(stored, centres, problems)
    sample = _sample(stored)[order]
    reasons = {
        "marked bad": _numbers(stored, stored.is_good, "bad-band flags", 1)[order] == 0,
        "water vapour": bands.within(WATER_VAPOUR) & drop_water,
        "empty": _is_empty(sample),
        "repeated": np.diff(bands.centres, prepend=0) < 0.02,
    }
    is_kept, dropped = np.ones(len(bands), bool), {}
    for reason, applies in reasons.items():
        if (applies & is_kept).any():
            dropped[reason] = bands.spans(applies & is_kept)
        is_kept &= ~applies
    if not is_kept.any():
        why = "; ".join(f"{reason}: {spans}" for reason, spans in dropped.items())
        raise InputError(f"{stored.path} has no usable band ({why}). Check the file and its `bbl`.")

    positions = order[is_kept]
    gains = _numbers(stored, stored.gains, "gains", 1)[positions]
    offsets = _numbers(stored, stored.offsets, "offsets", 0)[positions]
    values = sample[is_kept] * gains[:, None] + offsets[:, None]
    scale, unit = _scale(stored, values[np.isfinite(values)], reflectance_scale)
    if unit == "DN":
        problems.append(
            "It states no reflectance scale, so its numbers are used as stored. If they are "
            "reflectance x 10000, say `reflectance_scale: 10000`."
        )
    gains, offsets = (np.asarray(each / scale, np.float32) for each in (gains, offsets))
    return Cube(stored, bands[is_kept], positions, gains, offsets, unit, dropped, problems)


def _bands(
    stored: Stored, centres: Sequence[float] | None, problems: list[str]
) -> tuple[np.ndarray, Bands]:
    """All bands by rising wavelength, and the place of each in the file."""
    fix = "State them in nanometres with `centres`: a list, or a text file with one on each line."
    if not centres and not stored.wavelengths:
        raise InputError(f"{stored.path} has {stored.shape[0]} bands but no wavelengths. {fix}")
    stated = _numbers(stored, centres or stored.wavelengths, "wavelengths", 0)
    unit = "nm" if centres else stored.wavelength_unit.lower()
    # Headers often keep a unit that their numbers have lost, and no spectrum fits both readings.
    factor = 1000 if stated.max() < 100 else 1
    is_counting = np.array_equal(stated - stated[0], np.arange(len(stated))) and stated[0] <= 1
    is_light = stated.min() * factor >= _SHORTEST and stated.max() * factor <= _LONGEST
    if is_counting or not is_light or unit.startswith(("waven", "index", "ghz", "mhz", "ang")):
        raise InputError(
            f"{stored.path} has wavelengths from {stated.min():g} to {stated.max():g} "
            f"({unit or 'no unit'}); expected nanometres or micrometres. {fix}"
        )
    if not unit.startswith(("micro", "um", "µm", "μm") if factor > 1 else ("nm", "nano")):
        taken = "micrometres" if factor > 1 else "nanometres"
        problems.append(f"The unit of its wavelengths is {unit or 'missing'}: taken as {taken}.")

    order = np.argsort(stated, kind="stable")
    wavelengths = (stated[order] * factor).round(4)
    widths = _numbers(stored, stored.widths, "band widths", 0)[order]
    widths *= 1000 if widths.max() < 0.5 and (factor > 1 or centres) else 1
    spacing = median_filter(np.gradient(wavelengths), 5) if len(order) > 1 else 10.0
    return order, Bands(wavelengths, np.where(widths > 0, widths, np.maximum(spacing, 0.1)))


def _scale(stored: Stored, values: np.ndarray, given: float | None) -> tuple[float, str | None]:
    """What to divide by, and the unit then. Values that are already fractions stay as they are."""
    stated = _numbers(stored, list(stored.reflectance_scale[:1]) * stored.shape[0], "scales", 1)[0]
    scale = stated if stated > 1 else given or (100 if stored.unit in ("%", "percent") else None)
    if not scale and stored.unit.lower() not in _NO_UNIT:
        return 1, stored.unit
    if not values.size:
        return scale or 1, None
    if np.percentile(values, 90) <= _MAX_REFLECTANCE and (values % 1).any():
        return 1, REFLECTANCE
    return (scale, REFLECTANCE) if scale else (1, "DN")


def _numbers(stored: Stored, listed: Sequence[Any], what: str, default: float) -> np.ndarray:
    count = stored.shape[0]
    if len(listed) not in (0, count):
        raise InputError(
            f"{stored.path} has {count} bands, but {len(listed)} {what} are listed. "
            "Correct the list: it needs one for each band."
        )
    try:
        return np.array(listed or [default] * count, float)
    except ValueError as error:
        raise InputError(
            f"{stored.path}: its {what} are not all numbers ({error}). Correct them."
        ) from None


def _sample(stored: Stored) -> np.ndarray:
    """Stored `(band, pixel)` values from windows spread over the file, without blank pixels."""
    count, *sides = stored.shape
    cells = [-(-side // _SAMPLE_SIDE) for side in sides]
    total = cells[0] * cells[1]
    parts = []
    for cell in np.random.default_rng(0).choice(total, min(total, _SAMPLE_WINDOWS), replace=False):
        rows, columns = (
            slice(at * _SAMPLE_SIDE, min((at + 1) * _SAMPLE_SIDE, side))
            for at, side in zip(divmod(int(cell), cells[1]), sides, strict=True)
        )
        pixels = stored.read(np.arange(count), rows, columns).reshape(count, -1)
        pixels[_is_fill(pixels)] = np.nan
        high, low = np.fmax.reduce(pixels), np.fmin.reduce(pixels)
        parts.append(pixels[:, ~(np.isnan(high) | _is_blank(high, low))])
        if sum(part.shape[1] for part in parts) >= _SAMPLE_PIXELS:
            break
    return np.concatenate(parts, axis=1)


def _is_fill(pixels: np.ndarray) -> np.ndarray:
    return (pixels <= FILL) | (pixels > 1e30)


def _is_blank(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """From each spectrum's extremes. Outside the swath, all bands hold one number, as 0 or -50."""
    return (high == low) & (((high <= 0) & (high > FILL)) | (high == 65535))


def _is_empty(sample: np.ndarray) -> np.ndarray:
    """Bands of nodata or of one fill. Zeros that the spectrum fades into, as in water, are data."""
    if not sample.size:
        return np.zeros(len(sample), bool)
    high, low = np.fmax.reduce(sample, 1), np.fmin.reduce(sample, 1)
    lit = np.flatnonzero(high > 0)
    around = np.interp(np.arange(len(high)), lit, high[lit] / high[lit].max()) if lit.size else 0
    return np.isnan(high) | ((high == low) & ((high < 0) | ((high == 0) & (around > 0.1))))
