"""Road probabilities and masks to routable graphs."""

from fusion.roads.extract import extract_roads, trace_mask
from fusion.roads.files import roads
from fusion.roads.fit import fit_road_settings
from fusion.roads.graph import as_graph, write_roads
from fusion.roads.settings import RoadSettings

__all__ = [
    "RoadSettings",
    "as_graph",
    "extract_roads",
    "fit_road_settings",
    "roads",
    "trace_mask",
    "write_roads",
]
