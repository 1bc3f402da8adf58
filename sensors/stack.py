"""Named sources laid over common scenes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors.errors import InputError
from sensors.grid import Footprint, Scene, centre_lonlat, find_scenes, reproject
from sensors.source import Fitted, Source


@dataclass(frozen=True)
class Stack:
    sources: Mapping[str, Source]
    scenes: Sequence[Scene]
    resolution: float
    reference: str
    """The finest source, and the first among equals. Scenes follow its extent and its pixels."""
    native_resolutions: Mapping[str, float]

    def layer(self, name: str, grid: GeoBox) -> xr.DataArray:
        source = self.sources[name]
        return source.layer(grid).assign_attrs(sensor=source.sensor)

    def features(self, name: str, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        source = self.sources[name]
        return source.features(grid, fitted).assign_attrs(sensor=source.sensor)


def stack_sources(
    sources: Mapping[str, Source], *, resolution: float | None = None, area: Geometry | None = None
) -> Stack:
    """Find the scenes: the ground of the reference source or, in an `area`, of any source.

    `resolution` is in metres, by default that of the reference source.
    """
    footprints = {name: source.footprints() for name, source in sources.items()}
    native = {name: float(np.median([f.resolution for f in footprints[name]])) for name in sources}
    leading = [name for name in sources if sources[name].sets_grid] or list(sources)
    finest = min(native[name] for name in leading)
    reference = next(name for name in leading if native[name] < 1.25 * finest)
    resolution = resolution or _tidy(native[reference])
    if resolution < native[reference] / 100:
        raise InputError(
            f"A resolution of {resolution:g} m is far finer than the {native[reference]:.3g} m of "
            f"{sources[reference].path[0]}. Give it in metres, not degrees."
        )

    others = [name for name in leading if name != reference and area is not None]
    ground = [footprint for name in (reference, *others) for footprint in footprints[name]]
    scenes = find_scenes(ground, resolution, within=None if area is None else [area])
    wanted = [scene.outline for scene in scenes] or [area or ground[0].outline]
    for name, source in sources.items():
        if not scenes or not overlaps(footprints[name], wanted):
            other = "the area" if area is not None else f"the source '{reference}'"
            raise InputError(
                f"{source.path[0]} (source '{name}', {whereabouts(footprints[name][0].outline)}) "
                f"does not overlap {other} ({whereabouts(wanted[0])}). "
                + source.explain_no_overlap(wanted)
            )
    return Stack(sources, scenes, resolution, reference, native)


def overlaps(footprints: Sequence[Footprint], ground: Sequence[Geometry]) -> bool:
    return any(
        reproject(footprint.outline, outline.crs).geom.intersection(outline.geom).area > 0
        for outline in ground
        for footprint in footprints
    )


def whereabouts(outline: Geometry) -> str:
    lon, lat = centre_lonlat(outline)
    return f"near longitude {lon:.3f}, latitude {lat:.3f}"


def _tidy(resolution: float) -> float:
    """Keep a pixel size that a file states; round one that was measured on the ground."""
    is_stated = math.isclose(resolution, round(resolution, 4), rel_tol=1e-9)
    return round(resolution, 4) if is_stated else float(f"{resolution:.3g}")
