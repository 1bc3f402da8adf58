"""A network as a row of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusion.compare.bench import Bench, Speckle
from fusion.compare.cost import measure_cost
from fusion.device import Device
from fusion.inference import Predictor
from fusion.mapper import Mapper
from fusion.models.architecture import Architecture
from fusion.models.presets import build_network
from fusion.project import Project
from fusion.results import MODEL, Timings
from fusion.targets import target_named
from fusion.training.ground import Ground
from fusion.training.identity import training_origin
from fusion.training.recipe import Recipe
from fusion.training.settings import Training
from fusion.training.train import fit_model


@dataclass(frozen=True)
class NetworkRow:
    label: str
    sources: Sequence[str]
    speckle: Speckle | None
    architecture: Architecture
    device: Device

    def facts(self, project: Project, training: Training) -> object:
        own = replace(project, model=self.architecture, training=training)
        return training_origin(own, self.sources).common, str(self.device)

    def check(self, bench: Bench, training: Training) -> None:
        project = bench.project.varied(self.architecture, training)
        recipe = Recipe.of(project, target_named(project.target, project.path))
        build_network(self._ground(bench).inputs, recipe.bands, self.architecture)

    def fit(
        self, bench: Bench, training: Training, work: Path, timings: Timings
    ) -> tuple[Mapper, dict[str, float]]:
        project = bench.filtered(self.speckle).varied(self.architecture, training)
        target = target_named(project.target, project.path)
        model = fit_model(project, target, self._ground(bench), self.device, work.parent, timings)
        model.save(work / MODEL)
        predictor = Predictor(model, self.device)
        return Mapper.of(predictor, project.test_stack), measure_cost(predictor)

    def _ground(self, bench: Bench) -> Ground:
        return bench.ground(self.speckle).only(self.sources)
