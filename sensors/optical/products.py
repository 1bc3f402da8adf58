"""Finding products whose bands are separate: SAFE folders, zips, per-band files and STAC items."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sensors.dates import time_in_name
from sensors.errors import InputError
from sensors.expansion import read_xml
from sensors.optical import netcdf
from sensors.optical.bands import SENTINEL2_BANDS, sentinel2_band
from sensors.optical.metadata import Product, described, sidecar, with_xml
from sensors.raster import RasterFile

if TYPE_CHECKING:
    from pystac import Item

SAFE_SUFFIXES = (".safe", ".zip")

_BAND = re.compile(
    rf"(?<![a-z\d])(B\d\d?|B8A|SCL|band_?\d+|swir[12]|{'|'.join(SENTINEL2_BANDS)})"
    r"(?:_(\d\d)m?)?(?:_?\(?raw\)?)?$",
    re.IGNORECASE,
)
_SENTINEL2 = re.compile(
    r"(?<![a-z\d])(S2[A-D]?|MSIL[12][AC]|sentinel.?2|T\d\d[A-Z]{3})(?![a-z\d])", re.IGNORECASE
)
_OTHER_MISSION = re.compile(r"(?<![a-z\d])(L[COTEM]0\d_|HLS\.|landsat)", re.IGNORECASE)
_ANCILLARY = re.compile(
    r"(?<![a-z\d])(TCI|PVI|AOT|WVP|MSK|QA\d*|CLD|SNW|ql|visual|preview|thumb\w*|overview)(?![a-z\d])",
    re.IGNORECASE,
)
"""The previews and quality layers that lie beside a product's bands."""
_PRODUCT_XML = re.compile(r"MTD_MSIL(1C|2A)\.xml$")
_CLOUD_OUTLINES = "MSK_CLOUDS_B00.gml"
_CLOUD_RASTER = re.compile(r"MSK_CLASSI_B00\.\w+$")
_SENTINEL1_NAME = re.compile(r"S1[A-Z]_\w\w_(GRD|SLC|RAW|OCN)")


def find_products(files: Sequence[str], crs: str | None) -> tuple[list[Product], list[str]]:
    """The products among some files, and the files that are whole images."""
    # Beside images, a zip is the download that they came from, unless it is named as a product.
    images = [
        path for path in files if not path.lower().endswith(".zip") or "MSIL" in Path(path).name
    ]
    files = images or files
    # A folder of downloads holds both missions.
    files = [path for path in files if not _SENTINEL1_NAME.search(Path(path).name)] or files
    roots = list(dict.fromkeys(filter(None, map(_safe_root, files))))
    loose = [path for path in files if not any(map(Path(path).is_relative_to, roots))]
    products, groups = [_open_safe(root) for root in roots], defaultdict(list)
    for path in loose:
        if (match := _BAND.search(Path(path).stem)) and not _ANCILLARY.search(Path(path).name):
            groups[_folder(path), Path(path).stem[: match.start()]].append(path)
    used = set()
    for path in loose:
        if path.lower().endswith(".nc") and (dates := _open_variables(path, crs)):
            products += dates
            used.add(path)
    for (folder, _), paths in groups.items():
        if product := _open_band_files(folder, paths, crs):
            products.append(product)
            used.update(paths)
    rest = [path for path in loose if path not in used]
    return products, [
        path for path in rest if not (products and _ANCILLARY.search(Path(path).name))
    ]


def read_along(files: Sequence[str]) -> list[str]:
    """The products that some files stand for, and the metadata that may go with loose bands."""
    found = [root for path in files if (root := _safe_root(path)) and root != Path(path)]
    for folder in dict.fromkeys(_folder(path) for path in files if _band_in(Path(path).stem)):
        for home in (folder, *(folder.parents[:3] if folder.name == "IMG_DATA" else ())):
            for pattern in ("*.json", "MTD_MSIL*.xml", "MSK_CL*", "QI_DATA/MSK_CL*"):
                found += sorted(home.glob(pattern))
    return list(map(str, found))


def is_safe(path: str) -> bool:
    """Whether this is a Sentinel-2 product's folder, zip, manifest or metadata."""
    root = _safe_root(path)
    return bool(root and ("MSIL" in root.name or any(root.glob("MTD_MSIL[12][AC].xml"))))


