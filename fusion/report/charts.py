"""Laying out a curve for the page's inline SVG."""

from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator

from fusion.report.content import Curve

MAX_POINTS = 300


@dataclass(frozen=True)
class Chart:
    """Positions run from 0 to 100, rightwards and downwards."""

    x_label: str
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    lines: dict[str, list[tuple[float, float]]]


def lay_out(curve: Curve) -> Chart | None:
    """None if the curve has no finite point."""
    series = {name: _points(curve, name) for name in curve.series}
    series = {name: points for name, points in series.items() if len(points)}
    if not series:
        return None
    xs, ys = np.concatenate(list(series.values())).T
    x_ticks, y_ticks = _ticks(xs), _ticks(np.append(ys, 0))

    def place(values: np.ndarray, ticks: np.ndarray, ends: tuple[int, int]) -> list[float]:
        return np.interp(values, ticks[[0, -1]], ends).round(2).tolist()

    def label(ticks: np.ndarray, ends: tuple[int, int]) -> dict[str, float]:
        labels = (f"{tick:,.8g}" for tick in ticks)
        return dict(zip(labels, place(ticks, ticks, ends), strict=True))

    lines = {
        name: list(zip(place(x, x_ticks, (0, 100)), place(y, y_ticks, (100, 0)), strict=True))
        for name, (x, y) in ((name, points.T) for name, points in series.items())
    }
    return Chart(curve.x_label, label(x_ticks, (0, 100)), label(y_ticks, (100, 0)), lines)


def _points(curve: Curve, name: str) -> np.ndarray:
    """The finite `(x, y)` of a series; a long one is averaged in runs."""
    points = np.array([curve.x, curve.series[name]], float).T
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) <= MAX_POINTS:
        return points
    return np.array([run.mean(axis=0) for run in np.array_split(points, MAX_POINTS)])


def _ticks(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])
    return np.asarray(locator.tick_values(low, high if high > low else low + 1))
