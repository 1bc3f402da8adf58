"""Pixel outlines to polygons with straight walls."""

import numpy as np
import shapely


def square_off(outlines: np.ndarray, corner_cost: float) -> np.ndarray:
    return shapely.simplify(outlines, 1.0)
