"""A road mask to centre lines one pixel wide. Each step looks only a known distance around."""

import math

import cv2
import numpy as np
from numba import njit

TAPER, TAPER_AT_JUNCTION = 4.0, 1.5
"""A tip is cut back where the half width grows by a pixel in fewer pixels than this."""


def _guo_hall_table() -> np.ndarray:
    """Whether a pixel goes, by the parity of the step and its neighbours' bits (see `ring`)."""
    n, ne, e, se, s, sw, w, nw = (np.arange(256) >> np.arange(8)[:, None] & 1).astype(bool)
    pieces = np.sum([~n & (ne | e), ~e & (se | s), ~s & (sw | w), ~w & (nw | n)], axis=0)
    sides = np.minimum(
        np.sum([nw | n, ne | e, se | s, sw | w], axis=0),
        np.sum([n | ne, e | se, s | sw, w | nw], axis=0),
    )
    is_spare = (pieces == 1) & (sides >= 2) & (sides <= 3)
    return np.array([is_spare & ~((s | sw | ~nw) & w), is_spare & ~((n | ne | ~se) & e)])


_GOES = _guo_hall_table()


def fill_holes(mask: np.ndarray, size: int) -> None:
    """Fill, in place, the holes of a byte mask that fit in `size` x `size` pixels."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        # The outline of a hole runs on the pixels round it, in the positive direction.
        if max(cv2.boundingRect(outline)[2:]) <= size + 2 and cv2.contourArea(outline, True) > 0:
            cv2.fillPoly(mask, [outline], 1)


def thin(mask: np.ndarray, steps: int, look_back: int) -> tuple[np.ndarray, np.ndarray]:
    """Thin a byte mask in place, and cut back tips by up to `look_back` pixels.

    Returns the flat indices that are left, and a flat image that holds the road's width at those.
    An area too wide to thin in so many steps is left as an outline.
    """
    mask[[0, -1]] = mask[:, [0, -1]] = 0
    on, around = mask.ravel(), ring(mask.shape[1])
    pixels, widths = _thin(on, np.flatnonzero(mask.view(bool)), around, steps, _GOES)
    _cut_tips(on, pixels, widths, around, look_back)
    return pixels[on[pixels] > 0], widths


def ring(width: int) -> np.ndarray:
    """The flat offsets of a pixel's eight neighbours, clockwise from north."""
    return np.array([-width, 1 - width, 1, width + 1, width, width - 1, -1, -width - 1])


@njit(nogil=True, cache=True, inline="always")
def _neighbours(on: np.ndarray, pixel: int, around: np.ndarray) -> int:
    bits = 0
    for side in range(8):
        bits |= on[np.uint64(pixel + around[side])] << side
    return bits


@njit(nogil=True, cache=True)
def _thin(
    on: np.ndarray, pixels: np.ndarray, around: np.ndarray, steps: int, goes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # Only a pixel that lost a neighbour in the last two steps can go, so only those are queued.
    touched = np.zeros(len(on), np.uint8)
    queue, upcoming, gone = pixels.copy(), np.empty_like(pixels), np.empty_like(pixels)
    size = len(queue)
    for step in range(1, steps + 1):
        count = 0
        for pixel in queue[:size]:
            gone[count] = pixel
            count += goes[step % 2, _neighbours(on, pixel, around)]
        for pixel in gone[:count]:
            on[pixel] = 0
        queued = 0
        for pixel in gone[:count]:
            for side in range(8):
                other = np.uint64(pixel + around[side])
                fresh = on[other] & (touched[other] != step)
                upcoming[queued] = other
                touched[other] = step
                queued += fresh
        for pixel in queue[:size]:
            if on[pixel] and touched[pixel] == step - 1:
                upcoming[queued] = pixel
                queued += 1
        queue, upcoming, size = upcoming, queue, queued
    left = pixels[on[pixels] > 0]
    is_inside = np.array([_neighbours(on, pixel, around) == 255 for pixel in left], np.bool_)
    on[left[is_inside]] = 0
    left = left[~is_inside]
    # Each step took one pixel off the width.
    touched[left] += np.uint8(1)
    return left, touched


@njit(nogil=True, cache=True)
def _cut_tips(
    on: np.ndarray, pixels: np.ndarray, widths: np.ndarray, around: np.ndarray, look_back: int
) -> None:
    """Thinning curls a line into the corner of a blunt end, off the road's direction."""
    cut = []
    for end in pixels:
        if onward(on, end, -1, around)[0] != 1:
            continue
        walk = walk_back(on, end, around, look_back)
        taper = TAPER_AT_JUNCTION if onward(on, walk[-1], -1, around)[0] > 2 else TAPER
        fullness = [taper * widths[at] / 2 - apart(at, end, around[4]) for at in walk]
        for step in range(np.argmax(np.array(fullness))):
            cut.append(walk[step])
    for pixel in cut:
        on[pixel] = 0


@njit(nogil=True, cache=True, inline="always")
def onward(on: np.ndarray, pixel: int, previous: int, around: np.ndarray) -> tuple[int, int]:
    """How many ways lead on from a skeleton pixel, and one of them."""
    count, following = 0, pixel
    for side in range(8):
        other = pixel + around[side]
        if not on[other] or other == previous:
            continue
        if side % 2 == 0 or not (on[pixel + around[side - 1]] or on[pixel + around[side - 7]]):
            count, following = count + 1, other
    return count, following


@njit(nogil=True, cache=True)
def walk_back(on: np.ndarray, end: int, around: np.ndarray, steps: int) -> list[int]:
    """The pixels from a dead end on, for so many steps or as far as a junction."""
    walk = [end]
    for step in range(steps):
        count, following = onward(on, walk[-1], walk[-2] if step else -1, around)
        if count != 1:
            break
        walk.append(following)
    return walk


@njit(nogil=True, cache=True, inline="always")
def apart(first: int, second: int, width: int) -> float:
    return math.hypot(first // width - second // width, first % width - second % width)
