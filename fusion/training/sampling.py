"""Drawing batches of crops from the cached scenes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter

from fusion.training.cache import CELL, EXTRA_HEADS, LABELS, CachedScene

Crop = dict[str, torch.Tensor]
"""Every source and the labels, by name, each at its own stride."""
Draw = Callable[[np.random.Generator], Crop]

_OVERHANG = 16
"""How far a crop may reach past a scene, so that the network learns what an edge is."""


class CropSampler:
    """Draws well-labelled crops: half of them evenly, half where the target is dense.

    `weights` say, for each scene, how often each cell is drawn. Labels are hidden where it is 0.
    """

    def __init__(
        self,
        scenes: Sequence[CachedScene],
        counts: Sequence[np.ndarray],
        weights: Sequence[np.ndarray],
        size: int,
    ) -> None:
        self.scenes, self.allowed, self.size = scenes, [each > 0 for each in weights], size
        usable = [count * cells for count, cells in zip(counts, self.allowed, strict=True)]
        reach = (1, size // CELL, size // CELL)
        around = [uniform_filter(c, reach, mode="nearest") * (c[0] > 0) for c in usable]
        labelled, positive = np.concatenate([a.reshape(2, -1) for a in around], axis=1, dtype="f8")
        even, dense = labelled**2, labelled * positive
        chances = even / even.sum() + dense / max(dense.sum(), 1e-9)
        self.cumulative = np.cumsum(chances * np.concatenate(weights, axis=None))
        self.first_cells = np.cumsum([0, *(cells.size for cells in weights)])

    def draw(self, rng: np.random.Generator) -> Crop:
        cell = np.searchsorted(self.cumulative, rng.uniform(0, self.cumulative[-1]))
        index = int(np.searchsorted(self.first_cells, cell, side="right")) - 1
        scene, allowed = self.scenes[index], self.allowed[index]
        centre = np.array(np.unravel_index(cell - self.first_cells[index], allowed.shape))
        corner = (centre + rng.random(2)) * CELL - self.size / 2
        last = np.maximum(np.subtract(scene.grid.shape, self.size), 0) + _OVERHANG
        step = max(scene.strides.values())
        top, left = (np.clip(corner, -_OVERHANG, last) // step * step).astype(int)

        crop = {name: scene.read(name, top, left, self.size) for name in scene.strides}
        if EXTRA_HEADS in crop:
            crop[LABELS] = torch.cat([crop[LABELS], crop.pop(EXTRA_HEADS)])
        rows, columns = (
            np.clip((start + np.arange(self.size)) // CELL, 0, count - 1)
            for start, count in zip((top, left), allowed.shape, strict=True)
        )
        crop[LABELS].masked_fill_(torch.from_numpy(~allowed[rows][:, columns]), torch.nan)
        return crop
