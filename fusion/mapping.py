"""From probabilities to a map: its vectors, its scores and its report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
import xarray as xr
from odc.geo import CRS
from odc.geo.geom import Geometry

from fusion.metrics import score_pixels
from fusion.project import TestSet
from fusion.reading import Reading
from fusion.report import Curve, Report, Result, SceneView, write_report
from fusion.results import Timings
from fusion.targets import target_named
from sensors.grid import reproject
from sensors.labels import Labels, labelled_area, masked
from sensors.stack import Stack


@dataclass(frozen=True)
class Map:
    reading: Reading
    stack: Stack
    probabilities: Sequence[xr.DataArray]
    vectors: gpd.GeoDataFrame
    scores: Mapping[str, Any] = field(default_factory=dict)
    truths: Sequence[xr.DataArray] | None = None
    true_vectors: gpd.GeoDataFrame | None = None

    @classmethod
    def extract(
        cls, reading: Reading, stack: Stack, probabilities: Sequence[xr.DataArray], folder: Path
    ) -> "Map":
        """Vectorise, and write the vectors into `folder`."""
        target = target_named(reading.target, "The model")
        vectors = target.extract(probabilities, reading.vectors, stack)
        target.write(vectors, folder / f"{target.name}.gpkg")
        return cls(reading, stack, probabilities, vectors)

    def scored(self, test: TestSet, truth: Labels, area: Sequence[Geometry]) -> "Map":
        """With scores on the ground that is mapped, labelled and, if there is any, in `area`."""
        target, crs = target_named(self.reading.target, "The model"), self.stack.scenes[0].grid.crs
        grids = [scene.grid for scene in self.stack.scenes]
        on_scenes = [truth.layer(grid) for grid in grids]
        own = on_scenes if truth.is_vector else truth.native_layers()
        ground = _union([scene.outline for scene in self.stack.scenes], crs)
        ground = ground & _union(area, crs) if area else ground
        surfaces = [probability[:1] for probability in self.probabilities]
        scores = score_pixels(surfaces, own, threshold=self.reading.threshold, area=ground)

        true_vectors = target.true_vectors(test.vectors or truth, grids)
        labelled = _union([ground & labelled_area(own, crs)], crs)
        scores |= target.score(true_vectors, self.vectors, labelled, test)
        truths = [masked(layer, ground) for layer in on_scenes]
        return replace(self, scores=scores, truths=truths, true_vectors=true_vectors)

    def as_result(self) -> Result:
        stack, reading = self.stack, self.reading
        truths: Sequence[xr.DataArray | None] = self.truths or [None] * len(stack.scenes)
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
            self.true_vectors,
            reading.threshold,
            self.scores,
            curves,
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
        facts[name][f"shift to {stack.reference}"] = str(shift)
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


def _union(outlines: Sequence[Geometry], crs: CRS) -> Geometry:
    """The outlines' area as one, without the stray lines that an intersection may leave."""
    parts = shapely.get_parts([reproject(outline, crs).geom for outline in outlines])
    return Geometry(shapely.union_all(parts[shapely.area(parts) > 0]), crs)
