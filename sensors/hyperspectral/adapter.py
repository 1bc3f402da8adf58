"""The `hyperspectral` adapter: cubes in ENVI, GeoTIFF and NetCDF files."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from sensors import tiling
from sensors.dates import time_in_name
from sensors.errors import InputError
from sensors.files import find_files
from sensors.grid import Footprint
from sensors.hyperspectral import envi
from sensors.hyperspectral.bands import Bands, matching, resampling
from sensors.hyperspectral.calibration import REFLECTANCE, Cube, calibrate
from sensors.hyperspectral.formats import open_stored
from sensors.hyperspectral.reader import MappedCube, side_for
from sensors.hyperspectral.reduction import MAX_MISSING_SHARE, Method, adapt, fit_reduction
from sensors.layer import as_layer
from sensors.origin import LocalFile, Locality
from sensors.raster import mosaic
from sensors.saved_cube import CUBE_SUFFIXES
from sensors.source import Fitted, Paths, Source

MIN_BANDS = 20
"""Fewer make a multispectral image, or the masks and geometry delivered beside a cube."""
_GROUP = 8
Pair = tuple[PositiveFloat, PositiveFloat]
Pairs = Annotated[
    list[Pair],
    Field(min_length=1),
    BeforeValidator(
        lambda v: [v] if isinstance(v, list | tuple) and v and np.isscalar(v[0]) else v
    ),
]
Sensor = Annotated[
    Literal["sentinel2", "landsat"], BeforeValidator(lambda v: str(v).lower().replace("-", ""))
]


class _View(NamedTuple):
    """A file's bands after any resampling, and the weights that give them."""

    path: str
    bands: Bands
    weights: np.ndarray


