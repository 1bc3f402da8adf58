"""A road mask to centre lines one pixel wide. Each step looks only a known distance around."""

import math

import cv2
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sensors.compiled import kernel, subroutine

TAPER, TAPER_AT_JUNCTION = 4.0, 1.5
"""A tip is cut back where the half width grows by a pixel in fewer pixels than this."""
_NONE, _ONE, _LAST = np.uint64(0), np.uint64(1), np.uint64(63)


def fill_holes(mask: np.ndarray, size: int) -> None:
    """Fill, in place, the holes of a byte mask that fit in `size` x `size` pixels."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for outline in outlines:
        # The outline of a hole runs on the pixels round it, in the positive direction.
        if max(cv2.boundingRect(outline)[2:]) <= size + 2 and cv2.contourArea(outline, True) > 0:
            cv2.fillPoly(mask, [outline], 1)


def thin(mask: np.ndarray, steps: int, look_back: int) -> np.ndarray:
    """Thin a byte mask in place, and cut back tips by up to `look_back` pixels.

    Returns the flat indices that are left. The mask holds the road's width at those, and else 0.
    An area too wide to thin in so many steps is left as an outline.
    """
    mask[[0, -1]] = mask[:, [0, -1]] = 0
    on, width, around = mask.ravel(), mask.shape[1], ring(mask.shape[1])
    packed = np.packbits(mask, axis=1, bitorder="little")
    words = np.pad(packed, [(0, 1), (0, -packed.shape[1] % 8)]).view("<u8")
    live, changed = np.flatnonzero(words), np.zeros(words.size, np.uint8)
    _thin(words.ravel(), words.shape[1], live, words.ravel()[live], changed, on, width, steps)

    pixels = np.flatnonzero(on == 1)
    neighbours = on[pixels + around[:, None]]
    # Each step took one pixel off the width.
    widths = neighbours.max(axis=0).clip(1) * (neighbours != 1).any(axis=0)
    on[:] = 0
    on[pixels] = widths
    pixels = pixels[widths > 0]
    on[_find_tips(on, pixels, around, np.empty(look_back + 1, np.int64))] = 0
    return pixels[on[pixels] > 0]


def ring(width: int) -> np.ndarray:
    """The flat offsets of a pixel's eight neighbours, clockwise from north."""
    return np.array([-width, 1 - width, 1, width + 1, width, width - 1, -1, -width - 1])


@kernel
def _thin(
    words: np.ndarray,
    stride: int,
    live: np.ndarray,
    gone: np.ndarray,
    changed: np.ndarray,
    on: np.ndarray,
    width: int,
    steps: int,
) -> None:
    """Guo and Hall's thinning, 64 pixels a word. In `on`, a pixel that goes gets 1 + its step."""
    latest = 0
    for step in range(1, steps + 1):
        if latest < step - 2:
            break
        for number, at in enumerate(live):
            # Only a pixel that lost a neighbour in the last two steps can go.
            gone[number] = _spare(words, at, stride, step) if changed[at] >= step - 2 else _NONE
        for number, at in enumerate(live):
            bits = gone[number]
            if bits:
                words[at], latest = words[at] ^ bits, step
                for row in (at - stride, at, at + stride):
                    changed[row - 1] = changed[row] = changed[row + 1] = step
                first = at // stride * width + at % stride * 64
                while bits:
                    lowest: int = trailing_zeros(bits)  # type: ignore[call-arg]
                    on[first + np.int64(lowest)] = step + 1
                    bits &= bits - _ONE


@subroutine
def _spare(words: np.ndarray, at: int, stride: int, step: int) -> np.uint64:
    """The pixels of a word that go: one piece of mask borders them, on two or three sides."""
    (nw, n, ne), (w, own, e) = _three(words, at - stride), _three(words, at)
    sw, s, se = _three(words, at + stride)
    some, several, _ = _tally(~n & (ne | e), ~e & (se | s), ~s & (sw | w), ~w & (nw | n))
    _, two, four = _tally(nw | n, ne | e, se | s, sw | w)
    _, two_turned, four_turned = _tally(n | ne, e | se, s | sw, w | nw)
    waits = (n | ne | ~se) & e if step % 2 else (s | sw | ~nw) & w
    return own & some & ~several & two & two_turned & ~(four & four_turned) & ~waits


@subroutine
def _three(words: np.ndarray, at: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """A word, between the neighbours of its pixels to the west and to the east."""
    word = words[at]
    return word << _ONE | words[at - 1] >> _LAST, word, word >> _ONE | words[at + 1] << _LAST


@subroutine
def _tally(a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64) -> tuple[np.uint64, ...]:
    """The bits that are set in at least one, at least two, and all four."""
    return a | b | c | d, a & b | c & d | (a | b) & (c | d), a & b & c & d


@kernel
def _find_tips(
    on: np.ndarray, pixels: np.ndarray, around: np.ndarray, walk: np.ndarray
) -> np.ndarray:
    """Thinning curls a line into the corner of a blunt end, off the road's direction."""
    width, tips = around[4], [0][:0]
    for end in pixels:
        if onward(on, end, -1, around)[0] != 1:
            continue
        size, best, most = walk_back(on, end, around, walk), 0, -np.inf
        taper = TAPER_AT_JUNCTION if onward(on, walk[size - 1], -1, around)[0] > 2 else TAPER
        for step, at in enumerate(walk[:size]):
            apart = math.hypot(at // width - end // width, at % width - end % width)
            if taper * on[at] / 2 - apart > most:
                best, most = step, taper * on[at] / 2 - apart
        for at in walk[:best]:
            tips.append(at)
    return np.array(tips)


@subroutine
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


@subroutine
def walk_back(on: np.ndarray, end: int, around: np.ndarray, walk: np.ndarray) -> int:
    """Fill `walk` with the pixels from a dead end on, or as far as a junction, and count them."""
    walk[0], previous = end, -1
    for size in range(1, len(walk)):
        count, walk[size] = onward(on, walk[size - 1], previous, around)
        if count != 1:
            return size
        previous = walk[size - 1]
    return len(walk)
