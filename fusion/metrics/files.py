"""`geofuse score`: any file of results against any file of truth."""

from collections.abc import Sequence
from typing import Annotated, Literal

import geopandas as gpd
import shapely
from odc.geo import CRS
from odc.geo.geom import Geometry
from pydantic import Field

from fusion.metrics import spacenet
from fusion.metrics.lines import bounding_box, score_lines
from fusion.metrics.pixels import score_pixels
from fusion.roads.extract import AS_DRAWN, extract_roads, trace_mask
from fusion.roads.files import stored_settings
from fusion.roads.probability import Probabilities
from sensors.errors import InputError
from sensors.files import VECTOR_SUFFIXES, PathLike, find_files
from sensors.grid import find_scenes, reproject
from sensors.labels import Labels, labelled_area
from sensors.layer import grid_of
from sensors.raster import RASTER_SUFFIXES
from sensors.source import Files, Options, parse_options
from sensors.vectors import read_all_vectors, read_area

THRESHOLD_TAG = "GEOFUSE_THRESHOLD"
"""The GDAL tag in which a probability file carries the threshold for its pixel scores."""
FAR_APART = 1000.0
"""Metres between truth and proposal beyond which they are taken for different places."""

AnyPaths = PathLike | Sequence[PathLike]
Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Numbers(Options):
    snap: Length
    buffer: Length | None
    pixel_size: Length
    threshold: Annotated[float, Field(gt=0, le=1)] | None


class _Side(Files):
    """The truth or the proposal."""

    suffixes = (*RASTER_SUFFIXES, *VECTOR_SUFFIXES, ".csv", ".csv.gz")

    @property
    def kind(self) -> Literal["raster", "vector", "table"]:
        kinds = {_kind_of(path) for path in self.files}
        if len(kinds) > 1:
            raise InputError(
                f"{self.path[0]} holds {' and '.join(sorted(kinds))} files; expected one kind. "
                "Name the files, or use a pattern such as '*.tif'."
            )
        return kinds.pop()


def score(
    truth_path: AnyPaths,
    proposal_path: AnyPaths,
    *,
    area: PathLike | Sequence[float] | None = None,
    snap: float = 4.0,
    buffer: float | None = None,
    threshold: float | None = None,
    images: AnyPaths | None = None,
    pixel_size: float = 0.3,
    positive: Sequence[int] | None = None,
    ignore: Sequence[int] | None = None,
    crs: str | None = None,
) -> dict[str, float]:
    """The scores of roads given as rasters, lines or SpaceNet CSV, in any mix.

    Rasters are traced for the line scores, and two rasters also get the pixel scores. `positive`
    and `ignore` name the classes of a truth mask. `images` places a CSV on the map; two CSVs need
    only `pixel_size`, in metres. `crs` is for files that state none.
    """
    numbers = {"snap": snap, "buffer": buffer, "pixel_size": pixel_size, "threshold": threshold}
    parse_options(_Numbers, numbers, "score")
    truth, proposal = (
        parse_options(_Side, {"path": path, "crs": crs}, "score")
        for path in (truth_path, proposal_path)
    )
    if truth.kind == proposal.kind == "table" and images is None and area is None:
        tiles = [spacenet.read_tiles(side.files) for side in (truth, proposal)]
        return score_lines(*spacenet.lay_out(tiles, pixel_size), snap=snap, buffer=buffer)

    wanted = None if area is None else read_area(area, crs=crs)
    scores: dict[str, float] = {}
    known: Geometry | None
    if truth.kind == "raster":
        classes = {"positive": positive, "ignore": ignore}
        labels = parse_options(Labels, {"path": truth.files, "crs": crs} | classes, "score")
        true_lines, known = _trace_labels(labels)
    else:
        true_lines, known = _read_lines(truth, images)
    if proposal.kind == "raster":
        source = Probabilities(path=proposal.files, crs=crs)
        settings = stored_settings(source, AS_DRAWN, threshold=threshold)
        proposed_lines = extract_roads(source.layers(), settings)
        scores["threshold"] = settings.threshold
    else:
        proposed_lines, _ = _read_lines(proposal, images)

    # A poor result may well lie far from the true roads, but not far from the labelled ground.
    place = known or (bounding_box(true_lines) if len(true_lines) else None)
    if place and len(proposed_lines):
        _check_near(place, bounding_box(proposed_lines), truth.path[0], proposal.path[0])
    if place and wanted:
        _check_near(place, wanted, truth.path[0], f"The area {area}")
    ground = known & reproject(wanted, known.crs) if known and wanted else known or wanted
    if ground is not None and ground.is_empty:
        raise InputError(f"The area {area} has no ground that {truth.path[0]} labels. Check both.")
    if truth.kind == proposal.kind == "raster":
        stored = {"threshold": threshold or source.tag(THRESHOLD_TAG) or 0.5}
        cut = parse_options(_Numbers, numbers | stored, proposal.files[0]).threshold or 0.5
        layers = source.native_layers(), labels.native_layers()
        scores = score_pixels(*layers, threshold=cut, area=wanted)
    return scores | score_lines(true_lines, proposed_lines, area=ground, snap=snap, buffer=buffer)


def _kind_of(path: str) -> Literal["raster", "vector", "table"]:
    if path.lower().endswith((".csv", ".csv.gz")):
        return "table"
    return "vector" if path.lower().endswith(VECTOR_SUFFIXES) else "raster"


def _trace_labels(labels: Labels) -> tuple[gpd.GeoDataFrame, Geometry]:
    """The roads of masks, continuous across files, and the ground that they label."""
    footprints = labels.footprints()
    scenes = find_scenes(footprints, min(footprint.resolution for footprint in footprints))
    layers = [labels.layer(scene.grid) for scene in scenes]
    return trace_mask(layers), labelled_area(layers, grid_of(layers[0]).crs)


def _read_lines(side: _Side, images: AnyPaths | None) -> tuple[gpd.GeoDataFrame, Geometry | None]:
    """The lines of vector files or tables, and the ground they cover if the files tell."""
    if side.kind == "vector":
        features = read_all_vectors(side.files, crs=side.crs)
        if len(features) and not (features.geom_type == "LineString").any():
            found = ", ".join(sorted(set(features.geom_type)))
            raise InputError(f"{side.path[0]} holds only {found}; expected the lines of roads.")
        return features, None
    if images is None:
        raise InputError(
            f"{side.path[0]} is in pixels, which have no place on the map without their images. "
            "Name those with --images."
        )
    tiles = spacenet.read_tiles(side.files)
    paths = find_files([images] if isinstance(images, PathLike) else images, RASTER_SUFFIXES)
    grids = spacenet.tile_grids(tiles, paths, side.path[0])
    lines = spacenet.georeference(tiles, grids)
    if not grids:
        return lines, None
    outlines = [reproject(grid.extent, CRS(lines.crs)).geom for grid in grids.values()]
    # The margin closes cracks between tiles, and keeps lines that end on a tile's edge whole.
    return lines, Geometry(shapely.union_all(shapely.buffer(outlines, 0.1)), CRS(lines.crs))


def _check_near(truth: Geometry, other: Geometry, truth_name: str, other_name: str) -> None:
    moved = reproject(other, truth.crs).geom
    distance = float("inf") if moved.is_empty else moved.distance(truth.geom)
    if distance > FAR_APART:
        raise InputError(
            f"{other_name} lies {distance / 1000:,.0f} km from {truth_name}; expected the same "
            "ground. Check the files, their CRS and the order of their axes."
        )
