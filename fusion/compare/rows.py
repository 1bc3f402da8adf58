"""The rows of a comparison: ways from some sources to a probability."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from fusion.compare.cost import measure_cost
from fusion.device import Device
from fusion.inference import Predictor
from fusion.models.architecture import Architecture
from fusion.models.presets import build_network
from fusion.project import Project
from fusion.results import MODEL, Timings
from fusion.run import Mapper
from fusion.targets import target_named
from fusion.training.ground import Ground
from fusion.training.recipe import Recipe
from fusion.training.train import fit_model
from sensors.errors import InputError, suggest
from sensors.source import parse_options

ModelEntry = str | Mapping[str, Any]
"""A name, or the keys of a project's `model` section."""


class Row(Protocol):
    """All that cells, tables and pictures know of a method."""

    @property
    def label(self) -> str: ...

    @property
    def sources(self) -> Sequence[str]: ...

    @property
    def settings(self) -> object:
        """As JSON, whatever decides the result besides the project, the sources and the seed."""

    def check(self, project: Project, ground: Ground) -> None:
        """Raise now what `fit` would raise hours later."""

    def fit(
        self, project: Project, ground: Ground, work: Path, timings: Timings
    ) -> tuple[Mapper, dict[str, float]]:
        """The fitted method and its costs. `work.parent` outlives an interruption."""


@dataclass(frozen=True)
class NetworkRow:
    label: str
    sources: Sequence[str]
    architecture: Architecture
    device: Device

    @property
    def settings(self) -> object:
        typed = sorted(self.architecture.model_fields_set)
        return [self.architecture.model_dump(mode="json"), typed, str(self.device)]

    def check(self, project: Project, ground: Ground) -> None:
        project = project.varied(self.architecture, project.training)
        recipe = Recipe.of(project, target_named(project.target, project.path))
        build_network(self._own(ground).inputs, recipe.bands, self.architecture)

    def fit(
        self, project: Project, ground: Ground, work: Path, timings: Timings
    ) -> tuple[Mapper, dict[str, float]]:
        project = project.varied(self.architecture, project.training)
        target = target_named(project.target, project.path)
        model = fit_model(project, target, self._own(ground), self.device, work.parent, timings)
        model.save(work / MODEL)
        predictor = Predictor(model, self.device)
        return Mapper.of(predictor, project.test_stack), measure_cost(predictor)

    def _own(self, ground: Ground) -> Ground:
        return replace(
            ground,
            inputs={name: ground.inputs[name] for name in self.sources},
            fitted={name: ground.fitted[name] for name in self.sources},
        )


def network_rows(
    project: Project, models: Sequence[ModelEntry], subsets: Sequence[Sequence[str]], device: Device
) -> list[Row]:
    """Each model with each subset of the sources. What is asked for twice is one row."""
    architectures = dict(_architecture(project, entry) for entry in models)
    chosen = dict.fromkeys(_subset(project, names) for names in subsets)
    if not (architectures and chosen):
        raise InputError("There is nothing to compare. Name some, as in --models default,cmmpnet.")
    return [
        NetworkRow(label, sources, architecture, device)
        for label, architecture in architectures.items()
        for sources in chosen
    ]


def _architecture(project: Project, entry: ModelEntry) -> tuple[str, Architecture]:
    """The project's `model` options go to the model that they were written for."""
    keys = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    name = keys.setdefault("name", project.model.name)
    shared = None if name == project.model.name else {"pretrained"}
    inherited = project.model.model_dump(include=shared, exclude_unset=True)
    options = ", ".join(f"{key}: {value}" for key, value in keys.items() if key != "name")
    architecture = parse_options(Architecture, inherited | keys, "--models")
    return f"{name} ({options})" if options else str(name), architecture


def _subset(project: Project, names: Sequence[str]) -> tuple[str, ...]:
    for name in names or [""]:
        if name not in project.sources:
            raise InputError(
                f"{project.path} has no source '{name}'. {suggest(name, project.sources)}"
            )
    return tuple(name for name in project.sources if name in names)
