"""`geofuse roads`: probability or mask files to a GeoPackage."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd

from fusion.probability import Probabilities
from fusion.roads.extract import DEFAULTS, extract_roads
from fusion.roads.graph import write_roads
from sensors.errors import InputError
from sensors.files import PathLike, check_output
from sensors.source import parse_options


def roads(
    probability_path: PathLike | Sequence[PathLike],
    out_path: PathLike,
    *,
    threshold: float | None = None,
    bridge: float | None = None,
    crs: str | None = None,
    overwrite: bool = False,
) -> gpd.GeoDataFrame:
    """Write the road graph of a file, folder or glob, and return its edges.

    `threshold` and `bridge` (see `RoadSettings`) overrule the settings that the files carry.
    """
    if Path(out_path).suffix.lower() != ".gpkg":
        raise InputError(f"{out_path}: the graph is a GeoPackage. End the name in .gpkg.")
    source = parse_options(Probabilities, {"path": probability_path, "crs": crs}, "roads")
    check_output(out_path, inputs=source.files, overwrite=overwrite)
    settings = source.settings(DEFAULTS, threshold=threshold, bridge=bridge)
    edges = extract_roads(source.layers(), settings)
    write_roads(edges, out_path)
    return edges
