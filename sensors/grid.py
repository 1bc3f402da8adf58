"""Choosing the common grid: one north-up GeoBox in true metres for each scene."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import pyproj
import shapely
from affine import Affine
from odc.geo import CRS
from odc.geo.geobox import GeoBox
from odc.geo.geom import Geometry

from sensors.errors import InputError
from sensors.groups import linked_groups

LONLAT = CRS("EPSG:4326")
MAX_SCALE_ERROR = 0.01
MAX_SCENE_PIXELS = 10**11
MAX_ENLARGEMENT = 100
MAX_SPAN = 6e6
_ELLIPSOID = pyproj.Geod(ellps="WGS84")
_FEW = 32
_WIDE = 1e6
"""Metres beyond which a file, such as a continent's mosaic, has no one place in any zone."""
Thing = TypeVar("Thing")
Move = tuple[float, float]
"""Metres east and north."""


@dataclass(frozen=True)
class Footprint:
    """The ground that a file covers, and its resolution in metres on the ground."""

    outline: Geometry
    resolution: float
    pixels: GeoBox | None = None
    """The file's own grid, which a scene adopts where it can, to avoid resampling."""

    @classmethod
    def of(cls, pixels: GeoBox) -> "Footprint":
        centre = pixels.extent.centroid.coords[0]
        a, b, _, d, e, _ = pixels.transform[:6]
        sides = [_ground_length(pixels.crs, centre, step) for step in ((a, d), (b, e))]
        if is_metric(pixels.extent):
            sides = [math.hypot(a, d), math.hypot(b, e)]
        return cls(pixels.extent, math.sqrt(sides[0] * sides[1]), pixels)


@dataclass(frozen=True)
class Scene:
    """One connected piece of ground. `outline`, in the grid's CRS, is the part that is wanted."""

    name: str
    grid: GeoBox
    outline: Geometry


def native_resolution(footprints: Sequence[Footprint]) -> float:
    return float(np.median([footprint.resolution for footprint in footprints]))


def parse_crs(text: object) -> CRS:
    try:
        crs = pyproj.CRS.from_user_input(text)
    except pyproj.exceptions.CRSError:
        raise InputError(f"'{text}' is not a known CRS. Write it like EPSG:32633.") from None
    # odc-geo cannot read the short form of a compound CRS, such as EPSG:2991+6360.
    return CRS(crs.to_wkt() if crs.is_compound else crs)


def crs_name(crs: CRS) -> str:
    return ":".join(crs.proj.to_authority() or ()).upper() or crs.proj.name


def reproject(outline: Geometry, crs: CRS) -> Geometry:
    """An outline in another CRS, with its sides bent; empty if it has no place there."""
    if outline.crs == crs or outline.is_empty:
        return Geometry(outline.geom, crs)
    left, bottom, right, top = outline.geom.bounds
    dense = shapely.segmentize(outline.geom, max(right - left, top - bottom, 1e-9) / 8)
    moved = shapely.transform(dense, outline.crs.transformer_to_crs(crs), interleaved=False)
    is_placed = np.isfinite(shapely.get_coordinates(moved)).all()
    return Geometry(shapely.make_valid(moved) if is_placed else shapely.Polygon(), crs)


def centre_lonlat(outline: Geometry) -> tuple[float, float]:
    lon, lat = outline.crs.transformer_to_crs(LONLAT)(*outline.centroid.coords[0])
    return float(lon), float(lat)


def lonlat_box(outline: Geometry) -> tuple[float, float, float, float]:
    """West, south, east and north. Across the antimeridian, east is less than west."""
    to_lonlat = pyproj.Transformer.from_crs(outline.crs.proj, LONLAT.proj, always_xy=True)
    west, south, east, north = to_lonlat.transform_bounds(*outline.geom.bounds)
    return west, south, east - 360 if east > 180 else east, north


def is_metric(outline: Geometry, crs: CRS | None = None) -> bool:
    """Whether a unit of `crs` (default: the outline's own) is a metre on the ground there."""
    crs = crs or outline.crs
    if not crs.projected:
        return False
    centre = outline.crs.transformer_to_crs(crs)(*outline.centroid.coords[0])
    lengths = (_ground_length(crs, centre, step) for step in ((1, 0), (0, 1)))
    return all(abs(length - 1) < MAX_SCALE_ERROR for length in lengths)


