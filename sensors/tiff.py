"""The directories of a little-endian TIFF, as tags by their codes."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np

Tags = Mapping[int, np.ndarray]
KIND, WIDTH, HEIGHT, TILE_OFFSETS, TILE_BYTES = 254, 256, 257, 324, 325
GEOREFERENCING = (33550, 33922, 34264, 34735, 34736, 34737, 42112)
"""With GDAL's metadata."""
_TYPES = {2: "S1", 3: "<u2", 4: "<u4", 12: "<f8", 16: "<u8"}
_NUMBERS = {np.dtype(name): number for number, name in _TYPES.items()}


def read_tags(tiff: bytes) -> Tags:
    """Of the first directory of a small file that GDAL has just written."""
    (start,) = struct.unpack_from("<I", tiff, 4)
    (count,) = struct.unpack_from("<H", tiff, start)
    tags = {}
    for at in range(start + 2, start + 2 + 12 * count, 12):
        code, number, length, offset = struct.unpack_from("<HHII", tiff, at)
        dtype = np.dtype(_TYPES[number])
        is_inline = length * dtype.itemsize <= 4
        tags[code] = np.frombuffer(tiff, dtype, length, at + 8 if is_inline else offset)
    return tags


def header(directories: Sequence[Tags], preface: bytes, *, is_big: bool) -> bytes:
    """All of a TIFF or a BigTIFF that comes before its pixels."""
    magic, count, word = (b"II+\0\x08\0\0\0", "<Q", "Q") if is_big else (b"II*\0", "<H", "I")
    room = struct.calcsize(word)
    entry, link = struct.Struct(f"<HH{word}{room}s"), struct.Struct(f"<{word}")
    sizes = [struct.calcsize(count) + len(tags) * entry.size + room for tags in directories]
    preface = _even(preface)
    *starts, end = np.cumsum([len(magic) + room + len(preface), *sizes]).tolist()
    front, values = magic + link.pack(starts[0]) + preface, b""
    for tags, following in zip(directories, [*starts[1:], 0], strict=True):
        front += struct.pack(count, len(tags))
        for code, value in sorted(tags.items()):
            field = value.tobytes()
            if len(field) > room:
                field, values = link.pack(end + len(values)), values + _even(field)
            front += entry.pack(code, _NUMBERS[value.dtype], value.size, field)
        front += link.pack(following)
    return front + values


def _even(data: bytes) -> bytes:
    return data + bytes(len(data) % 2)
