"""How a probability is read as a map, whether it came from a model or not."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import xarray as xr
from pydantic import Field

from fusion.probability import SETTINGS_TAG, THRESHOLD_TAG
from fusion.results import PROBABILITY
from fusion.scenes import SceneFiles, scene_files
from sensors import jobs
from sensors.cog import write_cog
from sensors.fingerprint import fingerprint
from sensors.gdal import open_raster
from sensors.grid import Scene
from sensors.origin import Origin, margin_of
from sensors.progress import progress
from sensors.raster import read_raster
from sensors.source import Options
from sensors.stack import Stack

SceneProbability = Callable[[Scene], xr.DataArray]


class Reading(Options):
    target: str
    threshold: float = 0.5
    """The probability from which a pixel counts as the target."""
    vectors: dict[str, Any] = Field(default_factory=dict)
    """The settings that turn probability into roads or buildings."""
    training: dict[str, Any] = Field(default_factory=dict)
    """The budget and the curves of the training that these were fitted in."""

    def write(
        self, probability: SceneProbability, stack: Stack, folder: Path, method: object = None
    ) -> list[xr.DataArray]:
        """Stream each scene to a COG that carries these settings; return those as lazy layers.

        `method` is all that decides the probability but the stack. With it, a job keeps what is
        finished, and takes what is unchanged from the result that it replaces.
        """
        tags = {THRESHOLD_TAG: str(self.threshold), SETTINGS_TAG: json.dumps(self.vectors)}
        origin = Origin.of_sources(stack).given(uuid4().hex if method is None else method)
        write = partial(write_cog, fraction=True, tags=tags)

        def missing(files: SceneFiles) -> Iterator[tuple[xr.DataArray, Path, str, jobs.Step]]:
            for scene in progress(stack.scenes, "Predicting"):
                path, own = files.folder / f"{scene.name}.tif", origin.given(scene.outline)
                key = own.at(scene.grid, margin_of(scene.grid))
                if files.fetch(path.name, key):
                    if not _has_tags(path, tags):
                        write(read_raster(path), path)
                    files.keep(path.name, key)
                else:
                    with (step := jobs.step(fingerprint(scene.grid), own)).entered():
                        layer = probability(scene)
                    yield layer, path, key, step

        def make(task: tuple[xr.DataArray, Path, str, jobs.Step]) -> None:
            layer, path, key, step = task
            with step.entered():
                write(layer, path)
            files.keep(path.name, key)
            step.discard()

        with scene_files(folder / PROBABILITY, is_watched=origin.is_watched) as files:
            jobs.each(make, missing(files), own_steps=True)
        return [read_raster(files.folder / f"{scene.name}.tif") for scene in stack.scenes]


def _has_tags(path: Path, tags: Mapping[str, str]) -> bool:
    with open_raster(path) as raster:
        return tags.items() <= raster.tags().items()
