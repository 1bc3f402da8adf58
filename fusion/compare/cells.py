"""Filling the cells of a comparison: one row with one seed, each in a folder of its own."""

import hashlib
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fusion.compare.page import write_comparison_page
from fusion.compare.rows import ModelEntry, Row, network_rows
from fusion.compare.table import AT_HALF, COST, TABLES, summarise, write_tables
from fusion.device import Device
from fusion.project import Project, load_project
from fusion.results import MODEL, PROBABILITY, REPORT, SCORES, Timings, result_folder
from fusion.run import cache_ground, check_test_set
from fusion.targets import target_named
from fusion.training.ground import Ground
from fusion.training.settings import Training
from fusion.truth import Truth
from sensors import tiling
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.progress import say
from sensors.source import parse_options


def compare(
    project: PathLike | Project,
    out: PathLike,
    *,
    models: Sequence[ModelEntry],
    sources: Sequence[Sequence[str]] | None = None,
    seeds: int = 1,
    crops: int | None = None,
    chunk_size: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train and score each model on each subset of `sources`, `seeds` times; return the table.

    After an interruption, the same call resumes. `overwrite` replaces the table and the page;
    finished cells are used again if their inputs and settings are the same, and never replaced.
    """
    project, chosen = load_project(project), Device.choose(device)
    target = target_named(project.target, project.path)
    rows = network_rows(project, models, sources or [list(project.sources)], chosen)
    trainings = _trainings(project, seeds, crops)
    with (
        tiling.chunked(chunk_size),
        result_folder(out, [*TABLES, REPORT], inputs=project.files, overwrite=overwrite) as work,
    ):
        inputs = _describe_inputs(project)
        folders = [[Path(out, "cells", _name(row, t, inputs)) for t in trainings] for row in rows]
        with Timings().step("Cache"):
            check_test_set(project, project.test_stack)
            ground = cache_ground(project, work / "cache")
            truth = Truth.of(project, ground.test_blocks)
        assert truth is not None
        missing = [
            (row, training, own[index])
            for index, training in enumerate(trainings)
            for row, own in zip(rows, folders, strict=True)
            if not (own[index] / COST).exists()
        ]
        for row in dict.fromkeys(row for row, _, _ in missing):
            row.check(project, ground)
        for number, (row, training, folder) in enumerate(missing, 1):
            what = f"{row.label} on {' + '.join(row.sources)}, seed {training.seed}"
            say(f"\nCell {number} of {len(missing)} to do: {what}")
            _fill(row, project.varied(project.model, training), ground, truth, folder)

        table = {
            "target": target.name,
            "crops": trainings[0].crops,
            "seeds": [training.seed for training in trainings],
            "device": str(chosen),
            "rows": [summarise(row, own) for row, own in zip(rows, folders, strict=True)],
        }
        write_tables(table, work)
        write_comparison_page(work / REPORT, project, truth, table, [own[0] for own in folders])
    return table


def _fill(row: Row, project: Project, ground: Ground, truth: Truth, folder: Path) -> None:
    # `COST` arrives last, so a cell that has it is whole.
    names = [MODEL, PROBABILITY, f"{project.target}.gpkg", SCORES, COST]
    with result_folder(folder, names, inputs=project.files, overwrite=True) as work:
        mapper, cost = row.fit(project, ground, work, timings := Timings())
        mapped = mapper.map(truth, work, timings)
        scores = {**mapped.scores, AT_HALF: truth.score_pixels(mapped.probabilities, 0.5)["iou"]}
        for name, facts in {SCORES: scores, COST: cost}.items():
            (work / name).write_text(json.dumps(facts, indent=2) + "\n")


def _trainings(project: Project, seeds: int, crops: int | None) -> list[Training]:
    if seeds < 1:
        raise InputError(f"--seeds is {seeds}; expected how many seeds to train with, 1 or more.")
    # What the project leaves unset stays so, for each preset to fill in from its own recipe.
    typed = project.training.model_dump(exclude_unset=True)
    typed["crops"] = project.training.crops if crops is None else crops
    first = project.training.seed
    return [
        parse_options(Training, typed | {"seed": seed}, "The training")
        for seed in range(first, first + seeds)
    ]


def _describe_inputs(project: Project) -> str:
    """Changes with any file or setting that decides a cell, but for the model and its training."""
    paths = [Path(file) for file in project.files[1:]]
    stats = [path.stat() for path in paths if path.is_file()]
    # A product may be a folder, whose own time says nothing of what is deep inside it.
    stats += [file.stat() for path in paths if path.is_dir() for file in sorted(path.rglob("*"))]
    test = project.test
    facts = [
        (version("geofuse"), project.target, project.resolution, project.coregister),
        (list(project.sources), list(test.sources), test.snap, test.buffer),
        (test.labels is None, test.vectors is None),
        [area and area.wkt for area in (project.area, test.area)],
        [entry.model_dump_json() for entry in project.inputs],
        [(stat.st_size, stat.st_mtime_ns) for stat in stats],
        project.files[1:],
    ]
    return _digest(facts)


def _name(row: Row, training: Training, inputs: str) -> str:
    settings = [training.model_dump(mode="json", exclude_unset=only) for only in (False, True)]
    words = re.sub(r"[^\w+]+", "-", f"{row.label} {'+'.join(row.sources)}")[:80]
    return f"{words}-seed{training.seed}-{_digest([row.settings, row.sources, settings, inputs])}"


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]
