"""Building probabilities and masks to polygons."""

from fusion.buildings.extract import extract_buildings, trace_outlines, write_buildings
from fusion.buildings.files import buildings
from fusion.buildings.heads import HEADS, heads_layer
from fusion.buildings.settings import BuildingSettings

__all__ = [
    "HEADS",
    "BuildingSettings",
    "buildings",
    "extract_buildings",
    "heads_layer",
    "trace_outlines",
    "write_buildings",
]
