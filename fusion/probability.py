"""Probability maps and masks, however they were saved, as layers from 0 to 1."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp

from sensors import tiling
from sensors.errors import InputError
from sensors.gdal import open_raster
from sensors.grid import find_scenes
from sensors.origin import Origin
from sensors.raster import RASTER_SUFFIXES, RasterFile, mosaic
from sensors.source import Files, Options, parse_options

THRESHOLD_TAG, SETTINGS_TAG = "GEOFUSE_THRESHOLD", "GEOFUSE_VECTORS"
"""The GDAL tags, in JSON, of a file's threshold for pixel scores and its settings for vectors."""
OVERSHOOT = 0.25
"""How far cubic resampling may have pushed a probability below 0 or above 1."""

Settings = TypeVar("Settings", bound=Options)


class Probabilities(Files):
    suffixes = RASTER_SUFFIXES

    heads: tuple[str, ...] = ()
    """The bands of a network's output. `layers` has them all if every file does, else the first."""

    def layers(self) -> list[xr.DataArray]:
        """One lazy layer a scene, on a metric grid. Files that adjoin are one scene."""
        footprints = [raster.footprint for raster in self._rasters]
        scenes = find_scenes(footprints, min(footprint.resolution for footprint in footprints))
        rasters, bands = self._rasters, ["probability"]
        if all(raster.names == self.heads for raster in rasters):
            every_band = tuple(range(1, len(self.heads) + 1))
            rasters, bands = [replace(each, bands=every_band) for each in rasters], [*self.heads]
        return [mosaic(rasters, scene.grid, bands) for scene in scenes]

    def native_layers(self) -> list[xr.DataArray]:
        """Each file on its own grid."""
        return [file.own_layer(["probability"]) for file in self._rasters]

    def origin(self, *others: str) -> Origin:
        """That of what is made from the layers, and from some other files."""
        return Origin.of_files([*self.files, *others], self._rasters, self.heads)

    def settings(self, default: Settings, **changes: float | None) -> Settings:
        """The settings that the files carry, or else `default`, with the changes that are given."""
        stored, kind = self.tag(SETTINGS_TAG), type(default)
        if stored is not None:
            default = parse_options(kind, stored, f"{self.files[0]}, tag {SETTINGS_TAG}")
        given = {name: value for name, value in changes.items() if value is not None}
        return parse_options(kind, default.model_dump() | given, "The settings")

    def tag(self, name: str) -> object:
        """The JSON value of a GDAL tag, on which the files that have it must agree, or None."""
        paths = {}
        for path in self.files:
            with open_raster(path) as raster:
                paths[raster.tags().get(name)] = path
        paths.pop(None, None)
        if len(paths) > 1:
            raise InputError(
                f"{' and '.join(list(paths.values())[:2])} differ in their {name} tags, so they "
                "come from different models. Give the files of one model at a time."
            )
        for text, path in paths.items():
            try:
                return json.loads(text)
            except json.JSONDecodeError:
                raise InputError(f"{path}: its {name} tag is not JSON. Remove the tag.") from None
        return None

    @cached_property
    def _rasters(self) -> list[RasterFile]:
        rasters = [_without_alpha(RasterFile.open(path, crs=self.crs)) for path in self.files]
        known = (self.heads, ("road", "junction"))
        rasters = [replace(r, bands=(1,)) if r.names in known else r for r in rasters]
        # A dark tile alone could pass for a mask, so files of one kind share one scale.
        kinds: dict[object, list[RasterFile]] = defaultdict(list)
        for raster in rasters:
            kinds[raster.dtype, raster.scales[0]].append(raster)
        tops = {kind: _full_scale(members) for kind, members in kinds.items()}
        return [_scaled(raster, tops[raster.dtype, raster.scales[0]]) for raster in rasters]


def _without_alpha(raster: RasterFile) -> RasterFile:
    bands = tuple(band for band in raster.bands if raster.colours[band - 1] != ColorInterp.alpha)
    alpha = next(iter(set(raster.bands) - set(bands)), None)
    # Rasterisers tag their background of 0 as nodata; it is empty ground.
    return replace(raster, bands=bands, alpha=alpha, nodata=raster.nodata or None)


def _scaled(raster: RasterFile, top: float) -> RasterFile:
    scales, offsets = (tuple(tag / top for tag in tags) for tags in (raster.scales, raster.offsets))
    return replace(raster, bands=raster.bands[:1], scales=scales, offsets=offsets)


def _full_scale(rasters: Sequence[RasterFile]) -> float:
    """The value that stands for certainty in files of one type and scale tag."""
    first = rasters[0]
    if first.dtype == "uint8" and first.scales[0] < 1 / 250 and len(first.bands) == 1:
        return 1.0
    is_bytes = (first.dtype, first.scales[0]) == ("uint8", 1)
    if is_bytes and len(first.bands) == 1 and _shows_greys(first):
        return 255.0
    samples = []
    for raster in rasters:
        layer = raster.own_layer([str(band) for band in raster.bands])
        samples += tiling.collect(partial(_some_values, raster.path), layer)
    found = np.concatenate([[0], *samples])
    values = np.unique(found[~np.isnan(found)])
    low, high = values[0], float(values[-1])
    may_hide_target = high == 0 and first.nodata == 255 and np.isnan(found).any()
    if is_bytes and (values.tolist() == [0, 1, 255] or may_hide_target):
        raise InputError(
            f"{first.path} holds {'0, 1 and 255' if high else 'only 0 besides its nodata of 255'}, "
            "so 255 may mean present or no data. If it is present, save a mask of 0 and 255 "
            "without a nodata tag; if not, one of 0 and 1 with that tag (gdal_edit -a_nodata 255)."
        )
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return 1.0
    if low == 0 and len(values) == 2:
        return high
    if is_bytes and high > 100:
        return 255.0
    raise InputError(
        f"{first.path} has values from {low:g} to {high:g}; expected probabilities from 0 to 1, "
        "bytes from 0 to 255, or a mask of 0 and one other value. Rescale it, or give it a scale "
        "tag (gdal_edit -scale)."
    )


def _shows_greys(raster: RasterFile) -> bool:
    """Whether a glance settles that bytes run up to 255, which spares reading them all twice."""
    middle = (slice(size // 2, min(size // 2 + 256, size)) for size in raster.grid.shape)
    values = np.unique(np.fmax(raster.read_window(*middle), 0))
    return len(values) > 3 and bool(values[-1] > 100)


def _some_values(path: str, window: GeoBox, pixels: np.ndarray) -> np.ndarray:
    """The lowest and highest of a chunk's values other than 0, and one between.

    A chunk without any gives 0, or NaN if it has missing pixels.
    """
    if (np.abs(pixels[1:] - pixels[0]) > 0).any():
        raise InputError(
            f"{path} has {len(pixels)} bands that differ; expected one band of probabilities. "
            "Save that band alone (gdal_translate -b)."
        )
    values = pixels[0][np.abs(pixels[0]) > 0]
    if values.size == 0:
        return pixels.max(keepdims=True).ravel()
    low, high = values.min(), values.max()
    return np.array([low, high, values[np.argmax((values > low) & (values < high))]])
