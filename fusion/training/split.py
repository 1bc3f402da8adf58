"""Holding spatial blocks out of the labelled ground."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from odc.geo.geobox import GeoBox

from fusion.training.cache import CELL

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.15
MAX_VALIDATION_BLOCKS = 48
HELD_OUT_UNTIL = 0.7
"""After this share of a training, the validation blocks are learnt too: on small ground, they may
hold its only example of something."""
CATCH_UP = 4
"""They are then drawn so much more often, and end up seen about as often as the rest."""
_MAX_BLOCK_CELLS, _MIN_BLOCKS = 16, 30


@dataclass(frozen=True)
class Block:
    """A square of one scene, in pixels."""

    scene: int
    top: int
    left: int
    size: int

    def part_of(self, grid: GeoBox) -> GeoBox:
        return grid[self.top : self.top + self.size, self.left : self.left + self.size]

    @property
    def cells(self) -> tuple[slice, slice]:
        return (
            slice(self.top // CELL, (self.top + self.size) // CELL),
            slice(self.left // CELL, (self.left + self.size) // CELL),
        )


@dataclass(frozen=True)
class Split:
    validation: Sequence[Block]
    test: Sequence[Block]
    training_cells: Sequence[np.ndarray]
    """For each scene, which cells are in no held-out block."""

    @property
    def final_cells(self) -> list[np.ndarray]:
        """For each scene, how much each cell counts at the end of a training."""
        weights = [cells.astype(np.uint8) for cells in self.training_cells]
        for block in self.validation:
            weights[block.scene][block.cells] = CATCH_UP
        return weights


def split_blocks(counts: Sequence[np.ndarray], *, with_test: bool) -> Split:
    """Hold out blocks from the emptiest to the densest, the same ones whatever the seed.

    `counts` are each scene's labelled and positive pixels by cell.
    """
    labelled_cells = sum(np.count_nonzero(count[0]) for count in counts)
    cells = int(np.clip(math.sqrt(labelled_cells / _MIN_BLOCKS), 1, _MAX_BLOCK_CELLS))
    totals = {
        block: count[:, *block.cells].sum(axis=(1, 2))
        for scene, count in enumerate(counts)
        for row in range(0, count.shape[1], cells)
        for column in range(0, count.shape[2], cells)
        for block in [Block(scene, row * CELL, column * CELL, cells * CELL)]
    }
    # Slivers of labels are too little to score on, so they stay in training.
    enough = max(labelled for labelled, _ in totals.values()) / 3
    blocks = [block for block, (labelled, _) in totals.items() if labelled > enough]
    blocks.sort(key=lambda block: totals[block][1] / totals[block][0])

    test = _evenly(blocks, round(TEST_SHARE * len(blocks))) if with_test else []
    taken = set(test)
    rest = [block for block in blocks if block not in taken]
    validation = _evenly(rest, min(round(VALIDATION_SHARE * len(blocks)), MAX_VALIDATION_BLOCKS))
    training_cells = [np.ones(count.shape[1:], bool) for count in counts]
    for block in (*test, *validation):
        training_cells[block.scene][block.cells] = False
    return Split(validation, test, training_cells)


def _evenly(blocks: Sequence[Block], count: int) -> list[Block]:
    count = min(max(count, 1), len(blocks))
    return [blocks[int((index + 0.5) * len(blocks) / count)] for index in range(count)]
