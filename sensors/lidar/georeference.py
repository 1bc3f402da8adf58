"""A LAS header's CRS and units, from its WKT or its GeoTIFF keys."""

from contextlib import suppress
from dataclasses import dataclass

import laspy
import numpy as np
import pyproj
from odc.geo import CRS
from pyproj.exceptions import CRSError

from sensors.errors import InputError
from sensors.grid import LONLAT, parse_crs
from sensors.heights import vertical_unit

_MODEL, _PROJECTION, _MAP_UNIT, _VERTICAL_CRS, _HEIGHT_UNIT = 1024, 3072, 3076, 4096, 4099
_METRES = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}


@dataclass(frozen=True)
class Georeference:
    crs: CRS
    """Horizontal only."""
    across: float
    """The units of `crs` in a unit of the file's x and y."""
    up: float
    """The metres in a unit of the file's z."""


def read_georeference(header: laspy.LasHeader, name: str, stated: str | None) -> Georeference:
    """`stated` is used if the file has no CRS that can be read."""
    records = [*header.vlrs, *(header.evlrs or ())]
    keys = {key.id: key.value_offset for vlr in records for key in getattr(vlr, "geo_keys", ())}
    system, found = _own_crs(header, keys)
    if system is None:
        if stated is None:
            raise InputError(f"{name} has {found}. State it, as in `crs: EPSG:32633`.")
        system = parse_crs(stated).proj
    flat = system.to_2d()
    if not (flat.is_projected or flat.is_geographic):
        raise InputError(
            f"{name} is in {system.name} ({system.type_name}); expected map coordinates and "
            "heights. Reproject it."
        )
    # Writers pair the code of a CRS in metres with a key that says feet.
    unit = flat.axis_info[0].unit_conversion_factor if flat.is_projected else 1.0
    has_wkt = any(getattr(vlr, "string", "") for vlr in records)
    file_unit = unit if has_wkt or flat.is_geographic else _METRES.get(keys.get(_MAP_UNIT, 0), unit)
    up = (
        (vertical_unit(system) if has_wkt else None)
        or _METRES.get(keys.get(_HEIGHT_UNIT, 0))
        or vertical_unit(system)
        or _unit_of_code(keys.get(_VERTICAL_CRS, 0))
        or (stated and vertical_unit(parse_crs(stated)))
        or file_unit
    )
    code = flat.to_epsg(min_confidence=90)
    crs = CRS(f"EPSG:{code}" if code else flat.to_wkt())
    place = Georeference(crs, round(file_unit / unit, 12), up)
    _check_on_earth(header, place, name)
    return place


def _own_crs(header: laspy.LasHeader, keys: dict[int, int]) -> tuple[pyproj.CRS | None, str]:
    """The file's CRS, or else what it has instead."""
    try:
        system = header.parse_crs()
    except CRSError:
        return None, "a CRS that cannot be read"
    # For a projection that is spelt out in keys, laspy gives the geographic CRS beneath it.
    is_projected = keys.get(_MODEL) == 1 or _PROJECTION in keys
    if is_projected and (system is None or system.is_geographic):
        return None, "a projection without an EPSG code or WKT, so no CRS that can be read"
    return (None if system is None or system.is_engineering else system), "no CRS"


def _unit_of_code(code: int) -> float | None:
    with suppress(CRSError):
        return vertical_unit(pyproj.CRS.from_epsg(code)) if code else None
    return None


def _check_on_earth(header: laspy.LasHeader, place: Georeference, name: str) -> None:
    x, y = np.array([header.mins[:2], header.maxs[:2]]).T * place.across
    lon, lat = place.crs.transformer_to_crs(LONLAT)(x, y)
    if not (
        np.all(np.abs(lon) <= 360) and np.all(np.abs(lat) <= 90) and np.abs([x, y]).max() < 1e8
    ):
        raise InputError(
            f"The header of {name} has x from {x[0]:.10g} to {x[1]:.10g} and y from {y[0]:.10g} "
            f"to {y[1]:.10g}, which is not on Earth in {place.crs.proj.name}. Check the CRS, or "
            "mend the header's bounds (pdal translate)."
        )
