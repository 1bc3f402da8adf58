"""How good a result is: scores of pixels, lines, graphs and polygons."""

from fusion.metrics.files import score
from fusion.metrics.lines import score_lines
from fusion.metrics.pixels import score_pixels
from fusion.metrics.polygons import score_polygons

__all__ = ["score", "score_lines", "score_pixels", "score_polygons"]
