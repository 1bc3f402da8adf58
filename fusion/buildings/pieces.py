"""Pixel outlines with their sums, cut out chunk by chunk and joined exactly.

Coordinates are the scene's whole pixel corners and sums are integers, so the order of joining
cannot change a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import rasterio.features
import shapely
from affine import Affine
from scipy.sparse import csr_array, vstack

from sensors.groups import linked_groups

PROBABILITY_STEPS = 2**16
HEIGHT_STEP, HEIGHT_STEPS = 0.1, 10_000


@dataclass(frozen=True)
class Pieces:
    outlines: np.ndarray
    sums: np.ndarray
    """Each piece's core pixels, and its probabilities in `PROBABILITY_STEPS`."""
    heights: csr_array
    """Each piece's pixels at each step of height."""

    @classmethod
    def cut(
        cls,
        numbers: np.ndarray,
        corner: tuple[int, int],
        cores: np.ndarray,
        probability: np.ndarray,
        height: np.ndarray | None,
    ) -> tuple["Pieces", np.ndarray]:
        """The pieces of a chunk whose first pixel is at `corner`, and their numbers."""
        mask = numbers > 0
        present = np.flatnonzero(np.bincount(numbers[mask]))
        owners = np.searchsorted(present, numbers[mask])
        weights = cores[mask], np.rint(probability[mask].clip(0, 1) * PROBABILITY_STEPS)
        sums = np.column_stack([np.bincount(owners, each, len(present)) for each in weights])
        metres = np.full(len(owners), np.nan) if height is None else height[mask]
        seen = np.isfinite(metres)
        steps = np.rint(metres[seen] / HEIGHT_STEP).clip(0, HEIGHT_STEPS - 1).astype(np.int32)
        counts = np.ones(len(steps), np.int64), (owners[seen], steps)
        heights = csr_array(counts, shape=(len(present), HEIGHT_STEPS))
        return cls(_outlines(numbers, present, corner), sums, heights), present

    @classmethod
    def concatenate(cls, parts: Sequence["Pieces"]) -> "Pieces":
        outlines, sums, heights = zip(
            *((p.outlines, p.sums, p.heights) for p in parts), strict=True
        )
        return cls(np.concatenate(outlines), np.concatenate(sums), vstack(heights, "csr"))

    def __len__(self) -> int:
        return len(self.outlines)

    def __getitem__(self, chosen: np.ndarray) -> "Pieces":
        return Pieces(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def joined(self, first: np.ndarray, second: np.ndarray) -> "Pieces":
        """With each piece of `first` and its partner in `second` as one."""
        if not len(first):
            return self
        groups = linked_groups(first, second, len(self))
        members = csr_array((np.ones(len(self), np.int64), (groups, np.arange(len(self)))))
        outlines = _unite(self.outlines, groups)
        return Pieces(outlines, members @ self.sums, members @ self.heights)

    def with_annexes_joined(self, min_core: float) -> "Pieces":
        """A piece with too small a core joins the neighbour with which it shares the most wall."""
        outlines, is_small = self.outlines, self.sums[:, 0] < min_core
        small = np.flatnonzero(is_small)
        annex, other = shapely.STRtree(outlines).query(outlines[small], "touches")
        annex = small[annex]
        shared = shapely.length(shapely.intersection(outlines[annex], outlines[other]))
        annex, other, shared = (values[shared > 0] for values in (annex, other, shared))
        place = shapely.get_coordinates(shapely.point_on_surface(outlines[other]))
        order = np.lexsort([*place.T, -shared, is_small[other], annex])
        best = order[np.unique(annex[order], return_index=True)[1]]
        return self.joined(annex[best], other[best])

    def confidence(self) -> np.ndarray:
        return self.sums[:, 1] / PROBABILITY_STEPS / shapely.area(self.outlines)

    def median_height(self) -> np.ndarray:
        """In metres; NaN for a piece without any height."""
        heights = self.heights.sorted_indices()
        below = np.append(0, np.cumsum(heights.data))
        start, stop = below[heights.indptr[:-1]], below[heights.indptr[1:]]
        middle = np.searchsorted(below, (start + stop) // 2, "right") - 1
        steps = np.append(heights.indices, 0)[middle]
        return np.where(stop > start, (steps * HEIGHT_STEP).round(1), np.nan)


def _outlines(numbers: np.ndarray, present: np.ndarray, corner: tuple[int, int]) -> np.ndarray:
    shapes = rasterio.features.shapes(numbers, numbers > 0, transform=Affine.translation(*corner))
    rings, owners, groups = list[np.ndarray](), [], []
    for index, (shape, number) in enumerate(shapes):
        rings += map(np.array, shape["coordinates"])
        owners += [index] * len(shape["coordinates"])
        groups.append(number)
    polygons = polygons_of(rings, np.array(owners))
    return _unite(polygons, np.searchsorted(present, groups)) if rings else polygons


def polygons_of(rings: Sequence[np.ndarray], owners: np.ndarray) -> np.ndarray:
    """From the corners of rings, and the polygon of each. A polygon's first ring is its outer."""
    if not rings:
        return np.empty(0, object)
    ring_of = np.repeat(np.arange(len(rings)), list(map(len, rings)))
    closed = shapely.linearrings(np.concatenate(rings), indices=ring_of)
    return shapely.polygons(closed, indices=owners)


def _unite(polygons: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The union of each group, with no vertex but its corners, and those in a fixed order."""
    order = np.argsort(groups, kind="stable")
    members = np.split(polygons[order], np.cumsum(np.bincount(groups))[:-1])
    united = [each[0] if len(each) == 1 else shapely.union_all(each) for each in members]
    return shapely.normalize(
        shapely.simplify(shapely.normalize(united), 0, preserve_topology=False)
    )
