"""Power, amplitude and decibels: converting between them, and what values say of their scale."""

from typing import Literal

import numpy as np

from sensors.errors import InputError, suggest

Scale = Literal["power", "amplitude", "dB"]
SCALES: dict[str, Scale] = {"power": "power", "amplitude": "amplitude", "db": "dB"}
POWER_FLOOR = 1e-10
"""Power below this, zero included, is -100 dB."""


def parse_scale(text: object) -> Scale:
    if str(text).lower() not in SCALES:
        raise InputError(f"Unknown scale '{text}'. {suggest(str(text), SCALES)}")
    return SCALES[str(text).lower()]


def to_power(values: np.ndarray, scale: str) -> np.ndarray:
    if scale == "dB":
        with np.errstate(over="ignore"):
            return np.exp(values * np.float32(np.log(10) / 10))
    return np.square(values) if scale == "amplitude" else values


def from_power(power: np.ndarray, scale: str) -> np.ndarray:
    if scale == "dB":
        return 10 * np.log10(np.maximum(power, POWER_FLOOR))
    return np.sqrt(np.maximum(power, 0)) if scale == "amplitude" else power


def are_decibels(values: np.ndarray) -> bool:
    """Whether a sample can be nothing else. Values never tell power from amplitude."""
    return bool(values.size and -60 < np.median(values) < -3)


def contradiction(values: np.ndarray, scale: Scale) -> str | None:
    """Why a sample of one band cannot be in this scale, if it cannot."""
    if not values.size:
        return None
    low, median, high = np.quantile(values, (0.1, 0.5, 0.9))
    if scale != "dB":
        # Noise removal leaves some power a little below zero.
        is_negative = low < (-0.05 if scale == "power" else 0)
        return f"{np.mean(values < 0):.0%} of its values are negative" if is_negative else None
    if low < -100 or high > 120:
        return f"its values run from {low:.4g} to {high:.4g}"
    if low > -0.05 and median < 2 and low < high:
        return f"its values are around {median:.2g} and hardly ever negative"
    return None
