"""PCA and MNF: fitted on streamed windows, and applied to cubes with other bands."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import scipy.linalg
from odc.geo.geobox import GeoBox

from sensors.errors import InputError
from sensors.grid import reproject, touching
from sensors.hyperspectral.bands import Bands, matching
from sensors.raster import RasterFile
from sensors.source import Fitted

Method = Literal["pca", "mnf", "none"]
MAX_MISSING_SHARE, MAX_MISSING_NM = 0.25, 100
"""How many of a model's bands a cube may lack, and how far from the nearest one that it has."""
_FIT_SIDE, _FIT_PIXELS, _MAX_WINDOWS = 64, 250_000, 4096


class Moments:
    """The mean and covariance of spectra that arrive in batches."""

    def __init__(self, bands: int) -> None:
        self.count, self.mean, self.scatter = 0, np.zeros(bands), np.zeros((bands, bands))

    def add(self, pixels: np.ndarray) -> None:
        """Count the complete spectra of `(band, y, x)`."""
        spectra = pixels[:, np.isfinite(pixels).all(axis=0)].astype(np.float64)
        if not (count := spectra.shape[1]):
            return
        step = spectra.mean(axis=1) - self.mean
        spectra -= (self.mean + step)[:, None]
        share = count / (self.count + count)
        self.scatter += spectra @ spectra.T + np.outer(step, step) * self.count * share
        self.mean += step * share
        self.count += count

    @property
    def covariance(self) -> np.ndarray:
        return self.scatter / max(self.count - 1, 1)


def fit_reduction(
    rasters: Sequence[RasterFile], grids: Sequence[GeoBox], bands: Bands, method: Method, count: int
) -> dict[str, np.ndarray]:
    """The first `count` components of the rasters' own pixels under the grids."""
    signal, differences = Moments(len(bands)), Moments(len(bands))
    for pixels in _windows(rasters, grids):
        signal.add(pixels)
        if method == "mnf":
            differences.add(np.diff(pixels, axis=1))
            differences.add(np.diff(pixels, axis=2))
        if signal.count >= _FIT_PIXELS:
            break
    if signal.count < 2 or not signal.scatter.any():
        raise InputError(
            f"{rasters[0].path} has {signal.count} complete spectra on the labelled ground, and no "
            "two that differ. Check that it covers the labels, or remove it."
        )
    covariance, axes = signal.covariance, np.eye(len(bands))
    if method != "none":
        # Neighbours share their signal, so their difference holds the noise of both.
        noise = _regular(differences.covariance / 2, covariance) if method == "mnf" else None
        axes = scipy.linalg.eigh(covariance, noise)[1].T[::-1][:count]
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
        axes = axes * np.sign(largest)
    return {
        "wavelengths": bands.centres.copy(),
        "widths": bands.widths.copy(),
        "mean": signal.mean,
        "covariance": covariance,
        "axes": axes,
    }


def adapt(fitted: Fitted, bands: Bands, path: str) -> tuple[np.ndarray, np.ndarray]:
    """Weights and a bias that turn a spectrum in `bands` into one at the fitted wavelengths.

    A band that the cube lacks takes the value expected from the others in the training data.
    """
    wanted = Bands(fitted["wavelengths"], fitted["widths"])
    weights, bias = matching(bands, wanted), np.zeros(len(wanted))
    has = weights.any(axis=1)
    if has.all():
        return weights, bias
    if (~has).mean() > MAX_MISSING_SHARE or (
        wanted[has].nearest(wanted.centres)[1].max() > MAX_MISSING_NM
    ):
        raise InputError(
            f"The wavelengths of {path} do not fit the model. It has {bands}, about "
            f"{np.median(bands.widths):.0f} nm wide; the model was trained on {wanted}, about "
            f"{np.median(wanted.widths):.0f} nm wide, of which it lacks {(~has).sum()} "
            f"({wanted.spans(~has)}). Give it a cube that covers them, or train on the "
            "wavelengths that both have (`ranges` or `resample`)."
        )
    mean, covariance = fitted["mean"], fitted["covariance"]
    known = _regular(covariance[np.ix_(has, has)], covariance)
    slopes = scipy.linalg.solve(known, covariance[np.ix_(has, ~has)], assume_a="pos").T
    weights[~has], bias[~has] = slopes @ weights[has], mean[~has] - slopes @ mean[has]
    return weights, bias


def _regular(matrix: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Invertible, even with fewer pixels than bands or with bands that were interpolated."""
    return matrix + 1e-6 * covariance.diagonal().mean() * np.eye(len(matrix))


def _windows(rasters: Sequence[RasterFile], grids: Sequence[GeoBox]) -> Iterator[np.ndarray]:
    """Unresampled windows, since resampling smooths the noise, in a fixed random order."""
    regions = []
    for grid in grids:
        for index in touching([raster.grid.extent for raster in rasters], grid):
            own = rasters[index].grid
            x, y = np.array(reproject(grid.extent, own.crs).geom.convex_hull.exterior.xy)
            columns, rows = np.round(~own.transform @ (x, y), 3)
            starts, stops = (
                np.clip([edge(rows), edge(columns)], 0, own.shape.yx) for edge in (np.min, np.max)
            )
            regions.append((rasters[index], np.floor(starts), np.ceil(stops)))
    cells = [np.ceil((stops - starts) / _FIT_SIDE).astype(int) for _, starts, stops in regions]
    firsts = np.cumsum([0, *map(np.prod, cells)])
    for pick in np.random.default_rng(0).choice(firsts[-1], min(firsts[-1], _MAX_WINDOWS), False):
        region = int(np.searchsorted(firsts, pick, "right")) - 1
        raster, starts, stops = regions[region]
        corner = starts + _FIT_SIDE * np.array(divmod(pick - firsts[region], cells[region][1]))
        spans = zip(corner, np.minimum(corner + _FIT_SIDE, stops), strict=True)
        yield raster.read_window(*(slice(int(start), int(stop)) for start, stop in spans))
