"""Sun et al.'s four augmentations of GPS fixes, on a crop of their normalised raster.

Counts are taken apart into single visits, which are thinned or moved and then drawn again.
"""

import numpy as np
import torch

from fusion.inputs import Input

LEAST_KEPT = 0.01
COARSEST, MAX_JITTER = 10.0, 10.0
"""In pixels of the project's grid."""
MAX_VISITS = 64
"""A busier pixel is taken apart into this many, each of which counts for several."""
_LEAST_COUNT = 0.01
"""Less than this is what half precision makes of 0."""


def disturb_fixes(
    pixels: torch.Tensor, source: Input, chance: float, rng: np.random.Generator
) -> torch.Tensor:
    """Subsample, coarsen, jitter and omit, each with this chance."""
    subsample, coarsen, jitter, omit = rng.random(4) < chance
    if not (subsample or coarsen or jitter or omit):
        return pixels
    raster, size = _denormalise(pixels.numpy(), source), pixels.shape[-1]
    is_count = np.array(source.units) == "count"
    places, values = _visits(raster, is_count, np.array(source.bands) == "points")
    places = places + rng.random(places.shape)
    kept = np.ones(len(places), bool)
    if subsample:
        kept &= rng.random(len(places)) < rng.uniform(LEAST_KEPT, 1)
    if coarsen:
        pitch = 1 / rng.uniform(1 / COARSEST, 1) / source.stride
        places = places // pitch * pitch
    if jitter:
        places += rng.normal(0, rng.uniform(0, MAX_JITTER) / source.stride, places.shape)
    if omit:
        corner = rng.uniform(-size / 2, size / 2, 2)
        kept &= ~((corner <= places) & (places < corner + size / 2)).all(axis=1)
    # What leaves the crop is mirrored back, in place of what would have entered it.
    places = size - np.abs(places % (2 * size) - size)
    cells = np.ravel_multi_index(tuple(places[kept].astype(int).T), (size, size), mode="clip")

    redrawn = np.empty_like(raster)
    for band, carried in enumerate(values[:, kept]):
        total = np.bincount(cells, np.nan_to_num(carried), size**2).reshape(size, size)
        if is_count[band]:
            redrawn[band] = total
        else:
            number = np.bincount(cells, np.isfinite(carried), size**2).reshape(size, size)
            redrawn[band] = total / np.where(number, number, np.nan)
    redrawn[:, np.isnan(raster[is_count]).any(axis=0)] = np.nan
    return torch.from_numpy(source.normalise(redrawn))


def _denormalise(pixels: np.ndarray, source: Input) -> np.ndarray:
    spread, mean = np.array([source.spread, source.mean], np.float32)[..., None, None]
    raster, is_logarithm = pixels * spread + mean, np.isin(source.units, ("count", "s"))
    raster[is_logarithm] = np.expm1(raster[is_logarithm])
    return raster


def _visits(
    raster: np.ndarray, is_count: np.ndarray, is_points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each visit's row and column, and `(band, visit)` its part of the counts and its means."""
    flat = raster.reshape(len(raster), -1)
    parts = np.isfinite(flat).astype(int)
    counts = flat[is_count]
    parts[is_count] = np.where(counts >= _LEAST_COUNT, counts.round().clip(1, MAX_VISITS), 0)
    visits = parts.max(axis=0)
    cells = np.repeat(np.arange(len(visits)), visits)
    values = flat[:, cells]
    values[is_count & ~is_points] /= visits[cells]
    # Not every visit leaves a fix, and fixes stay whole.
    rank, fixes = np.arange(len(cells)) - np.searchsorted(cells, cells), parts[is_points][:, cells]
    values[is_points] *= (rank < fixes) / np.maximum(fixes, 1)
    return np.column_stack(np.divmod(cells, raster.shape[-1])), values
