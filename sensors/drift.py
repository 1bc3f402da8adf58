"""Finding the dates of a series that lie off its other dates."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

import dask
import numpy as np
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors import matching
from sensors.acquisition import Overpass, Track, distinct_footprints, overlay
from sensors.coregister import (
    APPARENT_SHIFT,
    WINDOW,
    apparent_shift,
    lazy_edges,
    scenes_within,
    spread_windows,
)
from sensors.grid import Move, native_resolution, touching

MIN_PIXELS = 0.8
"""Dates that lie nearer than this to the others keep their place."""
_MAX_WINDOWS, _MAX_TRIED = 4, 12
_CANDIDATES = 5


def measure_drift(
    passes: Sequence[Overpass], sensor: str, area: Geometry | None = None
) -> dict[int, Move]:
    """The moves, by index, that put each overpass where most of its track lie.

    They are in whole pixels, so that neither detail nor the statistics of speckle change.
    """
    tracks: dict[Track, dict[int, Overpass]] = defaultdict(dict)
    for index, overpass in enumerate(passes):
        tracks[overpass[0].track][index] = overpass
    moves = {}
    for track in (track for track in tracks.values() if len(track) > 1):
        footprints = distinct_footprints(each for group in track.values() for each in group)
        pixel = native_resolution(footprints)
        scenes = scenes_within(footprints, pixel, [each.outline for each in footprints], area)
        offsets = _offsets(track, list(islice(spread_windows(scenes, WINDOW), _MAX_TRIED)))
        least = max(MIN_PIXELS, max(APPARENT_SHIFT, apparent_shift([sensor], pixel)) / pixel)
        for index, (down, right) in _strays(offsets, least).items():
            moves[index] = -right * pixel, down * pixel
    return dict(sorted(moves.items()))


def _offsets(track: Mapping[int, Overpass], windows: list[GeoBox]) -> dict[int, np.ndarray]:
    """Where each date lies from a typical one, as far as that is certain.

    One window settles a date that lines up, so an aligned series costs little.
    """
    typical: int | None = None
    offsets: dict[int, np.ndarray | None] = {}
    cells: dict[int, list[np.ndarray]] = {index: [] for index in track}
    for window in windows:
        there = [index for index, overpass in track.items() if _reaches(overpass, window)]
        known: dict[int, np.ndarray] = {}
        if typical is None:
            known = _edges(track, there[:: len(there) // (_CANDIDATES + 1) + 1], window)
            if (typical := _most_typical(known)) is None:
                continue
            offsets[typical] = np.zeros(2)
            del cells[typical]
        wanted = [index for index in there if index in cells]
        if not wanted or typical not in there:
            continue
        known |= _edges(track, [i for i in (typical, *wanted) if i not in known], window)
        tasks = [dask.delayed(matching.correlate)(known[typical], known[i]) for i in wanted]
        for index, found in zip(wanted, dask.compute(*tasks), strict=True):
            if not len(found):
                continue
            cells[index].append(found)
            offsets[index] = offset = _certain_offset(np.concatenate(cells[index]))
            lines_up = offset is not None and np.hypot(*offset) < MIN_PIXELS / 2
            if lines_up or len(cells[index]) == _MAX_WINDOWS:
                del cells[index]
    return {index: at for index, at in sorted(offsets.items()) if at is not None}


def _certain_offset(cells: np.ndarray) -> np.ndarray | None:
    """None too if only a part seems to have moved, as shadows, cloud or a landslide do."""
    match = matching.find_match(list(cells[:, None]))
    is_far = np.abs(match.offset).max() >= 2
    return (
        None
        if match.doubt or (is_far and matching.peaks_in_place(cells))
        else np.array(match.offset)
    )


def _strays(offsets: Mapping[int, np.ndarray], least: float) -> dict[int, list[int]]:
    """The whole pixels by which dates lie off the most central one, the earliest of equals."""
    if not offsets:
        return {}
    places = np.array(list(offsets.values()))
    apart = np.linalg.norm(places[:, None] - places, axis=2)
    # Capped, so that the largest group of dates wins, and not one that lies between two groups.
    centre = places[np.minimum(apart, least).sum(axis=1).round(6).argmin()]
    return {
        index: np.rint(place - centre).astype(int).tolist()
        for index, place in offsets.items()
        if np.hypot(*(place - centre)) >= least
    }


def _reaches(overpass: Overpass, window: GeoBox) -> bool:
    return bool(touching([f.outline for each in overpass for f in each.footprints], window))


def _edges(
    track: Mapping[int, Overpass], indices: Sequence[int], window: GeoBox
) -> dict[int, np.ndarray]:
    tasks = [lazy_edges(overlay(track[index], window)) for index in indices]
    return dict(zip(indices, dask.compute(*tasks), strict=True))


def _most_typical(edges: Mapping[int, np.ndarray]) -> int | None:
    """Of the dates that show much of the ground, the one whose edges agree most with the others."""
    total = sum(edges.values())
    scores = {
        index: np.vdot(own, total).real
        for index, own in edges.items()
        if np.count_nonzero(own) > own.size / 4
    }
    return max(scores, key=scores.__getitem__, default=None)
