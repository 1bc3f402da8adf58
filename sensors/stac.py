"""STAC items, from files or from a search in the API that the user names."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pystac

from sensors.acquisition import Acquisition
from sensors.dates import in_utc
from sensors.errors import InputError
from sensors.files import is_remote
from sensors.series import STAC_SUFFIXES, SeriesSource

MAX_ITEMS = 2000
_TIMEOUT_SECONDS = 60
_REMOTE_SCHEMES = ("http://", "https://", "s3://", "gs://", "az://")


def open_items(source: SeriesSource) -> list[Acquisition]:
    """The acquisitions of a source's items. Only the headers of the assets in use are read."""
    if source.collection:
        items = [item for url in source.path for item in _search(url, source)]
    else:
        items = [item for path in source.files for item in read_items(path)]
    items = source.within_dates(items, [item_time(item) for item in items])
    with ThreadPoolExecutor(8) as pool:  # Remote headers cost waiting, not work.
        return list(pool.map(source.from_item, items))


def head(path: str) -> bytes:
    """As much of a JSON file as tells what it is."""
    with Path(path).open("rb") as file:
        return file.read(2**20)


def is_stac(path: str) -> bool:
    is_json = path.lower().endswith(STAC_SUFFIXES) and Path(path).is_file()
    return is_json and b'"stac_version"' in head(path)


def read_items(path: str) -> list[pystac.Item]:
    """The items in a file that holds one item or a collection of them."""
    try:
        text = (
            pystac.StacIO.default().read_text(path) if is_remote(path) else Path(path).read_bytes()
        )
        document = json.loads(text)
        href = path if is_remote(path) else str(Path(path).absolute())
        entries = document.get("features", [document])
        if "features" not in document and "geometry" not in document:
            raise ValueError("it describes a catalogue or a collection, and holds no item")
        items = [pystac.Item.from_dict(entry, href=href, migrate=True) for entry in entries]
    except Exception as error:  # pystac raises a bare Exception for a URL that fails.
        raise InputError(
            f"{path} cannot be read as STAC items ({str(error)[:200]}). Name an item or an item "
            "collection, or else an API together with `collection`."
        ) from error
    if not items:
        raise InputError(f"{path} is an empty item collection. Search again, more widely.")
    return items


def item_time(item: pystac.Item) -> datetime:
    time = item.datetime or item.common_metadata.start_datetime
    assert time is not None
    return in_utc(time)


def asset_path(item: pystac.Item, asset: pystac.Asset) -> str:
    """Where an asset is. An item from a server may not point at this machine's files."""
    href = asset.get_absolute_href() or asset.href
    if not href.startswith(_REMOTE_SCHEMES) and is_remote(item.get_self_href() or ""):
        raise InputError(
            f"The item {item.id} has an asset at {href}; expected a URL. "
            "If the files are on this machine, save the item and name that file."
        )
    # Unless told that there are none, GDAL asks the server for a dozen side files of each asset.
    is_web = href.startswith(("http://", "https://"))
    return f"/vsicurl?empty_dir=yes&url={quote(href, safe=':/')}" if is_web else href


def band_fields(asset: pystac.Asset) -> dict[str, Any]:
    """What an asset says of its first band, such as `name` and `offset`, in STAC 1.0 or 1.1."""
    fields = dict(asset.extra_fields)
    for key in ("eo:bands", "raster:bands", "bands"):
        fields |= next(iter(fields.get(key) or []), {})
    return {key.rpartition(":")[2]: value for key, value in fields.items()}


def _search(url: str, source: SeriesSource) -> list[pystac.Item]:
    from pystac_client import Client
    from pystac_client.exceptions import APIError

    if not url.startswith(("http://", "https://")) or source.area is None or source.dates is None:
        raise InputError(
            f"{url}: a search in '{source.collection}' needs the URL of a STAC API as `path`, an "
            "`area` and `dates`. Give all three."
        )
    first, last = source.dates
    try:
        search = Client.open(url, timeout=_TIMEOUT_SECONDS).search(
            collections=[str(source.collection)],
            bbox=source.area,
            datetime=f"{first}T00:00:00Z/{last}T23:59:59Z",
            method="GET",  # Every API has it; POST is optional.
            limit=100,
            max_items=MAX_ITEMS + 1,
        )
        # A page keeps its links as text, where an item would fetch the catalogue again.
        items = [pystac.Item.from_dict(entry, migrate=True) for entry in search.items_as_dicts()]
    except (
        APIError,
        pystac.STACError,
        pystac.STACTypeError,
        ValueError,
        KeyError,
        NotImplementedError,
    ) as error:
        raise InputError(
            f"{url} cannot be searched as a STAC API ({str(error)[:200]}). Check the URL."
        ) from error
    if not 0 < len(items) <= MAX_ITEMS:
        found = f"over {MAX_ITEMS} items, the limit," if items else "nothing"
        raise InputError(
            f"{url} has {found} in '{source.collection}' from {first} to {last} within "
            f"{source.area}. Check `collection`, or change `dates` or the area."
        )
    for item in items:
        if not is_remote(item.get_self_href() or ""):
            item.set_self_href(url.rstrip("/") + "/")
    return items
