"""A classical extractor as a row of a comparison, with its widths and threshold fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
from odc.geo.geobox import GeoBox

from fusion.classical import scene_probability
from fusion.compare.bench import Bench, Speckle
from fusion.mapper import Mapper
from fusion.metrics.pixels import LEVELS, tally
from fusion.project import Project, labelled_scenes
from fusion.reading import Reading
from fusion.results import Timings
from fusion.training.settings import Training
from fusion.truth import Truth
from sensors import tiling
from sensors.grid import Scene
from sensors.labels import burn, masked
from sensors.progress import say
from sensors.sar.adapter import Sar
from sensors.sar.detectors import Detection
from sensors.stack import Stack

WIDTH_SCALES = (1, 2 / 3, 1.5)
THRESHOLDS = np.arange(10, 20) / 20
"""From 0.5, below which an extractor calls nothing a road."""
WINDOW, WINDOWS = 512, 6
"""The side in pixels, and the number, of the windows of training ground that are fitted on."""
_MAX_TRIED = 200


@dataclass(frozen=True)
class ClassicalRow:
    label: str
    sources: Sequence[str]
    speckle: Speckle | None
    method: str
    detection: Detection
    """What it states overrules the source's `detectors`."""
    device: None = None

    def facts(self, project: Project, training: Training) -> object:
        return [self.method, self.detection.model_dump(mode="json", exclude_unset=True)]

    def check(self, bench: Bench, training: Training) -> None:
        stack = bench.filtered(self.speckle).test_stack
        self._candidates(stack)
        stack.layer(self.sources[0], stack.scenes[0].grid)

    def fit(
        self, bench: Bench, training: Training, work: Path, timings: Timings
    ) -> tuple[Mapper, dict[str, float]]:
        project, (name,) = bench.filtered(self.speckle), self.sources
        with timings.step("Fit"):
            detection, threshold = self._fitted(project, training_windows(project, bench.truth))
        stack = self._with(project.test_stack, detection)
        probability, settings = scene_probability(stack, name, self.method)
        vectors = settings.model_dump(exclude_unset=True) | {"threshold": threshold}
        reading = Reading(target="roads", threshold=threshold, vectors=vectors)
        widths = detection.widths or ()
        return Mapper(reading, stack, probability), {"narrowest": widths[0], "widest": widths[-1]}

    def _fitted(
        self, project: Project, windows: Sequence[tuple[Scene, np.ndarray]]
    ) -> tuple[Detection, float]:
        """The widths and the threshold of the best IoU; without labels, the defaults."""
        candidates, ious = self._candidates(project.stack), []
        if not windows:
            return candidates[0], float(THRESHOLDS[0])
        scenes = [scene for scene, _ in windows]
        for detection in candidates:
            stack = self._with(project.stack, detection)
            probability, _ = scene_probability(stack, self.sources[0], self.method, windows=scenes)
            counts = np.sum([tally(probability(w).values[0], true) for w, true in windows], axis=0)
            from_level = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
            false, found = from_level[:, np.ceil(THRESHOLDS * LEVELS).astype(int)]
            ious.append(found / (counts[1].sum() + false))
        best, level = np.unravel_index(np.argmax(ious), np.shape(ious))
        say(f"Training IoU {np.max(ious):.3f} at threshold {THRESHOLDS[level]:.2f}.")
        return candidates[best], float(THRESHOLDS[level])

    def _candidates(self, stack: Stack) -> list[Detection]:
        """Widths that a user states are kept."""
        own = cast(Sar, stack.sources[self.sources[0]]).detectors
        detection = own.model_copy(update=self.detection.model_dump(exclude_unset=True))
        pixel = stack.detail(self.sources[0])
        widths = detection.widths_at(pixel)
        return [
            detection.model_copy(update={"widths": tuple(scale * width for width in widths)})
            for scale in (WIDTH_SCALES if detection.widths is None else [1])
        ]

    def _with(self, stack: Stack, detection: Detection) -> Stack:
        (name,) = self.sources
        source = stack.sources[name].model_copy(update={"detectors": detection})
        return replace(stack, sources={name: source})


def training_windows(project: Project, truth: Truth) -> list[tuple[Scene, np.ndarray]]:
    """A fixed sample of the windows that hold roads, with their labels: NaN on test ground."""
    labels = project.labels
    if labels is None:
        return []
    places = [
        (scene, scene.grid[window])
        for scene in labelled_scenes(project.stack, labels)
        for window in tiling.windows(scene.grid, WINDOW)
    ]
    order = np.random.default_rng(0).permutation(len(places))
    places = sorted((places[i] for i in order), key=lambda each: _is_sliver(*each))

    def read(scene: Scene, grid: GeoBox) -> tuple[Scene, np.ndarray]:
        true = masked(labels.layer(grid), scene.outline).values[0]
        if not (tested := truth.labelled_in(grid)).is_empty:
            true = np.where(burn([tested.geom], grid), np.nan, true)
        return replace(scene, grid=grid), true

    windows = (read(*place) for place in places[:_MAX_TRIED])
    return list(islice((each for each in windows if (each[1] >= 0.5).any()), WINDOWS))


def _is_sliver(scene: Scene, grid: GeoBox) -> bool:
    """Whether the scene fills less than half of a whole window."""
    return (scene.outline & grid.extent).area < (WINDOW * grid.resolution.x) ** 2 / 2
