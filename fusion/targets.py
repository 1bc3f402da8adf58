"""What differs between the things that geofuse maps. The rest of the way is shared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import geopandas as gpd
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from fusion.metrics import score_lines
from fusion.project import TestSet
from fusion.roads import RoadSettings, extract_roads, fit_road_settings, trace_mask, write_roads
from sensors.errors import InputError
from sensors.labels import Labels
from sensors.stack import Stack

Layers = Sequence[xr.DataArray]


class Target(ABC):
    name: ClassVar[str]
    heads: ClassVar[tuple[str, ...]]
    """The network's outputs, each from 0 to 1. The first is the probability of the target."""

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

    @abstractmethod
    def write(self, vectors: gpd.GeoDataFrame, path: Path) -> None: ...

    @abstractmethod
    def true_vectors(self, labels: Labels, grids: Sequence[GeoBox]) -> gpd.GeoDataFrame: ...

    @abstractmethod
    def score(
        self, truth: gpd.GeoDataFrame, proposal: gpd.GeoDataFrame, area: Geometry, test: TestSet
    ) -> dict[str, Any]: ...


class Roads(Target):
    name = "roads"
    heads = ("road",)

    def training_layer(self, labels: Labels, grid: GeoBox) -> xr.DataArray:
        return labels.layer(grid)

    def fit(self, probabilities: Layers, truths: Layers, threshold: float) -> dict[str, Any]:
        return fit_road_settings(probabilities, truths).model_dump(mode="json")

    def extract(
        self, probabilities: Layers, settings: Mapping[str, Any], stack: Stack
    ) -> gpd.GeoDataFrame:
        return extract_roads(probabilities, RoadSettings(**settings))

    def write(self, vectors: gpd.GeoDataFrame, path: Path) -> None:
        write_roads(vectors, path)

    def true_vectors(self, labels: Labels, grids: Sequence[GeoBox]) -> gpd.GeoDataFrame:
        if labels.is_vector and (labels.vectors.geom_type == "LineString").all():
            return labels.vectors
        return trace_mask([labels.layer(grid) for grid in grids])

    def score(
        self, truth: gpd.GeoDataFrame, proposal: gpd.GeoDataFrame, area: Geometry, test: TestSet
    ) -> dict[str, Any]:
        return score_lines(truth, proposal, area=area, snap=test.snap, buffer=test.buffer)


TARGETS: dict[str, Target] = {target.name: target for target in (Roads(),)}


def target_named(name: str | None, where: object) -> Target:
    if name not in TARGETS:
        raise InputError(f"{where}: the target is {name}. Write `target: {' or '.join(TARGETS)}`.")
    return TARGETS[name]
