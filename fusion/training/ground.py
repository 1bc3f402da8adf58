"""The ground that a project trains on: checked, cached and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.device import Device
from fusion.inputs import Input, fit_input
from fusion.project import Project, labelled_scenes
from fusion.targets import Target
from fusion.training.cache import EXTRA_HEADS, LABELS, CachedScene, in_whole_cells
from fusion.training.finetune import inherited_transforms
from fusion.training.heads import road_heads
from fusion.training.recipe import Recipe
from fusion.training.split import Block, Split, split_blocks
from fusion.weak.site import Site
from sensors import tiling
from sensors.errors import InputError
from sensors.labels import inside
from sensors.progress import progress
from sensors.source import Files, Fitted
from sensors.stack import Stack, overlaps


@dataclass(frozen=True)
class Ground:
    inputs: Mapping[str, Input]
    fitted: Mapping[str, Fitted]
    scenes: Sequence[CachedScene]
    counts: Sequence[np.ndarray]
    split: Split

    @property
    def test_blocks(self) -> list[Geometry]:
        return [grid.extent for grid in self.grids_of(self.split.test)]

    def grids_of(self, blocks: Sequence[Block]) -> list[GeoBox]:
        return [block.part_of(self.scenes[block.scene].grid) for block in blocks]

    @property
    def share(self) -> float:
        """How much of the labelled ground that is trained on is the target."""
        pairs = zip(self.counts, self.split.training_cells, strict=True)
        labelled, positive = np.hstack([count[:, cells] for count, cells in pairs])
        return float(positive.sum(dtype="f8") / labelled.sum(dtype="f8"))

    def only(self, names: Sequence[str]) -> "Ground":
        """With these sources alone."""
        return replace(
            self,
            inputs={name: self.inputs[name] for name in names},
            fitted={name: self.fitted[name] for name in names},
        )

    def scenes_with(self, bands: Sequence[str]) -> Sequence[CachedScene]:
        """The scenes with these extra heads cached too, which know nothing of held-out labels."""
        if not bands:
            return self.scenes
        scenes = [replace(each, strides={**each.strides, EXTRA_HEADS: 1}) for each in self.scenes]
        for scene, cells in zip(scenes, self.split.training_cells, strict=True):
            scene.store(EXTRA_HEADS, road_heads(scene.labels(cells), bands), np.asarray)
        return scenes


def prepare_ground(
    project: Project,
    target: Target,
    stack: Stack,
    folder: Path,
    *,
    device: Device | None = None,
    keep: Path | None = None,
) -> Ground:
    """Cache the sources and the labels in `folder`, leaving out all labels of test ground.

    Weak labels are mended, which may take a short training whose state is saved in `keep`.
    """
    from fusion.weak.mending import Mending

    if not project.trains:
        raise InputError(
            f"{project.path} has no `labels`, and training needs them. Add some; for roads, "
            "imagery with a `gps` source will do instead."
        )
    Recipe.of(project, target)  # Unsuitable settings should fail before the caching.
    origin, scenes = project.taught_by[0], labelled_scenes(stack, *project.taught_by)
    grids = [scene.grid for scene in scenes]
    kept = inherited_transforms(project.training)
    fitted = {name: kept.get(name) or source.fit(grids) for name, source in stack.sources.items()}
    inputs = {name: fit_input(stack, name, grids, fitted[name]) for name in stack.sources}
    strides = {name: source.stride for name, source in inputs.items()} | {LABELS: 1}

    cached = []
    for scene in progress(scenes, "Stacking"):
        cache = CachedScene(folder / scene.name, in_whole_cells(scene.grid), strides)
        for name, source in inputs.items():
            cache.store(name, source.layer(stack, name, cache.grid, fitted[name]), source.normalise)
        wanted = inside(scene.outline, cache.grid)
        if project.labels is None:
            cache.store(LABELS, wanted, lambda ones: ones - 1)
        else:
            answers = target.training_layer(project.labels, cache.grid)
            known = tiling.map_chunks(
                _keep, answers, wanted, *test_ground_layers(project, cache.grid)
            )
            cache.store(LABELS, known, np.asarray)
        cached.append(cache)

    def counted(split: Split | None) -> Ground:
        counts = [cache.count_labels() for cache in cached]
        _check_both_classes(counts, origin, target)
        split = split or split_blocks(counts, with_test=project.holds_out_test)
        if not split.validation:
            raise InputError(
                f"{origin.path[0]} labels only {sum(c[0].sum() for c in counts):,.0f} pixels: "
                "too few to hold some out. Label more ground, or give a finer `resolution`."
            )
        pairs = zip(counts, split.training_cells, strict=True)
        _check_both_classes([count * cells for count, cells in pairs], origin, target)
        return Ground(inputs, fitted, cached, counts, split)

    site = Site(cached, inputs, stack.reference, stack.resolution)
    return Mending(project, target, site, counted, device, keep or folder).ground()


def test_ground_layers(project: Project, grid: GeoBox) -> list[xr.DataArray]:
    """Layers that are all valid exactly where the test set will be scored."""
    test = project.test
    if test.truth and not overlaps(test.truth.footprints(), [grid.extent]):
        return []
    layers = [test.truth.layer(grid)] if test.truth else []
    return layers if test.area is None else [*layers, inside(test.area, grid)]


def _keep(answers: np.ndarray, wanted: np.ndarray, *test_ground: np.ndarray) -> np.ndarray:
    is_test = np.isfinite(test_ground).all(axis=0) if test_ground else False
    return np.where(np.isnan(wanted) | is_test, np.float32(np.nan), answers)


def _check_both_classes(counts: Sequence[np.ndarray], labels: Files, target: Target) -> None:
    labelled, positive = np.sum([count.sum(axis=(1, 2), dtype="f8") for count in counts], axis=0)
    if not 0 < positive < labelled:
        raise InputError(
            f"{labels.path[0]} leaves {labelled:,.0f} labelled pixels outside the validation and "
            f"test ground, {positive:,.0f} of them {target.name}; training needs both kinds. "
            "Check `positive` and `ignore`, or label more ground."
        )
