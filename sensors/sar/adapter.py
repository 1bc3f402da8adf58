"""The `sar` adapter: radar products and ready-made backscatter, as layers in power."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from pydantic import BeforeValidator, Field, FiniteFloat, PositiveInt, model_validator

from sensors.acquisition import Acquisition, probe
from sensors.dates import time_in_name
from sensors.errors import InputError
from sensors.files import is_remote
from sensors.gdal import open_raster
from sensors.layer import band_names
from sensors.origin import Locality
from sensors.sar import rasters
from sensors.sar.archive import is_archive, select_scenes
from sensors.sar.channels import Calibration, Polarisation, choose_polarisations
from sensors.sar.detectors import Detection, detect, effective_looks, sample
from sensors.sar.encoding import is_complex
from sensors.sar.metadata import Metadata, is_ancillary
from sensors.sar.scales import Scale, parse_scale
from sensors.sar.sentinel1 import is_sentinel1, open_sentinel1
from sensors.sar.sicd import COMPLEX_SUFFIXES, is_complex_product, open_complex_product
from sensors.sar.units import backscatter, band_scales, in_scale
from sensors.series import SeriesSource
from sensors.source import Fitted, Options, Paths

if TYPE_CHECKING:
    from pystac import Item

ScaleName = Annotated[Scale, BeforeValidator(parse_scale)]
PolarisationName = Annotated[Polarisation, BeforeValidator(lambda name: str(name).upper())]
_RASTER_SUFFIXES = (".tif", ".tiff", ".vrt", ".img", ".jp2")
_RADAR_NAME = re.compile(r"(?<![a-z\d])(s1[a-d]?(rtc|grd)?|sar|sentinel-?1|rtc)(?![a-z\d])")
_SENTINEL2_NAME = re.compile(r"S2[A-D]_MSIL[12]")
_RELIEF_METRES = 20_000
_PRODUCT_OPTIONS = ("dem", "dem_heights", "geoid", "geometry", "height")


class Despeckle(Options):
    """The options of `sensors.sar.despeckle`. A filter's name alone will do."""

    filter: str = "lee"
    size: int = 7
    looks: float | Literal["auto"] = "auto"
    damping: float | None = None
    coverage: float = 0.9

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"filter": value} if isinstance(value, str) else {} if value is True else value

    @model_validator(mode="after")
    def _check(self) -> "Despeckle":
        from sensors.sar.speckle_filters import SpeckleFilter

        if SpeckleFilter.of(*self.model_dump().values()).name == "multilook":
            raise InputError(
                "A source cannot use `multilook`, which changes the grid. Set a coarser "
                "`resolution`: pixels are averaged in power."
            )
        return self


