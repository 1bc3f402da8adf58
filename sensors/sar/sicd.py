"""Complex radar products: SICD, and the vendors' formats that sarpy translates to it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sensors.errors import InputError
from sensors.files import PathLike, is_remote
from sensors.gdal import open_raster
from sensors.sar.channels import Calibration, choose_calibration, choose_polarisations

if TYPE_CHECKING:
    from sensors.acquisition import Acquisition
    from sensors.sar.terrain_dem import Datum

COMPLEX_SUFFIXES = (".nitf", ".ntf", ".sicd", ".h5", ".sio", ".gff")
_VENDOR_FILES = (
    "product.xml",  # RADARSAT-2
    "metadata/product.xml",  # RCM
    "T[SD]X1_SAR_*.xml",
    "PAZ1_SAR_*.xml",
    "LED-ALOS2*",
    "annotation/s1?-*-slc-*.xml",
)


def is_complex_product(path: PathLike) -> bool:
    """Whether this file or folder is one for `open_complex_product`, to read or to explain."""
    product = Path(path)
    if is_remote(path) or not product.exists():
        return False
    if product.is_dir():
        return any(any(product.glob(pattern)) for pattern in _VENDOR_FILES)
    if product.suffix.lower() in (".tif", ".tiff"):  # Capella
        with open_raster(path) as raster:
            description = raster.tags().get("TIFFTAG_IMAGEDESCRIPTION", "")
            return "complex" in raster.dtypes[0] and '"collect"' in description
    return (
        nitf_kind(path) in ("SICD", "SIDD")
        or _is_bare_xml(product)
        or product.suffix.lower() in (".h5", ".sio", ".gff", ".sicd")
        or any(map(product.match, (*_VENDOR_FILES, "S1?_??_SLC_*.zip")))
    )


def nitf_kind(path: PathLike) -> str | None:
    """How the name of a NITF file's first image begins, such as SICD. None for anything else."""
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        header = file.read(360)
        if not (header.startswith((b"NITF", b"NSIF")) and header[354:].isdigit()):
            return None
        file.seek(int(header[354:]) + len("IM"))
        return file.read(4).decode("latin-1")


def _is_bare_xml(path: Path) -> bool:
    if path.suffix.lower() != ".xml" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(rb"urn:SI[CD]D:", file.read(4096)))


def open_complex_product(
    path: PathLike,
    *,
    calibration: Calibration | None = None,
    polarisations: Sequence[str] | None = None,
    height: float | None = None,
    dem: Sequence[str] | None = None,
    dem_heights: "Datum | None" = None,
    geoid: str | None = None,
    geometry: bool = False,
) -> "Acquisition":
    """A complex product as detected power, calibrated if its metadata allows.

    It is projected onto the `dem`, or else onto a `height` in metres above the ellipsoid, by
    default that of the scene's centre. The other options are those of `open_sentinel1`.
    """
    from sensors.acquisition import Acquisition
    from sensors.grid import Footprint
    from sensors.sar.sicd_image import read_images
    from sensors.sar.terrain import Geocoder
    from sensors.sar.terrain_dem import Dem

    if _is_bare_xml(Path(path)):
        raise InputError(
            f"{path} is the metadata of a SICD or SIDD, without pixels. Name the NITF file."
        )
    if nitf_kind(path) == "SIDD":
        raise InputError(
            f"{path} is a SIDD, whose pixels are stretched for display; expected complex data, "
            "from which backscatter can be found. Use the SICD that it was made from, or "
            "convert it with gdalwarp and read it as an `optical` picture."
        )
    if dem and height is not None:
        raise InputError(f"{path}: both `height` and `dem` say where the ground is. Give one.")
    stored, name = choose_calibration(calibration, bool(dem))
    images = read_images(str(path), stored, height)
    bands = choose_polarisations(path, [image.bands[0] for image in images], polarisations)
    images = [image for band in bands for image in images if image.bands == (band,)]
    if any(image.scale is None for image in images):
        if calibration:
            raise InputError(
                f"{path} has no radiometric metadata, so it cannot give {calibration}. "
                "Leave `calibration` out to get uncalibrated power."
            )
        name = "uncalibrated"
        for image in images:
            image.scale = None
    return Acquisition(
        str(path),
        [Footprint(image.outline, image.resolution) for image in images],
        Geocoder(images, name, Dem.open(dem, dem_heights, geoid) if dem else None, geometry),
        min(image.start for image in images),
        images[0].orbit_state,
    )
