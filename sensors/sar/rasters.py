"""Ready-made backscatter and complex rasters on a map grid, as acquisitions in power."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox
from rasterio.enums import ColorInterp

from sensors.errors import InputError
from sensors.layer import as_layer
from sensors.raster import RasterFile, mosaic, open_raster
from sensors.sar.encoding import Encoding, has_mask, is_complex
from sensors.sar.metadata import Metadata, Pass
from sensors.sar.scales import Scale
from sensors.series import Acquisition

_ANCILLARY = re.compile(
    r"(?<![a-z\d])(dem|area|rgb|(data|ls)?_?mask|ls_map|inc(_map|_geo)?|angle)$"
    r"|incidence|layover|scatteringarea|ratio$"
)
"""The names of what providers deliver beside the backscatter."""


@dataclass(frozen=True)
class Backscatter(RasterFile):
    """A file that reads as power, so it is resampled in power. `names` are its bands in use."""

    encoding: Encoding = field(kw_only=True)
    calibration: str | None = field(kw_only=True)
    time: datetime | None = field(kw_only=True)
    track: tuple[Pass | None, int | None] = field(kw_only=True)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return self.encoding.power(stored)


def open_backscatter(
    path: str,
    *,
    crs: str | None = None,
    scale: Scale | None = None,
    nodata: float | None = None,
    calibration: str | None = None,
    bands: Sequence[int] | None = None,
    polarisations: Sequence[str] | None = None,
) -> Backscatter | None:
    """One file, or None if it has none of the `polarisations`."""
    file = RasterFile.open(path, crs=crs)
    with open_raster(path) as raster:
        metadata = Metadata(raster)
        chosen = _choose_bands(file, metadata, bands, polarisations)
        if not chosen:
            return None
        numbers = tuple(chosen.values())
        encoding = Encoding.of(raster, numbers, scale=scale, nodata=nodata)
        file = replace(file, bands=numbers, names=tuple(chosen), nodata=None)
        file = replace(file, has_mask=has_mask(raster))
        stated = {metadata.calibration(band) for band in numbers} - {None}
        if is_complex(raster) and not stated and metadata.gain == 1:
            stated = {calibration or "uncalibrated"}
    kinds = {str(kind).split()[0] for kind in stated | {calibration} if kind}
    if len(kinds) > 1:
        raise InputError(
            f"{path} holds {' and '.join(sorted(map(str, stated)))}; expected only "
            f"{calibration or 'one of them'}. A ready-made raster cannot be calibrated again: "
            "leave `calibration` out, or choose other files or `bands`."
        )
    return Backscatter(
        **vars(file),
        encoding=encoding,
        calibration=next(iter(stated), calibration),
        time=metadata.time(),
        track=metadata.track(),
    )


def without_ancillary(paths: Sequence[str]) -> list[str]:
    """Leave out the masks, heights and angles that lie beside backscatter in a folder."""
    return [path for path in paths if not _ANCILLARY.search(Path(path).stem.lower())] or [*paths]


def group_acquisitions(files: Sequence[Backscatter]) -> list[Acquisition]:
    """Join the tiles and polarisations of each time."""
    _check_same(files, lambda file: file.encoding.scale, "scales")
    _check_same(files, lambda file: file.calibration or "an unstated calibration", "calibrations")
    groups = defaultdict(list)
    for file in files:
        groups[file.time, file.track].append(file)
    acquisitions = []
    for (time, track), members in groups.items():
        _check_distinct(members)
        footprints = list({file.grid: file.footprint for file in members}.values())
        read = partial(_read, _by_bands(members))
        acquisitions.append(Acquisition(members[0].path, footprints, read, time, *track))
    return acquisitions


def usual_order(names: Sequence[str]) -> list[str]:
    """VV before VH, and HH, HV, VH, VV for the full set. Other names keep their order."""
    order = ["HH", "HV", "VH", "VV"] if "HH" in names else ["VV", "VH", "HV"]
    return sorted(names, key=lambda name: order.index(name) if name in order else len(order))


def _choose_bands(
    file: RasterFile,
    metadata: Metadata,
    numbers: Sequence[int] | None,
    polarisations: Sequence[str] | None,
) -> dict[str, int]:
    """The number of each band in use, by name."""
    if numbers and not set(numbers) <= set(file.bands):
        raise InputError(
            f"{file.path} has bands 1 to {len(file.bands)}, but `bands` is {list(numbers)}. "
            "Check `bands` and the file."
        )
    numbers = numbers or [
        band for band in file.bands if file.colours[band - 1] != ColorInterp.alpha or band > 2
    ]
    stated = [(name, band) for band in numbers if (name := metadata.polarisation(band))]
    if len(dict(stated)) < len(stated):
        raise InputError(
            f"{file.path} has bands {', '.join(file.names)}; expected each polarisation once. "
            "Choose some with `bands`, or write one file for each date."
        )
    if stated:
        return {name: band for name, band in stated if name in (polarisations or [name])}
    if polarisations and len(polarisations) != len(numbers):
        raise InputError(
            f"{file.path} has {len(numbers)} bands without a polarisation, but `polarisations` "
            f"names {len(polarisations)}. Name them all in order, or choose some with `bands`."
        )
    return dict(zip(polarisations or [f"band{band}" for band in numbers], numbers, strict=True))


def _by_bands(files: Sequence[Backscatter]) -> dict[tuple[str, ...], list[Backscatter]]:
    """The files to mosaic together: those with the same bands."""
    mosaics = defaultdict(list)
    for file in files:
        mosaics[file.names].append(file)
    names = [name for key in mosaics for name in key]
    is_unnamed = any(name.startswith("band") for name in names)
    if len(mosaics) > 1 and (is_unnamed or len(set(names)) < len(names)):
        found = " but ".join(f"{m[0].path} has {', '.join(key)}" for key, m in mosaics.items())
        raise InputError(f"{found}. Choose common `polarisations`, or make two sources.")
    return dict(mosaics)


def _read(mosaics: dict[tuple[str, ...], list[Backscatter]], grid: GeoBox) -> xr.DataArray:
    parts = [mosaic(files, grid, names, "power") for names, files in mosaics.items()]
    names = [name for key in mosaics for name in key]
    layer = as_layer(da.concatenate([part.data for part in parts]), grid, names, "power")
    if usual_order(names) != names:
        layer = layer.sel(band=usual_order(names))
    calibration = next(iter(mosaics.values()))[0].calibration
    return layer.chunk(band=-1).assign_attrs({"calibration": calibration} if calibration else {})


def _check_same(
    files: Sequence[Backscatter], fact: Callable[[Backscatter], str | None], plural: str
) -> None:
    examples = {fact(file): file.path for file in files if fact(file)}
    if len(examples) > 1:
        found = ", but ".join(f"{path} has {value}" for value, path in examples.items())
        raise InputError(f"{found}. One source cannot mix {plural}: make one source of each.")


def _check_distinct(files: Sequence[Backscatter]) -> None:
    """Undated files on the very same pixels are dates or polarisations, not tiles of a mosaic."""
    seen: dict[object, str] = {}
    for file in files:
        other = seen.setdefault((file.grid, file.names), file.path)
        if other != file.path and file.time is None:
            raise InputError(
                f"{other} and {file.path} cover the same ground, and nothing tells them apart. "
                "Put the polarisation (VV) or the date (2024-05-31) in each name."
            )
