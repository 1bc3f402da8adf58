"""Undoing the displacement that Chinese map services add to WGS 84 coordinates."""

import numpy as np

_KRASOVSKY_RADIUS, _KRASOVSKY_E2 = 6_378_245.0, 0.006693421622965943
Position = tuple[np.ndarray, np.ndarray]


def to_wgs84(lon: np.ndarray, lat: np.ndarray, datum: str) -> Position:
    if datum == "wgs84":
        return lon, lat
    if datum == "bd09":
        lon, lat = _bd09_to_gcj02(lon, lat)
    in_china = (lon > 72.004) & (lon < 137.8347) & (lat > 0.8293) & (lat < 55.8271)
    true_lon, true_lat = lon, lat
    # The offset varies slowly, so each round gains more than two digits.
    for _ in range(3):
        east, north = _gcj02_offset(true_lon, true_lat)
        true_lon, true_lat = lon - east * in_china, lat - north * in_china
    return true_lon, true_lat


def _bd09_to_gcj02(lon: np.ndarray, lat: np.ndarray) -> Position:
    x, y, frequency = lon - 0.0065, lat - 0.006, np.pi * 3000 / 180
    radius = np.hypot(x, y) - 2e-5 * np.sin(y * frequency)
    angle = np.arctan2(y, x) - 3e-6 * np.cos(x * frequency)
    return radius * np.cos(angle), radius * np.sin(angle)


def _gcj02_offset(lon: np.ndarray, lat: np.ndarray) -> Position:
    """In degrees."""
    x, y, root = lon - 105, lat - 35, np.sqrt(np.abs(lon - 105))
    shared = 0.1 * x * y + _waves(x, {6: 20, 2: 20})
    east = 300 + x + 2 * y + 0.1 * x**2 + 0.1 * root + shared
    east += _waves(x, {1: 20, 1 / 3: 40, 1 / 12: 150, 1 / 30: 300})
    north = -100 + 2 * x + 3 * y + 0.2 * y**2 + 0.2 * root + shared
    north += _waves(y, {1: 20, 1 / 3: 40, 1 / 12: 160, 1 / 30: 320})
    w = np.sqrt(1 - _KRASOVSKY_E2 * np.sin(np.radians(lat)) ** 2)
    parallel = _KRASOVSKY_RADIUS / w * np.cos(np.radians(lat))
    meridian = _KRASOVSKY_RADIUS * (1 - _KRASOVSKY_E2) / w**3
    return np.degrees(east / parallel), np.degrees(north / meridian)


def _waves(at: np.ndarray, amplitudes: dict[float, float]) -> np.ndarray:
    return 2 / 3 * np.sum([a * np.sin(np.pi * f * at) for f, a in amplitudes.items()], axis=0)
