"""Optical imagery."""

from sensors.optical.adapter import Optical

__all__ = ["Optical"]
