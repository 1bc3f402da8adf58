"""Sentinel-2 pixels: reflectance with the offset applied once, and without cloud."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors.acquisition import Acquisition, stack_bands
from sensors.errors import InputError
from sensors.gdal import open_raster
from sensors.optical.bands import SENTINEL2_BANDS, choose, sentinel2_band
from sensors.optical.clouds import MASKED_CLASSES, Clouds, open_clouds
from sensors.optical.metadata import Product
from sensors.raster import RasterFile

SATURATED = 65535
_ATMOSPHERIC = ("B01", "B09", "B10")
_DARK, _DARK_SHARE = 700, 0.02
"""With the offset still in it, a stored 700 would be a reflectance of -0.03: next to impossible."""
_SAMPLE_SIDE = 256


def open_sentinel2(
    product: Product,
    *,
    bands: Sequence[int | str] | None,
    indices: Sequence[str],
    mask: Sequence[int],
    offset: float | None,
    crs: str | None,
) -> tuple[Acquisition, list[str]]:
    """A product as an acquisition, and sentences on what is doubtful about it."""
    product = replace(product, bands={sentinel2_band(b) or b: f for b, f in product.bands.items()})
    names = [band for band in SENTINEL2_BANDS.values() if band in product.bands]
    wanted = bands or [band for band in names if band not in _ATMOSPHERIC] or names
    choice = choose(product.path, names, wanted, indices, is_sentinel2=True)
    rasters = {names[at]: product.open(names[at], crs) for at in choice.positions}
    rasters, problems = _calibrated(product, rasters, offset, crs)

    clouds = open_clouds(product, mask, crs) if mask else None
    if mask and not clouds:
        problems.append(
            "Some dates have no SCL band or cloud mask, so their clouds are not masked."
        )
    by_grid: dict[GeoBox, list[str]] = defaultdict(list)
    for name, raster in rasters.items():
        by_grid[raster.grid].append(name)
    groups = [_group({name: rasters[name] for name in group}, clouds) for group in by_grid.values()]
    unit = "TOA reflectance" if product.is_top_of_atmosphere else "reflectance"
    read = partial(choice.read, partial(_read, groups, list(rasters), unit))
    footprint = min((group.footprint for group in groups), key=lambda each: each.resolution)
    return Acquisition(product.path, [footprint], read, product.time), problems


def _calibrated(
    product: Product, rasters: Mapping[str, RasterFile], offset: float | None, crs: str | None
) -> tuple[dict[str, RasterFile], list[str]]:
    """The rasters with scale and offset tags that turn stored numbers into reflectance."""
    first = next(iter(rasters.values()))
    if "float" in first.dtype and not (np.abs(_sample(first)) > 20).any():
        return dict(rasters), []
    offsets, problems = _settle_offsets(product, rasters, offset, crs)
    calibrated = {}
    for name, raster in rasters.items():
        tag = raster.scales[raster.bands[0] - 1]
        scale, count = tag if tag != 1 else 1 / product.quantification, len(raster.scales)
        shift = offsets.get(name, 0) * scale
        calibrated[name] = replace(raster, scales=(scale,) * count, offsets=(shift,) * count)
    return calibrated, problems


def _settle_offsets(
    product: Product, rasters: Mapping[str, RasterFile], given: float | None, crs: str | None
) -> tuple[Mapping[str, float], list[str]]:
    """What to add to each band's stored numbers. A provider's copy may have had it added."""
    tags = {n: r.offsets[r.bands[0] - 1] / r.scales[r.bands[0] - 1] for n, r in rasters.items()}
    stated = tags if any(tags.values()) else product.offsets
    if stated is not None and not any(stated.values()):
        return {}, []
    if given == 0 or (given is not None and stated is not None):
        return dict.fromkeys(rasters, given), []
    if stated is not None and product.is_original:
        return stated, []
    # Red is the darkest band over plants and water alike, whichever bands are in use.
    darkest = next((band for band in ("B04", "B02", "B03") if band in product.bands), None)
    scl = product.open("SCL", crs) if "SCL" in product.bands else None
    numbers = _sample(product.open(darkest or next(iter(rasters)), crs), scl)
    if numbers.size and (numbers < _DARK).mean() > _DARK_SHARE:
        note = f"{product.path} states an offset that its pixels do not carry, so none is applied."
        return {}, [note] if stated else []
    if stated is not None:
        return stated, []
    if given is not None:
        return dict.fromkeys(rasters, given), []
    if not numbers.size:
        return {}, []
    raise InputError(
        f"{product.path} does not state reliably whether its pixels carry the offset of baseline "
        f"04.00, and their values (from {numbers.min():g} up) do not settle it. Give "
        "`offset: -1000` if they do, else `offset: 0`. Or keep the product's metadata or full "
        "name; from Earth Search, use the collection sentinel-2-c1-l2a."
    )


def _sample(raster: RasterFile, scl: RasterFile | None = None) -> np.ndarray:
    """Valid stored numbers from all over a band but its clouds, read from overviews if any."""
    shape = tuple(np.minimum(raster.grid.shape.yx, _SAMPLE_SIDE))

    def read(band: RasterFile) -> np.ndarray:
        with open_raster(band.path) as file:
            return file.read(band.bands[0], out_shape=shape, masked=True).filled(0)

    numbers = read(raster)
    is_clear = ~np.isin(read(scl), MASKED_CLASSES) if scl else True
    return numbers[is_clear & (numbers != 0) & (numbers < SATURATED)]


@dataclass(frozen=True)
class _Bands(RasterFile):
    """The bands of one pixel size. Cloud is masked before resampling, so that none smears out."""

    parts: tuple[RasterFile, ...] = ()
    clouds: Clouds | None = None

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        window = self.grid[rows, columns]
        missing = self.clouds.over(window) if self.clouds else np.zeros(window.shape, bool)
        pixels = np.full((len(self.parts), *window.shape), np.nan, np.float32)
        if missing.all():
            return pixels
        for plane, part in zip(pixels, self.parts, strict=True):
            at = part.bands[0] - 1
            plain = replace(part, scales=(1,) * (at + 1), offsets=(0,) * (at + 1))
            stored = plain.read_window(rows, columns)[0]
            missing |= ~((stored != 0) & (stored < SATURATED))
            # The offset is added first, in whole numbers, so all baselines round alike.
            stored += np.float32(round(part.offsets[at] / part.scales[at], 3))
            np.multiply(stored, np.float32(part.scales[at]), out=plane)
        if missing.any():
            pixels += np.where(missing, np.float32("nan"), np.float32(0))
        return pixels


def _group(rasters: Mapping[str, RasterFile], clouds: Clouds | None) -> _Bands:
    parts = tuple(rasters.values())
    first = replace(parts[0], names=tuple(rasters), bands=tuple(range(1, len(parts) + 1)))
    return _Bands(**vars(first), parts=parts, clouds=clouds)


def _read(groups: Sequence[_Bands], names: list[str], unit: str, grid: GeoBox) -> xr.DataArray:
    found = [name for group in groups for name in group.names]
    layer = stack_bands([[group] for group in groups], grid, found, unit)
    return layer if found == names else layer.sel(band=names)
