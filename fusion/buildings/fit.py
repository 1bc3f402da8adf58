"""Choosing the settings that find the most buildings on validation ground."""

from collections.abc import Sequence

import xarray as xr

from fusion.buildings.extract import extract_buildings
from fusion.buildings.settings import BuildingSettings
from fusion.metrics.polygons import MIN_AREA, match

TRIALS = {"wall": (0.3, 0.15, 0.7, None), "min_area": (8.0, 16.0)}
MARGIN = 3
"""How many errors a setting must save. Fewer may be luck."""


def fit_building_settings(
    probabilities: Sequence[xr.DataArray], truths: Sequence[xr.DataArray], threshold: float
) -> BuildingSettings:
    """Vary one setting at a time, and count false and missed buildings. Layers have all heads."""
    drawn = BuildingSettings(min_area=MIN_AREA, detail=0)
    true = extract_buildings(truths, drawn).geometry.to_numpy()

    def errors(settings: BuildingSettings) -> int:
        unsquared = settings.model_copy(update={"detail": 0})
        found = extract_buildings(probabilities, unsquared).geometry.to_numpy()
        return len(true) + len(found) - 2 * len(match(true, found)[0])

    best = BuildingSettings(threshold=threshold)
    fewest = errors(best)
    for name, values in TRIALS.items():
        for value in values:
            trial = best.model_copy(update={name: value})
            if fewest >= MARGIN and (count := errors(trial)) <= fewest - MARGIN:
                best, fewest = trial, count
    return best
