"""Road probabilities and masks to routable graphs."""

from fusion.roads.extract import extract_roads, trace_mask
from fusion.roads.files import read_roads, roads
from fusion.roads.formats import write_roads
from fusion.roads.graph import as_graph
from fusion.roads.settings import RoadSettings

__all__ = [
    "RoadSettings",
    "as_graph",
    "extract_roads",
    "read_roads",
    "roads",
    "trace_mask",
    "write_roads",
]