class Hyperspectral(Source):
    sensor = "hyperspectral"
    suffixes = (".hdr", ".tif", ".tiff", ".vrt", ".img", ".bsq", ".bil", ".bip", *CUBE_SUFFIXES)
    file_options = Source.file_options | {"centres", "reflectance_scale", "variable"}

    wavelengths: list[PositiveFloat] | None = Field(None, min_length=1)
    """Keep the band nearest to each of these, in nanometres."""
    ranges: Pairs | None = None
    """Keep the bands between these pairs of wavelengths, besides those of `wavelengths`."""
    drop_water: bool = True
    resample: Sensor | Pairs | None = None
    """Another sensor, or the centre and full width at half maximum of each new band."""
    reduce: Method | None = None
    """For a network. Default: `pca`, unless bands are resampled or no more than `components`."""
    components: PositiveInt = 8
    centres: list[PositiveFloat] | Paths | None = None
    """The wavelength of each band of the files, or a text file that has one on each line."""
    reflectance_scale: PositiveFloat | None = None
    """The stored number that means a reflectance of 1, for files that do not state it."""
    variable: str | None = None
    """Which variable of a NetCDF file is meant, if several are cubes."""

    def footprints(self) -> list[Footprint]:
        found = []
        for raster in self._rasters:
            footprint, native = raster.footprint, raster.cube.stored.native_resolution
            is_enlarged = native > 1.25 * footprint.resolution
            found.append(replace(footprint, resolution=native) if is_enlarged else footprint)
        return found

    def layer(self, grid: GeoBox) -> xr.DataArray:
        bands = self.bands
        layer = self._mosaic(self._rasters, grid, bands.names)
        # A saved cube keeps plain attributes, and is read back by these.
        listed = {"wavelength": bands.centres, "fwhm": bands.widths}
        return layer.assign_coords(
            {key: ("band", values, {"units": "nm"}) for key, values in listed.items()}
        ).assign_attrs(
            {key: " ".join(map(str, values)) for key, values in listed.items()},
            wavelength_units="nm",
        )

    def fit(self, grids: Sequence[GeoBox]) -> Fitted:
        is_few = self.resample is not None or len(self.bands) <= self.components
        method = self.reduce or ("none" if is_few else "pca")
        fitted = fit_reduction(self._rasters, grids, self.bands, method, self.components)
        flags = {"is_reduced": method != "none", "is_reflectance": self.unit == REFLECTANCE}
        return fitted | {key: np.array([flag]) for key, flag in flags.items()}

    def features(self, grid: GeoBox, fitted: Fitted) -> xr.DataArray:
        if fitted["is_reflectance"][0] != (self.unit == REFLECTANCE):
            trained = REFLECTANCE if fitted["is_reflectance"][0] else "unscaled numbers"
            raise InputError(
                f"{self.cubes[0].path} is in {self.unit}, but the model was trained on {trained}. "
                "If both are reflectance, state the missing scale: `reflectance_scale: 10000`."
            )
        axes, is_reduced = fitted["axes"], fitted["is_reduced"][0]
        centre = fitted["mean"] if is_reduced else 0

        def project(bands: Bands, path: str) -> tuple[np.ndarray, np.ndarray]:
            weights, bias = adapt(fitted, bands, path)
            return axes @ weights, axes @ (bias - centre)

        if is_reduced:
            names = [f"{self.reduce or 'pca'}{number + 1}" for number in range(len(axes))]
        else:
            names = Bands(fitted["wavelengths"], fitted["widths"]).names
        return self._mosaic(self._mapped(project), grid, names)

    def describe(self) -> dict[str, Any]:
        first = self.cubes[0]
        problems = dict.fromkeys(problem for cube in self.cubes for problem in cube.problems)
        return {
            "size": "{2} x {1} pixels, {0} bands".format(*first.stored.shape),
            "dtype": first.stored.dtype,
            "units": [self.unit],
            "spectrum": str(self.bands),
            "wavelengths": self.bands.centres.round(2).tolist(),
            "dropped": first.dropped,
            "problems": list(problems),
        }

    def locality(self) -> Locality:
        local = [LocalFile(raster.path, raster.footprint) for raster in self._rasters]
        return Locality(local, (self.bands.centres, self.bands.widths, self.unit))

    @classmethod
    def recognises(cls, path: str) -> bool:
        """Many bands with wavelengths, or an ENVI file that no other adapter would explain."""
        header = envi.read_header(path)
        if envi.is_header(path) or envi.is_library(header):
            return bool(header)
        if header and Path(path).suffix.lower() in ("", *envi.DATA_SUFFIXES):
            return header.get("bands", "").isdigit() and int(header["bands"]) >= MIN_BANDS
        if not super().recognises(path):
            return False
        try:
            stored = open_stored(path)
        except InputError:
            return False
        return len(stored.wavelengths) >= MIN_BANDS

    @cached_property
    def files(self) -> list[str]:
        """Data files in place of their headers. Spectral libraries in a folder are left out."""
        found = find_files(self.path, self.suffixes)
        images = [p for p in found if p in self.path or not envi.is_library(envi.read_header(p))]
        files = list(dict.fromkeys(map(envi.data_file, images or found)))
        return self.within_dates(files, [time_in_name(path) for path in files])

    @cached_property
    def cubes(self) -> list[Cube]:
        every = [open_stored(path, self.variable) for path in self.files]
        spectral = [s for s in every if s.wavelengths or s.shape[0] >= MIN_BANDS]
        options = self.model_dump(include={"reflectance_scale", "drop_water"})
        centres = self._stated_centres()
        return [calibrate(stored, centres=centres, **options) for stored in spectral or every]

    @cached_property
    def unit(self) -> str:
        examples = {cube.unit: cube.path for cube in self.cubes if cube.unit}
        if len(examples) > 1:
            found = " and ".join(f"{unit} ({path})" for unit, path in examples.items())
            raise InputError(
                f"One source cannot mix {found}. If all are reflectance, state the missing "
                "scale: `reflectance_scale: 10000`."
            )
        return next(iter(examples), REFLECTANCE)

    @cached_property
    def bands(self) -> Bands:
        """The layer's: those chosen of the first file's that every other file has too."""
        chosen = self._choose(self._views[_layout(self.cubes[0])].bands)
        is_shared = np.ones(len(chosen), bool)
        for path, bands, _ in self._views.values():
            is_shared &= matching(bands, chosen).any(axis=1)
            if (~is_shared).mean() > MAX_MISSING_SHARE:
                raise InputError(
                    f"{path} has {bands}, but {self.cubes[0].path} has {chosen}; they do not "
                    f"share {chosen.spans(~is_shared)}. Keep what both have with `ranges`, or "
                    "make two sources."
                )
        return chosen[is_shared]

    @cached_property
    def _grids(self) -> list[GeoBox]:
        return [cube.stored.locate(self.crs) for cube in self.cubes]

    @cached_property
    def _views(self) -> dict[bytes, _View]:
        views: dict[bytes, _View] = {}
        for cube in self.cubes:
            if _layout(cube) not in views:
                views[_layout(cube)] = self._view(cube)
        return views

    @cached_property
    def _rasters(self) -> list[MappedCube]:
        return self._mapped(lambda own, _: (matching(own, self.bands), np.zeros(len(self.bands))))

    def _mapped(self, solve: Callable[[Bands, str], Sequence[np.ndarray]]) -> list[MappedCube]:
        """Every file through the weights and the bias that `solve` gives for its view's bands."""
        maps = {}
        for key, view in self._views.items():
            weights, bias = solve(view.bands, view.path)
            maps[key] = (weights @ view.weights).astype(np.float32), bias.astype(np.float32)
        pairs = zip(self.cubes, self._grids, strict=True)
        return [MappedCube.of(cube, grid, *maps[_layout(cube)]) for cube, grid in pairs]

    def _view(self, cube: Cube) -> _View:
        if self.resample is None:
            return _View(cube.path, cube.bands, np.eye(len(cube.bands)))
        if isinstance(self.resample, str):
            target = Bands.of_sensor(self.resample)
        else:
            target = Bands(*np.array(sorted(dict(self.resample).items())).T)
        weights = resampling(cube.bands, target)
        is_covered = weights.any(axis=1)
        if not (is_covered.any() if isinstance(self.resample, str) else is_covered.all()):
            raise InputError(
                f"{cube.path} has {cube.bands}, which do not cover the bands at "
                f"{target.spans(~is_covered)}. Change `resample`; it is in nanometres."
            )
        return _View(cube.path, target[is_covered], weights[is_covered])

    def _choose(self, bands: Bands) -> Bands:
        if self.wavelengths is None and self.ranges is None:
            return bands
        wanted = np.array(self.wavelengths or [])
        nearest, distance = bands.nearest(wanted)
        absent = [f"near {nm:g}" for nm in wanted[distance > np.maximum(bands.widths[nearest], 15)]]
        absent += [
            f"from {a:g} to {b:g}" for a, b in self.ranges or () if not any(bands.within([(a, b)]))
        ]
        if absent:
            dropped = "".join(f"; {why}: {spans}" for why, spans in self.cubes[0].dropped.items())
            raise InputError(
                f"{self.cubes[0].path} has no usable band {absent[0]} nm ({bands}{dropped}). "
                "Choose among those, in nanometres."
            )
        return bands[np.union1d(nearest, np.flatnonzero(bands.within(self.ranges or [])))]

    def _stated_centres(self) -> list[float] | None:
        if not self.centres or not isinstance(self.centres[0], str):
            return [float(centre) for centre in self.centres or ()]
        table = find_files([self.centres[0]], (".csv", ".txt"))[0]
        text = Path(table).read_text("utf-8-sig", errors="replace")
        return [float(number) for number in re.findall(r"^\s*(\d+\.?\d*)", text, re.MULTILINE)]

    def _mosaic(self, rasters: list[MappedCube], grid: GeoBox, names: list[str]) -> xr.DataArray:
        """Chunks shrink as bands grow. Enlarging costs by the band, so it is done in groups."""
        is_enlarged = abs(grid.resolution.x) < rasters[0].footprint.resolution / 1.5
        step = _GROUP if is_enlarged and len(names) > 2 * _GROUP else len(names)
        parts = []
        with tiling.chunked(min(tiling.chunk_size(), side_for(step / 2))):
            for group in (slice(start, start + step) for start in range(0, len(names), step)):
                some = [
                    MappedCube.of(r.cube, r.grid, r.weights[group], r.bias[group]) for r in rasters
                ]
                parts.append(mosaic(some, grid, names[group]).data)
        return as_layer(da.concatenate(parts), grid, names, self.unit)


def _layout(cube: Cube) -> bytes:
    """The same for the tiles of one scene, whose weights need working out only once."""
    return cube.bands.centres.tobytes() + cube.bands.widths.tobytes()
