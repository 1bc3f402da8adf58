"""What every sensor's adapter offers, and how adapters are found by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
)

from sensors.errors import InputError, suggest
from sensors.files import AnyPaths, PathLike, find_files, is_remote
from sensors.grid import Footprint, parse_crs
from sensors.origin import Locality
from sensors.saved_cube import CUBE_SUFFIXES, is_cube


class _Named(list[str]):
    """Marks the options that are paths."""


def _resolve(value: Any, info: ValidationInfo) -> list[str]:
    # Absolute, because a cluster's workers have working folders of their own.
    folder = Path((info.context or {}).get("folder", "")).absolute()
    paths = value if isinstance(value, list | tuple) else [value]
    if not paths or not all(isinstance(path, str | Path) for path in paths):
        raise ValueError("expected a file, a folder, a glob or a list of those")
    return [str(path if is_remote(path) else folder / Path(path).expanduser()) for path in paths]


Paths = Annotated[list[str], BeforeValidator(_resolve), AfterValidator(_Named)]
"""A file, a folder, a glob or a list of those. In a project file, relative to that file."""

CrsText = Annotated[str, BeforeValidator(lambda value: parse_crs(value) and str(value))]
Fitted = Mapping[str, np.ndarray]
Thing = TypeVar("Thing")
Model = TypeVar("Model", bound=BaseModel)


class Options(BaseModel):
    """Settings that users type: immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def parse_options(model: type[Model], values: object, where: str, folder: PathLike = "") -> Model:
    """Validate what a user typed, with the first mistake as an InputError.

    Fields of type `Paths` are taken relative to `folder`.
    """
    try:
        return model.model_validate(values, context={"folder": folder})
    except ValidationError as error:
        problems = error.errors()
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        *parents, last = map(str, problem["loc"])
        for parent in parents:
            declared = model.model_fields[parent].annotation
            model = next(iter(get_args(declared)), declared)  # type: ignore[assignment]
        keys = [field.alias or name for name, field in model.model_fields.items()]
        raise InputError(f"{where}: unknown key '{key}'. {suggest(last, keys)}")
    if problem["type"] == "missing":
        raise InputError(f"{where}: the key '{key}' is missing. Add it.")
    reason = problem["msg"].replace("Value error, expected", "Expected")
    raise InputError(f"{where}: {key or 'it'} is {repr(problem['input'])[:300]}. {reason}.")


class Files(Options):
    """Some files of one kind, and the CRS of those that state none."""

    suffixes: ClassVar[tuple[str, ...]]
    """Which files of a folder or a glob are meant, in lower case."""

    path: Paths
    crs: CrsText | None = None

    @cached_property
    def files(self) -> list[str]:
        return find_files(self.path, self.suffixes)


class Source(Files, ABC):
    """An adapter: one sensor's files and options (its fields), readable on any metric grid."""

    sensor: ClassVar[str]
    sets_grid: ClassVar[bool] = True
    """False for a source, such as GPS, that adopts the extent and resolution of any other."""
    file_options: ClassVar[frozenset[str]] = frozenset({"path", "crs", "dates"})
    """Options that describe these files and not the layer, so a checkpoint leaves them out."""

    dates: tuple[date, date] | None = None
    """First and last day of the data to use. Data without a date is always used."""

    @abstractmethod
    def footprints(self) -> list[Footprint]:
        """The ground covered. Unreadable or inconsistent files raise an InputError here."""

    @abstractmethod
    def layer(self, grid: GeoBox) -> xr.DataArray:
        """The lazy layer on exactly this grid, all NaN where the files do not reach."""

    def fit(self, grids: Sequence[GeoBox]) -> Fitted:
        """Learn what `features` needs, such as a PCA, on training ground. Checkpoints keep it."""
        return {}

    def features(self, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        """The `(band, y, x)` layer that a network is given."""
        return self.layer(grid)

    def describe(self) -> dict[str, Any]:
        """Facts for `inspect` and the report, as JSON. `problems` is a list of sentences."""
        return {}

    def aligned(self, area: Geometry | None = None) -> Self:
        """The source with its dates moved onto each other, as measured in `area` if given."""
        return self

    def moved_dates(self) -> list[str]:
        """In words, what `aligned` has moved."""
        return []

    def within_dates(
        self, things: Sequence[Thing], times: Sequence[datetime | None]
    ) -> list[Thing]:
        """The things whose times `dates` selects, so that the others need not be opened."""
        first, last = self.dates or (date.min, date.max)
        pairs = zip(things, times, strict=True)
        chosen = [thing for thing, time in pairs if not time or first <= time.date() <= last]
        if things and not chosen:
            days = sorted(time.date() for time in times if time)
            raise InputError(
                f"{self.path[0]} has nothing from {first} to {last}: its dates run from "
                f"{days[0]} to {days[-1]}. Change `dates`."
            )
        return chosen

    @cached_property
    def files(self) -> list[str]:
        return self.original_files()

    def original_files(self) -> list[str]:
        """`files`, for a sensor that is not read back from a saved cube."""
        cube = None
        with suppress(InputError):
            found = find_files(self.path, self.suffixes + CUBE_SUFFIXES)
            cube = all(map(is_cube, found)) and found[0]
        if cube:
            raise InputError(
                f"{cube} is a saved cube, from which {self.sensor} is not read back: only optical, "
                "sar and hyperspectral are. Name the files that it was stacked from."
            )
        return find_files(self.path, self.suffixes)

    def locality(self) -> Locality:
        """The files that bear only on ground near them. By default, each bears on all."""
        return Locality()

    def has_hidden_files(self) -> bool:
        """Whether its files name others, as a catalogue or a pipeline does."""
        return any(file.lower().endswith(".json") for file in self.files)

    def all_files(self) -> list[str]:
        """`files`, and those that other options name, such as a terrain model."""
        named = (value for key, value in self if key != "path" and isinstance(value, _Named))
        return [*self.files, *(file for paths in named for file in find_files(paths, ("",)))]

    def explain_no_overlap(self, ground: Sequence[Geometry]) -> str:
        """The likely fix when none of the footprints touches `ground`."""
        return "Check the paths and the CRS."

    @classmethod
    def recognises(cls, path: str) -> bool:
        """Whether a file is evidently of this sensor."""
        return Path(path).name.lower().endswith(cls.suffixes)


def adapters() -> dict[str, Any]:
    """The entry points of the `geofuse.sensors` group, by sensor."""
    return {point.name: point for point in entry_points(group="geofuse.sensors")}


def adapter(sensor: str) -> type[Source]:
    known = adapters()
    if sensor not in known:
        raise InputError(f"Unknown sensor '{sensor}'. {suggest(sensor, known)}")
    return known[sensor].load()


def open_source(sensor: str, path: AnyPaths, **options: Any) -> Source:
    """A sensor's files, as in `open_source("gps", "traces.csv", crs="EPSG:2100")`."""
    return parse_options(adapter(sensor), {"path": path, **options}, f"The {sensor} source")
