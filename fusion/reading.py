"""How a probability is read as a map, whether it came from a model or not."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr
from pydantic import Field

from fusion.probability import SETTINGS_TAG, THRESHOLD_TAG
from fusion.results import PROBABILITY
from sensors.cog import write_cog
from sensors.grid import Scene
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
        self, probability: SceneProbability, stack: Stack, folder: Path
    ) -> list[xr.DataArray]:
        """Stream each scene to a COG that carries these settings; return those as lazy layers."""
        tags = {THRESHOLD_TAG: self.threshold, SETTINGS_TAG: json.dumps(self.vectors)}
        layers = []
        for scene in progress(stack.scenes, "Predicting"):
            path = folder / PROBABILITY / f"{scene.name}.tif"
            layers.append(
                read_raster(write_cog(probability(scene), path, fraction=True, tags=tags))
            )
        return layers
