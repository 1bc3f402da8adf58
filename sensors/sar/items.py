"""Terrain-corrected backscatter in STAC items."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pystac
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors.acquisition import Acquisition, stack_bands
from sensors.errors import InputError
from sensors.raster import RasterFile
from sensors.sar.channels import FLATTENED, POLARISATIONS
from sensors.stac import asset_path, band_fields, item_time


def open_backscatter(
    item: pystac.Item, *, polarisations: Sequence[str] | None = None, calibration: str | None = None
) -> Acquisition:
    """A terrain-corrected radar item, such as Sentinel-1 RTC, as backscatter in `power`."""
    kind = calibration or "gamma0"
    assets = backscatter_assets(item, polarisations, kind)
    rasters = [_open_power(item, asset) for asset in assets.values()]
    state = item.properties.get("sat:orbit_state")
    return Acquisition(
        item.id,
        [rasters[0].footprint],
        partial(_read, rasters, list(assets), FLATTENED if kind == "gamma0" else kind),
        item_time(item),
        state and state.lower(),
        item.properties.get("sat:relative_orbit"),
    )


def backscatter_assets(
    item: pystac.Item, polarisations: Sequence[str] | None = None, kind: str = "gamma0"
) -> dict[str, pystac.Asset]:
    """By polarisation. None is opened."""
    # An asset that is named for its polarisation alone holds gamma0.
    prefix = f"({kind}[_-])" + "?" * (kind == "gamma0")
    assets = {
        name: asset
        for name in POLARISATIONS
        for key, asset in item.assets.items()
        if re.fullmatch(prefix + name, key, re.IGNORECASE)
    }
    wanted = [name.upper() for name in polarisations or assets]
    if not wanted or not set(wanted) <= set(assets):
        raise InputError(
            f"The item {item.id} has the assets {', '.join(item.assets)}; expected {kind} in "
            f"{', '.join(wanted or POLARISATIONS)}. Check the collection, `polarisations` and "
            "`calibration`."
        )
    labels = [item.properties.get("sar:product_type"), item.collection_id, item.id, *item.assets]
    if not re.search("rtc|nrb|gamma0", str(labels), re.IGNORECASE):
        raise InputError(
            f"The item {item.id} is of type {labels[0]}; expected terrain-corrected backscatter "
            "(RTC). Use an RTC collection, or download the product and name its SAFE folder."
        )
    return {name: assets[name] for name in wanted}


def _open_power(item: pystac.Item, asset: pystac.Asset) -> RasterFile:
    raster, fields = RasterFile.open(asset_path(item, asset)), band_fields(asset)
    unit = fields.get("unit") or raster.units[0] or "power"
    if "float" not in raster.dtype or re.search("db|decibel|amplitude", unit, re.IGNORECASE):
        raise InputError(
            f"{raster.path} holds {raster.dtype} in {unit}; expected linear power, as in RTC. "
            "Name the files themselves, with their `scale`."
        )
    return replace(raster, nodata=float(fields.get("nodata", raster.nodata or 0)))


def _read(
    rasters: list[RasterFile], bands: list[str], calibration: str, grid: GeoBox
) -> xr.DataArray:
    layer = stack_bands([[raster] for raster in rasters], grid, bands, "power")
    return layer.assign_attrs(calibration=calibration)
