"""Many files as one cloud in one metric CRS, read by place."""

import uuid
from collections.abc import Iterator, Sequence

import numpy as np
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import box

from sensors.grid import reproject
from sensors.lidar import store
from sensors.lidar.las import Block, LasFile
from sensors.lidar.points import Bounds, Points

_SLACK_METRES = 1.5
"""How far a point may lie beyond the bounds that a header or an index gives."""


class Cloud:
    def __init__(
        self, files: Sequence[LasFile], crs: CRS, *, use_classes: bool, brightness: bool
    ) -> None:
        self.files, self.crs = files, crs
        self.use_classes, self.brightness = use_classes, brightness
        self.bounds = np.array([self._placed(file, file.bounds) for file in files])
        self._block_bounds: dict[str, np.ndarray] = {}
        self._classes: dict[str, frozenset[int]] = {}
        self._token = uuid.uuid4()

    def __hash__(self) -> int:
        return hash(self._token)

    def __eq__(self, other: object) -> bool:
        """A copy that reaches a worker finds what earlier copies have cached there."""
        return isinstance(other, Cloud) and other._token == self._token

    def files_on(self, window: GeoBox) -> list[LasFile]:
        return [self.files[index] for index in _overlapping(self.bounds, window)]

    def points(self, window: GeoBox) -> Iterator[tuple[LasFile, Points]]:
        """The points on a window and some around it, a block at a time."""
        for file in self.files_on(window):
            if file.path not in self._block_bounds:
                placed = {at: self._placed(file, at) for at in {b.bounds for b in file.blocks}}
                self._block_bounds[file.path] = np.array([placed[b.bounds] for b in file.blocks])
            bounds = self._block_bounds[file.path]
            for index in _overlapping(bounds, window):
                block = self._stored(file, file.blocks[index])
                # Until it is decoded, a block of a file without an index may lie anywhere.
                bounds[index] = _widened(block.bounds)
                points = block.read(window.boundingbox.bbox)
                if len(points.records):
                    yield file, points

    def overview(self, file: LasFile) -> Iterator[store.StoredBlock]:
        """Blocks that show the whole file: all of them, or the top of a COPC octree."""
        return (self._stored(file, block) for block in file.blocks if block.in_overview)

    def has_class(self, file: LasFile, kind: int) -> bool:
        if self.use_classes and file.path not in self._classes:
            found = (block.classes for block in self.overview(file))
            self._classes[file.path] = frozenset().union(*found)
        return self.use_classes and kind in self._classes[file.path]

    def _stored(self, file: LasFile, block: Block) -> store.StoredBlock:
        return store.STORE.get(
            (file, block.offset, self.crs, self.brightness),
            lambda: file.read(block, brightness=self.brightness).move(file.place.crs, self.crs),
        )

    def _placed(self, file: LasFile, bounds: Bounds) -> np.ndarray:
        """NaN if the bounds have no place in the cloud's CRS."""
        if file.place.crs != self.crs:
            outline = box(*np.add(bounds, (0, 0, 1e-7, 1e-7)), file.place.crs)
            bounds = reproject(outline, self.crs).geom.bounds
        return _widened(bounds)


def _widened(bounds: Bounds) -> np.ndarray:
    return np.add(bounds, _SLACK_METRES * np.array([-1, -1, 1, 1]))


def _overlapping(bounds: np.ndarray, window: GeoBox) -> np.ndarray:
    left, bottom, right, top = window.boundingbox
    reaches = (bounds[:, :2] <= (right, top)) & (bounds[:, 2:] >= (left, bottom))
    return np.flatnonzero(reaches.all(axis=1))
