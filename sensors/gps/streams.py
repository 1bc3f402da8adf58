"""Opening files that may be compressed."""

import lzma
import zipfile
from typing import IO

import pyarrow as pa

from sensors.errors import InputError

COMPRESSIONS = (".gz", ".bz2", ".zst", ".xz", ".zip")
MAX_ZIP_EXPANSION = 200


def first_lines(path: str) -> list[str]:
    with open_bytes(path) as stream:
        head = stream.read(2**16).decode("utf-8-sig", errors="replace")
    return head.replace("\r\n", "\n").replace("\r", "\n").split("\n")[:50]


def open_bytes(path: str) -> IO[bytes]:
    if path.lower().endswith(".xz"):
        return lzma.open(path)
    if not path.lower().endswith(".zip"):
        return pa.input_stream(path)
    with zipfile.ZipFile(path) as archive:
        files = [f for f in archive.infolist() if not (f.is_dir() or "__MACOSX" in f.filename)]
        if len(files) != 1:
            raise InputError(f"it holds {len(files)} files; expected one. Unpack it into a folder.")
        if files[0].file_size > MAX_ZIP_EXPANSION * files[0].compress_size:
            raise InputError(
                f"it expands more than {MAX_ZIP_EXPANSION} times, unlike any traces. Unpack it."
            )
        return archive.open(files[0])
