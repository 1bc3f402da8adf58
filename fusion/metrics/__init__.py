"""How good a result is: scores of pixels, lines and graphs."""

from fusion.metrics.files import score
from fusion.metrics.lines import score_lines
from fusion.metrics.pixels import score_pixels

__all__ = ["score", "score_lines", "score_pixels"]
