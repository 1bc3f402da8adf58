"""A product whose bands are separate, and what its metadata says of its numbers."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sensors.errors import InputError
from sensors.optical.bands import SENTINEL2_BANDS
from sensors.raster import RasterFile

BASELINE_OFFSET = -1000.0
"""Added to the stored numbers from processing baseline 04.00 on."""


@dataclass(frozen=True)
class Product:
    """One image whose bands are files, or bands of a file, and what its metadata says."""

    path: str
    bands: Mapping[str, str | RasterFile]
    time: datetime | None = None
    is_sentinel2: bool = True
    is_top_of_atmosphere: bool = False
    quantification: float = 10_000
    offsets: Mapping[str, float] | None = None
    """To add to the stored numbers of each band; None where nothing says."""
    is_original: bool = False
    """Whether this is ESA's own metadata. That of a provider's copy can be wrong."""
    cloud_mask: str | bytes | None = None
    """That of L1C: the path of a raster, or GML text."""

    def open(self, band: str, crs: str | None) -> RasterFile:
        file = self.bands[band]
        return RasterFile.open(file, crs=crs) if isinstance(file, str) else file


def with_xml(product: Product, text: bytes) -> Product:
    try:
        tree = ElementTree.fromstring(text)
        is_level1 = "1C" in tree.findtext(".//PRODUCT_TYPE", "")
        scale = tree.findtext(
            ".//QUANTIFICATION_VALUE" if is_level1 else ".//BOA_QUANTIFICATION_VALUE"
        )
        order = list(SENTINEL2_BANDS.values())
        offsets = tree.iter("RADIO_ADD_OFFSET" if is_level1 else "BOA_ADD_OFFSET")
        return replace(
            product,
            time=datetime.fromisoformat(tree.findtext(".//PRODUCT_START_TIME", "").rstrip("Z")),
            is_top_of_atmosphere=is_level1,
            quantification=float(scale or product.quantification),
            offsets={
                order[int(each.attrib["band_id"])]: float(each.text or "") for each in offsets
            },
            is_original=True,
        )
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"The metadata of {product.path} cannot be read ({error}). Download it again."
        ) from error


def described(product: Product, facts: Mapping[str, Any]) -> Product:
    """Take the level and the offset from names, STAC properties or Earth Engine's."""
    facts = {key.rpartition(":")[2].lower(): value for key, value in facts.items()}
    keys = ("name", "id", "collection", "product_id", "product_uri", "product_type")
    names = " ".join(str(facts.get(key, "")) for key in keys)
    in_name = re.search(r"_N(\d\d)(\d\d)_", names)
    baseline = str(facts.get("processing_baseline") or facts.get("version") or "")
    if not re.fullmatch(r"\d\d?\.\d+", baseline):
        baseline = f"{in_name[1]}.{in_name[2]}" if in_name else ""
    offsets = product.offsets
    # Earth Search has often applied the offset where it says that it has not.
    if facts.get("boa_offset_applied") is False and not 0 < float(baseline or 0) < 4:
        offsets = None
    elif facts.get("boa_offset_applied") or "HARMONIZED" in names.upper():
        offsets = {}
    elif offsets is None and baseline:
        offsets = (
            dict.fromkeys(SENTINEL2_BANDS.values(), BASELINE_OFFSET) if float(baseline) >= 4 else {}
        )
    is_level1 = bool(re.search("L1C|MSI1C|_TOA_", names, re.IGNORECASE)) or "B10" in product.bands
    return replace(
        product, offsets=offsets, is_top_of_atmosphere=is_level1 and "SCL" not in product.bands
    )


def sidecar(folder: Path, time: datetime | None) -> dict[str, Any]:
    """The properties in the one Earth Engine record or STAC item that lies with the bands."""
    records = []
    for path in sorted(folder.glob("*.json")):
        try:
            record = json.loads(path.read_bytes())
            records.append({"id": record.get("id", ""), **record.get("properties", record)})
        except (ValueError, AttributeError, TypeError):
            continue  # Some other file.
    records = [each for each in records if "processing_baseline" in str(list(each)).lower()]
    is_of_the_day = [each for each in records if not time or f"{time:%Y%m%d}" in str(each)]
    return is_of_the_day[0] if len(is_of_the_day) == 1 else {}
