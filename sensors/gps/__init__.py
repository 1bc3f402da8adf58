"""GPS traces."""

from sensors.gps.adapter import Gps
from sensors.gps.export import rasterize

__all__ = ["Gps", "rasterize"]
