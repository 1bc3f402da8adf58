"""`geofuse predict`: a model on new files."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.checkpoint import Card, Model
from fusion.device import Device
from fusion.inference import Predictor
from fusion.inference.ensemble import joint_card, mean_layer
from fusion.mapper import Mapper
from fusion.results import MODEL, PROBABILITY, REPORT, SCORES, SEEN, Timings, result_folder
from sensors import tiling
from sensors.errors import InputError, suggest
from sensors.files import AnyPaths, PathLike
from sensors.source import Source, open_source
from sensors.stack import Stack, stack_sources

GLANCES = 8


def predict(
    model: PathLike,
    sources: Mapping[str, AnyPaths | Mapping[str, Any]],
    out: PathLike,
    *,
    area: PathLike | None = None,
    probability_only: bool = False,
    flips: bool = False,
    ensemble: Sequence[PathLike] = (),
    chunk_size: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a model's probabilities, vectors and report for new files.

    A model is its file, or the folder of a run.
    Each source is a path, or adapter options that include `path`. Any but one may be left out.
    `flips` averages over the eight symmetries of the square, and `ensemble` over further models.
    """
    paths = [Path(path, MODEL) if Path(path).is_dir() else path for path in (model, *ensemble)]
    timings = Timings()
    models = [Model.load(path) for path in paths]
    card = joint_card(paths, [each.card for each in models])
    opened = {name: _open_input(card, name, entry) for name, entry in sources.items()}
    for path, each in zip(paths, models, strict=True):
        if not opened.keys() & each.card.inputs.keys():
            takes = ", ".join(each.card.inputs)
            raise InputError(f"No source was given for {path}, which takes {takes}.")
    inputs = [*paths, *(file for source in opened.values() for file in source.files)]
    inputs += [area] if area else []
    names = [PROBABILITY, f"{card.target}.gpkg", SEEN, SCORES, REPORT]  # Old ones would mislead.
    with (
        tiling.chunked(chunk_size),
        result_folder(out, names, inputs=inputs, overwrite=overwrite) as work,
    ):
        with timings.step("Stack"):
            # In the model's order, so that the order of the arguments cannot change the grid.
            ordered = {name: opened[name] for name in card.inputs if name in opened}
            stack = stack_sources(
                ordered,
                resolution=card.resolution,
                area=_outline(area),
                coregister=card.coregister,
            )
            _check_not_blank(stack)
        predictors = [Predictor(each, Device.choose(device), flips=flips) for each in models]
        probability = partial(mean_layer, predictors, card.heads, stack)
        mapper = Mapper(card, stack, probability, method=[each.facts for each in predictors])
        if probability_only:
            mapper.predict(work, timings)
        else:
            from fusion.mapping import write_map_report

            result = mapper.map(None, work, timings)
            absent = [name for name in card.inputs if name not in opened]
            notes = [f"Predicted without the source '{name}'." for name in absent]
            notes += [f"Averaged with {path}." for path in ensemble]
            write_map_report([result], work / REPORT, Path(model).name, timings, notes)
    return Path(out)


def _check_not_blank(stack: Stack) -> None:
    """One source of several may be all cloud. GPS does not count beside any: it shows no ground."""
    names = [n for n, source in stack.sources.items() if source.sets_grid] or list(stack.sources)
    # Nearly always the first glance settles it. Only blank files are read to their end.
    glances = (_centre(scene.grid) for scene in stack.scenes[:GLANCES])
    chunks = (s.grid[w] for s in stack.scenes for w in tiling.windows(s.grid, tiling.chunk_size()))
    windows = chain(glances, chunks)
    if not any(stack.layer(name, window).notnull().any() for window in windows for name in names):
        paths = " and ".join(f"{stack.sources[name].path[0]} (source '{name}')" for name in names)
        raise InputError(
            f"{paths}: every pixel to be mapped is nodata; expected some ground. Check the files, "
            "their nodata value and --area, or leave that source out."
        )


def _centre(grid: GeoBox) -> GeoBox:
    return grid[tuple(slice(size // 2, min(size // 2 + 16, size)) for size in grid.shape)]


def _open_input(card: Card, name: str, entry: object) -> Source:
    if name not in card.inputs:
        raise InputError(f"The model has no source '{name}'. {suggest(name, card.inputs)}")
    given = dict(entry) if isinstance(entry, Mapping) else {"path": entry}
    options: dict[str, Any] = {"path": None, **card.inputs[name].options, **given}
    return open_source(card.inputs[name].sensor, **options)


def _outline(area: PathLike | None) -> Geometry | None:
    if area is None:
        return None
    from sensors.vectors import read_area

    return read_area(area)
