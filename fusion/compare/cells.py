"""Filling the cells of a comparison: one row with one seed, each in a folder of its own."""

import json
import math
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

from fusion.compare.bench import Bench, only
from fusion.compare.page import write_comparison_page
from fusion.compare.rows import Entry, Row, make_rows
from fusion.compare.table import AT_HALF, COST, TABLES, summarise, write_tables
from fusion.project import Project, load_project
from fusion.results import MODEL, PROBABILITY, REPORT, SCORES, SEEN, Timings, result_folder
from fusion.run import check_test_set
from fusion.targets import target_named
from fusion.training.settings import Training
from sensors import tiling
from sensors.errors import InputError
from sensors.files import PathLike
from sensors.fingerprint import code_version, fingerprint
from sensors.progress import say
from sensors.source import parse_options

_MAPPING_STEPS = ("Predict", "Vectorise")


def compare(
    project: PathLike | Project,
    out: PathLike,
    *,
    models: Sequence[Entry],
    sources: Sequence[Sequence[str]] | None = None,
    filters: Sequence[Entry] = (),
    seeds: int = 1,
    crops: int | None = None,
    buffer: float | None = None,
    snap: float | None = None,
    chunk_size: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fit and score each model on each subset of `sources`, with each filter; return the table.

    After an interruption, the same call resumes. `overwrite` replaces the table and the page;
    finished cells are used again if their inputs and settings are the same, and never replaced.
    """
    project = _with_tolerances(load_project(project), buffer=buffer, snap=snap)
    target, files = target_named(project.target, project.path), project.files
    rows = make_rows(project, models, sources or [list(project.sources)], filters, device)
    if project.truth is None:
        raise InputError(
            f"{project.path} has no `labels` to score against. Add lines, polygons or masks, "
            "there or under `test`."
        )
    trainings = _trainings(project, seeds, crops)
    # With the budget of this comparison, of which a scout takes its share.
    project = replace(project, training=trainings[0])
    project = only(project, {name for row in rows for name in row.sources})
    with (
        tiling.chunked(chunk_size),
        result_folder(out, [*TABLES, REPORT], inputs=files, overwrite=overwrite) as work,
    ):
        chosen = next((row.device for row in rows if row.device), None)
        attempt = work.parent / "attempt"
        inputs = _describe_inputs(project, attempt)
        folders = [
            [Path(out, "cells", _name(row, project, each, inputs)) for each in trainings]
            for row in rows
        ]
        folders = [list(dict.fromkeys(own)) for own in folders]
        trained = (folder / MODEL for own in folders for folder in own if (folder / COST).exists())
        finished = next(filter(Path.exists, trained), None)
        bench = Bench(project, work / "cache", chosen, attempt, finished)
        missing = [
            (row, training, own[index])
            for index, training in enumerate(trainings)
            for row, own in zip(rows, folders, strict=True)
            if own[index:] and not (own[index] / COST).exists()
        ]
        check_test_set(project, project.test_stack)
        for row in dict.fromkeys(row for row, _, _ in missing):
            row.check(bench, trainings[0])
        truth = bench.truth
        for number, (row, training, folder) in enumerate(missing, 1):
            say(f"\nCell {number} of {len(missing)} to do: {_title(row, training)}")
            _fill(row, bench, training, folder)

        table = {
            "target": target.name,
            "crops": trainings[0].crops,
            "seeds": [training.seed for training in trainings],
            "device": chosen and str(chosen),
            "rows": [summarise(row, own) for row, own in zip(rows, folders, strict=True)],
        }
        write_tables(table, work)
        write_comparison_page(work / REPORT, project, truth, table, [own[0] for own in folders])
        shutil.rmtree(attempt, ignore_errors=True)
    return table


def _fill(row: Row, bench: Bench, training: Training, folder: Path) -> None:
    project, truth = bench.project, bench.truth
    # `COST` arrives last, so a cell that has it is whole.
    names = [MODEL, PROBABILITY, f"{project.target}.gpkg", SEEN, SCORES, COST]
    with result_folder(folder, names, inputs=project.files, overwrite=True) as work:
        mapper, cost = row.fit(bench, training, work, fitting := Timings())
        mapped = mapper.map(truth, work, mapping := Timings())
        cost["fit_seconds"] = sum(fitting.values())
        cost["map_seconds"] = sum(mapping[step] for step in _MAPPING_STEPS)
        scores = {**mapped.scores, AT_HALF: truth.score_pixels(mapped.probabilities, 0.5)["iou"]}
        for name, facts in {SCORES: scores, COST: cost}.items():
            (work / name).write_text(json.dumps(facts, indent=2) + "\n")


def _with_tolerances(project: Project, **metres: float | None) -> Project:
    given: dict[str, Any] = {key: float(each) for key, each in metres.items() if each is not None}
    for key, value in given.items():
        if not 0 < value < math.inf:
            raise InputError(f"--{key} is {value}; expected metres, above 0.")
    return replace(project, test=replace(project.test, **given))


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


def _describe_inputs(project: Project, attempt: Path) -> str:
    """Changes with all that decides every cell. The folder `attempt` outlives an interruption."""
    origin, test = project.origin, project.test
    if not origin.is_watched:  # A change would not show, so no other attempt's cells are trusted.
        if not (mark := next(attempt.glob("mark-*"), None)):
            (mark := attempt / f"mark-{uuid4().hex}").mkdir(parents=True)
        origin = origin.given(mark.name)
    return fingerprint(code_version(), origin.common, test.snap, test.buffer)


def _title(row: Row, training: Training) -> str:
    parts = [row.label, "+".join(row.sources), *([row.speckle.label] if row.speckle else [])]
    return ", ".join([*parts, f"seed{training.seed}"] if row.device else parts)


def _name(row: Row, project: Project, training: Training, inputs: str) -> str:
    speckle = row.speckle and [row.speckle.options]
    key = fingerprint(row.facts(project, training), row.sources, speckle, inputs)
    words = re.sub(r"[^\w+]+", "-", _title(row, training))[:80]
    return f"{words}-{key[:12]}"
