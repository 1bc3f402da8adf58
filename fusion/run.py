"""`geofuse run`: stack, train, predict, vectorise, score and report."""

import shutil
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from odc.geo.geom import Geometry

from fusion.label_free import find_without_labels
from fusion.mapper import Mapper
from fusion.mapping import Map, write_map_report
from fusion.project import Project, labelled_scenes, load_project
from fusion.reading import Reading
from fusion.results import MODEL, PROBABILITY, REPORT, SCORES, SEEN, Timings, result_folder
from fusion.targets import target_named
from fusion.training.identity import held_out_blocks, load_if_same, training_origin
from fusion.training.launch import lead_or_assist
from fusion.truth import Truth
from sensors import tiling
from sensors.errors import InputError
from sensors.files import PathLike, link
from sensors.jobs import JOB
from sensors.labels import masked
from sensors.progress import say
from sensors.stack import Stack, whereabouts

if TYPE_CHECKING:
    from fusion.checkpoint import Model
    from fusion.training.ground import Ground


def run(
    project: PathLike | Project,
    out: PathLike,
    *,
    chunk_size: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Go the whole way and return the scores. After an interruption, the same call resumes."""
    command = partial(_run, load_project(project), out, chunk_size, overwrite)
    return lead_or_assist(command, device) or {}


def _run(
    project: Project, out: PathLike, chunk_size: int | None, overwrite: bool, device: str | None
) -> dict[str, Any]:
    target, timings = target_named(project.target, project.path), Timings()
    names = [PROBABILITY, f"{target.name}.gpkg", SCORES, REPORT]
    names += [SEEN] * target.outlines_seen + [MODEL] * project.trains
    with (
        tiling.chunked(chunk_size),
        result_folder(out, names, inputs=project.files, overwrite=overwrite) as work,
    ):
        mapped = map_project(project, work, device, timings)
        write_map_report([mapped], work / REPORT, project.title, timings, notes=())
    return dict(mapped.scores)


def map_project(project: Project, work: Path, device: str | None, timings: Timings) -> Map:
    """Write all results but the report into `work`."""
    target = target_named(project.target, project.path)
    with timings.step("Stack"):
        stack = project.test_stack
        check_test_set(project, stack)
    held_out: list[Geometry] = []
    if not project.trains:
        with timings.step("Find"):
            found = find_without_labels(project, stack)
        reading = Reading(target=target.name, vectors=dict(found.settings))
        # Such a method may set its thresholds on all scenes, so no change is a local one.
        method = project.origin.common
        mapper = Mapper(reading, stack, found.probability, vectors=found.vectors, method=method)
    else:
        mapper, held_out = _train(project, work, device, timings)
    with timings.step("Read the truth") if project.truth else nullcontext():
        truth = Truth.of(project, held_out)
    return mapper.map(truth, work, timings)


def cache_ground(project: Project, folder: Path, **scouting: Any) -> "Ground":
    """`scouting` is the `device` and `keep` of `prepare_ground`."""
    from fusion.training.ground import prepare_ground

    target, stack = target_named(project.target, project.path), project.test_stack
    ground = prepare_ground(project, target, project.stack, folder, **scouting)
    for name in stack.sources:  # Test files with other bands should fail now, not in an hour.
        ground.inputs[name].layer(stack, name, stack.scenes[0].grid, ground.fitted[name])
    return ground


def _train(
    project: Project, work: Path, device: str | None, timings: Timings
) -> tuple[Mapper, list[Geometry]]:
    """Train and save a model. Also returns the blocks held out for the test, if any."""
    from fusion.device import Device
    from fusion.inference import Predictor
    from fusion.training.train import fit_model

    target, chosen = target_named(project.target, project.path), Device.choose(device)
    path, model = _earlier_model(project, work.parent / MODEL)
    if model is None:
        with timings.step("Cache"):
            ground = cache_ground(project, work / "cache", device=chosen, keep=work.parent)
        model = fit_model(project, target, ground, chosen, work.parent, timings)
        model.save(path)
        shutil.rmtree(work / "cache")
    link(path, work / MODEL)
    return Mapper.of(Predictor(model, chosen), project.test_stack), held_out_blocks(project, model)


def _earlier_model(project: Project, kept: Path) -> tuple[Path, "Model | None"]:
    """That of an interrupted run, or of the result that is being replaced, if it is the same."""
    origin, job = training_origin(project, project.sources), JOB.get()
    for path in [kept, job.out / MODEL] if job and origin.is_watched else [kept]:
        if model := load_if_same(path, origin):
            say(f"Unchanged, and not trained again: {path}")
            return path, model
    return kept, None


def check_test_set(project: Project, stack: Stack) -> None:
    test = project.test
    if test.sources and test.truth is None:
        raise InputError(
            f"{project.path}: `test` has sources but no `labels` or `vectors`. Add one of them, or "
            "remove `test` and map those files with `geofuse predict`."
        )
    if not test.is_given:
        return
    for truth in filter(None, (test.labels, test.vectors) if test.truth else (project.labels,)):
        scenes = labelled_scenes(stack, truth)
        layers = (masked(truth.layer(s.grid), test.area or s.outline) for s in scenes)
        if not any(layer.notnull().any() for layer in layers):
            where = f"area ({whereabouts(test.area)})" if test.area else "ground"
            raise InputError(
                f"{truth.path[0]} ({whereabouts(scenes[0].outline)}) labels no pixel of the test "
                f"{where}. Check both, their CRS, and the labels' nodata and `ignore`."
            )
