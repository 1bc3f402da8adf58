"""A scene's centre-line pixels as a graph: nodes, and the strands of pixels between them.

There may be tens of millions of pixels, so each is one integer: its number in the scene, then the
road's width and probability. Sorting those sorts by number.
"""

import math
from dataclasses import dataclass

import numpy as np

from fusion.roads.chains import Chains
from fusion.roads.thinning import ring
from sensors.compiled import kernel

NUMBER, _WIDTH = 25, 17
"""Where a pixel's number and its width begin, in bits."""
STRAND = np.dtype(
    [("first", "i8", 2), ("second", "i8", 2), ("steps", "i8"), ("inner", "f8"), ("doubt", "f8")]
)
"""The positions of the first two pixels from either end, the length between the second, and the
sum of the inner pixels' doubt: 1 up to the threshold, falling to 0 at twice that or at 1."""
_CERTAIN, _PROBABILITY = 2**16, 2**_WIDTH - 1
_PLAIN, _NODE, _WALKED = 0, 1, 2
_KINDS = np.array([_PLAIN if sides.bit_count() == 2 else _NODE for sides in range(256)], np.uint8)
_BEFORE = 0b11000011
"""The sides, as bits in the order of `ring`, of neighbours with lower numbers."""


def pack(numbers: np.ndarray, widths: np.ndarray | int, probability: np.ndarray) -> np.ndarray:
    steps = np.rint(probability.clip(0, 1) * _CERTAIN).astype(np.int64)
    return numbers << NUMBER | np.asarray(widths, np.int64) << _WIDTH | steps