def is_named_as_sentinel2(path: str) -> bool:
    return bool(re.search(rf"{_SENTINEL2.pattern}|S2L?[12][AC]|S2A2A", _tail(path), re.IGNORECASE))


def _safe_root(path: str) -> Path | None:
    if Path(path).name == "manifest.safe" or _PRODUCT_XML.search(path):
        return Path(path).parent
    return Path(path) if path.lower().endswith(SAFE_SUFFIXES) else None


def from_stack(raster: RasterFile, scl: str | None = None) -> Product | None:
    """A file whose band names are those of Sentinel-2, as exported by openEO or Earth Engine."""
    bands: dict[str, str | RasterFile] = {
        band: replace(raster, bands=(number,))
        for number, name in enumerate(raster.names, 1)
        if re.fullmatch(r"B\d\d?|B8A|SCL", name, re.IGNORECASE) and (band := sentinel2_band(name))
    }
    if len(bands) < 2 or len(raster.names) > 26 or not _is_sentinel2(bands, raster):
        return None
    product = Product(raster.path, bands | ({"SCL": scl} if scl else {}), _time(raster.path))
    return described(product, {"name": Path(raster.path).name})


def classification_of(path: str) -> str | None:
    """Where sen2r puts the SCL band that goes with a file of all the other bands."""
    name = Path(path).name
    return path.removesuffix(name) + name.replace("_BOA_", "_SCL_") if "_BOA_" in name else None


def band_order(name: str) -> tuple[int, int]:
    """Colours come first, as in a picture; then bands by number."""
    colours = ["red", "green", "blue", name.lower()]
    return colours.index(name.lower()), int(re.sub(r"\D", "", name) or 0)


def from_item(item: "Item") -> Product:
    from sensors.stac import asset_path, band_fields, item_time

    assets = {}
    for key, asset in sorted(
        item.assets.items(), key=lambda entry: _metres(entry[0]), reverse=True
    ):
        if band := sentinel2_band(re.sub(r"_\d\dm$", "", key)):
            assets[band] = asset
    labels = [item.id, item.collection_id, *map(item.properties.get, ("platform", "constellation"))]
    if (
        not assets.keys() - {"SCL"}
        or not _SENTINEL2.search(str(labels))
        or _OTHER_MISSION.search(str(labels))
    ):
        raise InputError(
            f"The item {item.id} has the assets {', '.join(item.assets)}; expected the bands of "
            "Sentinel-2. Check the collection, or name the image files themselves."
        )
    paths = {band: asset_path(item, asset) for band, asset in assets.items()}
    fields = {band: band_fields(asset) for band, asset in assets.items()}
    stated = {
        band: round(each["offset"] / each["scale"])
        for band, each in fields.items()
        if each.get("scale") and each.get("offset")
    }
    product = Product(item.id, paths, item_time(item), offsets=stated or None)
    return described(product, {"id": item.id, "collection": item.collection_id, **item.properties})


def _open_safe(root: Path) -> Product:
    try:
        if root.is_dir():
            return _from_members(root, {str(path): path for path in sorted(root.rglob("*"))})
        with zipfile.ZipFile(root) as archive:
            top = zipfile.Path(archive)
            names = [name for name in archive.namelist() if "/._" not in name]
            return _from_members(
                root, {f"/vsizip/{{{root.absolute()}}}/{n}": top / n for n in names}
            )
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{root} cannot be read ({error}). Download it again.") from error


def _from_members(root: Path, members: Mapping[str, Path | zipfile.Path]) -> Product:
    """`members` are by the names under which GDAL opens them."""
    images = [path for path in members if path.lower().endswith((".jp2", ".tif", ".tiff"))]
    bands = _by_band(path for path in images if "IMG_DATA" in Path(path).parts)
    xmls = [file for name, file in members.items() if _PRODUCT_XML.search(name)]
    if len(xmls) != 1 or not bands:
        found = f"{len(xmls)} files named MTD_MSIL1C.xml or MTD_MSIL2A.xml"
        raise InputError(
            f"{root} has {found if len(xmls) != 1 else 'metadata, but no band in IMG_DATA'}; "
            "expected one whole Sentinel-2 product. Download it again."
        )
    outlines = (read_xml(file) for file in members.values() if file.name == _CLOUD_OUTLINES)
    mask = next(filter(_CLOUD_RASTER.search, images), None) or next(outlines, None)
    return with_xml(Product(str(root), bands, cloud_mask=mask), read_xml(xmls[0]))


