"""Ready-made backscatter and complex rasters on a map grid, as acquisitions in power."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from odc.geo.geobox import GeoBox

from sensors.acquisition import Acquisition
from sensors.errors import InputError
from sensors.gdal import open_raster
from sensors.layer import as_layer
from sensors.raster import RasterFile, mosaic
from sensors.sar.channels import choose_polarisations
from sensors.sar.encoding import Encoding, has_mask, is_complex
from sensors.sar.metadata import Metadata, Pass
from sensors.sar.scales import Scale


@dataclass(frozen=True)
class Backscatter(RasterFile):
    """A file that reads as power, so it is resampled in power. `names` are its bands in use."""

    encoding: Encoding = field(kw_only=True)
    calibration: str | None = field(kw_only=True)
    time: datetime | None = field(kw_only=True)
    track: tuple[Pass | None, int | None] = field(kw_only=True)

    def decode(self, stored: np.ndarray) -> np.ndarray:
        return self.encoding.power(stored)


def open_rasters(
    paths: Sequence[str],
    *,
    calibration: str | None = None,
    polarisations: Sequence[str] | None = None,
    **options: Any,
) -> list[Backscatter]:
    """The files that hold the `calibration` and some of the `polarisations`, or do not say."""
    files, found = [], []
    for path in paths:
        if path.lower().endswith(".zip"):
            raise InputError(f"{path} is not a radar product. If it holds GeoTIFFs, unzip it.")
        if Path(path).match("*.SAFE/measurement/s1*"):
            raise InputError(
                f"{path} is one image of a Sentinel-1 product, without position or calibration. "
                f"Name the whole product, {Path(path).parents[1]}."
            )
        file, contents = _open(path, calibration, polarisations, **options)
        files += [file] if file else []
        found += contents
    if not files:
        wanted = " ".join(filter(None, (", ".join(polarisations or ()), calibration)))
        raise InputError(
            f"{paths[0]} and any files beside it hold {', '.join(dict.fromkeys(found))}; expected "
            f"{wanted}. Check `polarisations` and `calibration`: ready-made rasters cannot be "
            "calibrated again."
        )
    choose_polarisations(files[0].path, [name for f in files for name in f.names], polarisations)
    return files


def _open(
    path: str,
    calibration: str | None,
    polarisations: Sequence[str] | None,
    *,
    crs: str | None,
    scale: Scale | None,
    nodata: float | None,
    bands: Sequence[int] | None,
) -> tuple[Backscatter | None, list[str]]:
    """One file, unless none of its bands is wanted, and what its bands hold."""
    file = RasterFile.open(path, crs=crs)
    with open_raster(path) as raster:
        metadata = Metadata(raster)
        names = _name_bands(file, metadata, bands, polarisations)
        kinds = {band: metadata.calibration(band) or calibration for band in names}
        contents = [f"{names[band]} {kinds[band] or ''}".strip() for band in names]
        chosen = tuple(
            band
            for band, name in names.items()
            if name in (polarisations or [name]) and str(kinds[band]).startswith(calibration or "")
        )
        if not chosen:
            return None, contents
        if len({names[b] for b in chosen}) < len(chosen) or len({kinds[b] for b in chosen}) > 1:
            raise InputError(
                f"{path} has the bands {', '.join(contents)}; expected each polarisation once, in "
                "one calibration. Choose some with `bands`, or write one file for each date."
            )
        encoding = Encoding.of(raster, chosen, scale=scale, nodata=nodata)
        is_raw = is_complex(raster) and metadata.gain == 1
        file = replace(file, bands=chosen, nodata=None, has_mask=has_mask(raster))
    return Backscatter(
        **vars(replace(file, names=tuple(names[band] for band in chosen))),
        encoding=encoding,
        calibration=kinds[chosen[0]] or ("uncalibrated" if is_raw else None),
        time=metadata.time(),
        track=metadata.track(),
    ), contents


def group_acquisitions(
    files: Sequence[Backscatter], order: Sequence[str] | None = None
) -> list[Acquisition]:
    """Join the tiles and polarisations of each time, with bands in this or the usual `order`."""
    _check_same(files, lambda file: file.encoding.scale, "scales")
    _check_same(files, lambda file: file.calibration or "an unstated calibration", "calibrations")
    groups = defaultdict(list)
    for file in files:
        groups[file.time, file.track].append(file)
    acquisitions = []
    for (time, track), members in groups.items():
        _check_distinct(members)
        footprints = list({file.grid: file.footprint for file in members}.values())
        read = partial(_read, _by_bands(members), order)
        acquisitions.append(Acquisition(members[0].path, footprints, read, time, *track))
    return acquisitions


def _usual_order(names: Sequence[str]) -> list[str]:
    """VV before VH, and HH, HV, VH, VV for the full set. Other names keep their order."""
    order = ["HH", "HV", "VH", "VV"] if "HH" in names else ["VV", "VH", "HV"]
    return sorted(names, key=lambda name: order.index(name) if name in order else len(order))


def _name_bands(
    file: RasterFile,
    metadata: Metadata,
    numbers: Sequence[int] | None,
    polarisations: Sequence[str] | None,
) -> dict[int, str]:
    if numbers and not set(numbers) <= set(file.bands):
        raise InputError(
            f"{file.path} has bands 1 to {len(file.bands)}, but `bands` is {list(numbers)}. "
            "Check `bands` and the file."
        )
    numbers = numbers or metadata.backscatter_bands()
    if not polarisations or any(map(metadata.polarisation, numbers)):
        return {band: metadata.polarisation(band) or f"band{band}" for band in numbers}
    if len(polarisations) != len(numbers):
        raise InputError(
            f"{file.path} has {len(numbers)} bands without a polarisation, but `polarisations` "
            f"names {len(polarisations)}. Name them all in order, or choose some with `bands`."
        )
    return dict(zip(numbers, polarisations, strict=True))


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


def _read(
    mosaics: dict[tuple[str, ...], list[Backscatter]], order: Sequence[str] | None, grid: GeoBox
) -> xr.DataArray:
    parts = [mosaic(files, grid, names, "power") for names, files in mosaics.items()]
    names = [name for key in mosaics for name in key]
    layer = as_layer(da.concatenate([part.data for part in parts]), grid, names, "power")
    layer = layer.sel(band=sorted(names, key=order.index) if order else _usual_order(names))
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
