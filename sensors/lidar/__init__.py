"""Point clouds to surfaces, terrain and buildings."""

from sensors.lidar.adapter import Lidar
from sensors.lidar.export import dsm

__all__ = ["Lidar", "dsm"]