def _open_band_files(folder: Path, paths: list[str], crs: str | None) -> Product | None:
    """Files named for bands as one product, unless they are tiles with names such as B1 and B2."""
    bands = _by_band(paths)
    homes = [folder, *(folder.parents[:3] if folder.name == "IMG_DATA" else ())]
    for xml in (file for home in homes for file in home.glob("MTD_MSIL[12][AC].xml")):
        mask = _cloud_mask_in(folder.parent / "QI_DATA" if folder.name == "IMG_DATA" else folder)
        return with_xml(Product(str(folder), bands, cloud_mask=mask), read_xml(xml))
    if len(bands) == 1 and ("SCL" in bands or not _SENTINEL2.search(_tail(paths[0]))):
        return None
    rasters = {band: RasterFile.open(path, crs=crs) for band, path in bands.items()}
    finest = min(
        rasters.values(), key=lambda raster: (raster.footprint.resolution, -len(raster.dtype))
    )
    ground = finest.grid.extent
    if any(
        len(raster.bands) > 1
        or (raster.grid.extent.to_crs(ground.crs) & ground).area < ground.area / 2
        for raster in rasters.values()
    ):
        return None
    product = Product(str(folder), rasters, _time(paths[0]))
    if not _is_sentinel2(rasters, finest):
        return replace(product, is_sentinel2=False)
    return described(product, {"name": _tail(paths[0]), **sidecar(folder, product.time)})


def _open_variables(path: str, crs: str | None) -> list[Product]:
    products = []
    for time, rasters in netcdf.read_dates(path, _band_in, crs):
        product = Product(path, rasters, time or _time(path))
        first = max(rasters.values(), key=lambda raster: np.dtype(raster.dtype).itemsize)
        if _is_sentinel2(rasters, first):
            products.append(described(product, {"name": Path(first.path).name}))
        else:
            products.append(replace(product, is_sentinel2=False))
    return products


def _band_in(name: str) -> str | None:
    match = _BAND.search(name)
    return match and ("SCL" if match[1].upper() == "SCL" else match[1])


def _cloud_mask_in(folder: Path) -> str | bytes | None:
    rasters = map(str, folder.glob("MSK_CLASSI_B00.[jt][pi][2f]"))
    return next(rasters, None) or next(map(read_xml, folder.glob(_CLOUD_OUTLINES)), None)


def _by_band(paths: Iterable[str]) -> dict[str, str]:
    """The finest file of each band, under the name that the file gives it."""
    ordered = sorted(paths, key=lambda path: _metres(Path(path).stem), reverse=True)
    return {band: path for path in ordered if (band := _band_in(Path(path).stem))}


def _is_sentinel2(bands: Iterable[str], finest: RasterFile) -> bool:
    names = [name.upper() for name in bands]
    if "int8" in finest.dtype or _OTHER_MISSION.search(_tail(finest.path)):
        return False
    are_numbered = all(re.fullmatch(r"B\d\d?", name) for name in names)
    return all(map(sentinel2_band, names)) and bool(
        {"B8A", "SCL"} & set(names)
        or _SENTINEL2.search(_tail(finest.path))
        or (are_numbered and 6 < finest.footprint.resolution < 21)
    )


def _folder(path: str) -> Path:
    """The folder of a product's bands, of which R10m, R20m and R60m are parts."""
    folder = Path(path).parent
    return folder.parent if re.fullmatch(r"R\d\dm", folder.name) else folder


def _tail(path: str) -> str:
    return f"{_folder(path).name}/{Path(path).name}"


def _time(path: str) -> datetime | None:
    return time_in_name(path) or time_in_name(_folder(path))


def _metres(name: str) -> int:
    match = re.search(r"_(\d\d)m$", name)
    return int(match[1]) if match else 0
