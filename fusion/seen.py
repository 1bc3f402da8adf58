"""The ground on which a result would have shown a road, had there been one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import geopandas as gpd
import shapely
from odc.geo.geom import Geometry

from fusion.results import SEEN
from sensors.grid import Scene, reproject
from sensors.labels import labelled_area
from sensors.stack import Stack
from sensors.vectors import write_layer

COARSEST = 4.0
"""A source whose pixels are more than this many times the map's is context, and shows no road."""


def watching_sources(stack: Stack) -> list[str]:
    """Those in which a road shows whether or not anybody drove it, the reference first."""
    pixels = stack.native_resolutions
    limit = COARSEST * stack.detail(stack.reference)
    names = [n for n, each in stack.sources.items() if each.sensor != "gps" and pixels[n] <= limit]
    return sorted(names, key=lambda name: name != stack.reference)


def write_seen(stack: Stack, watching: Sequence[str], folder: Path) -> None:
    """Outline what these sources saw. If they are all of them, the probabilities tell that.

    The others keep a probability from being NaN, also under clouds and for kilometres around.
    """
    if len(watching) == len(stack.sources):
        return
    crs = stack.scenes[0].grid.crs
    parts = [part for scene in stack.scenes for part in _seen(stack, watching, scene)]
    parts = shapely.get_parts([reproject(part, crs).geom for part in parts])
    outlines = gpd.GeoDataFrame(geometry=parts, crs=crs.proj)
    write_layer(outlines, folder / SEEN, "seen", "Polygon")


def _seen(stack: Stack, watching: Sequence[str], scene: Scene) -> Iterator[Geometry]:
    """A source is read only if those before it left some of the scene unseen."""
    unseen = scene.outline.buffer(-stack.resolution)
    for name in watching:
        layer = stack.layer(name, scene.grid)
        is_seen = layer.notnull().any(layer.dims[:-2]).expand_dims("band")
        outline = labelled_area([is_seen.where(is_seen).astype("f4")], scene.grid.crs)
        if not outline.is_empty:
            yield outline
        if (unseen := unseen - outline).is_empty:
            return
