"""A speckle filter and its settings, applied to arrays of power. It imports no xarray or dask."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from numbers import Integral, Real
from typing import Literal

import numpy as np

from sensors.errors import InputError, suggest
from sensors.sar import speckle_kernels as kernels

Looks = float | Literal["auto"]

_LOCAL_METHODS = {
    "lee": kernels.LEE,
    "enhanced-lee": kernels.ENHANCED_LEE,
    "kuan": kernels.KUAN,
    "gamma-map": kernels.GAMMA_MAP,
    "boxcar": kernels.BOXCAR,
}
FILTERS = (*_LOCAL_METHODS, "refined-lee", "lee-sigma", "frost", "quegan", "multilook")
_USE_LOOKS = ("lee", "enhanced-lee", "kuan", "gamma-map", "lee-sigma")
MAX_SIZE = 99
_BLOCK = (256, 512)
"""Rows and columns filtered in one call: few enough to stay in the processor's cache."""

_BINS_PER_E, BIN_COUNT = 256, 2**14
_LOOKS_RADIUS = 7
_BRIGHT_QUANTILE = 0.98


@dataclass(frozen=True)
class SpeckleFilter:
    name: str
    size: int
    looks: Looks
    damping: float
    coverage: float
    bright: np.ndarray | None = None
    """For `lee-sigma`, each plane's 98th percentile over the whole scene."""

    @classmethod
    def of(
        cls,
        name: str = "lee",
        size: int = 7,
        looks: Looks = 1.0,
        damping: float | None = None,
        coverage: float = 0.9,
    ) -> "SpeckleFilter":
        """Check what a user typed."""
        spellings = {known.replace("-", ""): known for known in FILTERS}
        known = spellings.get("".join(filter(str.isalpha, str(name).lower())))
        if known is None:
            raise InputError(f"Unknown speckle filter '{name}'. {suggest(str(name), FILTERS)}")
        sizes, expected = {
            "refined-lee": (range(7, 8), "7"),
            "multilook": (range(2, MAX_SIZE + 1), f"2 to {MAX_SIZE}"),
        }.get(known, (range(3, MAX_SIZE + 1, 2), f"an odd number from 3 to {MAX_SIZE}"))
        if not isinstance(size, Integral) or size not in sizes:
            raise InputError(f"The size is {size}, but {known} needs {expected} pixels.")
        if looks != "auto" and not (isinstance(looks, Real) and 0.1 <= float(looks) <= 1e4):
            raise InputError(f"The looks are {looks}; expected 0.1 to 10000, or auto.")
        damping = (2 if known == "frost" else 1) if damping is None else damping
        if not 0 <= damping < math.inf:
            raise InputError(f"The damping is {damping}; expected a number from 0 up.")
        if not 0.1 <= coverage <= 0.99:
            raise InputError(f"The coverage is {coverage}; expected 0.1 to 0.99.")
        return cls(known, int(size), looks, float(damping), coverage)

    @property
    def halo(self) -> int:
        return max(self.size // 2, 2 if self.name == "lee-sigma" else 1)

    def fitted(
        self, count: Callable[[Callable[..., np.ndarray], int], np.ndarray]
    ) -> "SpeckleFilter":
        """Measure what depends on the whole scene, if anything does.

        `count(measure, halo)` gives the `histogram` of `measure(power)` over the scene.
        """
        looks, bright = self.looks, None
        if looks == "auto" and self.name in _USE_LOOKS:
            looks = measure_looks(count)
        if self.name == "lee-sigma":
            below = count(np.asarray, 0).cumsum(axis=-1)
            bright = _bin_value((below < _BRIGHT_QUANTILE * below[..., -1:]).sum(axis=-1) + 1)
        return replace(self, looks=looks, bright=bright)

    def __call__(self, power: np.ndarray, threads: int = 1) -> np.ndarray:
        """Filter `(..., y, x)`. `quegan` takes the first axis as time."""
        if self.name == "multilook":
            return block_means(power, self.size)
        result = _blockwise(self._filter_block, power, self.halo, threads)
        return _quegan(power, result) if self.name == "quegan" else result

    def _filter_block(self, power: np.ndarray, out: np.ndarray, plane: tuple[int, ...]) -> None:
        radius = self.size // 2
        noise = 1.0 if self.looks == "auto" else 1 / self.looks
        if self.name == "frost":
            kernels.frost(power, out, _offsets_by_distance(radius), self.damping)
        elif self.name == "refined-lee":
            kernels.refined_lee(power, out)
        elif self.name == "lee-sigma":
            assert self.bright is not None
            interval = sigma_interval(1 / noise, self.coverage)
            kernels.lee_sigma(power, out, radius, noise, interval, float(self.bright[plane]))
        else:
            method = _LOCAL_METHODS.get(self.name, kernels.BOXCAR)
            kernels.local_filter(power, out, method, radius, noise, self.damping)


def all_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def block_means(power: np.ndarray, size: int) -> np.ndarray:
    """The mean of the valid pixels in each `size` x `size` block, partial ones included."""
    is_valid = np.isfinite(power)
    rows, columns = (np.arange(0, length, size) for length in power.shape[-2:])
    total, count = (
        np.add.reduceat(np.add.reduceat(part, columns, axis=-1, dtype=np.float32), rows, axis=-2)
        for part in (np.where(is_valid, power, 0), is_valid)
    )
    with np.errstate(invalid="ignore"):
        return total / count


def histogram(values: np.ndarray) -> np.ndarray:
    """Counts in fixed logarithmic bins for each plane of `(..., y, x)`. Those of chunks add up."""
    counts = np.zeros((*values.shape[:-2], BIN_COUNT), np.int64)
    for index in np.ndindex(values.shape[:-2]):
        plane = values[index]
        bins = np.log(plane[plane > 0]) * _BINS_PER_E + BIN_COUNT // 2
        counts[index] = np.bincount(bins.clip(0, BIN_COUNT - 1).astype(int), minlength=BIN_COUNT)
    return counts


def measure_looks(count: Callable[[Callable[..., np.ndarray], int], np.ndarray]) -> float:
    """One over the commonest variation in 15 x 15 windows, which is that of uniform ground.

    Edges and texture only raise the variation, and by varying amounts, so they form no peak.
    """
    counts = count(_variations, _LOOKS_RADIUS).reshape(-1, BIN_COUNT).sum(axis=0)
    if not counts.any():
        return 1.0  # Blank or constant ground, which no filter changes.
    bell = np.exp(-0.5 * (np.arange(-64, 65) / 16) ** 2)
    return float(1 / _bin_value(np.convolve(counts, bell, "same").argmax() + 0.5))


@cache
def sigma_interval(looks: float, coverage: float) -> tuple[float, float, float]:
    """The range that holds this share of unit speckle and keeps its mean, and its variance."""
    from scipy.optimize import brentq
    from scipy.special import gammainc

    def bounds(log_ratio: float) -> np.ndarray:
        # The mean stays 1 exactly where log(x) - x is the same at both ends.
        return log_ratio / np.expm1(log_ratio) * np.array([1, np.exp(log_ratio)])

    def share(log_ratio: float, shape: float) -> float:
        return float(np.diff(gammainc(shape, looks * bounds(log_ratio)))[0])

    log_ratio = brentq(lambda ratio: share(ratio, looks) - coverage, 1e-9, 200)
    low, high = map(float, bounds(log_ratio))
    return low, high, (1 + 1 / looks) * share(log_ratio, looks + 2) / coverage - 1


def _bin_value(position: np.ndarray | np.floating) -> np.ndarray:
    return np.exp((position - BIN_COUNT // 2) / _BINS_PER_E)


def _variations(power: np.ndarray) -> np.ndarray:
    def measure(block: np.ndarray, out: np.ndarray, _: object) -> None:
        kernels.local_filter(block, out, kernels.VARIATION, _LOOKS_RADIUS, 1.0, 1.0)

    return _blockwise(measure, power, _LOOKS_RADIUS, threads=1)


@cache
def _offsets_by_distance(radius: int) -> np.ndarray:
    return np.array(
        sorted(product(range(-radius, radius + 1), repeat=2), key=lambda at: math.hypot(*at))
    )


def _quegan(power: np.ndarray, means: np.ndarray) -> np.ndarray:
    total, count = np.zeros((2, *power.shape[1:]), np.float32)
    for date, mean in zip(power, means, strict=True):
        total += np.divide(date, mean, out=np.zeros_like(mean), where=mean > 0)
        count += mean > 0
    means *= total / np.maximum(count, 1)
    return means


def _blockwise(
    kernel: Callable[[np.ndarray, np.ndarray, tuple[int, ...]], None],
    power: np.ndarray,
    halo: int,
    threads: int,
) -> np.ndarray:
    """Run a kernel over blocks that reach `halo` further, with NaN beyond the array."""
    result = np.empty(power.shape, np.float32)
    (height, width), (rows, columns) = power.shape[-2:], _BLOCK

    def run(plane: tuple[int, ...], top: int, left: int) -> None:
        target = result[plane][top : top + rows, left : left + columns]
        block, out = np.empty((2, len(target) + 2 * halo, target.shape[1] + 2 * halo), np.float32)
        above, before = min(top, halo), min(left, halo)
        source = power[plane][
            top - above : top + rows + halo, left - before : left + columns + halo
        ]
        if source.shape != block.shape:
            block.fill(np.nan)
        block[halo - above :, halo - before :][: len(source), : source.shape[1]] = source
        kernel(block, out, plane)
        target[:] = out[halo:-halo, halo:-halo]

    tasks = product(np.ndindex(power.shape[:-2]), range(0, height, rows), range(0, width, columns))
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(lambda task: run(*task), tasks))
    return result
