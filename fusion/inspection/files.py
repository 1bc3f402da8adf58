"""`geofuse inspect`: which adapter a file belongs to, and what is wrong with it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fusion.inspection.companions import explain
from fusion.inspection.descriptions import (
    describe_items,
    describe_mask,
    describe_model,
    describe_source,
    describe_vectors,
)
from sensors.coregister import measure_shift
from sensors.errors import InputError, suggest
from sensors.files import PathLike, find_files, is_remote, is_vector
from sensors.saved_cube import is_cube, sensors_in
from sensors.source import Source, adapter, adapters, open_source
from sensors.stac import is_stac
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
    found, sources = zip(*(_inspect(str(path), sensor, options) for path in paths), strict=True)
    if (first := sources[0]) is not None:
        ground = [footprint.outline for footprint in first.footprints()]
        for facts, source in zip(found[1:], sources[1:], strict=True):
            if source is not None and overlaps(source.footprints(), ground):
                facts["shift"] = measure_shift(first, source).to_json()
    return list(found)


def _inspect(
    path: str, sensor: str | None, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Source | None]:
    facts: dict[str, Any] = {"file": path}
    source, crs = None, options.get("crs")
    try:
        if sensor is None and path.endswith(".safetensors"):
            facts |= describe_model(path)
        elif sensor is None and is_stac(path):
            facts |= describe_items(path)
        elif sensor is None and (cause := explain(path)) and not _claimant(path):
            raise InputError(cause)
        elif sensor is None and is_vector(path) and not _claimant(path):
            facts |= describe_vectors(path, crs)
        elif sensor is None and _claimant(path) == "optical" and (mask := describe_mask(path, crs)):
            facts |= mask
        else:
            facts |= {"sensor": sensor} if sensor else _guess(path)
            sensor = facts["sensor"]
            own = {key: options[key] for key in options.keys() & adapter(sensor).model_fields}
            source = open_source(sensor, path, **own)
            facts.update(describe_source(source))
    except InputError as error:
        problems = [*facts.pop("problems", []), str(error)]
        if "also_holds" in facts and not is_cube(path):
            # The error is likely about another sensor's file.
            problems = [f"{path} mixes sensors. Name one's files, or let `geofuse init` sort them."]
        return facts | {"problems": problems, "usable": False}, None
    return facts | {"problems": facts.pop("problems", []), "usable": True}, source


def _guess(path: str) -> dict[str, Any]:
    """The `sensor` of a file or folder, and any others that a folder or cube `also_holds`."""
    if sensor := _claimant(path):
        others = sorted(set(sensors_in(path).values()) - {sensor})
        return {"sensor": sensor} | ({"also_holds": others} if others else {})
    if Path(path).is_dir():
        found = set(map(_claimant, _some_files(path)))
        if sensors := [name for name in _sensors() if name in found]:
            return {"sensor": sensors[0]} | ({"also_holds": sensors[1:]} if sensors[1:] else {})
        raise InputError(
            f"{path} holds no file of a sensor that geofuse knows. Name a file, or the sensor "
            "with --sensor."
        )
    # The adapter that reads files of this name can say what is wrong with this one.
    for name in _sensors():
        if path.lower().endswith(adapter(name).suffixes):
            return {"sensor": name, "guessed_from": "the name's ending alone"}
    raise InputError(
        f"{path} is of no format that geofuse knows; expected a raster, a radar product, a point "
        "cloud, GPS fixes or vectors. If it is one, name its sensor: --sensor."
    )


def _sensors() -> list[str]:
    return [*(name for name in adapters() if name not in _GENERAL_LAST), *_GENERAL_LAST]


def _claimant(path: str) -> str | None:
    for name in _sensors():
        # A file that one adapter cannot open may be another's, which will say what is wrong.
        with suppress(InputError):
            if adapter(name).recognises(path):
                return name
    return None


def _some_files(folder: str) -> list[str]:
    """A few files of each ending, spread over the folder."""
    suffixes = [suffix for name in adapters() for suffix in adapter(name).suffixes]
    by_ending = defaultdict(list)
    with suppress(InputError):
        for file in find_files([folder], suffixes):
            by_ending[Path(file).suffix].append(file)
    return [file for files in by_ending.values() for file in files[:: len(files) // 16 + 1]]
