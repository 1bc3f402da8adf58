"""What a model makes of the same ground without each of its sources."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.truth import Truth
from sensors import tiling
from sensors.blending import ALIGNMENT
from sensors.grid import Scene

Without = Callable[[Scene, Sequence[str | None]], xr.DataArray]
"""A scene's lazy probability with a band for each source left out; `None` leaves out none."""

MAX_PIXELS = 2**25
"""More test ground than this is sampled, so that neither time nor memory grows with it."""
_WINDOW = 2048
_SCORES = ("iou", "precision", "recall", "pixel_f1")


def score_absences(
    without: Without,
    names: Sequence[str],
    truth: Truth,
    probabilities: Sequence[xr.DataArray],
    threshold: float,
) -> dict[str, Any]:
    """Pixel scores by the source left out, and if they are of a sample, its own with all."""
    windows = [
        Scene(scene.name, _trimmed(scene.grid[piece], outline), outline)
        for scene in truth.scenes
        for piece in tiling.windows(scene.grid, _WINDOW)
        if (outline := truth.labelled_in(scene.grid[piece])).area
    ]
    sizes = np.array([window.grid.width * window.grid.height for window in windows])
    order = np.random.default_rng(0).permutation(len(windows))
    sample = [windows[i] for i in np.sort(order[sizes[order].cumsum() <= MAX_PIXELS])]
    scored = truth if len(sample) == len(windows) else truth.within(sample)

    def score(layers: Sequence[xr.DataArray]) -> dict[str, float]:
        scores = scored.score_pixels(layers, threshold)
        return {key: scores[key] for key in _SCORES}

    layers = dask.compute(*(without(window, names) for window in sample))
    result: dict[str, Any] = {
        "without": {name: score([each[[i]] for each in layers]) for i, name in enumerate(names)}
    }
    if scored is not truth:
        share = scored.labelled.area / truth.labelled.area
        result["without_sample"] = {"share": share, **score(probabilities)}
    return result


def reliance(without: Without, names: Sequence[str], grid: GeoBox) -> Mapping[str, np.ndarray]:
    """How far each pixel's probability moves without each source; NaN where none sees it."""
    whole, *others = without(Scene("window", grid, grid.extent), [None, *names]).values
    return {name: np.abs(whole - np.nan_to_num(p)) for name, p in zip(names, others, strict=True)}


def _trimmed(grid: GeoBox, outline: Geometry) -> GeoBox:
    """The part of a grid around an outline, with a coarser source's pixels still in place."""
    west, south, east, north = outline.geom.bounds
    corners = np.array([~grid.transform @ (west, north), ~grid.transform @ (east, south)])
    left, top = (corners[0].round().clip(0) // ALIGNMENT * ALIGNMENT).astype(int).tolist()
    right, bottom = np.ceil(corners[1]).astype(int).tolist()
    return grid[top : min(bottom, grid.height), left : min(right, grid.width)]
