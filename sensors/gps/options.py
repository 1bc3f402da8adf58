"""What a user can say about files of GPS fixes."""

from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from sensors.source import Files

Role = Literal["lon", "lat", "x", "y", "time", "date", "trip", "vehicle", "speed"]
SPEED_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}


def _known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, OSError):
        raise ValueError("expected a time zone such as Europe/Lisbon") from None


class TraceFiles(Files):
    """Files of fixes, and what they leave unsaid."""

    columns: dict[Role, str | None] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The columns whose names are not usual ones. None leaves a role unfilled."""
    time_zone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    """The zone of `dates`, and of times that state none."""
    time_unit: Literal["s", "ms", "us", "ns", "days"] | None = None
    """Of numeric times; `days` are a spreadsheet's. Default: from their magnitude."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February. Needed only if the dates do not tell."""
    speed_unit: Literal["m/s", "km/h", "mph", "knots"] | None = None
    """Of a speed column whose name has no unit. Default: derive speeds from the positions."""
    datum: Literal["wgs84", "gcj02", "bd09"] = "wgs84"
    """The last two are the displaced coordinates of Chinese map services."""
