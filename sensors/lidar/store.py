"""Decoded blocks, sorted by place and kept on disk, so that each is decoded once."""

import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from sensors.compiled import kernel
from sensors.lidar.points import POINT, Bounds, Frame, Points
from sensors.scratch import scratch_folder

MAX_BYTES = 8 * 2**30
_BUCKETS = 32
"""A block's extent is cut into this many rows and columns."""


_folder = cache(scratch_folder)


def scratch_path(suffix: str) -> Path:
    """A new name in a folder that goes when the process ends."""
    return _folder() / (uuid.uuid4().hex + suffix)


def save_scratch(path: Path, values: np.ndarray) -> None:
    try:
        # In place: ext4 hurries a file to the disk if it is emptied and written again.
        with path.open("r+b" if path.exists() else "wb") as stream:
            stream.write(values.view(np.uint8).data)
    except OSError as error:
        raise OSError(
            f"The temporary file {path} cannot be written ({error.strerror}). Free some space "
            "there, or name a folder on a larger disk in TMPDIR."
        ) from error


@dataclass(frozen=True)
class StoredBlock:
    path: Path
    frame: Frame
    buckets: tuple[int, int, int]
    """The first bucket's x and y, and the power of two that is a bucket's side."""
    starts: np.ndarray
    classes: frozenset[int]

    @classmethod
    def of(cls, points: Points) -> "StoredBlock":
        records = np.empty_like(points.records)
        buckets, starts, classes = _sort(points.records, records)
        path = scratch_path(".points")
        save_scratch(path, records)
        block = cls(path, points.frame, buckets, starts, frozenset(np.flatnonzero(classes)))
        # The file outlives its place in the store for as long as a reader holds the block.
        weakref.finalize(block, path.unlink, missing_ok=True)
        return block

    @property
    def size(self) -> int:
        return int(self.starts[-1]) * POINT.itemsize

    @cached_property
    def bounds(self) -> Bounds:
        """Of all its buckets."""
        corners = np.add(self.buckets[:2], [[0], [_BUCKETS << self.buckets[2]]])
        return tuple(np.sort(corners * self.frame[:2] + self.frame[2:], axis=0).flat)

    def read(self, bounds: Bounds | None = None) -> Points:
        """All the points within the bounds and some around them, always in the same order."""
        runs = [(0, self.starts[-1])] if bounds is None else self._runs(bounds)
        records = np.empty(sum(stop - start for start, stop in runs), POINT)
        if len(records):
            with self.path.open("rb") as stream:
                at = 0
                for start, stop in runs:
                    stream.seek(start * POINT.itemsize)
                    stream.readinto(records[at : at + stop - start].view(np.uint8).data)
                    at += stop - start
        return Points(records, self.frame)

    def _runs(self, bounds: Bounds) -> list[tuple[int, int]]:
        corners = (np.reshape(bounds, (2, 2)) - self.frame[2:]) / self.frame[:2]
        low, high = np.sort(corners, axis=0) - self.buckets[:2]
        side = 2 ** self.buckets[2]
        spans = np.clip([(low - 1) // side, (high + 1) // side + 1], 0, _BUCKETS)
        (left, bottom), (right, top) = spans.astype(int)
        rows = range(bottom * _BUCKETS, top * _BUCKETS, _BUCKETS)
        return [(self.starts[row + left], self.starts[row + right]) for row in rows]


class Store:
    """The blocks used last, up to `MAX_BYTES`. Threads that want the same one decode it once."""

    def __init__(self) -> None:
        self.blocks: OrderedDict[Hashable, StoredBlock] = OrderedDict()
        self.size = 0
        self.lock = threading.Lock()
        self.decoding = [threading.Lock() for _ in range(256)]

    def get(self, key: Hashable, decode: Callable[[], Points]) -> StoredBlock:
        with self.decoding[hash(key) % len(self.decoding)]:
            with self.lock:
                if key in self.blocks:
                    self.blocks.move_to_end(key)
                    return self.blocks[key]
            block = StoredBlock.of(decode())
            with self.lock:
                self.blocks[key] = block
                self.size += block.size
                while self.size > MAX_BYTES:
                    self.size -= self.blocks.popitem(last=False)[1].size
            return block


STORE = Store()


@kernel
def _sort(
    records: np.ndarray, out: np.ndarray
) -> tuple[tuple[int, int, int], np.ndarray, np.ndarray]:
    """A stable counting sort into buckets, which also notes the classes that occur."""
    left, bottom, right, top = 2**31, 2**31, -(2**31), -(2**31)
    classes = np.zeros(256, np.bool_)
    for point in records:
        left, right = min(left, point.x), max(right, point.x)
        bottom, top = min(bottom, point.y), max(top, point.y)
        classes[point.kind] = True
    shift = 0
    while max(right - left, top - bottom) >> shift >= _BUCKETS:
        shift += 1
    counts = np.zeros(_BUCKETS**2 + 1, np.int64)
    for point in records:
        counts[((point.y - bottom) >> shift) * _BUCKETS + ((point.x - left) >> shift) + 1] += 1
    starts = counts.cumsum()
    free = starts.copy()
    for point in records:
        bucket = ((point.y - bottom) >> shift) * _BUCKETS + ((point.x - left) >> shift)
        out[free[bucket]] = point
        free[bucket] += 1
    return (left, bottom, shift), starts, classes
