"""What geocoding needs from a radar image, and the coordinates that it works in."""

import atexit
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import pyproj
from odc.geo.geom import Geometry, point, polygon

from sensors.grid import LONLAT, metric_crs

_TO_EARTH_FIXED = pyproj.Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True)


class Sighting(NamedTuple):
    """How some points were imaged. Vectors are Earth-fixed and run along the last axis."""

    pixel: np.ndarray
    """Row and column, whole numbers at the centres of pixels."""
    position: np.ndarray
    velocity: np.ndarray


class RadarImage(ABC):
    """Pixels in the radar's own geometry, with their sensor model. It must be picklable."""

    path: str
    bands: tuple[str, ...]
    shape: tuple[int, int]
    spacing: float
    """The shorter side of a pixel, in metres on level ground."""
    outline: Geometry
    floor = 0.0
    """The least power to report."""

    @abstractmethod
    def locate(self, points: np.ndarray) -> Sighting:
        """Where Earth-fixed points `(n, 3)` lie in the image."""

    @abstractmethod
    def assumed_heights(self, lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
        """A smooth stand-in for a DEM, in metres above the ellipsoid."""

    @abstractmethod
    def power(self, rows: slice, columns: slice) -> np.ndarray:
        """Float32 `(band, row, column)`, NaN where missing."""


def earth_fixed(lon: Any, lat: Any, height: Any = 0.0) -> np.ndarray:
    """WGS 84 positions as x, y and z along a new last axis."""
    lon, lat, height = np.broadcast_arrays(lon, lat, height)
    return np.stack(_TO_EARTH_FIXED.transform(lon, lat, height), axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def outline_through(lon: np.ndarray, lat: np.ndarray) -> Geometry:
    """A polygon in the local zone, which the antimeridian cannot cut."""
    crs = metric_crs([point(*corner, LONLAT) for corner in zip(lon, lat, strict=True)])
    return polygon(list(zip(*LONLAT.transformer_to_crs(crs)(lon, lat), strict=True)), crs)


@contextmanager
def kept_open(opener: Callable[[str], Any], path: str, *, within: str = "") -> Iterator[Any]:
    """Sole use of a reader that is too slow to open for each window.

    `within` is the file on disk, if `path` names a part of one.
    """
    lock, reader = _open_once(opener, path, Path(within or path).stat().st_mtime_ns, os.getpid())
    with lock:
        yield reader


@lru_cache(maxsize=64)
def _open_once(opener: Callable[[str], Any], path: str, *version: int) -> tuple[Any, Any]:
    return Lock(), opener(path)


# sarpy's readers close themselves with modules that are gone if they last until shutdown.
atexit.register(_open_once.cache_clear)
