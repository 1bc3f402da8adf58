"""The `optical` adapter: imagery in any format that GDAL reads, and Sentinel-2 products."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import xarray as xr
from odc.geo.geobox import GeoBox
from pydantic import BeforeValidator, Field

from sensors.acquisition import Acquisition, probe, stack_bands
from sensors.dates import time_in_name
from sensors.errors import InputError
from sensors.layer import band_names, band_units
from sensors.optical import images, products
from sensors.optical.bands import Choice, Index, choose
from sensors.optical.clouds import MASKED_CLASSES
from sensors.optical.metadata import Product
from sensors.optical.sentinel2 import open_sentinel2
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.series import SeriesSource

if TYPE_CHECKING:
    from pystac import Item


class Optical(SeriesSource):
    sensor = "optical"
    suffixes = (*RASTER_SUFFIXES, *products.SAFE_SUFFIXES)
    file_options = SeriesSource.file_options | {"nodata", "alpha", "offset"}

    bands: list[int | str] | None = Field(None, min_length=1)
    """Names, or numbers counted from 1. Default: all but alpha; of Sentinel-2, the 10 and 20 m."""
    names: list[str] | None = Field(None, min_length=1)
    """What each band of the files is, in order, where they do not say."""
    indices: list[Annotated[Index, BeforeValidator(lambda name: str(name).upper())]] = Field(
        default_factory=list
    )
    nodata: float | None = None
    """Default: the files' tag, or else pixels that are 0 in every band."""
    alpha: bool | None = None
    """Whether a band marked as alpha is one. Default: if it is nearly all opaque or clear."""
    mask: list[Annotated[int, Field(ge=0, le=11)]] = Field(
        default_factory=lambda: list(MASKED_CLASSES)
    )
    """The classes of Sentinel-2's SCL band that count as missing. L1C knows 9, 10 and 11."""
    offset: float | None = Field(None, le=0)
    """To add to Sentinel-2's stored numbers, unless a product is known to predate the offset."""

    @classmethod
    def recognises(cls, path: str) -> bool:
        is_image = path.lower().endswith(RASTER_SUFFIXES)
        return is_image or products.is_safe(path) or cls.is_in_cube(path)

    def acquisitions(self) -> list[Acquisition]:
        found, whole = self._contents
        times = [product.time for product in found] + self._times(whole)
        chosen = self.within_dates(list(zip([*found, *whole], times, strict=True)), times)
        by_time = defaultdict(list)
        for raster, time in chosen:
            if isinstance(raster, RasterFile):
                by_time[time].append(raster)
        opened = [self._open_product(each) for each, _ in chosen if isinstance(each, Product)]
        return opened + (self._open_images(by_time) if by_time else [])

    def from_item(self, item: "Item") -> Acquisition:
        return self._open_product(products.from_item(item))

    def from_cube(self, saved: Acquisition) -> Acquisition:
        layer = probe(saved)
        names = band_names(layer)
        # A model repeats the `bands` that the cube was stacked with, and numbers apply only once.
        is_chosen = layer.attrs.get("bands") == str(self.bands)
        wanted = self.bands if self.bands and not is_chosen else names
        is_sentinel2 = any("reflectance" in unit for unit in band_units(layer))
        choice = choose(saved.path, names, wanted, self.indices, is_sentinel2=is_sentinel2)
        return replace(saved, read=partial(choice.read, partial(_pick, saved.read, choice)))

    def layer(self, grid: GeoBox) -> xr.DataArray:
        layer = super().layer(grid)
        return layer.assign_attrs(bands=str(self.bands)) if self.bands else layer

    def describe(self) -> dict[str, Any]:
        facts = super().describe()
        if self.origin == "products" and (whole := self._contents[1]):
            facts |= {"dtype": whole[0].dtype, "nodata": whole[0].nodata}
            if "int16" in whole[0].dtype and products.is_named_as_sentinel2(whole[0].path):
                self._problems.add(
                    "This seems to be Sentinel-2, but is read as stored numbers, with any offset "
                    "and cloud. For reflectance, list its bands, as in `names: [B02, B03, SCL]`."
                )
        return facts | ({"problems": sorted(self._problems)} if self._problems else {})

    def whole_rasters(self) -> list[RasterFile]:
        return self._contents[1]

    def all_files(self) -> list[str]:
        return [*super().all_files(), *products.read_along(self.files)]

    @cached_property
    def _problems(self) -> set[str]:
        return set()

    @cached_property
    def _contents(self) -> tuple[list[Product], list[RasterFile]]:
        """The products, whose bands are read one by one, and the whole images."""
        found, paths = products.find_products(self.files, self.crs)
        masks = {products.classification_of(path) for path in paths} & set(paths)
        whole = []
        for path in (path for path in paths if path not in masks):
            raster = self._named(RasterFile.open(path, crs=self.crs))
            scl = products.classification_of(path)
            if product := products.from_stack(raster, scl if scl in masks else None):
                found.append(product)
            elif scl in masks:
                raise InputError(
                    f"{path} does not name its bands. List them, as in `names: [B02, B03, B04]`."
                )
            else:
                whole.append(raster)
        return found, images.with_validity(whole, nodata=self.nodata, alpha=self.alpha)

    def _named(self, raster: RasterFile) -> RasterFile:
        if self.names and not len(set(self.names)) == len(self.names) == len(raster.names):
            raise InputError(
                f"{raster.path} has {len(raster.names)} bands, but `names` is {self.names}. "
                "Give each band a name of its own."
            )
        return replace(raster, names=tuple(self.names)) if self.names else raster

    def _times(self, rasters: Sequence[RasterFile]) -> list[datetime | None]:
        """A folder's name dates its files only if there are other folders to tell them from."""
        folders = [Path(raster.path).parent for raster in rasters]
        by_folder = len(set(folders)) > 1
        return [
            time_in_name(raster.path) or (time_in_name(folder) if by_folder else None)
            for raster, folder in zip(rasters, folders, strict=True)
        ]

    def _open_images(self, by_time: dict[datetime | None, list[RasterFile]]) -> list[Acquisition]:
        found, first = [], None
        for time, rasters in by_time.items():
            choices = [self._choose(r.path, images.all_names(r), r.bands) for r in rasters]
            chosen = [
                replace(raster, bands=tuple(at + 1 for at in choice.positions))
                for raster, choice in zip(rasters, choices, strict=True)
            ]
            first = first or chosen[0]
            for raster in chosen:
                images.check_alike(first, raster)
            if all(len(raster.names) == 1 for raster in rasters):
                images.check_apart(rasters)
            names, units = images.chosen_names(first), images.chosen_units(first)
            read = partial(choices[0].read, partial(mosaic, chosen, bands=names, units=units))
            found.append(Acquisition(chosen[0].path, [r.footprint for r in chosen], read, time))
        return found

    def _open_product(self, product: Product) -> Acquisition:
        if product.is_sentinel2:
            options = self.model_dump(include={"bands", "indices", "mask", "offset", "crs"})
            acquisition, problems = open_sentinel2(product, **options)
            self._problems.update(problems)
            return acquisition
        names = sorted(product.bands, key=products.band_order)
        choice = self._choose(product.path, names, range(1, len(names) + 1))
        names = [names[at] for at in choice.positions]
        opened = [product.open(name, self.crs) for name in names]
        rasters = images.with_validity(opened, nodata=self.nodata, alpha=False)
        units = [images.chosen_units(raster)[0] for raster in rasters]
        read = partial(stack_bands, [[raster] for raster in rasters], bands=names, units=units)
        finest = min((raster.footprint for raster in rasters), key=lambda each: each.resolution)
        return Acquisition(product.path, [finest], partial(choice.read, read), product.time)

    def _choose(self, path: str, names: Sequence[str], default: Sequence[int]) -> Choice:
        return choose(path, names, self.bands or default, self.indices)


def _pick(read: Callable[[GeoBox], xr.DataArray], choice: Choice, grid: GeoBox) -> xr.DataArray:
    layer = read(grid)
    is_all = choice.positions == tuple(range(layer.sizes["band"]))
    return layer if is_all else layer.isel(band=list(choice.positions))