class Sar(SeriesSource):
    sensor = "sar"
    suffixes = (*_RASTER_SUFFIXES, *COMPLEX_SUFFIXES, ".safe", ".zip")
    file_options = SeriesSource.file_options | {"nodata", "dem", "dem_heights", "geoid", "height"}

    units: ScaleName = "power"
    """The scale of the layer. All the work is done in power, and converted last."""
    polarisations: list[PolarisationName] | None = Field(None, min_length=1)
    """Which to read. It names, in order, the bands of a raster that names none."""
    calibration: Calibration | None = None
    """What to calibrate products to, or which ready-made rasters to read."""
    despeckle: Annotated[Despeckle | None, BeforeValidator(lambda value: value or None)] = None
    detectors: Detection = Detection()
    """Edge and line detectors: as channels for a network, and for roads without labels."""

    scale: ScaleName | None = None
    """What ready-made rasters hold, where they do not say."""
    bands: list[PositiveInt] | None = Field(None, min_length=1)
    """Which bands of ready-made rasters to read, counted from 1."""
    nodata: float | None = None
    """Default: the files' tag, or else 0."""

    dem: Paths | None = None
    """Heights with which products are terrain corrected."""
    dem_heights: Literal["geoid", "ellipsoid"] | None = None
    geoid: Annotated[Paths, Field(max_length=1)] | None = None
    geometry: bool = False
    """Whether products also give the bands layover, shadow and incidence."""
    height: FiniteFloat | None = None
    """Of the ground under a complex product, in metres above the ellipsoid."""

    def layer(self, grid: GeoBox) -> xr.DataArray:
        return in_scale(super().layer(grid), self.units)

    def fit(self, grids: Sequence[GeoBox]) -> Fitted:
        """The looks that set the detectors' thresholds, which must not vary between windows."""
        if not self.detectors.channels or self.detectors.looks != "auto":
            return {}
        return {"looks": np.array([effective_looks(sample(map(self.power, grids)))])}

    def features(self, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        layer = in_scale(super().features(grid, fitted), self.units)
        if not self.detectors.channels:
            return layer
        options = self.detectors.model_dump(exclude={"channels"})
        options |= {name: float(value[0]) for name, value in fitted.items()}
        scores = detect(layer, self.detectors.channels, **options)
        return xr.concat([layer, scores], "band").chunk(band=-1)

    def power(self, grid: GeoBox) -> xr.DataArray:
        """The backscatter as `(band, y, x)` in power, with the dates of a series composited."""
        return backscatter(super().features(grid, {}))

    def refine(self, layer: xr.DataArray) -> xr.DataArray:
        if self.despeckle is None:
            return layer
        from sensors.sar.speckle import despeckle

        if self.despeckle.filter.lower() == "quegan" and not self._has_repeat_pass:
            raise InputError(
                f"{self.path[0]} has no two dates from one pass and orbit, which the quegan filter "
                "needs. Add dated files, or choose a spatial filter such as lee."
            )
        filtered = despeckle(layer, **self.despeckle.model_dump())
        return filtered.assign_attrs(despeckle=self.despeckle.filter)

    def acquisitions(self) -> list[Acquisition]:
        paths = self._products
        if self._rasters:
            self._refuse_product_options(self._rasters[0].path)
        else:
            paths = self.within_dates(paths, [time_in_name(path) for path in paths])
        products = [self._open_product(path) for path in paths]
        return products + rasters.group_acquisitions(self._rasters, self.polarisations)

    def from_item(self, item: "Item") -> Acquisition:
        from sensors.sar.items import open_backscatter

        self._refuse_product_options(item.id)
        return open_backscatter(
            item, polarisations=self.polarisations, calibration=self.calibration
        )

    def from_cube(self, saved: Acquisition) -> Acquisition:
        held = probe(saved).attrs
        asked = {"despeckle": self.despeckle and self.despeckle.filter}
        if "calibration" in held:
            asked["calibration"] = self.calibration
        for option, wanted in asked.items():
            if wanted and not held.get(option, "").lower().startswith(wanted.lower()):
                raise InputError(
                    f"{saved.path} was saved with `{option}: {held.get(option, 'null')}`, not "
                    f"{wanted}, and a cube is read as it is. Stack it again, or leave that option "
                    "out."
                )
        return replace(saved, read=partial(_read_saved, saved, self.polarisations))

    def describe(self) -> dict[str, Any]:
        facts, problems = super().describe(), []
        facts["calibration"] = probe(self.series[0]).attrs.get("calibration")
        if self.despeckle:
            facts["despeckle"] = self.despeckle.model_dump(exclude_none=True)
        if self.origin == "products" and self._rasters:
            first = self._rasters[0]
            stored = "complex" if "complex" in first.dtype else first.encoding.scale
            facts |= {"dtype": first.dtype, "scale": stored}
            if first.dtype == "uint8":
                problems.append("Backscatter in 8 bits is usually stretched, and not calibrated.")
        if self.origin == "products" and self._products and not self.dem:
            problems.append(
                "Without a `dem`, relief displaces pixels and changes their brightness."
            )
        if len({each.orbit_state for each in self.series} - {None}) > 1:
            problems.append(
                "Buildings lean opposite ways in ascending and descending passes. "
                "`orbit_state` keeps one."
            )
        return facts | {"problems": [*facts.get("problems", []), *problems]}

    def whole_rasters(self) -> list[rasters.Backscatter]:
        return self._rasters

    def locality(self) -> Locality:
        # Filters measure a scene's looks, and relief may put pixels far outside a footprint.
        reach = _RELIEF_METRES if self.origin == "products" and self._products else 0
        is_filtered = bool(self.despeckle or self.detectors.channels)
        return replace(super().locality(), reach=reach, whole_scenes=is_filtered)

    def all_files(self) -> list[str]:
        """With Earth Engine's records, and the products that some files stand for."""
        paths = [Path(path) for path in self.files if not is_remote(path)]
        found = [record for p in paths if (record := p.with_name("metadata.json")).is_file()]
        for path in filter(Path.is_file, paths):
            if path.suffix.lower() in (".xml", ".safe") or path.name.startswith("LED-"):
                found.append(path.parents[path.parent.name in ("metadata", "annotation")])
        return [*super().all_files(), *dict.fromkeys(map(str, found))]

    @classmethod
    def recognises(cls, path: str) -> bool:
        if _is_product(path) or cls.is_in_cube(path):
            return True
        if not path.lower().endswith(_RASTER_SUFFIXES) or is_ancillary(Path(path).stem):
            return False
        if _RADAR_NAME.search(f"{Path(path).stem} {Path(path).parent.name}".lower()):
            return True
        with open_raster(path) as raster:
            metadata = Metadata(raster)
            is_labelled = metadata.polarisation(1) or metadata.scale(1) in ("dB", "power")
            return bool(is_labelled or is_complex(raster))

    @cached_property
    def files(self) -> list[str]:
        """As for any source, but an archive gives its scenes, and a product's folder is a file."""
        found = []
        for pattern in self.path:
            if is_archive(pattern):
                names = {"area", "dates", "orbit_state", "relative_orbit", "polarisations"}
                found += [s.path for s in select_scenes(pattern, **self.model_dump(include=names))]
            else:
                found += self._expand(pattern)
        # A folder of downloads holds both missions.
        radar = [path for path in found if not _SENTINEL2_NAME.search(Path(path).name)]
        return list(dict.fromkeys(radar or found))

    def _expand(self, pattern: str) -> list[str]:
        found = _walk(Path(pattern), self.suffixes) if Path(pattern).is_dir() else []
        if any(Path(path).is_dir() for path in found):
            return found
        return super(Sar, self.model_copy(update={"path": [pattern]})).files

    @cached_property
    def _products(self) -> list[str]:
        return list(filter(_is_product, self.files))

    @cached_property
    def _rasters(self) -> list[rasters.Backscatter]:
        others = [path for path in self.files if path not in self._products]
        # Beside the backscatter lie masks, heights, angles and the zip that they all came in.
        paths = [
            p for p in others if not (is_ancillary(Path(p).stem) or p.lower().endswith(".zip"))
        ]
        if not paths and self._products:
            return []
        options = self.model_dump(include={"crs", "scale", "nodata", "bands", "polarisations"})
        return rasters.open_rasters(paths or others, calibration=self.calibration, **options)

    @property
    def _has_repeat_pass(self) -> bool:
        days = {(each.track, each.time.date()) for each in self.series if each.time}
        return len(days) > len({track for track, _ in days})

    def _open_product(self, path: str) -> Acquisition:
        names = {"calibration", "polarisations", "dem", "dem_heights", "geometry"}
        options = self.model_dump(include=names)
        options["geoid"] = self.geoid[0] if self.geoid else None
        if not is_sentinel1(path):
            return open_complex_product(path, height=self.height, **options)
        if self.height is not None:
            raise InputError(f"{path}: `height` is for complex products. Give a `dem` instead.")
        return open_sentinel1(path, **options)

    def _refuse_product_options(self, path: str) -> None:
        for name in _PRODUCT_OPTIONS:
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise InputError(
                    f"{path} is already on a map grid, but `{name}` is for products in radar "
                    "geometry. Leave it out."
                )


def _is_product(path: str) -> bool:
    """Whether this needs a sensor model to reach the map."""
    if is_remote(path):
        return False
    if is_sentinel1(path):
        return True
    if not is_complex_product(path):
        return False
    if not path.lower().endswith(_RASTER_SUFFIXES):
        return True
    with open_raster(path) as raster:
        return raster.transform.is_identity or not raster.crs


def _walk(path: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The files under a folder, where that of a product counts as one whatever its name."""
    if not path.is_dir():
        return [str(path)] if path.name.lower().endswith(suffixes) else []
    if _is_product(str(path)) or _SENTINEL2_NAME.search(path.name):
        return [str(path)]
    children = (c for c in sorted(path.iterdir()) if c.name[0] != "." and c.suffix != ".zarr")
    return [file for child in children for file in _walk(child, suffixes)]


def _read_saved(saved: Acquisition, polarisations: list[Any] | None, grid: GeoBox) -> xr.DataArray:
    layer = in_scale(saved.read(grid), "power")
    if polarisations is None:
        return layer
    names = band_names(layer)
    choose_polarisations(saved.path, names, polarisations)
    others = [name for name, scale in zip(names, band_scales(layer), strict=True) if not scale]
    return layer.sel(band=[*polarisations, *others])
