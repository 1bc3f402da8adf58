"""A project: the sources, labels and settings that its file names, opened and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from odc.geo.geom import Geometry

from fusion.datasets import open_dataset
from fusion.models.architecture import Architecture
from fusion.project_file import ProjectFile, read_keys
from fusion.training.settings import Training
from sensors.cube import CubeOptions
from sensors.errors import InputError, suggest
from sensors.files import PathLike
from sensors.grid import Footprint, Scene, find_scenes, lonlat_box
from sensors.labels import ROAD_WIDTH, Labels
from sensors.origin import Origin
from sensors.osm import is_osm
from sensors.source import Source, adapter, parse_options
from sensors.stack import Stack, stack_sources, whereabouts

IMAGERY = ("optical", "hyperspectral", "sar")
_FOR_TRAINING = {"align", "complete", "min_density", "points", "propagate"}
_FOR_ROADS = {"complete", "highway", "min_density", "points", "propagate"}


@dataclass(frozen=True)
class TestSet:
    """Empty `sources` mean the project's own; no truth means blocks held out of its labels."""

    sources: Mapping[str, Source]
    labels: Labels | None
    vectors: Labels | None
    area: Geometry | None
    snap: float | None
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
    other_files: tuple[str, ...] = ()
    """Areas, and a dataset's pictures."""
    road_width: float = ROAD_WIDTH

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
    def trains(self) -> bool:
        """Whether there is anything for a network to learn from."""
        return bool(self.taught_by)

    @property
    def teachers(self) -> list[Source]:
        """The traces that stand in for labels, in a project of roads that also has imagery."""
        sources = self.sources.values()
        if self.labels or self.target != "roads" or not any(s.sensor in IMAGERY for s in sources):
            return []
        return [s for s in sources if s.sensor == "gps" and "trips" in vars(s)["bands"]]

    @property
    def taught_by(self) -> Sequence[Labels | Source]:
        return [self.labels] if self.labels else self.teachers

    @property
    def truth(self) -> Labels | None:
        """What a map is scored against."""
        labels = self.test.truth or self.labels
        return None if labels is None or labels.points else labels

    @property
    def holds_out_test(self) -> bool:
        """Whether blocks of the labels are the test set."""
        return self.labels is not None and not (self.labels.points or self.test.is_given)

    @property
    def title(self) -> str:
        return (self.path if self.path.is_dir() else self.path.parent).name

    def varied(self, model: Architecture, training: Training) -> "Project":
        """The same ground, not stacked again, for another model or training."""
        other = replace(self, model=model, training=training)
        vars(other).update(stack=self.stack, test_stack=self.test_stack)
        return other

    @property
    def inputs(self) -> list[Source | Labels]:
        truths = (self.labels, self.test.labels, self.test.vectors)
        return [*self.sources.values(), *self.test.sources.values(), *filter(None, truths)]

    @property
    def origin(self) -> Origin:
        """Every file and setting that decides a result, but the model, training and tolerances."""
        test, sources = self.test, [*self.sources.values(), *self.test.sources.values()]
        files = [*self.files[1:], *(file for source in sources for file in source.all_files())]
        grid = self.resolution, self.coregister, self.area, test.area
        roles = list(self.sources), list(test.sources), test.labels is None, test.vectors is None
        origin = Origin.of_files(files, (), self.target, self.road_width, grid, roles, self.inputs)
        is_hidden = any(source.has_hidden_files() for source in sources)
        return replace(origin, is_watched=origin.is_watched and not is_hidden)

    @property
    def files(self) -> list[str]:
        """Every file that is read, starting with the project file."""
        files = [str(self.path), *self.other_files, *(self.training.start or ())]
        for entry in self.inputs:
            files += entry.files + (entry.area_files if isinstance(entry, Labels) else [])
        return files


def load_project(project: PathLike | Project) -> Project:
    """Read and check a project file, its folder, or that of a known dataset. No pixel is read."""
    if isinstance(project, Project):
        return project
    if Path(project, "project.yaml").is_file():
        project = Path(project, "project.yaml")
    path = Path(project).absolute()
    typed = {"dataset": str(path)} if path.is_dir() else read_keys(project)
    pictures: Sequence[Path] = ()
    if (folder := typed.pop("dataset", None)) is not None:
        dataset = open_dataset(path.parent / Path(str(folder)).expanduser())
        typed, pictures = _merged(dataset.keys, typed), dataset.files
    file = parse_options(ProjectFile, typed, str(project))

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
        typed = parse_options(Labels, _as_options(entry), f"{project}, {key}", path.parent)
        if any(map(is_osm, typed.path)) and not typed.layer_name:
            return typed.model_copy(update={"layer_name": file.target})
        return typed

    def training_labels() -> Labels | None:
        own = labels("labels", file.labels)
        if own is None:
            return None
        if file.target == "roads":
            return own if own.highway else own.model_copy(update={"highway": "drivable"})
        for name in sorted(own.model_fields_set & _FOR_ROADS):
            raise InputError(f"{project}: labels.{name} is for `target: roads`. Remove it.")
        return own

    def truth(key: str, entry: object, *shared: str) -> Labels | None:
        """Test labels, drawn like the training labels. A bare path shares more of their options."""
        if (own := labels(key, entry)) is None:
            return None
        for name in sorted(own.model_fields_set & _FOR_TRAINING):
            raise InputError(
                f"{project}: {key} has `{name}`, but a test is never mended. Remove it."
            )
        shared = () if isinstance(entry, dict) else ("crs", *shared)
        if own.is_vector:
            shared = ("width", *(name for name in shared if name not in ("positive", "ignore")))
        shared += ("highway",) * own.is_osm
        options = {k: v for k, v in _as_options(file.labels).items() if k in shared}
        # Else what is falsely found beyond the outermost feature would not count.
        options["area"] = file.test.area if own.is_vector else None
        return labels(key, options | _as_options(entry))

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
        labels=truth("test.labels", file.test.labels, "positive", "ignore", "layer"),
        vectors=truth("test.vectors", file.test.vectors),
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
        labels=training_labels(),
        test=test,
        model=file.model,
        training=file.training,
        coregister=file.coregister,
        cube=file.cube,
        road_width=file.road_width,
        other_files=tuple(
            str(path.parent / each)
            for each in (file.area, file.test.area, *pictures)
            if isinstance(each, str | Path)
        ),
    )


def _merged(usual: Any, own: Any) -> Any:
    if not (isinstance(usual, dict) and isinstance(own, dict)):
        return own
    return usual | {key: _merged(usual.get(key), value) for key, value in own.items()}


def _as_options(entry: object) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"path": entry}


def labelled_scenes(stack: Stack, labels: Labels | Source, *more: Labels | Source) -> list[Scene]:
    """The parts of a stack's scenes that labels cover."""
    outlines = [footprint.outline for each in (labels, *more) for footprint in each.footprints()]
    ground = [Footprint(scene.outline, stack.resolution, scene.grid) for scene in stack.scenes]
    scenes = find_scenes(ground, stack.resolution, within=outlines)
    if not scenes:
        raise InputError(
            f"{labels.path[0]} (labels, {whereabouts(outlines[0])}) does not overlap the source "
            f"'{stack.reference}' ({whereabouts(stack.scenes[0].outline)}). Check the paths, the "
            "CRS and the order of longitude and latitude."
        )
    return scenes
