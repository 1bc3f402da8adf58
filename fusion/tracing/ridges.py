"""How much each pixel looks like the middle of a road, and what road lies at a seed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

import cv2
import numpy as np

from fusion.tracing.image import Image, Window

HEADINGS = np.arange(16) * np.pi / 16
WIDTHS = 4 * 2 ** (np.arange(14) / 3)
"""Those that are tried where none is given: 4 to 80 m."""
_SEEDS_FOR_WIDTH = 4
_LENGTH = 3
"""Of a strip, in units."""
_CLUTTER = 0.35
"""The share of a road's contrast that any ground may show."""


@dataclass(frozen=True)
class Road:
    """What the methods are told of the road to trace."""

    image: Image
    width: float
    contrast: float
    """How much brighter than its verges it is at the seeds."""

    @classmethod
    def at(cls, image: Image, seeds: np.ndarray, width: float | None) -> "Road":
        some = seeds[:: -(-len(seeds) // _SEEDS_FOR_WIDTH)]
        widths = [width] if width else [*WIDTHS[1.5 * image.pixel <= WIDTHS]] or [2 * image.pixel]
        roads = [cls(image.suited_to(each), each, 0) for each in reversed(widths)]
        contrasts = np.mean([[road.find(seed)[2] for road in roads] for seed in some], axis=0)
        return replace(roads[contrasts.argmax()], contrast=float(contrasts.max()))

    @property
    def unit(self) -> float:
        """The length in which steps and bends are reckoned."""
        return max(self.width, 4 * self.image.pixel)

    def find(self, seed: complex) -> tuple[complex, float, float]:
        """The centre, heading and contrast of the road that passes a seed."""
        window = self.image.window(np.array([seed]), 3 * self.unit)
        points = window.points(*np.indices(window.pixels.shape))
        is_near = np.abs(points - seed) <= self.width / 2 + window.size
        found = np.array([each[is_near] for each in self._contrasts(window)])
        best, place = np.unravel_index(found.argmax(), found.shape)
        across = 1j * np.exp(1j * HEADINGS[best])
        centre = seed + across * ((points[is_near][place] - seed) / across).real
        return centre, HEADINGS[best], float(found.max())

    def evidence(self, window: Window) -> np.ndarray:
        """0 off the road, and about 1 along its middle."""
        best = reduce(np.maximum, self._contrasts(window)) / self.contrast
        return np.maximum(best - _CLUTTER, 0) / (1 - _CLUTTER)

    def _contrasts(self, window: Window) -> Iterator[np.ndarray]:
        """For each heading, a strip against its brighter verge, so that an edge gives nothing."""
        known = window.pixels[np.isfinite(window.pixels)]
        pixels = np.nan_to_num(window.pixels, nan=np.median(known) if known.size else 0)
        for heading in HEADINGS:
            sizes = self.width / window.size, _LENGTH * self.unit / window.size
            middle, *verges = _strips(*sizes, heading)
            yield np.minimum(*(cv2.filter2D(pixels, -1, middle - verge) for verge in verges))


@lru_cache(maxsize=512)
def _strips(width: float, length: float, heading: float) -> Sequence[np.ndarray]:
    """Kernels that average the road and each verge. Lengths are in pixels."""
    verge = max(0.75 * width, 1.5)
    reach = int(np.hypot(length / 2, width / 2 + verge)) + 1
    rows, columns = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    turned = (columns - 1j * rows) * np.exp(-1j * heading)
    along = cover(turned.real, length)
    aside = (width + verge) / 2
    strips = [
        cover(turned.imag - at, size) for at, size in ((0, width), (aside, verge), (-aside, verge))
    ]
    return [(along * strip / (along * strip).sum()).astype(np.float32) for strip in strips]


def cover(offsets: np.ndarray, width: float) -> np.ndarray:
    """The share of pixels at these offsets that a centred strip covers."""
    return np.clip(width / 2 + 0.5 - np.abs(offsets), 0, 1)
