"""`geofuse inspect`: what a file is, as geofuse would read it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sensors.coregister import measure_shift
from sensors.errors import InputError, suggest
from sensors.files import VECTOR_SUFFIXES, PathLike, find_files, is_remote
from sensors.grid import LONLAT, find_scenes, reproject
from sensors.layer import band_names, band_units
from sensors.source import Source, adapter, adapters, open_source
from sensors.stack import overlaps

_GENERAL_LAST = ("elevation", "optical")
"""Adapters that would take any raster are asked after those that know their own."""


def inspect(
    paths: Sequence[PathLike], *, sensor: str | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Each file's sensor, CRS, units, bands and extent, and the `problems` found in it.

    A file that overlaps the first also gets its `shift` to that one. Each of `options` goes to
    the adapters that have it.
    """
    for path in paths:
        if not is_remote(path) and not Path(path).exists():
            raise InputError(f"{path} does not exist. Check the path.")
    if options:
        known = {key for name in adapters() for key in adapter(name).model_fields}
        for key in options.keys() - known:
            raise InputError(f"No sensor has the option '{key}'. {suggest(key, sorted(known))}")
    found, sources = zip(*(_inspect(path, sensor, options) for path in paths), strict=True)
    if (first := sources[0]) is not None:
        ground = [footprint.outline for footprint in first.footprints()]
        for facts, source in zip(found[1:], sources[1:], strict=True):
            if source is not None and overlaps(source.footprints(), ground):
                facts["shift"] = measure_shift(first, source).to_json()
    return list(found)


def _inspect(
    path: PathLike, sensor: str | None, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Source | None]:
    facts: dict[str, Any] = {"file": str(path)}
    source = None
    try:
        if sensor is None and str(path).endswith(".safetensors"):
            facts |= _describe_model(path)
        elif sensor is None and str(path).lower().endswith(VECTOR_SUFFIXES) and not _claims(path):
            facts |= _describe_vectors(path, options.get("crs"))
        else:
            facts["sensor"] = sensor = sensor or guess_sensor(path)
            own = {key: options[key] for key in options.keys() & adapter(sensor).model_fields}
            source = open_source(sensor, path, **own)
            facts |= source.describe()
            facts |= _describe_layer(source)
    except InputError as error:
        return facts | {"problems": [*facts.pop("problems", []), str(error)], "usable": False}, None
    return facts | {"problems": facts.pop("problems", []), "usable": True}, source


def guess_sensor(path: PathLike) -> str:
    """The sensor of a file or, failing that, of the first file in a folder that has one."""
    claims = _claims(path)
    if not claims and Path(path).is_dir():
        suffixes = [suffix for name in adapters() for suffix in adapter(name).suffixes]
        claims = next(filter(None, map(_claims, find_files([path], suffixes))), [])
    if not claims:
        # The adapter that reads files of this name can say what is wrong with this one.
        claims = [n for n in adapters() if str(path).lower().endswith(adapter(n).suffixes)]
    if not claims:
        raise InputError(f"{path} is of no format that geofuse knows. Name its sensor: --sensor.")
    return claims[0]


def _claims(path: PathLike) -> list[str]:
    names = [*(name for name in adapters() if name not in _GENERAL_LAST), *_GENERAL_LAST]
    return [name for name in names if name in adapters() and adapter(name).recognises(str(path))]


def _describe_layer(source: Source) -> dict[str, Any]:
    footprints = source.footprints()
    resolution = footprints[0].resolution
    layer = source.layer(find_scenes(footprints, resolution)[0].grid[:64, :64])
    bounds = np.array(
        [reproject(footprint.outline, LONLAT).geom.bounds for footprint in footprints]
    )
    crs = footprints[0].outline.crs.proj
    return {
        "crs": ":".join(crs.to_authority() or ()) or crs.name,
        "resolution": round(resolution, 3),
        "extent": np.round([*bounds[:, :2].min(axis=0), *bounds[:, 2:].max(axis=0)], 6).tolist(),
        "bands": band_names(layer),
        "units": list(dict.fromkeys(band_units(layer))),
    }


def _describe_vectors(path: PathLike, crs: str | None) -> dict[str, Any]:
    from sensors.vectors import read_vectors

    features = read_vectors(path, crs=crs)
    extent = features.to_crs(LONLAT.proj).total_bounds.round(6).tolist() if len(features) else None
    return {
        "sensor": "none (vectors)",
        "crs": features.crs.to_string(),
        "extent": extent,
        "features": features.geom_type.value_counts().to_dict(),
    }


def _describe_model(path: PathLike) -> dict[str, Any]:
    try:
        with safe_open(path, "numpy") as file:
            card = json.loads((file.metadata() or {})["geofuse"])
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a whole geofuse checkpoint. Copy it again.") from error
    return {"sensor": "none (a model)", **{k: v for k, v in card.items() if k != "training"}}
