"""Opening files that may be compressed, and reading ahead in them."""

import lzma
import zipfile
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar

import pyarrow as pa

from sensors.errors import InputError
from sensors.expansion import check_zip, limited

COMPRESSIONS = (".gz", ".bz2", ".zst", ".xz", ".zip")
Batch = TypeVar("Batch")


def first_lines(path: str) -> list[str]:
    with open_bytes(path) as stream:
        head = stream.read(2**16).decode("utf-8-sig", errors="replace")
    return head.replace("\r\n", "\n").replace("\r", "\n").split("\n")[:50]


def open_bytes(path: str) -> IO[bytes]:
    if path.lower().endswith(".xz"):
        return limited(lzma.open(path), path)
    if not path.lower().endswith(".zip"):
        stream = pa.input_stream(path)
        return limited(stream, path) if isinstance(stream, pa.CompressedInputStream) else stream
    with zipfile.ZipFile(path) as archive:
        files = [f for f in archive.infolist() if not (f.is_dir() or "__MACOSX" in f.filename)]
        if len(files) != 1:
            raise InputError(f"it holds {len(files)} files; expected one. Unpack it into a folder.")
        check_zip(archive)
        return archive.open(files[0])


def read_ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """Make the next batch on another thread while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
