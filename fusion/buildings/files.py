"""`geofuse buildings`: probability or mask files to a GeoPackage."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import geopandas as gpd
import xarray as xr
from odc.geo.geobox import GeoBox

from fusion.buildings.extract import DEFAULTS, extract_buildings, write_buildings
from fusion.buildings.heads import HEADS
from fusion.probability import Probabilities
from sensors.errors import InputError
from sensors.files import AnyPaths, PathLike, check_output, check_suffix
from sensors.jobs import file_job
from sensors.layer import grid_of
from sensors.source import parse_options

if TYPE_CHECKING:
    from sensors.elevation import Elevation


def buildings(
    probability_path: AnyPaths,
    out_path: PathLike,
    *,
    threshold: float | None = None,
    height: AnyPaths | None = None,
    crs: str | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Write the building polygons of a file, folder or glob, and return them.

    `threshold` overrules the one that the files carry. `height` names rasters of height above
    ground.
    """
    check_suffix(out_path, [".gpkg"], "the buildings are a GeoPackage")
    options = {"path": probability_path, "crs": crs, "heads": HEADS}
    source = parse_options(Probabilities, options, "buildings")
    check_output(out_path, inputs=source.files, overwrite=overwrite)
    settings, layers = source.settings(DEFAULTS, threshold=threshold), source.layers()
    heights, others = None, []
    if height is not None:
        from sensors.elevation import Elevation

        elevation = parse_options(Elevation, {"path": height, "crs": crs}, "height")
        check_output(out_path, inputs=elevation.files, overwrite=overwrite)
        heights = _heights(elevation, [grid_of(layer) for layer in layers])
        others = elevation.files
    with file_job(out_path, source.origin(*others).given(crs)):
        polygons = extract_buildings(layers, settings, heights=heights)
        write_buildings(polygons, out_path)
    return polygons


def _heights(elevation: "Elevation", grids: Sequence[GeoBox]) -> list[xr.DataArray]:
    from sensors.stack import overlaps, whereabouts

    footprints = elevation.footprints()
    if not overlaps(footprints, [grid.extent for grid in grids]):
        raise InputError(
            f"{elevation.path[0]} ({whereabouts(footprints[0].outline)}) does not overlap the "
            f"buildings ({whereabouts(grids[0].extent)}). Check the files and their CRS."
        )
    if elevation.found_kind != "height":
        raise InputError(
            f"{elevation.path[0]} is a {elevation.found_kind.upper()}, whose ground does not lie "
            "at 0; expected height above ground. Subtract the terrain from the surface."
        )
    return [cast(xr.DataArray, elevation.height_above_ground(grid)) for grid in grids]
