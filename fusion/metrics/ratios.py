"""Ratios that are 0, never NaN, where there is nothing to count."""


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else 0.0


def harmonic_mean(first: float, second: float) -> float:
    return ratio(2 * first * second, first + second)
