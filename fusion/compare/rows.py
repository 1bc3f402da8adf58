"""The rows of a comparison: ways from some sources to a probability."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, Protocol

from fusion.classical import EXTRACTORS
from fusion.compare.bench import Bench, Speckle
from fusion.compare.classical import ClassicalRow
from fusion.mapper import Mapper
from fusion.models.architecture import Architecture
from fusion.models.presets import PRESETS
from fusion.project import Project
from fusion.results import Timings
from fusion.training.settings import Training
from sensors.errors import InputError, suggest
from sensors.sar.adapter import Despeckle
from sensors.sar.detectors import Detection
from sensors.source import parse_options

Entry = str | Mapping[str, Any]
"""A name, or a name with its options."""
EVERY_EXTRACTOR, NO_FILTER = "classical", "none"


class Row(Protocol):
    """All that cells, tables and pictures know of a method."""

    @property
    def label(self) -> str: ...

    @property
    def sources(self) -> Sequence[str]: ...

    @property
    def speckle(self) -> Speckle | None: ...

    @property
    def device(self) -> object:
        """Where it is trained. A method that is not has None, and one cell for all seeds."""

    def facts(self, project: Project, training: Training) -> object:
        """As JSON, whatever decides the result besides its sources, its filter and the files."""

    def check(self, bench: Bench, training: Training) -> None:
        """Raise now what `fit` would raise hours later."""

    def fit(
        self, bench: Bench, training: Training, work: Path, timings: Timings
    ) -> tuple[Mapper, dict[str, float]]:
        """The fitted method and its costs. `work.parent` outlives an interruption."""


def make_rows(
    project: Project,
    models: Sequence[Entry],
    subsets: Sequence[Sequence[str]],
    filters: Sequence[Entry] = (),
    device: str | None = None,
) -> list[Row]:
    """Each model with each subset of the sources and each filter. Repeats are one row."""
    chosen = list(dict.fromkeys(_subset(project, names) for names in subsets))
    radars = [name for name, source in project.sources.items() if source.sensor == "sar"]
    radars = [name for name in radars if any(name in subset for subset in chosen)]
    speckles: list[Speckle | None] = [*dict.fromkeys(map(_speckle, filters))]
    if speckles and not radars:
        raise InputError(f"{project.path}: --filters needs a `sar` source among those compared.")

    rows: list[Row] = []
    for label, (name, options) in dict(_methods(project, models)).items():
        if name in EXTRACTORS:
            if project.target != "roads" or not radars:
                raise InputError(
                    f"{project.path}: {name} finds roads in SAR. It needs `target: roads`, and a "
                    "`sar` source among those compared."
                )
            detection = parse_options(Detection, options, "--models")
            pairs = product(radars, speckles or [None])
            rows += [ClassicalRow(label, (radar,), each, name, detection) for radar, each in pairs]
            continue
        from fusion.compare.networks import NetworkRow
        from fusion.device import Device

        architecture = _architecture(project, name, options)
        rows += [
            NetworkRow(label, sources, each, architecture, Device.choose(device))
            for sources in chosen
            for each in (speckles if speckles and set(sources) & set(radars) else [None])
        ]
    if not rows:
        raise InputError("There is nothing to compare. Name some, as in --models default,cmmpnet.")
    return rows


def _methods(
    project: Project, models: Sequence[Entry]
) -> Iterator[tuple[str, tuple[str, dict[str, Any]]]]:
    known = [*PRESETS, *EXTRACTORS, EVERY_EXTRACTOR]
    for entry in models:
        options = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
        name = str(options.pop("name", project.model.name))
        if name not in known:
            raise InputError(f"--models: unknown model '{name}'. {suggest(name, known)}")
        for each in EXTRACTORS if name == EVERY_EXTRACTOR else [name]:
            yield _label(each, options), (each, options)


def _label(name: str, options: Mapping[str, Any]) -> str:
    listed = ", ".join(f"{key}: {value}" for key, value in options.items())
    return f"{name} ({listed})" if listed else name


def _architecture(project: Project, name: str, options: Mapping[str, Any]) -> Architecture:
    """The project's `model` options go to the model that they were written for."""
    shared = None if name == project.model.name else {"pretrained"}
    inherited = project.model.model_dump(include=shared, exclude_unset=True)
    return parse_options(Architecture, {**inherited, "name": name, **options}, "--models")


def _speckle(entry: Entry) -> Speckle:
    if str(entry).lower() == NO_FILTER:
        return Speckle(NO_FILTER, None)
    options = parse_options(Despeckle, entry, "--filters")
    stated = options.model_dump(exclude_unset=True, exclude={"filter"})
    return Speckle(_label(options.filter, stated), options)


def _subset(project: Project, names: Sequence[str]) -> tuple[str, ...]:
    for name in names or [""]:
        if name not in project.sources:
            raise InputError(
                f"{project.path} has no source '{name}'. {suggest(name, project.sources)}"
            )
    return tuple(name for name in project.sources if name in names)
