"""The project file."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from odc.geo.geom import Geometry
from pydantic import BeforeValidator, Field, StringConstraints

from sensors.cube import CubeOptions
from sensors.errors import InputError, suggest
from sensors.files import PathLike
from sensors.grid import Footprint, Scene, find_scenes, lonlat_box
from sensors.labels import Labels
from sensors.source import Options, Source, adapter, parse_options
from sensors.stack import Stack, stack_sources, whereabouts

SourceName = Annotated[str, StringConstraints(pattern=r"^[^\W\d][\w-]*$")]


class Architecture(Options):
    name: Literal["default"] = "default"
    encoder: str | None = "resnet18.tv_in1k"
    """Any convolutional timm model, for imagery. `null` gives every source a thin encoder."""
    pretrained: bool = True
    width: int = Field(32, ge=4, le=256, multiple_of=4)
    """The decoder's channels at its finest scale."""


class Training(Options):
    crops: int = Field(8000, ge=1)
    """The budget, counted in crops of 256 x 256 pixels."""
    seed: int = Field(0, ge=0)
    batch_size: int = Field(8, ge=2)
    crop_size: int = Field(256, ge=64, multiple_of=32)
    learning_rate: float = Field(2e-3, gt=0)


class _TestSection(Options):
    sources: dict[str, Any] = Field(default_factory=dict)
    labels: Any = None
    vectors: Any = None
    area: str | tuple[float, float, float, float] | None = None
    snap: float = Field(4.0, gt=0)
    buffer: float | None = Field(None, gt=0)


class _ProjectFile(Options):
    target: Literal["roads", "buildings"] | None = None
    area: str | tuple[float, float, float, float] | None = None
    dates: tuple[date, date] | None = None
    resolution: float | None = Field(None, gt=0)
    sources: dict[SourceName, dict[str, Any]] = Field(min_length=1)
    coregister: bool = True
    cube: CubeOptions = CubeOptions()
    labels: Any = None
    test: _TestSection = _TestSection()
    model: Annotated[
        Architecture, BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)
    ] = Architecture()
    training: Training = Training()


@dataclass(frozen=True)
class TestSet:
    """Empty `sources` mean the project's own; no truth means blocks held out of its labels."""

    sources: Mapping[str, Source]
    labels: Labels | None
    vectors: Labels | None
    area: Geometry | None
    snap: float
    buffer: float | None

    @property
    def truth(self) -> Labels | None:
        return self.labels or self.vectors

    @property
    def is_given(self) -> bool:
        return self.truth is not None or self.area is not None


@dataclass(frozen=True)
class Project:
    path: Path
    target: str | None
    area: Geometry | None
    resolution: float | None
    sources: Mapping[str, Source]
    labels: Labels | None
    test: TestSet
    model: Architecture
    training: Training
    coregister: bool
    cube: CubeOptions

    @cached_property
    def stack(self) -> Stack:
        return stack_sources(
            self.sources, resolution=self.resolution, area=self.area, coregister=self.coregister
        )

    @cached_property
    def test_stack(self) -> Stack:
        """The ground that `run` maps: that of the test sources, or else all of the project's."""
        if not self.test.sources:
            return self.stack
        sources = {**self.sources, **self.test.sources}
        return stack_sources(
            sources,
            resolution=self.stack.resolution,
            area=self.test.area,
            coregister=self.coregister,
        )

    @property
    def inputs(self) -> list[Source | Labels]:
        truths = (self.labels, self.test.labels, self.test.vectors)
        return [*self.sources.values(), *self.test.sources.values(), *filter(None, truths)]

    @property
    def files(self) -> list[str]:
        return [str(self.path), *(file for entry in self.inputs for file in entry.files)]


def load_project(project: PathLike | Project) -> Project:
    """Read and check a project file. No pixel is read."""
    if isinstance(project, Project):
        return project
    path = Path(project).absolute()
    try:
        typed = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, ValueError) as error:
        raise InputError(f"{project} cannot be read as a YAML project file: {error}") from error
    file = parse_options(_ProjectFile, typed, str(project))

    def source(key: str, options: Mapping[str, Any], within: Geometry | None) -> Source:
        options = {"dates": file.dates, **options}
        if "sensor" not in options:
            raise InputError(f"{project}: {key} names no sensor. Add one, as in `sensor: optical`.")
        sensor = adapter(str(options.pop("sensor")))
        if within is not None and "area" in sensor.model_fields:
            options.setdefault("area", lonlat_box(within))
        return parse_options(sensor, options, f"{project}, {key}", path.parent)

    def labels(key: str, entry: object) -> Labels | None:
        if entry is None:
            return None
        return parse_options(Labels, _as_options(entry), f"{project}, {key}", path.parent)

    def area(entry: str | tuple[float, ...] | None) -> Geometry | None:
        if entry is None:
            return None
        from sensors.vectors import read_area

        return read_area(path.parent / entry if isinstance(entry, str) else entry)

    for name in file.test.sources.keys() - file.sources.keys():
        raise InputError(f"{project}: unknown test source '{name}'. {suggest(name, file.sources)}")
    mapped_area, test_area = area(file.area), area(file.test.area)
    test = TestSet(
        sources={
            name: source(f"test.sources.{name}", file.sources[name] | _as_options(entry), test_area)
            for name, entry in file.test.sources.items()
        },
        labels=labels("test.labels", _inherit(file.labels, file.test.labels)),
        vectors=labels("test.vectors", file.test.vectors),
        area=test_area,
        snap=file.test.snap,
        buffer=file.test.buffer,
    )
    return Project(
        path=path,
        target=file.target,
        area=mapped_area,
        resolution=file.resolution,
        sources={
            name: source(f"sources.{name}", entry, mapped_area)
            for name, entry in file.sources.items()
        },
        labels=labels("labels", file.labels),
        test=test,
        model=file.model,
        training=file.training,
        coregister=file.coregister,
        cube=file.cube,
    )


def _as_options(entry: object) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"path": entry}


def _inherit(labels: object, test_labels: object) -> object:
    """Test labels given as a bare path are read in the same way as the training labels."""
    if test_labels is None or isinstance(test_labels, dict):
        return test_labels
    return _as_options(labels) | {"path": test_labels, "area": None}


def labelled_scenes(stack: Stack, labels: Labels) -> list[Scene]:
    """The parts of a stack's scenes that labels cover."""
    outlines = [footprint.outline for footprint in labels.footprints()]
    ground = [Footprint(scene.outline, stack.resolution, scene.grid) for scene in stack.scenes]
    scenes = find_scenes(ground, stack.resolution, within=outlines)
    if not scenes:
        raise InputError(
            f"{labels.path[0]} (labels, {whereabouts(outlines[0])}) does not overlap the source "
            f"'{stack.reference}' ({whereabouts(stack.scenes[0].outline)}). Check the paths, the "
            "CRS and the order of longitude and latitude."
        )
    return scenes
