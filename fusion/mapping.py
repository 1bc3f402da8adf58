"""From probabilities to a map: its vectors, its scores and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import xarray as xr

from fusion.absence import Without, reliance, score_absences
from fusion.reading import Reading
from fusion.report import Curve, Report, Result, SceneView, write_report
from fusion.results import Timings
from fusion.seen import watching_sources, write_seen
from fusion.targets import target_named
from fusion.truth import Truth
from sensors.stack import Stack


@dataclass(frozen=True)
class Map:
    reading: Reading
    stack: Stack
    probabilities: Sequence[xr.DataArray]
    vectors: gpd.GeoDataFrame
    scores: Mapping[str, Any] = field(default_factory=dict)
    truth: Truth | None = None
    without: Without | None = None
    """Only a model of several sources has this."""

    @classmethod
    def extract(
        cls,
        reading: Reading,
        stack: Stack,
        probabilities: Sequence[xr.DataArray],
        folder: Path,
        found: gpd.GeoDataFrame | None = None,
    ) -> "Map":
        """Vectorise, unless the vectors were `found` in traces, and write them into `folder`."""
        target = target_named(reading.target, "The model")
        # What other sources saw had no say in a graph from traces.
        watching = watching_sources(stack) if found is None else []
        if found is None:
            found = target.extract(probabilities, reading.vectors, stack)
        vectors = target.describe(found, probabilities, stack)
        target.write(vectors, folder / f"{target.name}.gpkg")
        if target.outlines_seen:
            write_seen(stack, watching, folder)
        return cls(reading, stack, probabilities, vectors)

    def scored(self, truth: Truth) -> "Map":
        scores = truth.score(self.probabilities, self.vectors, self.reading.threshold)
        return replace(self, scores=scores, truth=truth)

    def with_absences(self, without: Without) -> "Map":
        """A scored map, with its scores without each source."""
        assert self.truth is not None
        names, threshold = list(self.stack.sources), self.reading.threshold
        scores = score_absences(without, names, self.truth, self.probabilities, threshold)
        return replace(self, scores={**self.scores, **scores}, without=without)

    def as_result(self) -> Result:
        stack, reading = self.stack, self.reading
        truths: Sequence[xr.DataArray | None] = (
            self.truth.layers if self.truth else [None] * len(stack.scenes)
        )
        scenes = [
            SceneView(
                scene.name, {n: stack.layer(n, scene.grid) for n in stack.sources}, p[:1], truth
            )
            for scene, p, truth in zip(stack.scenes, self.probabilities, truths, strict=True)
        ]
        curves = _curves(reading.training) if self.scores and reading.training else {}
        return Result(
            reading.target,
            scenes,
            self.vectors,
            self.truth.vectors if self.truth else None,
            reading.threshold,
            self.scores,
            curves,
            partial(reliance, self.without, list(stack.sources)) if self.without else None,
        )


def write_map_report(
    maps: Sequence[Map], path: Path, title: str, timings: Mapping[str, float], notes: Sequence[str]
) -> None:
    stack = maps[0].stack
    facts = {
        name: {"sensor": source.sensor, "files": len(source.files), **source.describe()}
        for name, source in stack.sources.items()
    }
    for name, shift in stack.shifts.items():
        facts[name][f"shift to {stack.anchor}"] = str(shift)
    with Timings().step("Report"):
        results = [each.as_result() for each in maps]
        write_report(path, Report(title, results, facts, timings, notes))


def _curves(training: Mapping[str, Any]) -> dict[str, Curve]:
    loss, validation = training["loss"], dict(training["validation"])
    crops = np.linspace(0, training["crops"], len(loss) + 1)[1:].tolist()
    return {
        "Training loss": Curve("crops", crops, {"loss": loss}),
        "Validation": Curve("threshold", validation.pop("threshold"), validation),
    }
