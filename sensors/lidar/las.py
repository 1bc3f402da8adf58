"""LAS, LAZ and COPC files as blocks of points that can be read one at a time."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import laspy
import lazrs
import numpy as np
from laspy.copc import load_octree_for_query
from odc.geo.geom import Geometry, box

from sensors.errors import InputError
from sensors.grid import Footprint, metric_crs, reproject
from sensors.lidar.georeference import Georeference, read_georeference
from sensors.lidar.points import Bounds, Points, unpack

BLOCK_POINTS = 500_000
MAX_SPACING = 50.0
"""Mean metres between the points of a file that has many."""
_MANY_POINTS = 10_000
_OVERVIEW_POINTS = 1_000_000
_Field = laspy.DecompressionSelection
_POSITION = _Field.base() | _Field.Z | _Field.CLASSIFICATION | _Field.FLAGS
_BRIGHTNESS = _Field.INTENSITY | _Field.POINT_SOURCE_ID


@dataclass(frozen=True)
class Block:
    offset: int
    chunks: tuple[tuple[int, int], ...]
    """The points and bytes of each run, as in a LAZ chunk table."""
    bounds: Bounds
    in_overview: bool = True
    """Whether it is among the blocks that together show the whole file."""


@dataclass(frozen=True)
class LasFile:
    path: str
    name: str
    """What the user calls it, which differs from `path` if PDAL converted it."""
    version: tuple[int, int]
    """Size and time, which keep a rewritten file apart in caches."""
    place: Georeference
    header: laspy.LasHeader = field(compare=False)

    @classmethod
    def open(cls, path: str, name: str, crs: str | None, up: float | None) -> "LasFile | None":
        """Read the header; None if there are no points. `up` overrules the unit of height."""
        with _reading(name), laspy.open(path) as reader:
            header, status = reader.header, Path(path).stat()
            if status.st_size < max(header.offset_to_point_data, header.start_of_first_evlr):
                raise ValueError("it is shorter than its header says")
        if header.point_count == 0:
            return None
        place = read_georeference(header, name, crs)
        place = replace(place, up=up or place.up)
        file = cls(path, name, (status.st_size, status.st_mtime_ns), place, header)
        last = max(file.blocks, key=lambda block: block.offset)
        if last.offset + sum(size for _, size in last.chunks) > status.st_size:
            raise InputError(
                f"{name} ends before the last of its {header.point_count:,} points. "
                "It is truncated: copy or download it again."
            )
        file._check_spread()
        return file

    @cached_property
    def bounds(self) -> Bounds:
        return self._scaled(self.header.mins, self.header.maxs)

    @cached_property
    def ground(self) -> Geometry:
        """The bounds, in true metres."""
        outline = box(*self.bounds, self.place.crs)
        return reproject(outline, metric_crs([outline.buffer(1e-6)]))

    @cached_property
    def footprint(self) -> Footprint:
        """Its resolution is the mean distance between pulses."""
        outline, on_ground = box(*self.bounds, self.place.crs), self.ground
        if on_ground.area < 1:
            return Footprint(on_ground.centroid.buffer(1).union(on_ground).envelope, 1.0)
        pulses = self.header.number_of_points_by_return[0]
        if not self.header.point_count / 5 <= pulses <= self.header.point_count:
            pulses = self.header.point_count
        return Footprint(outline, float(np.sqrt(on_ground.area / pulses)))

    @cached_property
    def blocks(self) -> list[Block]:
        with _reading(self.name):
            if self.header.vlrs.get("CopcInfoVlr"):
                return self._octree_nodes()
            offset, blocks = self.header.offset_to_point_data, []
            if self.header.are_points_compressed:
                offset, chunks = offset + 8, self._chunk_table()
            else:
                counts = np.diff([*range(0, self.count, BLOCK_POINTS), self.count]).tolist()
                chunks = [(count, count * self.header.point_format.size) for count in counts]
            step = max(BLOCK_POINTS // max(count for count, _ in chunks), 1)
            for start in range(0, len(chunks), step):
                blocks.append(Block(offset, tuple(chunks[start : start + step]), self.bounds))
                offset += sum(size for _, size in blocks[-1].chunks)
            return blocks

    @property
    def count(self) -> int:
        return self.header.point_count

    def read(self, block: Block, *, brightness: bool = True) -> Points:
        """Without `brightness`, intensity and flight line may be left undecoded."""
        header, (counts, sizes) = self.header, zip(*block.chunks, strict=True)
        with _reading(self.name):
            stored = np.asarray(np.memmap(self.path, np.uint8, "r", block.offset, sum(sizes)))
            if header.are_points_compressed:
                packed, stored = stored, np.empty(sum(counts) * header.point_format.size, np.uint8)
                fields = (_POSITION | _BRIGHTNESS if brightness else _POSITION).to_lazrs()
                lazrs.decompress_points_with_chunk_table(
                    packed, self._compression, stored, list(block.chunks), fields
                )
                stored.flags.writeable = False
        points, bounds = unpack(
            stored.reshape(sum(counts), -1),
            header.point_format.id,
            self._scaled(header.scales, header.offsets),
            header.scales[2] * self.place.up,
            header.offsets[2] * self.place.up,
        )
        if len(points.records):
            self._check_within_header(bounds)
        return points

    @cached_property
    def _compression(self) -> bytes:
        return self.header.vlrs.get("LasZipVlr")[0].record_data

    def _chunk_table(self) -> list[tuple[int, int]]:
        with Path(self.path).open("rb") as stream:
            stream.seek(self.header.offset_to_point_data)
            table = lazrs.read_chunk_table(stream, lazrs.LazVlr(self._compression))
        # A table of chunks of one size does not say that the last is shorter.
        ends = np.minimum(np.cumsum([count for count, _ in table]), self.count)
        if ends[-1] < self.count:
            raise ValueError(f"it holds fewer than the {self.count:,} points of its header")
        counts = np.diff(ends, prepend=0).tolist()
        return [(count, size) for count, (_, size) in zip(counts, table, strict=True) if count]

    def _octree_nodes(self) -> list[Block]:
        with Path(self.path).open("rb") as stream:
            reader = laspy.CopcReader(stream, close_fd=False)
            nodes = load_octree_for_query(stream, reader.copc_info, reader.root_page)
        nodes = [node for node in nodes if node.point_count]
        by_level = np.bincount([n.key.level for n in nodes], [n.point_count for n in nodes])
        deepest = np.searchsorted(by_level.cumsum(), _OVERVIEW_POINTS)
        return [
            Block(
                node.offset,
                ((node.point_count, node.byte_size),),
                self._scaled(node.bounds.mins, node.bounds.maxs),
                in_overview=bool(node.key.level <= deepest),
            )
            for node in nodes
        ]

    def _scaled(self, first: np.ndarray, second: np.ndarray) -> Bounds:
        a, b, c, d = (float(value * self.place.across) for value in (*first[:2], *second[:2]))
        return a, b, c, d

    def _check_spread(self) -> None:
        """The bounds set the grid and the default resolution, so they must be believable."""
        if self.count < _MANY_POINTS:
            return
        left, bottom, right, top = self.bounds
        found = f"{self.name} has {self.count:,} points within {np.round(self.bounds, 6).tolist()}"
        may_be_degrees = max(-left, right) <= 180 and max(-bottom, top) <= 90
        if self.place.crs.projected and may_be_degrees and max(right - left, top - bottom) < 0.5:
            raise InputError(
                f"{found}, which look like degrees; expected {self.place.crs.proj.name}. "
                "Correct its CRS, most likely to EPSG:4326."
            )
        if self.ground.is_empty or self.ground.area > self.count * MAX_SPACING**2:
            raise InputError(
                f"{found}: under one in {MAX_SPACING:g} x {MAX_SPACING:g} m, which is the limit. "
                "A stray point, often at (0, 0), widens the bounds. Crop it off (PDAL's "
                "filters.crop), or check the CRS."
            )

    def _check_within_header(self, found: Bounds) -> None:
        """Files are chosen by their headers' bounds, so points beyond those would be lost."""
        slack = 1e-5 if self.place.crs.geographic else 1
        if (np.subtract(found, self.bounds) * (-1, -1, 1, 1)).max() > slack:
            raise InputError(
                f"{self.name} has points within {np.round(found, 6).tolist()}, but its header "
                f"gives the bounds {np.round(self.bounds, 6).tolist()}. Mend the header "
                "(pdal translate, or lasinfo -repair)."
            )


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (
        laspy.LaspyException,
        lazrs.LazrsError,
        OSError,
        ValueError,
        IndexError,
        struct.error,
    ) as error:
        raise InputError(
            f"{name} cannot be read as LAS or LAZ ({error}). "
            "If it is truncated or damaged, copy or download it again."
        ) from error
