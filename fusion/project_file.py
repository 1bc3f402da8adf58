"""The keys of a project file, as they are typed."""

import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from fusion.models.architecture import Architecture
from fusion.training.settings import Training
from fusion.typed_yaml import MAX_BYTES, read_yaml
from sensors.cube import CubeOptions
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.labels import ROAD_WIDTH
from sensors.source import Options

_OR_INIT = "or let `geofuse init FILES...` write one."


def _expect(holds: Callable[[Any], object], expected: str) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"expected {expected}")
        return value

    return check


def _is_area(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and len(value) == 4)


_NAME = _expect(re.compile(r"[^\W\d][\w-]*").fullmatch, "a letter, then letters, digits, _ or -")
_AREA = _expect(_is_area, "a vector file, or [west, south, east, north] in degrees")
_DATES = _expect(lambda days: days[0] <= days[1], "the first day before the last")
SourceName = Annotated[str, AfterValidator(_NAME)]
Area = Annotated[str | tuple[float, float, float, float], BeforeValidator(_AREA)]


class _TestSection(Options):
    sources: dict[str, Any] = Field(default_factory=dict)
    labels: Any = None
    vectors: Any = None
    area: Area | None = None
    snap: float | None = Field(None, gt=0)
    """In metres. Default: 4, or three pixels if that is more."""
    buffer: float | None = Field(None, gt=0)


class ProjectFile(Options):
    dataset: None = None
    """A benchmark's folder, which is replaced by the keys that it stands for."""
    target: Literal["roads", "buildings"] | None = None
    area: Area | None = None
    dates: Annotated[tuple[date, date], AfterValidator(_DATES)] | None = None
    resolution: float | None = Field(None, gt=0)
    sources: dict[SourceName, dict[str, Any]] = Field(min_length=1)
    coregister: bool = True
    cube: CubeOptions = CubeOptions()
    labels: Any = None
    road_width: float = Field(ROAD_WIDTH, gt=0, le=60)
    """In metres, of the roads that are taken from traces."""
    test: _TestSection = _TestSection()
    model: Annotated[
        Architecture, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)
    ] = Architecture()
    training: Training = Training()


def read_keys(path: PathLike) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            typed = read_yaml(file.read(MAX_BYTES + 1))
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path, {_OR_INIT}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a YAML project file: {error}") from error
    if not isinstance(typed, dict):
        raise InputError(f"{path} holds no keys. Name a project file with `sources`, {_OR_INIT}")
    # A section whose lines are all commented out is one that was left out.
    return {k: v for k, v in typed.items() if v is not None or k not in ProjectFile.model_fields}
