"""A road graph from GPS traces alone, with no labels and no training."""

from fusion.trips.extract import road_probability, roads_from_traces, roads_from_trips
from fusion.trips.fixes import Trips

__all__ = ["Trips", "road_probability", "roads_from_traces", "roads_from_trips"]
