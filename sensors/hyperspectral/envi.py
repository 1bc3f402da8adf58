"""ENVI headers: pairing them with their data, and what GDAL leaves unread or unchecked."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sensors.errors import InputError
from sensors.files import is_remote

DATA_SUFFIXES = (".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin")
_SELF_DESCRIBING = (".tif", ".tiff", ".vrt", ".nc", ".png", ".jpg", ".jpeg", ".jp2")
_LONGEST_LINE = 9990
_ENTRY = re.compile(r"^[ \t]*([^=;\n]+?)[ \t]*=[ \t]*(?:\s*\{([^}]*)\}|(.*))", re.MULTILINE)
_BYTES = {1: 1, 2: 2, 3: 4, 4: 4, 5: 8, 12: 2, 13: 4, 14: 8, 15: 8}
"""By `data type`, without the complex ones."""


def is_header(path: str) -> bool:
    return path.lower().endswith(".hdr")


def read_header(path: str) -> dict[str, str]:
    """The entries of the ENVI header that is, or lies beside, a file; empty if there is none.

    Keys have underscores for spaces, as in GDAL's tags.
    """
    text = _header_text(path)
    entries = {"_".join(k.lower().split()): (a or b).strip() for k, a, b in _ENTRY.findall(text)}
    # A conversion or a quicklook may share its name with a cube whose header is not about it.
    is_other = path.lower().endswith(_SELF_DESCRIBING) and not _is_tiff(entries)
    return {} if is_other else entries


def _header_text(path: str) -> str:
    if is_remote(path) or not Path(path).is_file():
        return ""
    stems = (path, str(Path(path).with_suffix("")))
    beside = [stem + suffix for stem in stems for suffix in (".hdr", ".HDR")]
    found = [name for name in ([path] if is_header(path) else beside) if Path(name).is_file()]
    text = Path(found[0]).read_text("utf-8-sig", errors="replace") if found else ""
    return text if text.lstrip().startswith("ENVI") else ""


@contextmanager
def for_gdal(path: str) -> Iterator[str]:
    """A path under which GDAL sees the whole header. It stops silently at a very long line."""
    text = "" if path.lower().endswith(_SELF_DESCRIBING) else _header_text(path)
    if all(len(line) < _LONGEST_LINE for line in text.splitlines()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder, Path(path).name)
        link.symlink_to(Path(path).resolve())
        Path(f"{link}.hdr").write_text(text.replace(",", ",\n"), "utf-8")
        yield str(link)


def data_file(path: str) -> str:
    """The file that holds a header's pixels. Any other path is returned as it is."""
    if not is_header(path):
        return path
    stem, known = path[:-4], (*DATA_SUFFIXES, ".sli", ".tif", ".tiff")
    candidates = [stem, *(stem + suffix for end in known for suffix in (end, end.upper()))]
    found = next((name for name in candidates if Path(name).is_file()), None)
    if found is None:
        raise InputError(
            f"{path} has no data beside it: expected {Path(stem).name}, bare or ending in "
            f"{', '.join(DATA_SUFFIXES)}. Copy that file too, or name it in place of the header."
        )
    return found


def is_library(header: dict[str, str]) -> bool:
    return "spectral library" in header.get("file_type", "").lower()


def _is_tiff(header: dict[str, str]) -> bool:
    return "tiff" in header.get("file_type", "").lower()


def check_data(path: str, header: dict[str, str]) -> None:
    """Refuse data that its header does not describe: GDAL would pad or scramble it."""
    if is_library(header):
        raise InputError(
            f"{path} belongs to an ENVI spectral library of {header.get('lines')} spectra, not to "
            "an image. Name a cube instead."
        )
    if _is_tiff(header):
        return
    try:
        samples, lines, bands = (int(header[key]) for key in ("samples", "lines", "bands"))
        size, offset = _BYTES[int(header["data_type"])], int(header.get("header_offset", 0))
    except (KeyError, ValueError):
        keys = ("samples", "lines", "bands", "data_type")
        stated = ", ".join(f"{key.replace('_', ' ')} = {header.get(key, '?')}" for key in keys)
        raise InputError(
            f"The header of {path} gives {stated}; expected whole numbers and a type of real "
            "values. Correct the header."
        ) from None
    if header.get("interleave", "").lower() not in ("bsq", "bil", "bip"):
        raise InputError(
            f"The header of {path} gives interleave = {header.get('interleave', '?')}; expected "
            "bsq, bil or bip. Correct the header."
        )
    is_plain = header.get("file_compression", "0") == "0" and "major_frame_offsets" not in header
    expected, found = offset + samples * lines * bands * size, Path(path).stat().st_size
    if is_plain and found != expected:
        raise InputError(
            f"{path} holds {found:,} bytes, but its header describes {expected:,} ({samples} "
            f"samples x {lines} lines x {bands} bands x {size} bytes, after {offset}). "
            "Copy the data again if it is truncated, or correct the header."
        )
