"""Measuring how far one source lies from another."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice, zip_longest
from typing import Any

import dask
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors import matching, tiling
from sensors.grid import Footprint, Scene, find_scenes, native_resolution, reproject
from sensors.layer import band_names, band_units
from sensors.source import Source

TRACE_PIXEL = 2.5
APPARENT_SHIFT = 2.0
"""Metres by which shadows and leaning roofs make aligned data of two sensors seem to lie apart."""
APPARENT_SHIFT_OF = {"sar": 5.0, "gps": 5.0}
"""More for radar, which looks from the side, and for traffic, which keeps to its lane."""
WINDOW, _MAX_WINDOWS = 192, 20
_MAX_FINE_PIXELS = 4 * 10**6
_MAX_DATES, _MAX_BANDS = 3, 4
_VIEWING_GEOMETRY = ("layover", "shadow", "incidence")


@dataclass(frozen=True)
class Shift:
    """The move, in metres along the scenes' axes, that puts a source on the reference."""

    east: float
    north: float
    confidence: float
    """The share of resamplings of the ground that agree with it; 0 without a match."""
    applied: bool
    """Whether the move is both certain and large enough to be made."""
    verdict: str
    """`shifted`, `lines up`, or why the measurement is not trusted."""
    resolution: float
    """The pixel size in metres at which the sources were compared."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        if not self.confidence:
            return f"not measured: {self.verdict}"
        move = f"{self.east:+z.1f} m east, {self.north:+z.1f} m north"
        outcome = "corrected" if self.applied else f"left alone: {self.verdict}"
        return f"{move} (confidence {self.confidence:.2f}), {outcome}"


def measure_shift(
    reference: Source,
    moving: Source,
    *,
    resolution: float | None = None,
    area: Geometry | None = None,
) -> Shift:
    """Compare two sources on a bounded sample of their common ground, in `area` if given.

    They are compared at the pixel size of the coarser one, or at `resolution` if that is coarser.
    """
    sources = reference, moving
    fixed, loose = (source.footprints() for source in sources)
    sizes = [
        max(native_resolution(footprints), 0 if source.sets_grid else TRACE_PIXEL)
        for source, footprints in zip(sources, (fixed, loose), strict=True)
    ]
    pixel = max(*sizes, resolution or 0)
    scenes = scenes_within(fixed, pixel, [footprint.outline for footprint in loose], area)

    # A much finer source costs more to read, so it gets fewer and smaller windows.
    affordable = _MAX_FINE_PIXELS * (min(sizes) / pixel) ** 2
    side = WINDOW if affordable >= 4 * WINDOW**2 else WINDOW // 2
    count = int(np.clip(affordable // side**2, 2, _MAX_WINDOWS))
    windows = spread_windows(scenes, side)
    surfaces = _compare(reference, moving, list(islice(windows, count)))
    if len(surfaces) < count:
        surfaces += _compare(reference, moving, list(islice(windows, count - len(surfaces))))

    match = matching.find_match(surfaces)
    down, right = match.offset
    east, north = round(-right * pixel, 3) + 0.0, round(down * pixel, 3) + 0.0
    tolerance = max(pixel, apparent_shift({reference.sensor, moving.sensor}, pixel))
    lines_up = match.confidence >= matching.MIN_CONFIDENCE and math.hypot(east, north) < tolerance
    verdict = "lines up" if lines_up else match.doubt or "shifted"
    return Shift(east, north, match.confidence, verdict == "shifted", verdict, round(pixel, 4))


def scenes_within(
    footprints: Sequence[Footprint], pixel: float, outlines: list[Geometry], area: Geometry | None
) -> list[Scene]:
    if area is not None:
        outlines = [reproject(outline, area.crs) & area for outline in outlines]
    return find_scenes(footprints, pixel, within=outlines)


def apparent_shift(sensors: Collection[str], pixel: float) -> float:
    """The metres by which aligned data of these sensors may seem to lie apart."""
    # Coarse pixels blur a shadow into what casts it.
    usual = APPARENT_SHIFT + pixel / 2 if len(sensors) > 1 else 0.0
    return max(APPARENT_SHIFT_OF.get(sensor, usual) for sensor in sensors)


def spread_windows(scenes: list[Scene], side: int) -> Iterator[GeoBox]:
    """Windows that do not overlap, from each scene in turn, in an order that is always the same."""
    random = np.random.default_rng(0)

    def windows_of(scene: Scene) -> Iterator[GeoBox]:
        rows, columns = (matching.even_slices(length, side) for length in scene.grid.shape)
        total = len(rows) * len(columns)
        for index in random.choice(total, min(total, 1000), replace=False):
            window = scene.grid[rows[index // len(columns)], columns[index % len(columns)]]
            covered = window.extent.geom.intersection(scene.outline.geom).area
            if min(window.shape) >= matching.CELL // 2 and covered > window.extent.area / 4:
                yield window

    turns = zip_longest(*(windows_of(scenes[i]) for i in random.permutation(len(scenes))))
    return (window for turn in turns for window in turn if window is not None)


def _compare(reference: Source, moving: Source, windows: list[GeoBox]) -> list[np.ndarray]:
    """The correlation surfaces of each window in which both sources show something."""
    correlate = dask.delayed(matching.correlate, name=tiling.unique_name("correlate"))
    tasks = [correlate(*(lazy_edges(s.layer(at)) for s in (reference, moving))) for at in windows]
    return [cells for cells in dask.compute(*tasks) if len(cells)]


def lazy_edges(layer: xr.DataArray) -> Any:
    """The `edge_directions` of a layer, or of a few dates spread over a series."""
    dates = layer.data if "time" in layer.dims else layer.data[None]
    if len(dates) > _MAX_DATES:
        dates = dates[np.linspace(0, len(dates) - 1, _MAX_DATES).round().astype(int)]
    names, units = band_names(layer), band_units(layer)
    bands = [
        index
        for index, name in enumerate(names)
        if name not in _VIEWING_GEOMETRY and not name.endswith(("_cos2", "_sin2"))
    ]
    return dask.delayed(_describe)(dates, bands, [units[index] for index in bands])


def _describe(dates: np.ndarray, bands: list[int], units: list[str]) -> np.ndarray:
    pixels = dates[:, bands]
    for band, unit in enumerate(units):
        if unit in ("power", "amplitude"):
            pixels[:, band] = np.log(np.where(pixels[:, band] > 0, pixels[:, band], np.nan))
        elif unit in ("count", "s"):
            pixels[:, band] = np.log1p(pixels[:, band])
    if len(bands) > _MAX_BANDS and len(set(units)) == 1:
        # A spectrum is averaged into a few broad bands, which are also less noisy.
        groups = np.array_split(np.ma.masked_invalid(pixels), _MAX_BANDS, axis=1)
        pixels = np.stack([np.ma.filled(group.mean(axis=1), np.nan) for group in groups], axis=1)
    return matching.edge_directions(pixels.reshape(-1, *pixels.shape[-2:]).astype(np.float32))
