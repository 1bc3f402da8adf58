"""Fitting the threshold and the vector settings on the validation blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy.ndimage import uniform_filter1d

from fusion.inference import MARGIN, Predictor
from fusion.training.cache import LABELS, CachedScene
from fusion.training.split import Block
from sensors.layer import as_layer

STEPS = 50


def predict_block(
    predictor: Predictor, scene: CachedScene, block: Block
) -> tuple[xr.DataArray, xr.DataArray]:
    """A block's probabilities, NaN where it has no labels, and those labels, band for band."""
    card = predictor.model.card
    around = (block.top - MARGIN, block.left - MARGIN, block.size + 2 * MARGIN)
    probability = predictor({name: scene.read(name, *around)[None] for name in card.inputs})[0]
    truth = scene.read(LABELS, block.top, block.left, block.size).numpy()
    heads = card.heads[: len(truth)]
    probability = probability[: len(heads), MARGIN:-MARGIN, MARGIN:-MARGIN]
    probability[:, np.isnan(truth[0])] = np.nan
    transform = scene.grid.transform @ Affine.translation(block.left, block.top)
    grid = GeoBox(truth.shape[1:], transform, scene.grid.crs)
    return as_layer(probability, grid, heads), as_layer(truth, grid, heads)


def fit_threshold(
    probabilities: Sequence[xr.DataArray], truths: Sequence[xr.DataArray]
) -> tuple[float, dict[str, Any]]:
    """The threshold of the best IoU, and the curves of IoU, precision and recall."""
    histograms = np.zeros((2, STEPS))
    for probability, truth in zip(probabilities, truths, strict=True):
        values, labels = probability.values[0], truth.values[0]
        histograms += [
            np.histogram(values[m], STEPS, (0, 1))[0] for m in (labels < 0.5, labels >= 0.5)
        ]
    false, true = np.cumsum(histograms[:, ::-1], axis=1)[:, ::-1][:, 1:]
    positives, thresholds = max(histograms[1].sum(), 1), np.arange(1, STEPS) / STEPS
    curves = {
        "threshold": thresholds,
        "iou": true / (positives + false),
        "precision": true / np.maximum(true + false, 1),
        "recall": true / positives,
    }
    # The top of the curve is flat and the sample small: leave 0.5 only for a real gain.
    merit = uniform_filter1d(curves["iou"], 5) - 0.1 * (thresholds - 0.5) ** 2
    best = float(thresholds[merit.argmax()])
    return best, {name: values.round(4).tolist() for name, values in curves.items()}
