"""Matching images of different sensors by the direction of their edges, in pixels.

Brightness means something else to each sensor, but a field's border or a street runs the same way
in all of them. Offsets are `(down, right)`: where the moving image shows the reference's ground.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

MAX_OFFSET = 16
SEARCH = 2 * MAX_OFFSET
"""Searching further than is accepted shows up a peak that is the echo of a street grid."""
CELL = 48
MIN_CELLS = 4
MIN_HEIGHT = 6.0
"""In standard deviations of the correlation. Chance gives about 4 among this many offsets."""
MAX_RIVAL = 0.7
MIN_CONFIDENCE = 0.9
MAX_DISSENT = 0.15
_RESAMPLINGS = 200


@dataclass(frozen=True)
class Match:
    offset: tuple[float, float] = (0.0, 0.0)
    confidence: float = 0.0
    doubt: str | None = None
    """Why the offset cannot be trusted, if it cannot."""


def edge_directions(planes: np.ndarray) -> np.ndarray:
    """`(plane, y, x)` as one complex image: twice the edge's angle, and how clear it is, 0 to 1.

    Doubling the angle makes bright-on-dark equal dark-on-bright. A gap and its rim are 0.
    """
    direction = np.zeros(planes.shape[1:], np.complex64)
    energy = np.zeros(planes.shape[1:], np.float32)
    for plane in np.where(np.isfinite(planes), planes, np.nan):
        down, right = np.gradient(ndimage.gaussian_filter(plane, 0.7, radius=2))
        gradient = right + 1j * down
        gradient[np.isnan(gradient)] = 0
        strength = np.abs(gradient)
        if strength.any():
            gradient /= strength[strength > 0].mean()
            direction += gradient**2
            energy += np.abs(gradient) ** 2
    if not energy.any():
        return direction
    floor = 0.5 * np.median(energy[energy > 0])
    return direction / (ndimage.gaussian_filter(energy, 1.0) + floor)


def correlate(reference: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """The correlation of two `edge_directions` at each offset, `(cell, down, right)`.

    Cells share no pixel of the reference, so each is a witness of its own.
    """
    padded = np.pad(moving, SEARCH)
    side = 2 * SEARCH + 1
    size = (fft.next_fast_len(CELL + 2 * SEARCH),) * 2
    surfaces = []
    for rows in even_slices(reference.shape[0], CELL):
        for columns in even_slices(reference.shape[1], CELL):
            cell = _centred(reference[rows, columns])
            if not cell.any() or not moving[rows, columns].any():
                continue
            around = padded[*(slice(at.start, at.stop + 2 * SEARCH) for at in (rows, columns))]
            spectrum = fft.fft2(_centred(around), size) * fft.fft2(cell, size).conj()
            surfaces.append(fft.ifft2(spectrum).real[:side, :side])
    stacked = np.array(surfaces, np.float32).reshape(-1, side, side)
    # Streets that merely run the same way raise the whole surface; only a peak tells a position.
    return stacked - ndimage.uniform_filter(stacked, (1, 13, 13))


def find_match(windows: Sequence[np.ndarray]) -> Match:
    """The offset that the `correlate` results of all windows point to, and whether to trust it."""
    if sum(map(len, windows)) < MIN_CELLS:
        return Match(doubt="too little common ground with detail")
    cells = np.concatenate(windows)
    offset, height, rival = _peak(cells.sum(axis=0))
    if height < MIN_HEIGHT or rival > MAX_RIVAL:
        return Match(doubt="no clear match")

    confidence, doubt = _agreement(cells, offset), None
    if np.abs(offset).max() > MAX_OFFSET:
        doubt = f"further than {MAX_OFFSET} pixels"
    elif confidence < MIN_CONFIDENCE:
        doubt = "no clear match"
    elif _dissent(windows, offset) > MAX_DISSENT:
        doubt = "differs from place to place"
    return Match((float(offset[0]), float(offset[1])), confidence, doubt)


def peaks_in_place(cells: np.ndarray) -> bool:
    """Whether some of the ground lines up unmoved, however much higher the peak of another part."""
    surface = cells.sum(axis=0)
    is_peak = surface == ndimage.maximum_filter(surface, 3)
    near = np.s_[SEARCH - 1 : SEARCH + 2, SEARCH - 1 : SEARCH + 2]
    return bool((surface * is_peak)[near].max() > MIN_HEIGHT * np.abs(surface).mean())


def even_slices(length: int, longest: int) -> list[slice]:
    count = -(-length // longest)
    return [slice(i * length // count, (i + 1) * length // count) for i in range(count)]


def _centred(directions: np.ndarray) -> np.ndarray:
    is_edge = directions != 0
    return directions - is_edge * np.complex64(directions.sum() / max(is_edge.sum(), 1))


def _peak(surface: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The highest point's offset, its height in deviations, and the next peak as a share of it."""
    row, column = np.unravel_index(surface.argmax(), surface.shape)
    top = surface[row, column]
    if top <= 0 or not (0 < row < 2 * SEARCH and 0 < column < 2 * SEARCH):
        return np.zeros(2), 0.0, 1.0
    lines = surface[row - 1 : row + 2, column], surface[row, column - 1 : column + 2]
    vertex = [(after - before) / (4 * top - 2 * (before + after)) for before, _, after in lines]
    rows, columns = np.indices(surface.shape)
    elsewhere = surface[np.hypot(rows - row, columns - column) > 4]
    return np.add((row, column), vertex) - SEARCH, top / elsewhere.std(), elsewhere.max() / top


def _agreement(cells: np.ndarray, offset: np.ndarray) -> float:
    """The share of bootstrap samples of the cells that peak within a pixel, or a quarter, of it."""
    count = len(cells)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLINGS)
    tops = (draws.astype(np.float32) @ cells.reshape(count, -1)).argmax(axis=1)
    peaks = np.column_stack(np.unravel_index(tops, cells.shape[1:])) - SEARCH
    leeway = max(1.0, float(np.hypot(*offset)) / 4)
    return float((np.abs(peaks - offset.round()).max(axis=1) <= leeway).mean())


def _dissent(windows: Sequence[np.ndarray], offset: np.ndarray) -> float:
    """Of the windows with a clear peak of their own, the share made over a pixel worse."""
    peaks = (_peak(cells.sum(axis=0)) for cells in windows if len(cells))
    own = [at for at, height, rival in peaks if height >= MIN_HEIGHT and rival <= MAX_RIVAL]
    harmed = [np.hypot(*(at - offset)) > np.hypot(*at) + 1 for at in own]
    return sum(harmed) / max(len(harmed), 1)
