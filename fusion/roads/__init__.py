"""Road probabilities and masks to routable graphs."""

from fusion.roads.extract import extract_roads, trace_mask
from fusion.roads.files import roads
from fusion.roads.fit import fit_road_settings
from fusion.roads.graph import as_graph, write_roads
from fusion.roads.settings import SETTINGS_TAG, RoadSettings

__all__ = [
    "SETTINGS_TAG",
    "RoadSettings",
    "as_graph",
    "extract_roads",
    "fit_road_settings",
    "roads",
    "trace_mask",
    "write_roads",
]