def find(pixels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Where some numbers are, or belong, among sorted pixels."""
    return np.searchsorted(pixels, numbers << NUMBER)


@dataclass
class Sketch:
    """Nodes in pixel units, and a link for each strand."""

    xy: np.ndarray
    radius: np.ndarray
    is_exit: np.ndarray
    """Whether the road leaves the data at this node."""
    nodes: np.ndarray
    """Their positions in `pixels`, sorted."""
    links: np.ndarray
    strands: np.ndarray
    """For each link, `STRAND`."""
    stride: int
    """A pixel's number is `row * stride + column`. A spare column keeps the rows apart."""
    pixels: np.ndarray
    partners: np.ndarray
    """The XOR of the positions of each pixel's neighbours: within a strand, one gives the other."""

    @classmethod
    def of(cls, pixels: np.ndarray, stride: int, pinned: np.ndarray, threshold: float) -> "Sketch":
        """Nodes are the ends, the junctions, and the pixels at the positions `pinned`."""
        sides, partners = np.zeros(len(pixels), np.uint8), np.zeros(len(pixels), np.uint32)
        _link(pixels, stride, sides, partners)
        kinds = _KINDS[sides]
        kinds[pinned] = _NODE
        sure = min(2.0 * threshold, 1.0) * _CERTAIN
        span = max(sure - threshold * _CERTAIN, 1.0)

        def walk_from(nodes: np.ndarray) -> np.ndarray:
            kinds[nodes] = _NODE
            node, side = np.nonzero(np.unpackbits(sides[nodes, None], axis=1, bitorder="little"))
            strands = np.zeros(len(node), STRAND)
            strands["first"][:, 0] = nodes[node]
            strands["second"][:, 0] = find(
                pixels, (pixels[nodes[node]] >> NUMBER) + ring(stride)[side]
            )
            _walk(pixels, stride, partners, kinds, sure, span, strands)
            return strands[strands["steps"] > 0]

        strands = walk_from(np.flatnonzero(kinds == _NODE))
        in_rings = np.flatnonzero(kinds == _PLAIN)
        strands = np.append(strands, walk_from(in_rings[sides[in_rings] & _BEFORE == 0]))
        nodes = np.flatnonzero(kinds == _NODE)
        xy = _centres(pixels[nodes], stride)
        radius, links = (
            (pixels[nodes] >> _WIDTH & 255) / 2,
            np.searchsorted(nodes, strands["first"]),
        )
        is_exit = np.zeros(len(nodes), bool)
        return cls(xy, radius, is_exit, nodes, links, strands, stride, pixels, partners)

    def node_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.nodes, positions)

    def keep(self, is_kept: np.ndarray) -> None:
        """Drop the other links."""
        self.links, self.strands = self.links[is_kept], self.strands.compress(is_kept)

    def lengths(self, chains: Chains) -> np.ndarray:
        """Of the chains, from where their nodes are now."""
        ends, seconds = self.xy.view(complex)[self.links, 0], self.pixels[self.strands["second"]]
        beside = _centres(seconds, self.stride).view(complex)[..., 0]
        long = np.abs(beside - ends).sum(axis=1) + self.strands["inner"]
        lengths = np.where(self.strands["steps"] > 1, long, np.abs(ends[:, 1] - ends[:, 0]))
        return np.bincount(chains.of_link, lengths, len(chains))

    def doubts(self, chains: Chains) -> np.ndarray:
        """The mean along each chain, from 0 to 1."""
        return np.bincount(chains.of_link, self.strands["doubt"], len(chains)) / self.sizes(chains)

    def sizes(self, chains: Chains) -> np.ndarray:
        """How many pixels each chain has."""
        return np.bincount(chains.of_link, self.strands["steps"], len(chains)).astype(int) + 1

    def unroll(self, chains: Chains, first: int, stop: int, size: int) -> tuple[np.ndarray, ...]:
        """The complex place and the probability of all `size` pixels of a range of chains."""
        walk = chains.walk[chains.starts[first] - first : chains.starts[stop] - stop]
        is_last = np.diff(chains.of_link[walk // 2], append=-1) != 0
        ends = self.xy.view(complex)[self.links.ravel()[walk[:, None] ^ (0, 1)], 0]
        out = np.empty(size, complex), np.empty(size)
        _unroll(self.pixels, self.stride, self.partners, self.strands, walk, is_last, ends, *out)
        return out


def _centres(pixels: np.ndarray, stride: int) -> np.ndarray:
    return np.stack(np.divmod(pixels >> NUMBER, stride)[::-1], axis=-1) + 0.5


@kernel
def _link(pixels: np.ndarray, stride: int, sides: np.ndarray, partners: np.ndarray) -> None:
    """Link pixels to their neighbours; diagonally only if no pixel borders both."""
    below = 0
    for index in range(len(pixels)):
        pixel = pixels[index] >> NUMBER
        while below < len(pixels) and pixels[below] >> NUMBER < pixel + stride - 1:
            below += 1
        east = south_east = south = south_west = -1
        for other in range(below, min(below + 3, len(pixels))):
            offset = (pixels[other] >> NUMBER) - pixel - stride
            south_west = other if offset == -1 else south_west
            south = other if offset == 0 else south
            south_east = other if offset == 1 else south_east
        if index + 1 < len(pixels) and pixels[index + 1] >> NUMBER == pixel + 1:
            east = index + 1
        if south >= 0 or east >= 0:
            south_east = -1
        if south >= 0 or pixels[index - 1] >> NUMBER == pixel - 1:
            south_west = -1
        for side, other in ((2, east), (3, south_east), (4, south), (5, south_west)):
            if other >= 0:
                sides[index] |= 1 << side
                sides[other] |= 1 << (side ^ 4)
                partners[index] ^= other
                partners[other] ^= index


@kernel
def _walk(
    pixels: np.ndarray,
    stride: int,
    partners: np.ndarray,
    kinds: np.ndarray,
    sure: float,
    span: float,
    strands: np.ndarray,
) -> None:
    """Complete each strand from its start, unless it was walked from its other end."""
    for strand in strands:
        before, at = strand.first[0], strand.second[0]
        if kinds[at] == _WALKED or (kinds[at] == _NODE and at < before):
            continue
        steps, inner = 1, 0.0
        while kinds[at] != _NODE:
            strand.doubt += min(max((sure - (pixels[at] & _PROBABILITY)) / span, 0.0), 1.0)
            if steps > 1:
                step = abs((pixels[at] >> NUMBER) - (pixels[before] >> NUMBER))
                inner += 1.0 if step in (1, stride) else math.sqrt(2)
            kinds[at], before, at, steps = _WALKED, at, partners[at] ^ before, steps + 1
        strand.first[1], strand.second[1], strand.steps, strand.inner = at, before, steps, inner


@kernel
def _unroll(
    pixels: np.ndarray,
    stride: int,
    partners: np.ndarray,
    strands: np.ndarray,
    walk: np.ndarray,
    is_last: np.ndarray,
    ends: np.ndarray,
    xy: np.ndarray,
    probability: np.ndarray,
) -> None:
    size = 0
    for number, tip in enumerate(walk):
        strand, start = strands[tip // 2], size
        before = at = strand.first[tip % 2]
        for step in range(strand.steps + is_last[number]):
            row, column = divmod(pixels[at] >> NUMBER, stride)
            xy[size] = complex(column + 0.5, row + 0.5)
            probability[size] = (pixels[at] & _PROBABILITY) / _CERTAIN
            size += 1
            before, at = at, partners[at] ^ before if step else strand.second[tip % 2]
        xy[start] = ends[number, 0]
        if is_last[number]:
            xy[size - 1] = ends[number, 1]
