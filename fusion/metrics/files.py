"""`geofuse score`: any file of results against any file of truth."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

import geopandas as gpd
from odc.geo.geom import Geometry
from pydantic import Field

from fusion.buildings import HEADS, extract_buildings, trace_outlines
from fusion.buildings.extract import AS_DRAWN as BUILDINGS_AS_DRAWN
from fusion.metrics import spacenet
from fusion.metrics.lines import FAR_APART, bounding_box, score_lines
from fusion.metrics.pixels import score_pixels
from fusion.metrics.polygons import SPACENET_PIXELS, score_polygons
from fusion.metrics.sides import Side, TargetName, scene_layers
from fusion.probability import THRESHOLD_TAG, Probabilities
from fusion.results import PROBABILITY
from fusion.roads.extract import AS_DRAWN as ROADS_AS_DRAWN
from fusion.roads.extract import extract_roads, trace_mask
from sensors.errors import InputError
from sensors.files import AnyPaths, PathLike
from sensors.grid import reproject
from sensors.labels import Labels, labelled_area
from sensors.layer import grid_of
from sensors.source import Options, parse_options
from sensors.vectors import read_area

Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Typed(Options):
    target: TargetName | None
    snap: Length
    buffer: Length | None
    pixel_size: Length
    threshold: Annotated[float, Field(gt=0, le=1)] | None


def score(
    truth_path: AnyPaths,
    proposal_path: AnyPaths,
    *,
    target: str | None = None,
    area: PathLike | Sequence[float] | None = None,
    snap: float = 4.0,
    buffer: float | None = None,
    travel_time: bool = False,
    threshold: float | None = None,
    images: AnyPaths | None = None,
    pixel_size: float = 0.3,
    positive: Sequence[int] | None = None,
    ignore: Sequence[int] | None = None,
    crs: str | None = None,
) -> dict[str, float]:
    """The scores of roads or buildings given as rasters, vectors or SpaceNet CSV, in any mix.

    `target` is by default what the bands' names or the geometries say, and else `roads`. Rasters
    are traced, and two rasters also get the pixel scores. `positive` and `ignore` name the classes
    of a truth mask. `images` places a CSV on the map; two CSVs need only `pixel_size`, in metres.
    `crs` is for files that state none. `travel_time` adds APLS weighed by it.
    """
    typed = {"target": target, "snap": snap, "buffer": buffer, "pixel_size": pixel_size}
    parse_options(_Typed, typed | {"threshold": threshold}, "score")
    truth = parse_options(Side, {"path": truth_path, "crs": crs}, "score")
    proposal_path = _in_result(proposal_path, truth)
    proposal = parse_options(Side, {"path": proposal_path, "crs": crs}, "score")
    is_buildings = (target or proposal.target or truth.target) == "buildings"
    for side in (truth, proposal):
        side.check_holds("buildings" if is_buildings else "roads")
    if is_buildings and travel_time:
        raise InputError(f"{truth.path[0]} is scored as buildings, which have no travel time.")
    measure = partial(score_lines, snap=snap, travel_time=travel_time)
    compare = partial(_score_buildings if is_buildings else measure, buffer=buffer)
    if truth.kind == proposal.kind == "table" and images is None and area is None:
        tiles = [truth.tiles, proposal.tiles]
        if is_buildings:
            return _score_building_tiles(tiles, pixel_size, buffer)
        true, proposed = spacenet.lay_out(tiles, pixel_size)
        return compare(true.assign(**truth.times), proposed.assign(**proposal.times))

    wanted = None if area is None else read_area(area, crs=crs)
    scores: dict[str, float] = {}
    known: Geometry | None
    if truth.kind == "raster":
        classes = {"positive": positive, "ignore": ignore}
        labels = parse_options(Labels, {"path": truth.files, "crs": crs} | classes, "score")
        masks = scene_layers(labels)
        true = trace_outlines(masks) if is_buildings else trace_mask(masks)
        known = labelled_area(masks, grid_of(masks[0]).crs)
    else:
        true, known = truth.placed(images)
    if proposal.kind == "raster":
        source = Probabilities(path=proposal.files, crs=crs, heads=HEADS)
        proposed, scores["threshold"] = _extract(source, is_buildings, threshold)
    else:
        proposed, _ = proposal.placed(images)

    # A poor result may well lie far from the truth, but not far from the labelled ground.
    place = known or (bounding_box(true) if len(true) else None)
    if place and len(proposed):
        _check_near(place, bounding_box(proposed), truth.path[0], proposal.path[0])
    if place and wanted:
        _check_near(place, wanted, truth.path[0], f"The area {area}")
    ground = known & reproject(wanted, known.crs) if known and wanted else known or wanted
    if ground is not None and ground.is_empty:
        raise InputError(f"The area {area} has no ground that {truth.path[0]} labels. Check both.")
    if truth.kind == proposal.kind == "raster":
        stored = {"threshold": threshold or source.tag(THRESHOLD_TAG) or 0.5}
        cut = parse_options(_Typed, typed | stored, proposal.files[0]).threshold or 0.5
        layers = source.native_layers(), labels.native_layers()
        scores = score_pixels(*layers, threshold=cut, area=wanted)
    # The IoU of pixels, where there is one, overrules that of polygons.
    return scores | compare(true, proposed, area=ground) | scores


def _in_result(path: AnyPaths, truth: Side) -> AnyPaths:
    """Of a result's folder the vectors or, against masks or without them, the probabilities."""
    if not (isinstance(path, PathLike) and Path(path, PROBABILITY).is_dir()):
        return path
    names = [f"{target}.gpkg" for target in get_args(TargetName) if truth.kind != "raster"]
    return next(Path(path, name) for name in [*names, PROBABILITY] if Path(path, name).exists())


def _extract(
    source: Probabilities, is_buildings: bool, threshold: float | None
) -> tuple[gpd.GeoDataFrame, float]:
    """The vectors of a proposal's rasters, and the threshold that they were cut at."""
    if is_buildings:
        outlines = source.settings(BUILDINGS_AS_DRAWN, threshold=threshold)
        return extract_buildings(source.layers(), outlines), outlines.threshold
    lines = source.settings(ROADS_AS_DRAWN, threshold=threshold)
    return extract_roads([layer[:1] for layer in source.layers()], lines), lines.threshold


def _score_buildings(*tables: gpd.GeoDataFrame, **options: Any) -> dict[str, float]:
    scores = score_polygons(*tables, **options)
    return {"iou": scores["polygon_iou"]} | scores


def _score_building_tiles(
    sides: Sequence[spacenet.Tiles], pixel_size: float, buffer: float | None
) -> dict[str, float]:
    """Scores pooled over all tiles, and F1 for each city, which is how SpaceNet reports it."""

    def compare(tiles: Sequence[spacenet.Tiles]) -> dict[str, float]:
        tables = spacenet.lay_out(tiles, pixel_size)
        return _score_buildings(*tables, buffer=buffer, min_area=SPACENET_PIXELS * pixel_size**2)

    cities = spacenet.by_city(sides)
    each = {f"building_f1_{city}": compare(cities[city])["building_f1"] for city in cities}
    return compare(sides) | each


def _check_near(truth: Geometry, other: Geometry, truth_name: str, other_name: str) -> None:
    moved = reproject(other, truth.crs).geom
    distance = float("inf") if moved.is_empty else moved.distance(truth.geom)
    if distance > FAR_APART:
        raise InputError(
            f"{other_name} lies {distance / 1000:,.0f} km from {truth_name}; expected the same "
            "ground. Check the files, their CRS and the order of their axes."
        )
