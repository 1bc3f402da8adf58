"""Hyperspectral cubes."""

from sensors.hyperspectral.adapter import Hyperspectral

__all__ = ["Hyperspectral"]