def metric_crs(outlines: Sequence[Geometry]) -> CRS:
    """The first outline's CRS if it is in true metres, else the UTM or polar zone of the centre."""
    if is_metric(outlines[0]):
        return outlines[0].crs
    lons, lats = np.array([centre_lonlat(outline) for outline in outlines]).T
    # The circular mean stays put next to the antimeridian.
    lon, lat = np.angle(np.exp(1j * np.radians(lons)).mean(), deg=True), lats.mean()
    if not abs(lat) <= 90:
        raise InputError(
            f"Coordinates near {outlines[0].centroid.coords[0]} are not on Earth in "
            f"{outlines[0].crs.proj.name}. Check the CRS and the order of the axes."
        )
    zone = 61 if abs(lat) > 84 else int((lon + 180) // 6) % 60 + 1
    return CRS(f"EPSG:{(32600 if lat >= 0 else 32700) + zone}")


def find_scenes(
    footprints: Sequence[Footprint],
    resolution: float,
    *,
    within: Sequence[Geometry] | None = None,
    crs: CRS | None = None,
) -> list[Scene]:
    """Join footprints that touch into scenes, keeping only ground `within` the given outlines."""
    if within is not None:
        footprints = [part for footprint in footprints for part in _cut_to(footprint, within)]
    if not footprints:
        return []
    for outline in (each.outline for each in footprints if _is_wide(each.outline, MAX_SPAN)):
        raise InputError(
            f"The data spans {np.round(outline.geom.bounds).tolist()}; the limit for one map in "
            f"metres is {MAX_SPAN / 1000:,.0f} km. Choose a part with `area`."
        )
    common = crs or metric_crs([footprint.outline for footprint in footprints])
    by_crs: dict[CRS, list[Footprint]] = defaultdict(list)
    for footprint in footprints:
        fits = crs is not None or is_metric(footprint.outline, common)
        by_crs[common if fits else metric_crs([footprint.outline])].append(footprint)

    scenes: list[Scene] = []
    for zone, members in by_crs.items():
        shapes = np.array([reproject(member.outline, zone).geom for member in members])
        if within is not None:
            wanted = shapely.union_all([reproject(outline, zone).geom for outline in within])
            shapes = shapely.intersection(shapes, wanted)
        parts, owners = shapely.get_parts(shapes, return_index=True)
        has_ground = shapely.area(parts) >= resolution**2
        parts, owners = parts[has_ground], owners[has_ground]
        for group in touching_groups(parts, gap=2 * resolution):
            outline = Geometry(shapely.union_all(parts[group]), zone)
            grid = grid_over(outline, resolution, like=members[owners[group[0]]].pixels)
            scenes.append(Scene(f"scene-{len(scenes) + 1:03d}", grid, outline))
    return scenes


def _is_wide(outline: Geometry, metres: float = _WIDE) -> bool:
    left, bottom, right, top = outline.geom.bounds
    return max(right - left, top - bottom) * (1e5 if outline.crs.geographic else 1) > metres


def _cut_to(footprint: Footprint, grounds: Sequence[Geometry]) -> list[Footprint]:
    """A wide file's parts around each piece of ground, which then find their own zones."""
    if not _is_wide(footprint.outline):
        return [footprint]
    pieces = (Geometry(p, each.crs) for each in grounds for p in shapely.get_parts(each.geom))
    parts = (part for piece in pieces for part in _parts_near(footprint.outline, piece))
    return [replace(footprint, outline=part) for part in parts]


def _parts_near(outline: Geometry, ground: Geometry) -> list[Geometry]:
    if ground.is_empty:
        return []
    if outline.crs.geographic:
        west, south, east, north = lonlat_box(ground)
        turns, east = np.array([-360, 0, 360]), east + 360 * (east < west)
        boxes = shapely.buffer(shapely.box(west + turns, south, east + turns, north), 0.01)
    else:
        boxes = [reproject(ground, outline.crs).geom.envelope.buffer(1000)]
    parts = shapely.intersection(outline.geom, boxes)
    return [Geometry(part, outline.crs) for part in parts if part.area]


def grid_over(outline: Geometry, resolution: float, *, like: GeoBox | None = None) -> GeoBox:
    """The grid that covers an outline, on the pixel corners of `like` if that has the same CRS."""
    x0 = y0 = 0.0
    if like is not None and like.crs == outline.crs and like.axis_aligned:
        x0, y0 = like.transform.c, like.transform.f
    edges = np.round((np.array(outline.geom.bounds) - (x0, y0, x0, y0)) / resolution, 3)
    (left, bottom), (right, top) = np.floor(edges[:2]), np.ceil(edges[2:])
    height, width = max(int(top - bottom), 1), max(int(right - left), 1)
    check_size((height, width), f"A scene at a resolution of {resolution:g} m")
    transform = Affine(resolution, 0, x0 + left * resolution, 0, -resolution, y0 + top * resolution)
    return GeoBox((height, width), transform, outline.crs)


def corner_in(window: GeoBox, grid: GeoBox) -> tuple[int, int]:
    """The column and row of `grid` at which a window on the same pixels begins."""
    left, top = ~grid.transform @ (window.transform.c, window.transform.f)
    return round(left), round(top)


def check_size(shape: Sequence[int], subject: str) -> None:
    height, width = shape
    if height * width > MAX_SCENE_PIXELS:
        raise InputError(
            f"{subject} has {width:,} x {height:,} pixels; the limit is {MAX_SCENE_PIXELS:.0e}. "
            "Give a coarser resolution in metres, or take a smaller area."
        )


def check_resolution(resolution: float, native: float, path: str) -> None:
    """Refuse pixels far finer than the data's own, as when they were typed in degrees."""
    if not 0 < resolution < math.inf:
        raise InputError(f"The resolution is {resolution:g}; expected metres, above 0.")
    # Any usual size in degrees is below 0.1, which only very fine data has a use for.
    finest = max(native / MAX_ENLARGEMENT, min(native / 4, 0.1))
    if resolution < finest:
        raise InputError(
            f"A resolution of {resolution:g} m is far finer than the {native:.3g} m of {path}; "
            f"the limit is {finest:.3g} m. Give it in metres, not degrees."
        )


def touching(outlines: Sequence[Geometry], grid: GeoBox) -> list[int]:
    """The indices of the outlines, in any CRS, that overlap a grid."""
    return overlapping(outlines, lambda outline: outline, grid.extent)


def overlapping(
    things: Sequence[Thing], outline_of: Callable[[Thing], Geometry], ground: Geometry
) -> list[int]:
    """The indices of the things whose outlines, in any CRS, overlap some ground.

    A long sequence is indexed when first seen, so it must not change afterwards.
    """
    search = _Search(id(things), ground.crs, things, outline_of)
    tree, wide = _tree(search) if len(things) > _FEW else _tree.__wrapped__(search)
    near = np.sort(tree.query(ground.geom))
    shared = shapely.area(shapely.intersection(tree.geometries[near], ground.geom))
    around = [index for index in wide if _parts_near(outline_of(things[index]), ground)]
    return sorted(near[shared > 0].tolist() + around)


@dataclass(frozen=True)
class _Search:
    """Equal for the very same sequence, whose id stays its own while this holds on to it."""

    identity: int
    crs: CRS
    things: Sequence[Any] = field(compare=False)
    outline_of: Callable[[Any], Geometry] = field(compare=False)


@lru_cache(maxsize=16)
def _tree(search: _Search) -> tuple[shapely.STRtree, list[int]]:
    """The outlines in the CRS of the search, and the indices of those too wide to be put there."""
    shapes = [
        None if each.crs != search.crs and _is_wide(each) else reproject(each, search.crs).geom
        for each in map(search.outline_of, search.things)
    ]
    return shapely.STRtree(shapes), [index for index, shape in enumerate(shapes) if shape is None]


def touching_groups(shapes: np.ndarray, gap: float) -> list[np.ndarray]:
    """Groups of shapes whose bounding boxes are apart, so that no ground is in two scenes."""
    bounds = shapely.bounds(shapes).reshape(-1, 4)
    # Shapes that start in one small cell are near for sure. A city's would make billions of pairs.
    groups = _same_label(np.unique(bounds[:, :2] // (gap / 2), axis=0, return_inverse=True)[1])
    while groups:
        boxes = [
            shapely.box(*bounds[g, :2].min(axis=0), *bounds[g, 2:].max(axis=0)) for g in groups
        ]
        first, second = shapely.STRtree(boxes).query(boxes, "dwithin", distance=gap)
        labels = linked_groups(first, second, len(boxes))
        if labels.max() + 1 == len(groups):
            break
        groups = [np.sort(np.concatenate([groups[i] for i in g])) for g in _same_label(labels)]
    return groups


def _same_label(labels: np.ndarray) -> list[np.ndarray]:
    """The indices that share each label, in the order in which the labels first appear."""
    indices = defaultdict(list)
    for index, label in enumerate(labels.ravel().tolist()):
        indices[label].append(index)
    return [np.array(group) for group in indices.values()]


def _ground_length(crs: CRS, start: tuple[float, float], step: tuple[float, float]) -> float:
    to_lonlat = crs.transformer_to_crs(LONLAT)
    end = (start[0] + step[0], start[1] + step[1])
    return float(_ELLIPSOID.inv(*to_lonlat(*start), *to_lonlat(*end))[2])
