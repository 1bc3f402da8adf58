"""Named sources laid over common scenes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors.coregister import Shift, measure_shift
from sensors.errors import InputError
from sensors.grid import (
    Footprint,
    Move,
    Scene,
    centre_lonlat,
    check_resolution,
    find_scenes,
    native_resolution,
    overlapping,
)
from sensors.layer import read_moved
from sensors.progress import say
from sensors.saved_cube import is_cube
from sensors.source import Fitted, Source

SHARP_IMAGE = 2.5
"""The largest pixel, in metres, of imagery on which streets and houses are drawn."""


@dataclass(frozen=True)
class Stack:
    sources: Mapping[str, Source]
    scenes: Sequence[Scene]
    resolution: float
    reference: str
    """The finest source; among equals an optical one, then the first. Scenes follow its pixels."""
    anchor: str
    """The source that the others are moved onto: sharp imagery, or else the reference."""
    native_resolutions: Mapping[str, float]
    shifts: Mapping[str, Shift] = field(default_factory=dict)
    """What was measured for each source but the anchor. Layers come with it applied."""

    def move(self, name: str) -> Move:
        """How far a source is moved onto the anchor."""
        shift = self.shifts.get(name)
        return (shift.east, shift.north) if shift and shift.applied else (0, 0)

    def detail(self, name: str) -> float:
        """The metres that a source resolves on the scenes: its own pixel, or theirs if coarser."""
        return max(self.resolution, self.native_resolutions[name])

    def layer(self, name: str, grid: GeoBox) -> xr.DataArray:
        return self.read(name, self.sources[name].layer, grid)

    def features(self, name: str, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        return self.read(name, lambda on: self.sources[name].features(on, fitted), grid)

    def read(self, name: str, read: Callable[[GeoBox], xr.DataArray], grid: GeoBox) -> xr.DataArray:
        source, (east, north) = self.sources[name], self.move(name)
        notes: dict[str, object] = {"sensor": source.sensor}
        if east or north:
            notes |= {"coregistered_to": self.anchor, "shift_east": east, "shift_north": north}
        if moved := source.moved_dates():
            notes["moved_dates"] = "; ".join(moved)
        return read_moved(read, grid, east, north).assign_attrs(notes)


def stack_sources(
    sources: Mapping[str, Source],
    *,
    resolution: float | None = None,
    area: Geometry | None = None,
    coregister: bool = True,
) -> Stack:
    """Find the scenes: the ground of the reference source or, in an `area`, of any source.

    `resolution` is in metres, by default that of the reference source. With `coregister`, a
    certain shift is corrected: between the dates of a source, then between it and the anchor.
    """
    footprints = {name: source.footprints() for name, source in sources.items()}
    native = {name: native_resolution(footprints[name]) for name in sources}
    leading = [name for name in sources if sources[name].sets_grid] or list(sources)
    finest = min(native[name] for name in leading)
    equals = [name for name in leading if native[name] < 1.25 * finest]
    reference = min(equals, key=lambda name: sources[name].sensor != "optical")
    resolution = resolution or _tidy(native[reference])
    check_resolution(resolution, native[reference], sources[reference].path[0])

    takes_all = area is not None or not sources[reference].sets_grid  # No fleet outranks another.
    others = [name for name in leading if name != reference and takes_all]
    ground = [footprint for name in (reference, *others) for footprint in footprints[name]]
    scenes = find_scenes(ground, resolution, within=None if area is None else [area])
    if not scenes and (area is None or overlaps(ground, [area])):
        raise InputError(
            f"{sources[reference].path[0]} covers less than one pixel of {resolution:g} m"
            f"{'' if area is None else ' within the area'}. Check `resolution` and `area`."
        )
    wanted = [scene.outline for scene in scenes] or [area or ground[0].outline]
    for name, source in sources.items():
        if not scenes or not overlaps(footprints[name], wanted):
            other = "the area" if area is not None else f"the source '{reference}'"
            raise InputError(
                f"{source.path[0]} (source '{name}', {whereabouts(footprints[name][0].outline)}) "
                f"does not overlap {other} ({whereabouts(wanted[0])}). "
                + source.explain_no_overlap(wanted)
            )
    anchor, shifts = _choose_anchor(sources, native, reference), {}
    if coregister:
        sources = {name: source.aligned(area) for name, source in sources.items()}
        for name, source in sources.items():
            if moved := source.moved_dates():
                say(f"Moved onto the other dates of '{name}': {'; '.join(moved)}")
            if name != anchor:
                shifts[name] = _shift(sources[anchor], source, resolution, area)
    return Stack(sources, scenes, resolution, reference, anchor, native, shifts)


def overlaps(footprints: Sequence[Footprint], ground: Sequence[Geometry]) -> bool:
    return any(overlapping(footprints, lambda each: each.outline, outline) for outline in ground)


def whereabouts(outline: Geometry) -> str:
    lon, lat = centre_lonlat(outline)
    return f"near longitude {lon:.3f}, latitude {lat:.3f}"


def _choose_anchor(
    sources: Mapping[str, Source], native: Mapping[str, float], reference: str
) -> str:
    """Labels are mostly drawn on imagery, so that stays put even under a finer point cloud."""
    images = [n for n in sources if sources[n].sensor == "optical" and native[n] <= SHARP_IMAGE]
    return min(images, key=lambda name: (name != reference, native[name]), default=reference)


def _shift(anchor: Source, source: Source, resolution: float, area: Geometry | None) -> Shift:
    files, others = ({Path(file).resolve() for file in each.files} for each in (anchor, source))
    # The variables of a cube were aligned when it was saved, and must not move a second time.
    if files == others and all(map(is_cube, files)):
        return Shift(0.0, 0.0, 0.0, False, "saved in one cube with the reference", resolution)
    return measure_shift(anchor, source, resolution=resolution, area=area)


def _tidy(resolution: float) -> float:
    """Keep a pixel size that a file states; round one that was measured on the ground."""
    is_stated = math.isclose(resolution, round(resolution, 4), rel_tol=1e-9)
    return round(resolution, 4) if is_stated else float(f"{resolution:.3g}")
