"""What makes two trainings the same, so that one resumes from the other or takes its model."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from odc.geo.geom import Geometry

from fusion.project import Project, labelled_scenes
from sensors.errors import InputError
from sensors.fingerprint import code_version
from sensors.origin import Origin

if TYPE_CHECKING:
    from fusion.checkpoint import Model


def training_origin(project: Project, sources: Iterable[str]) -> Origin:
    """All that decides a model of these sources. Its `common` is the training's one key."""
    # Of the test set, only its ground counts, which is left out. The code holds the defaults.
    test = replace(project.test, sources={}, labels=project.test.truth, vectors=None)
    typed = [
        part.model_dump(mode="json", exclude_unset=True)
        for part in (project.model, project.training)
    ]
    return replace(project, test=test).origin.given(code_version(), typed, list(sources))


def load_if_same(path: Path, origin: Origin) -> "Model | None":
    from fusion.checkpoint import Model

    with suppress(InputError):
        if (model := Model.load(path)).card.training.get("fingerprint") == origin.common:
            return model
    return None


def held_out_blocks(project: Project, model: "Model") -> list[Geometry]:
    """The test blocks of the project that a model was trained on, without caching its ground.

    The model holds them in pixels, so that it does not tell where its labels lie.
    """
    from fusion.training.cache import in_whole_cells
    from fusion.training.split import Block

    if not (blocks := [Block(*each) for each in model.card.training["test_blocks"]]):
        return []
    scenes = labelled_scenes(project.stack, *project.taught_by)
    return [block.part_of(in_whole_cells(scenes[block.scene].grid)).extent for block in blocks]
