"""A scene's centre-line pixels, gathered chunk by chunk, with its gaps bridged."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from fusion.roads.chains import list_links
from fusion.roads.gaps import STEPS, TO_ROAD, Ways, find_ways
from fusion.roads.settings import PixelSettings
from fusion.roads.strands import NUMBER, Sketch, find, pack
from fusion.roads.thinning import fill_holes, thin
from sensors import tiling
from sensors.compiled import kernel
from sensors.grid import corner_in
from sensors.layer import grid_of
from sensors.spilling import sparing

DETOUR = 3
"""No bridge is built where the roads already lead there in this many times its length."""
BRIDGE_WIDTH = 2


@dataclass(frozen=True)
class Skeleton:
    stride: int
    pixels: np.ndarray
    """Packed and sorted: see `Sketch`."""
    ways: Ways
    threshold: float

    @classmethod
    def of(cls, layer: xr.DataArray, settings: PixelSettings) -> "Skeleton":
        grid = grid_of(layer)
        trace, keep = partial(_trace_chunk, grid, settings), ("skeleton", settings)
        with sparing():
            parts = tiling.collect(trace, layer, halo=settings.halo, keep=keep, reread=True)
        pixels, *ways = map(np.concatenate, zip(*parts, strict=True))
        pixels.sort()
        return cls(grid.width + 1, pixels, Ways(*ways), settings.threshold)

    def bridged(self, budget: float) -> "Bridged":
        """The centre lines with the ways that cost no more than `budget`."""
        ways = self.ways
        stops = np.cumsum(ways.sizes)
        tips = ways.pixels[np.column_stack([stops - ways.sizes, stops - 1])]
        taken = (ways.costs <= budget) & (ways.exits != TO_ROAD)
        wanted = np.flatnonzero((ways.costs <= budget) & (ways.exits == TO_ROAD))
        if len(wanted):
            wanted = wanted[np.lexsort((tips[wanted, 0], ways.costs[wanted]))]
            taken[wanted] = self._are_shortcuts(tips[wanted], DETOUR * ways.sizes[wanted])

        # Bridges are drawn as pixels, so that two which cross get a junction.
        is_drawn = np.repeat(taken, ways.sizes)
        drawn = np.unique(
            pack(ways.pixels[is_drawn], BRIDGE_WIDTH, np.nan_to_num(ways.probability[is_drawn]))
        )
        at = find(self.pixels, drawn >> NUMBER)
        is_new = self.pixels.take(at, mode="clip") >> NUMBER != drawn >> NUMBER
        pixels = np.insert(self.pixels, at[is_new], drawn[is_new])

        leaves = np.flatnonzero(taken & (ways.exits != TO_ROAD))
        leaves = leaves[np.argsort(tips[leaves, 0])]
        exits = find(pixels, tips[leaves, 1])
        return Bridged(self.stride, pixels, self.threshold, exits, ways.exits[leaves])

    def _are_shortcuts(self, bridges: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Whether each bridge in turn joins pixels more than its limit of steps apart."""
        ends = find(self.pixels, bridges.ravel())
        sketch = Sketch.of(self.pixels, self.stride, ends, self.threshold)
        tips = np.append(sketch.node_at(ends), sketch.links)
        steps = np.append(limits.max() + np.ones_like(limits), sketch.strands["steps"])
        _build_bridges(
            tips, *list_links(tips, len(sketch.xy)), steps, limits, np.full((len(sketch.xy), 2), -1)
        )
        return steps[: len(bridges)] == 1


@dataclass(frozen=True)
class Bridged:
    """A step of its own, so that the skeleton's pixels are freed before the sketch is made."""

    stride: int
    pixels: np.ndarray
    threshold: float
    exits: np.ndarray
    """The positions of the pixels at which roads leave the data."""
    sides: np.ndarray

    def sketch(self) -> Sketch:
        sketch = Sketch.of(self.pixels, self.stride, self.exits, self.threshold)
        sketch.xy[sketch.node_at(self.exits)] += STEPS[self.sides, ::-1] / 2
        sketch.is_exit[sketch.node_at(self.exits)] = True
        return sketch


def _trace_chunk(
    grid: GeoBox, settings: PixelSettings, window: GeoBox, layer: np.ndarray
) -> tuple[np.ndarray, ...]:
    probability, halo = np.ascontiguousarray(layer[0], np.float32), settings.halo
    mask = (probability >= np.float32(settings.threshold)).view(np.uint8)
    fill_holes(mask, settings.hole)
    pixels = thin(mask, settings.thinning_steps, settings.look_back)
    rows, columns = (at - halo for at in np.divmod(pixels, mask.shape[1]))
    pixels = pixels[
        (rows >= 0) & (rows < window.height) & (columns >= 0) & (columns < window.width)
    ]
    ways = find_ways(probability, mask, pixels, settings)
    left, top = (offset - halo for offset in corner_in(window, grid))

    def in_scene(indices: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(indices, mask.shape[1])
        return (rows + top) * (grid.width + 1) + columns + left

    along = np.nan_to_num(probability.ravel()[pixels], nan=settings.threshold)
    packed = pack(in_scene(pixels), mask.ravel()[pixels], along)
    return packed, *ways._replace(pixels=in_scene(ways.pixels))


@kernel
def _build_bridges(
    tips: np.ndarray,
    first: np.ndarray,
    following: np.ndarray,
    steps: np.ndarray,
    limits: np.ndarray,
    seen: np.ndarray,
) -> None:
    """The first links are the bridges, too long for any search until they are built as one step.

    `seen` holds for each node the last search that reached it, and in how many steps.
    """
    for bridge, limit in enumerate(limits):
        queue = [tips[2 * bridge]]
        seen[queue[0], 0], seen[queue[0], 1] = bridge, 0
        for node in queue:
            tip = first[node]
            while tip >= 0:
                other, total = tips[tip ^ 1], seen[node, 1] + steps[tip // 2]
                if total <= limit and (seen[other, 0] != bridge or total < seen[other, 1]):
                    seen[other, 0], seen[other, 1] = bridge, total
                    queue.append(other)
                tip = following[tip]
        if seen[tips[2 * bridge + 1], 0] != bridge:
            steps[bridge] = 1
