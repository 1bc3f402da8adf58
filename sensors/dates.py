"""Times, which are kept in UTC without a zone, and those in the names of files."""

import re
from datetime import UTC, datetime
from pathlib import Path

from sensors.files import PathLike

_DAY = r"((?:19[789]|20[0-4])\d)-?(\d\d)-?(\d\d)"
_STAMPS = [
    re.compile(rf"(?<!\d){_DAY}T(\d\d)[-:]?(\d\d)[-:]?(\d\d)", re.IGNORECASE),
    re.compile(rf"(?<![A-Z\d])S[12][A-D]?(?:2A|1C)?_(?:\w*?_)??{_DAY}(?![A-Z\d])", re.IGNORECASE),
    re.compile(r"(?<!\d)((?:19[789]|20[0-4])\d)-(\d\d)-(\d\d)(?!\d)"),
]


def in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def time_in_name(path: PathLike) -> datetime | None:
    """The time in a file's or folder's own name, where it cannot be a tile number.

    That is 20240531T101500, 2024-05-31, or 20240531 after a Sentinel mission, as in S2A_20240531.
    """
    for stamp in _STAMPS:
        if match := stamp.search(Path(path).name):
            try:
                return datetime(*map(int, match.groups()))  # type: ignore[arg-type]
            except ValueError:
                return None
    return None
