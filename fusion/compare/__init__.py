"""`geofuse compare`: models, subsets of the sources and seeds, on one split and one budget."""

from fusion.compare.cells import compare

__all__ = ["compare"]
