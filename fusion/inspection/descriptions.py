"""The facts that `inspect` gives of each kind of file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from odc.geo.geom import Geometry, box
from safetensors import SafetensorError, safe_open

from fusion.probability import THRESHOLD_TAG
from sensors.errors import InputError
from sensors.files import PathLike, is_remote
from sensors.gdal import open_raster
from sensors.grid import (
    LONLAT,
    Footprint,
    crs_name,
    grid_over,
    metric_crs,
    native_resolution,
    reproject,
)
from sensors.layer import band_names, band_units
from sensors.raster import RASTER_SUFFIXES, RasterFile
from sensors.source import Source

_MAX_CLASSES = 32


def describe_source(source: Source) -> Iterator[tuple[str, Any]]:
    """The adapter's own facts come first, so that they are kept if the layer then fails."""
    own = source.describe()
    yield from own.items()
    footprints = source.footprints()
    middle, resolution = footprints[0].outline.centroid, footprints[0].resolution
    around = reproject(middle, metric_crs([middle])).buffer(4 * resolution)
    layer = source.layer(grid_over(around, resolution))
    units = list(dict.fromkeys(band_units(layer)))
    place = _place(footprints)
    place["crs"] = own.get("crs") or place["crs"]
    yield from (place | {"bands": band_names(layer), "units": units}).items()


def _place(footprints: list[Footprint]) -> dict[str, Any]:
    return {
        "crs": crs_name(footprints[0].outline.crs),
        "resolution": round(native_resolution(footprints), 3),
        "extent": _extent([footprint.outline for footprint in footprints]),
    }


def _extent(outlines: Sequence[Geometry]) -> list[float]:
    """West, south, east and north. Across the antimeridian, east is less than west."""
    lon, lat = np.hstack([_degrees_along(outline) for outline in outlines])
    if np.ptp(lon) > 180 and np.abs(lon).min() > 90:
        lon = lon % 360
    west, east = (side - 360 * (side > 180) for side in (lon.min(), lon.max()))
    return np.round([west, lat.min(), east, lat.max()], 6).tolist()


def _degrees_along(outline: Geometry) -> np.ndarray:
    dense = shapely.segmentize(outline.geom, outline.geom.length / 32 or 1)
    return np.array(outline.crs.transformer_to_crs(LONLAT)(*shapely.get_coordinates(dense).T))


def describe_mask(path: str, crs: str | None) -> dict[str, Any] | None:
    """One band of a few whole numbers is no image, and nor is a map that geofuse has written."""
    if not (path.lower().endswith(RASTER_SUFFIXES) and Path(path).is_file()):
        return None
    with open_raster(path) as raster:
        if raster.count and THRESHOLD_TAG in raster.tags():
            facts = {"sensor": "none (probabilities)", "bands": list(raster.descriptions)}
        elif raster.count == 1:
            shape = tuple(min(side, 512) for side in raster.shape)
            sample = raster.read(1, out_shape=shape, masked=True)
            values = np.unique(sample.compressed())
            values = values[np.isfinite(values)]
            is_few = 0 < len(values) <= min(_MAX_CLASSES, sample.size / 16)
            if not is_few or (values % 1).any() or values.max() > 255:
                return None
            facts = {"sensor": "none (classes)", "classes": values.astype(int).tolist()}
        else:
            return None
    return facts | _place([RasterFile.open(path, crs=crs).footprint])


def describe_items(path: str) -> dict[str, Any]:
    """From the items alone: their assets may be on a server, which `inspect` does not call."""
    from sensors.optical.products import from_item
    from sensors.sar.items import backscatter_assets
    from sensors.stac import asset_path, item_time, read_items

    items = read_items(path)
    first = items[0]
    is_radar = any(key.startswith("sar:") for key in first.properties)
    if is_radar:
        bands = {name: asset_path(first, each) for name, each in backscatter_assets(first).items()}
    else:
        bands = {name: str(file) for name, file in from_item(first).bands.items()}
    remote = any(map(is_remote, bands.values()))
    absent = [file for file in bands.values() if not (is_remote(file) or Path(file).exists())]
    if absent:
        raise InputError(
            f"{path} is a STAC item whose asset {absent[0]} does not exist. Put the files where it "
            "says, or save the item with their URLs."
        )
    boxes = [item.bbox for item in items if item.bbox and len(item.bbox) == 4]
    outlines = [box(w, s, e + 360 * (e < w), n, LONLAT) for w, s, e, n in boxes]
    return {
        "sensor": "sar" if is_radar else "optical",
        "format": "STAC",
        "items": len(items),
        "dates": sorted({f"{item_time(item):%Y-%m-%d}" for item in items}),
        "crs": first.properties.get("proj:code"),
        "extent": _extent(outlines) if outlines else None,
        "bands": sorted(bands),
        "assets": f"{'on a server' if remote else 'on this machine'}; --sensor opens them",
    }


def describe_vectors(path: PathLike, crs: str | None) -> dict[str, Any]:
    from sensors.vectors import read_vectors

    features = read_vectors(path, crs=crs)
    extent = features.to_crs(LONLAT.proj).total_bounds.round(6).tolist() if len(features) else None
    return {
        "sensor": "none (vectors)",
        "crs": features.crs.to_string(),
        "extent": extent,
        "features": features.geom_type.value_counts().to_dict(),
    }


def describe_model(path: PathLike) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            card = json.loads((file.metadata() or {})["geofuse"])
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a whole geofuse checkpoint. Copy it again.") from error
    return {"sensor": "none (a model)", **{k: v for k, v in card.items() if k != "training"}}
