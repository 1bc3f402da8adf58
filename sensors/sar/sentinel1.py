"""Sentinel-1 GRD products, as a SAFE folder or its zip."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast
from xml.etree import ElementTree

from sensors.errors import InputError
from sensors.expansion import read_xml
from sensors.files import PathLike
from sensors.sar.channels import Calibration, choose_calibration, choose_polarisations

if TYPE_CHECKING:
    from sensors.acquisition import Acquisition
    from sensors.sar.terrain_dem import Datum

Member = Path | zipfile.Path
_PRODUCT_NAME = re.compile(r"S1[A-Z]_\w\w_GRD.*\.(SAFE|zip)", re.IGNORECASE)
_MEMBER_NAME = re.compile(r"(?:calibration-|noise-)?s1\w-\w+-grd-(vv|hh|vh|hv)-.*\.(xml|tiff?)")


def is_sentinel1(path: PathLike) -> bool:
    """Whether this is a GRD product: its folder, its zip or its manifest, under any name."""
    product = _product(path)
    if _PRODUCT_NAME.fullmatch(product.name):
        return True
    if product.is_dir():
        names = [file.name for file in product.glob("annotation/*.xml")]
    elif product.suffix.lower() == ".zip" and zipfile.is_zipfile(product):
        with zipfile.ZipFile(product) as archive:
            names = [Path(name).name for name in archive.namelist()]
    else:
        return False
    return any(map(_MEMBER_NAME.fullmatch, names))


def open_sentinel1(
    path: PathLike,
    *,
    calibration: Calibration | None = None,
    polarisations: Sequence[str] | None = None,
    dem: Sequence[str] | None = None,
    dem_heights: "Datum | None" = None,
    geoid: str | None = None,
    geometry: bool = False,
) -> "Acquisition":
    """A GRD product as calibrated power, without border or thermal noise.

    Without a `dem` it is sigma0, placed by the product's control points. With one it is terrain
    corrected, and gamma0, which is then the default, is flattened as well. `dem_heights` says what
    the DEM is measured from if its CRS does not, and `geoid` is a grid to use in place of EGM96.
    `geometry` adds the bands layover, shadow and incidence.
    """
    from sensors.acquisition import Acquisition
    from sensors.grid import Footprint
    from sensors.sar.sentinel1_image import GrdImage
    from sensors.sar.sentinel1_orbit import RangeDoppler
    from sensors.sar.sentinel1_tables import Radiometry
    from sensors.sar.terrain import Geocoder
    from sensors.sar.terrain_dem import Dem

    stored, name = choose_calibration(calibration, bool(dem))
    with _opened(_product(path)) as safe:
        manifest = _parse(safe / "manifest.safe")
        version = float(
            manifest.findall(".//{*}software[@name='Sentinel-1 IPF']")[0].attrib["version"]
        )
        files = _files_by_polarisation(safe)
        bands = tuple(choose_polarisations(path, list(files), polarisations))
        # Border noise is found in the co-polarised band, wanted or not.
        channels = {
            band: _complete(files[band], band, path)
            for band in files
            if band in bands or (band[0] == band[1] and version < GrdImage.CLEAN_BORDERS_SINCE)
        }
        annotation = _parse(channels[bands[0]]["annotation"])
        tables = {
            band: Radiometry.parse(
                _parse(parts["calibration"]), _parse(parts["noise"]), annotation, stored, version
            )
            for band, parts in channels.items()
        }
        rasters = {band: _gdal_path(parts["measurement"]) for band, parts in channels.items()}
        model = RangeDoppler(annotation)
        image = GrdImage(str(_product(path)), bands, rasters, tables, model, version, not dem)
        orbit = int(manifest.findall(".//{*}relativeOrbitNumber")[0].text or "")
        is_ascending = annotation.findtext(".//pass", "").lower() == "ascending"
    return Acquisition(
        str(path),
        [Footprint(image.outline, image.spacing)],
        Geocoder([image], name, Dem.open(dem, dem_heights, geoid) if dem else None, geometry),
        model.start,
        "ascending" if is_ascending else "descending",
        orbit,
    )


def _product(path: PathLike) -> Path:
    return Path(path).parent if Path(path).name == "manifest.safe" else Path(path)


@contextmanager
def _opened(product: Path) -> Iterator[Member]:
    """The folder that holds the manifest, with damage to anything in it as an InputError."""
    try:
        if product.is_dir():
            # Unzipping into a folder of the same name puts the product one level down.
            yield _only([*product.glob("manifest.safe"), *product.glob("*/manifest.safe")], product)
            return
        with zipfile.ZipFile(product) as archive:
            members = (zipfile.Path(archive, name) for name in archive.namelist())
            yield _only([member for member in members if member.name == "manifest.safe"], product)
    except (OSError, zipfile.BadZipFile, zlib.error, LookupError, ValueError) as error:
        raise InputError(
            f"{product} cannot be read as a Sentinel-1 GRD product ({error}). "
            "If it is truncated or damaged, download it again."
        ) from error


def _only(manifests: Sequence[Member], product: Path) -> Member:
    if len(manifests) != 1:
        raise InputError(
            f"{product} holds {len(manifests)} files named manifest.safe; expected one. "
            "Give one whole product, as it was downloaded."
        )
    return cast(Member, manifests[0].parent)


def _parse(file: Member) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_xml(file))
    except ElementTree.ParseError as error:
        raise InputError(f"{file} is not whole XML ({error}). Download it again.") from error


def _files_by_polarisation(safe: Member) -> dict[str, dict[str, Member]]:
    """Each polarisation's annotation, calibration, noise and measurement; co-polarised first."""
    files: dict[str, dict[str, Member]] = {}
    for folder in (safe / "annotation", safe / "annotation/calibration", safe / "measurement"):
        for file in folder.iterdir() if folder.is_dir() else ():
            if match := _MEMBER_NAME.fullmatch(file.name):
                kind = folder.name if file.name.startswith("s1") else file.name.split("-")[0]
                files.setdefault(match[1].upper(), {})[kind] = file
    return {band: files[band] for band in ("VV", "HH", "VH", "HV") if band in files}


def _complete(files: dict[str, Member], band: str, path: PathLike) -> dict[str, Member]:
    places = {
        "annotation": "annotation/s1*.xml",
        "calibration": "annotation/calibration/calibration-*.xml",
        "noise": "annotation/calibration/noise-*.xml",
        "measurement": "measurement/s1*.tiff",
    }
    if missing := [f"{kind} file ({place})" for kind, place in places.items() if kind not in files]:
        raise InputError(
            f"{path} has no {' and no '.join(missing)} for {band}, so it cannot give calibrated "
            "backscatter. Download the whole product again, or choose other `polarisations`."
        )
    return files


def _gdal_path(file: Member) -> str:
    if isinstance(file, Path):
        return str(file)
    return f"/vsizip/{{{file.root.filename}}}/{file.at}"
