"""`geofuse run`: stack, train, predict, vectorise, score and report."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fusion.device import Device
from fusion.mapping import Map, write_map_report
from fusion.predict import write_probabilities
from fusion.project import Project, load_project
from fusion.results import MODEL, PROBABILITY, REPORT, SCORES, Timings, result_folder
from fusion.targets import target_named
from fusion.training.ground import labelled_scenes, prepare_ground
from fusion.training.train import fit_model
from sensors import tiling
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.grid import Footprint
from sensors.stack import Stack, overlaps, whereabouts


def run(
    project: PathLike | Project,
    out: PathLike,
    *,
    notes: Sequence[str] = (),
    chunk_size: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Go the whole way and return the scores. After an interruption, the same call resumes.

    `notes` are shown at the top of the report.
    """
    project, timings = load_project(project), Timings()
    target = target_named(project.target, project.path)
    names = [MODEL, PROBABILITY, f"{target.name}.gpkg", SCORES, REPORT]
    with (
        tiling.chunked(chunk_size),
        result_folder(out, names, inputs=project.files, overwrite=overwrite) as work,
    ):
        mapped = map_project(project, work, Device.choose(device), timings)
        write_map_report([mapped], work / REPORT, project.path.parent.name, timings, notes)
    return dict(mapped.scores)


def map_project(project: Project, work: Path, device: Device, timings: Timings) -> Map:
    """Write all results but the report into `work`."""
    target, test = target_named(project.target, project.path), project.test
    with timings.step("Stack"):
        stack = project.test_stack
        _check_test_set(project, stack)
        ground = prepare_ground(project, target, project.stack, work / "cache")
        for name in stack.sources:  # Test files with other bands should fail now, not in an hour.
            ground.inputs[name].layer(stack, name, stack.scenes[0].grid, ground.fitted[name])
    model = fit_model(project, target, ground, device, work.parent, timings)
    model.save(work / MODEL)
    shutil.rmtree(work / "cache")
    with timings.step("Predict"):
        probabilities = write_probabilities(model, stack, device, work)
    with timings.step("Vectorise"):
        mapped = Map.extract(model.card, stack, probabilities, work)
    with timings.step("Score"):
        truth = test.truth or project.labels
        assert truth is not None
        mapped = mapped.scored(
            test, truth, ground.test_blocks if test.area is None else [test.area]
        )
    (work / SCORES).write_text(json.dumps(mapped.scores, indent=2) + "\n")
    return mapped


def _check_test_set(project: Project, stack: Stack) -> None:
    test = project.test
    if test.sources and test.truth is None:
        raise InputError(
            f"{project.path}: `test` has sources but no `labels` or `vectors`. Add one of them, or "
            "remove `test` and map those files with `geofuse predict`."
        )
    for truth in filter(None, (test.labels, test.vectors)):
        scenes = labelled_scenes(stack, truth)
        outlines = [scene.outline for scene in scenes]
        if test.area is not None and not overlaps([Footprint(test.area, 1)], outlines):
            raise InputError(
                f"{project.path}: the test area ({whereabouts(test.area)}) does not overlap "
                f"{truth.path[0]} ({whereabouts(outlines[0])}). Check both, and their CRS."
            )
