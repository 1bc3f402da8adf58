"""What a report is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from geopandas import GeoDataFrame
from odc.geo.geobox import GeoBox
from xarray import DataArray


@dataclass(frozen=True)
class SceneView:
    """Lazy layers on one grid. `layers` go by source name, each with `attrs["sensor"]`."""

    name: str
    layers: Mapping[str, DataArray]
    probability: DataArray
    truth: DataArray | None


@dataclass(frozen=True)
class Curve:
    x_label: str
    x: Sequence[float]
    series: Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class Result:
    """One model's output. Without test labels, `scores` is empty."""

    target: str
    scenes: Sequence[SceneView]
    vectors: GeoDataFrame
    truth_vectors: GeoDataFrame | None
    threshold: float
    scores: Mapping[str, Any]
    curves: Mapping[str, Curve]
    reliance: Callable[[GeoBox], Mapping[str, np.ndarray]] | None = None
    """For a window, how far each pixel's probability moves without each source."""


@dataclass(frozen=True)
class Report:
    """`sources` holds JSON facts by source name, `timings` seconds by step."""

    title: str
    results: Sequence[Result]
    sources: Mapping[str, Mapping[str, Any]]
    timings: Mapping[str, float]
    notes: Sequence[str]
