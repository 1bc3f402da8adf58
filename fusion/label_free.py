"""The methods that map a target from one source, with no labels and no model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import geopandas as gpd

from fusion.project import Project
from fusion.reading import SceneProbability
from sensors.errors import InputError
from sensors.labels import masked
from sensors.progress import say
from sensors.stack import Stack


@dataclass(frozen=True)
class Finding:
    probability: SceneProbability
    """0.5 or more on the target."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those that turn the probability into vectors."""
    vectors: gpd.GeoDataFrame | None = None
    """Of a method that has its own way to them."""


def _buildings_in_lidar(stack: Stack, name: str) -> Finding:
    from sensors.lidar import Lidar

    read = partial(stack.read, name, cast(Lidar, stack.sources[name]).building_probability)
    return Finding(lambda scene: masked(read(scene.grid), scene.outline))


def _roads_in_gps(stack: Stack, name: str) -> Finding:
    from fusion.trips import road_probability, roads_from_traces
    from sensors.gps import Gps

    fleets = [n for n, each in stack.sources.items() if isinstance(each, Gps) and not each.rasters]
    if others := [each for each in fleets if each != name]:
        say(f"The trips of {', '.join(others)} count too.")
    edges = roads_from_traces(stack, name, *others)
    return Finding(partial(road_probability, edges), vectors=edges)


def _roads_in_sar(stack: Stack, name: str) -> Finding:
    from fusion.classical import scene_probability

    probability, settings = scene_probability(stack, name)
    return Finding(probability, settings.model_dump(exclude_unset=True))


METHODS: dict[tuple[str, str], Callable[[Stack, str], Finding]] = {
    ("buildings", "lidar"): _buildings_in_lidar,
    ("roads", "gps"): _roads_in_gps,
    ("roads", "sar"): _roads_in_sar,
}
"""By target and sensor, the most reliable first. A method gets a stack and its source's name."""


def find_without_labels(project: Project, stack: Stack) -> Finding:
    name, target = source_without_labels(project), str(project.target)
    say(f"No labels: finding the {target} in '{name}' without a model.")
    sensor = stack.sources[name].sensor
    if idle := [other for other, source in stack.sources.items() if source.sensor != sensor]:
        say(f"With labels, a network would also use {', '.join(idle)}.")
    return METHODS[target, sensor](stack, name)


def source_without_labels(project: Project) -> str:
    """The name of the source that the most reliable method takes."""
    for target, sensor in METHODS:
        for name, source in project.sources.items():
            if (project.target, source.sensor) == (target, sensor):
                return name
    sensors = " or ".join(sensor for target, sensor in METHODS if target == project.target)
    raise InputError(
        f"{project.path} has no `labels`. Add some: without them, {project.target} are found only "
        f"in a source of the sensor {sensors}."
    )
