"""What differs between the things that geofuse maps. The rest of the way is shared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, get_args

import geopandas as gpd
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.buildings import (
    HEADS,
    BuildingSettings,
    extract_buildings,
    heads_layer,
    trace_outlines,
    write_buildings,
)
from fusion.buildings.fit import fit_building_settings
from fusion.buildings.heads import footprints_of
from fusion.metrics import score_lines, score_polygons
from fusion.metrics.sides import scene_layers
from fusion.roads import RoadSettings, extract_roads, trace_mask, write_roads
from fusion.roads.attributes import with_attributes
from fusion.roads.fit import fit_road_settings
from fusion.training.settings import Head
from sensors.errors import InputError
from sensors.labels import Labels
from sensors.layer import grid_of
from sensors.stack import Stack

Layers = Sequence[xr.DataArray]


class Slack(NamedTuple):
    """How far vectors may lie from the truth, in metres."""

    snap: float
    buffer: float | None


class Target(ABC):
    name: ClassVar[str]
    heads: ClassVar[tuple[str, ...]]
    """The network's outputs, each from 0 to 1. The first is the probability of the target."""
    extra_heads: ClassVar[tuple[str, ...]] = ()
    """What a network may be taught besides."""
    outlines_seen: ClassVar[bool] = False
    """Whether a result says which ground its sources saw, for `diff`."""
    has_any_size: ClassVar[bool] = False
    """Whether an enlarged example is a true one too. Roads are labelled at set widths."""

    @abstractmethod
    def training_layer(self, labels: Labels, grid: GeoBox) -> xr.DataArray:
        """What the heads should answer, a band each."""

    @abstractmethod
    def fit(self, probabilities: Layers, truths: Layers, threshold: float) -> dict[str, Any]:
        """The settings of `extract` that suit validation ground."""

    @abstractmethod
    def extract(
        self, probabilities: Layers, settings: Mapping[str, Any], stack: Stack
    ) -> gpd.GeoDataFrame: ...

    def describe(
        self, vectors: gpd.GeoDataFrame, probabilities: Layers, stack: Stack
    ) -> gpd.GeoDataFrame:
        """The vectors with the columns that do not depend on how they were found."""
        return vectors

    @abstractmethod
    def write(self, vectors: gpd.GeoDataFrame, path: Path) -> None: ...

    @abstractmethod
    def true_vectors(self, labels: Labels, grids: Sequence[GeoBox]) -> gpd.GeoDataFrame: ...

    @abstractmethod
    def score(
        self, truth: gpd.GeoDataFrame, proposal: gpd.GeoDataFrame, area: Geometry, slack: Slack
    ) -> dict[str, Any]: ...


class Roads(Target):
    name = "roads"
    heads = ("road",)
    extra_heads = get_args(Head)
    outlines_seen = True

    def training_layer(self, labels: Labels, grid: GeoBox) -> xr.DataArray:
        return labels.layer(grid)

    def fit(self, probabilities: Layers, truths: Layers, threshold: float) -> dict[str, Any]:
        return fit_road_settings(probabilities, truths).model_dump(mode="json")

    def extract(
        self, probabilities: Layers, settings: Mapping[str, Any], stack: Stack
    ) -> gpd.GeoDataFrame:
        return extract_roads([layer[:1] for layer in probabilities], RoadSettings(**settings))

    def describe(
        self, vectors: gpd.GeoDataFrame, probabilities: Layers, stack: Stack
    ) -> gpd.GeoDataFrame:
        return with_attributes(vectors, probabilities, stack)

    def write(self, vectors: gpd.GeoDataFrame, path: Path) -> None:
        write_roads(vectors, path)

    def true_vectors(self, labels: Labels, grids: Sequence[GeoBox]) -> gpd.GeoDataFrame:
        if labels.is_vector and (labels.vectors.geom_type == "LineString").all():
            return labels.vectors
        return trace_mask([labels.layer(grid) for grid in grids])

    def score(
        self, truth: gpd.GeoDataFrame, proposal: gpd.GeoDataFrame, area: Geometry, slack: Slack
    ) -> dict[str, Any]:
        return score_lines(truth, proposal, area=area, snap=slack.snap, buffer=slack.buffer)


class Buildings(Target):
    name = "buildings"
    heads = HEADS
    has_any_size = True

    def training_layer(self, labels: Labels, grid: GeoBox) -> xr.DataArray:
        return heads_layer(labels, grid)

    def fit(self, probabilities: Layers, truths: Layers, threshold: float) -> dict[str, Any]:
        return fit_building_settings(probabilities, truths, threshold).model_dump(mode="json")

    def extract(
        self, probabilities: Layers, settings: Mapping[str, Any], stack: Stack
    ) -> gpd.GeoDataFrame:
        heights = _heights(stack, [grid_of(layer) for layer in probabilities])
        return extract_buildings(probabilities, BuildingSettings(**settings), heights=heights)

    def write(self, vectors: gpd.GeoDataFrame, path: Path) -> None:
        write_buildings(vectors, path)

    def true_vectors(self, labels: Labels, grids: Sequence[GeoBox]) -> gpd.GeoDataFrame:
        if labels.is_vector:
            return footprints_of(labels)
        # On the masks' own pixels, like the pixel scores.
        masks = scene_layers(labels, within=[grid.extent for grid in grids])
        return trace_outlines(masks or [labels.layer(grid) for grid in grids])

    def score(
        self, truth: gpd.GeoDataFrame, proposal: gpd.GeoDataFrame, area: Geometry, slack: Slack
    ) -> dict[str, Any]:
        return score_polygons(truth, proposal, area=area, buffer=slack.buffer)


def _heights(stack: Stack, grids: Sequence[GeoBox]) -> Layers | None:
    """Height above ground on each grid, from the finest source that knows it."""
    for name in sorted(stack.sources, key=stack.native_resolutions.__getitem__):
        read = getattr(stack.sources[name], "height_above_ground", None)
        if read and read(grids[0]) is not None:
            return [stack.read(name, read, grid) for grid in grids]
    return None


TARGETS: dict[str, Target] = {target.name: target for target in (Roads(), Buildings())}


def target_named(name: str | None, where: object) -> Target:
    if name not in TARGETS:
        found = f"has the target '{name}'" if name else "has no target"
        choices = " or ".join(f"`target: {each}`" for each in TARGETS)
        raise InputError(f"{where} {found}. Write {choices}.")
    return TARGETS[name]
